-- One row per series, origin and horizon.
select results.*
from stored.standing
join stored.forecasts as results using (run_id)
