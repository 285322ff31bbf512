telemetry:
  enabled: false
python_logs:
  python_log_level: INFO
nux:
  enabled: false

# A polite crawl mostly waits, so many fit on a few cores. Each run takes about 400 MB.
concurrency:
  runs:
    max_concurrent_runs: 10
    tag_concurrency_limits:
      - key: dagster/partition/site
        value: {applyLimitPerUniqueValue: true}
        limit: 1

run_queue:
  dequeue_interval_seconds: 1

run_retries:
  enabled: true
  max_retries: 2

# Runs report through events. Capturing their output too would mix up the sites that `crawl run` crawls side by side.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

sensors:
  use_threads: true
  num_workers: 3

retention:
  schedule:
    purge_after_days: 30
  sensor:
    purge_after_days: {skipped: 1, failure: 30, success: 30}
