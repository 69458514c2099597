-- As forecast_totals, for the newest backtest, with the actual.
select results.*
from stored.newest_backtest
join stored.backtest_totals as results using (run_id)
