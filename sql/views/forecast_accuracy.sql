-- One row per origin, horizon and quantile whose actuals have arrived, from the newest run to score it.
select results.*, standing.model_version
from stored.runs
join stored.forecast_accuracy as results using (run_id)
join stored.standing on standing.run_id = results.forecast_run_id
qualify rank() over (partition by forecast_run_id, horizon order by finished_at desc) = 1
