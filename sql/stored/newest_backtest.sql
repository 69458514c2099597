-- One row: the run of the newest backtest.
select run_id
from stored.runs
where kind in ('backtest', 'train')
order by finished_at desc, run_id
limit 1
