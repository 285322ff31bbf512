# The Dagster instance of a cluster. Every machine has this file in its $DAGSTER_HOME; see docs/cluster.md.
telemetry:
  enabled: false
python_logs:
  python_log_level: INFO
nux:
  enabled: false

storage:
  postgres:
    postgres_url: {env: CRAWL_POSTGRES_URL}

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: CELERY_BROKER_URL}
    backend: {env: CELERY_RESULT_BACKEND}
    default_queue: dagster

compute_logs:
  module: dagster_aws.s3.compute_log_manager
  class: S3ComputeLogManager
  config:
    bucket: {env: CRAWL_LOG_BUCKET}
    prefix: compute-logs
    skip_empty_files: true

concurrency:
  runs:
    # The slots of all workers together.
    max_concurrent_runs: 4
    tag_concurrency_limits:
      - key: dagster/partition/site
        value: {applyLimitPerUniqueValue: true}
        limit: 1

run_retries:
  enabled: true
  max_retries: 2

sensors:
  use_threads: true
  num_workers: 3

retention:
  schedule:
    purge_after_days: 30
  sensor:
    purge_after_days: {skipped: 1, failure: 30, success: 30}
