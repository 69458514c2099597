-- One row per run that finished.
select
    run_id,
    kind,
    started_at,
    finished_at,
    origin,
    model_version,
    mlflow_run_id,
    prefect_run_id,
    data_fingerprint
from stored.runs
