-- One row per series, origin and horizon. An origin's newest run replaces the others,
-- except that a model trained past the origin never replaces one that was not.
with standing as (
    select run_id
    from stored.runs
    where kind = 'forecast'
    qualify row_number() over (partition by origin order by in_sample, finished_at desc, run_id) = 1
)

select stored_forecasts.*
from stored.forecasts as stored_forecasts
semi join standing using (run_id)
