-- One row per origin: the forecast run that stands. The newest replaces the others,
-- except that a model trained past the origin never replaces one that was not.
-- Views name this before a table of results: files are listed in that order, so a run that is seen has its files.
select run_id, origin, in_sample, model_version, lead_steps
from stored.runs
where kind = 'forecast'
qualify row_number() over (partition by origin order by in_sample, finished_at desc, run_id) = 1
