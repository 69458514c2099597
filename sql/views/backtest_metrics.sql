-- One row per run, model, horizon and quantile.
select results.*
from stored.runs
join stored.backtest_metrics as results using (run_id)
