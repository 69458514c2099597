-- One row per forecast run, horizon and quantile: its scores, beside what its model's backtest promised.
-- `metrics` is backtest_metrics.sql over published forecasts, with the forecast's run as the model.
with promised as (
    select model_version, horizon, quantile, weighted_quantile_loss as backtest_loss
    from stored.runs
    join stored.backtest_metrics using (run_id)
    where kind = 'train' and model = 'mqrnn'
    qualify rank() over (partition by model_version order by finished_at desc) = 1
)

select
    standing.origin,
    standing.lead_steps,
    horizon,
    quantile,
    quantile_loss,
    abs_actual,
    weighted_quantile_loss,
    coverage,
    n,
    backtest_loss,
    standing.run_id as forecast_run_id
from metrics
join stored.standing on standing.run_id = metrics.model
left join promised using (model_version, horizon, quantile)
