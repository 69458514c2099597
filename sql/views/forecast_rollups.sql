-- One row per roll-up, group, origin, first horizon and span: the sum over a group's series.
select results.*
from stored.standing
join stored.forecast_rollups as results using (run_id)
