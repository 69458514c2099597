-- One row per series, origin and span: the sum over the first steps of the horizon.
select results.*
from stored.standing
join stored.forecast_totals as results using (run_id)
