telemetry:
  enabled: false
python_logs:
  python_log_level: INFO
nux:
  enabled: false

# Forks each run from a warm process, and admits runs while CPUs are idle.
run_launcher:
  module: crawl_assets.defs.instance.run_launcher
  class: ForkingRunLauncher

# Add `max_concurrent_runs` to replace the limit that follows from the machine's CPUs and memory.
run_coordinator:
  module: crawl_assets.defs.instance.run_launcher
  class: MachineSizedRunCoordinator
  config:
    dequeue_interval_seconds: 1
    tag_concurrency_limits:
      - key: dagster/partition/site
        value: {applyLimitPerUniqueValue: true}
        limit: 1

run_storage:
  module: crawl_assets.defs.instance.sqlite_storage
  class: PooledRunStorage

event_log_storage:
  module: crawl_assets.defs.instance.sqlite_storage
  class: PooledEventLogStorage

run_retries:
  enabled: true
  max_retries: 2

# Runs report through events. Capturing their output too would cost two more processes per run.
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
