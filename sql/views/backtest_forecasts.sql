-- One row per series, origin and horizon of the newest backtest, with the actual.
with newest as (
    select run_id
    from stored.runs
    where kind in ('backtest', 'train')
    order by finished_at desc, run_id
    limit 1
)

select stored_forecasts.*
from stored.backtest_forecasts as stored_forecasts
semi join newest using (run_id)
