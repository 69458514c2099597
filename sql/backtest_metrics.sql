-- One row per model, horizon and quantile. quantile_loss and abs_actual add up over any of them.
with cells as (
    unpivot (
        select * from scored
        where actual is not null and not in_sample
    )
    on columns('^p\d+(_\d+)?$')
    into name percentile value forecast
),

errors as (
    select
        model,
        horizon,
        (replace(percentile[2:], '_', '.') || 'e-2')::double as quantile,
        actual,
        actual - forecast as error
    from cells
),

sums as (
    select
        model,
        horizon,
        quantile,
        2 * sum(greatest(quantile * error, (quantile - 1) * error)) as quantile_loss,
        sum(abs(actual)) as abs_actual,
        avg((error <= 0)::int) as coverage,
        count(*) as n
    from errors
    group by model, horizon, quantile
)

select
    model,
    horizon,
    quantile,
    quantile_loss,
    abs_actual,
    quantile_loss / nullif(abs_actual, 0) as weighted_quantile_loss,
    coverage,
    n
from sums
order by model, horizon, quantile
