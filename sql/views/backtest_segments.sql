-- One row per run, segment and value.
select results.*
from stored.runs
join stored.backtest_segments as results using (run_id)
