-- One row per series, origin, horizon and quantile.
with cells as (
    unpivot (select * exclude (mean) from forecasts)
    on columns('^p\d+(_\d+)?$')
    into name quantile value value
)

select * replace ((replace(quantile[2:], '_', '.') || 'e-2')::double as quantile)
from cells
