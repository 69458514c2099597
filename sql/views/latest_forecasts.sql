-- One row per series and horizon, from the newest origin.
with newest as (
    select max(origin) as origin
    from stored.runs
    where kind = 'forecast'
)

select *
from forecasts
where origin = (select origin from newest)
