-- One row per series, origin and horizon of the newest backtest, with the actual.
select results.*
from stored.newest_backtest
join stored.backtest_forecasts as results using (run_id)
