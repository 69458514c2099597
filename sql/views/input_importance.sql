-- One row per run and input.
select results.*
from stored.runs
join stored.input_importance as results using (run_id)
