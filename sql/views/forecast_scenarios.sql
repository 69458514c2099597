-- One row per scenario, series that it changes, origin and horizon.
select results.*
from stored.standing
join stored.forecast_scenarios as results using (run_id)
