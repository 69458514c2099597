-- One row per series and horizon, from the newest origin.
select results.*
from (select run_id from stored.standing order by origin desc limit 1)
join stored.forecasts as results using (run_id)
