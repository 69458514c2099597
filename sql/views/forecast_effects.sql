-- One row per large series, origin, horizon and known input.
select results.*
from stored.standing
join stored.forecast_effects as results using (run_id)
