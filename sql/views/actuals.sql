-- One row per series and step that a forecast has been scored on, as the newest run to read that step saw it.
with finished as (
    select run_id, finished_at from stored.runs
),

newest as (
    select ts, arg_max(run_id, finished_at) as run_id
    from finished
    join stored.actuals using (run_id)
    group by ts
)

select results.*
from newest
join stored.actuals as results using (ts, run_id)
