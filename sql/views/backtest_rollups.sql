-- As forecast_rollups, for the newest backtest, with the actual.
select results.*
from stored.newest_backtest
join stored.backtest_rollups as results using (run_id)
