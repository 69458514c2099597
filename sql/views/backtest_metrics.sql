-- One row per run, model, horizon and quantile.
select
    run_id,
    model,
    horizon,
    quantile,
    quantile_loss,
    abs_actual,
    weighted_quantile_loss,
    coverage,
    n
from stored.backtest_metrics
semi join stored.runs using (run_id)
