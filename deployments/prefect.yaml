# The flows on a team's Prefect server and process worker. docs/operations.md has the commands.
# MQRNN_CONFIG is the absolute path of forecast.toml on the worker, and MQRNN_NAME is the name in that file.
name: mqrnn
pull: []  # the flows come from the package that is installed on the worker

definitions:
  shared: &shared
    name: "{{ $MQRNN_NAME }}"
    parameters:
      config: "{{ $MQRNN_CONFIG }}"
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
    work_pool: &pool
      name: mqrnn
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
          PREFECT_LOGGING_EXTRA_LOGGERS: mqrnn

deployments:
  - <<: *shared
    entrypoint: mqrnn.flows.pipeline:train
    work_pool: { <<: *pool, name: mqrnn-gpu }
    schedules: [{ cron: "0 2 * * 1", timezone: UTC, slug: train }]
  - <<: *shared
    entrypoint: mqrnn.flows.pipeline:forecast
    schedules: [{ cron: "0 6 * * *", timezone: UTC, slug: forecast }]
  - <<: *shared
    entrypoint: mqrnn.flows.pipeline:monitor
    schedules: [{ cron: "0 7 * * *", timezone: UTC, slug: monitor }]
