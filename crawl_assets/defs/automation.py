"""What starts runs: the daily schedule, and the sensor for new, edited and due sites."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.core.formatters import format_count
from crawl_assets.core.shards import parse_store_name
from crawl_assets.defs.assets import CRAWL_ASSETS
from crawl_assets.defs.console_logger import get_run_config
from crawl_assets.defs.crawl_runs import CRAWL_JOB_NAME, is_crawl_run
from crawl_assets.defs.manifest_cache import discard_manifests, list_sites_without_data, scan_cached_manifests
from crawl_assets.defs.outages import notify_on_outage, notify_unreadable_sites
from crawl_assets.defs.partitions import DAY_TAG, SITE_TAG, build_partition_key, site_partitions
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.defs.sensor_state import write_state
from crawl_assets.pipeline.manifest_scan import ManifestScan
from crawl_assets.pipeline.run_planning import (
    DAILY_SCHEDULE,
    LaunchRecord,
    TriggerReason,
    count_failures,
    list_triggers,
    uses_daily_schedule,
)
from crawl_assets.pipeline.shard_planning import get_shard_manifests, list_sharded_triggers

UNFINISHED_STATUSES = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
# Dagster takes a while to create each run, so many new sites are spread over several ticks.
_RUNS_PER_TICK = 50
LAUNCHES_STATE = "launches"

crawl_job = dg.define_asset_job(
    CRAWL_JOB_NAME,
    CRAWL_ASSETS,
    description="One site's whole crawl, from seeds to published tables.",
    # The steps share a parse cache, and only fetching again can fix unreadable seeds.
    run_tags={"dagster/retry_strategy": "ALL_STEPS"},
    # The steps share a lease; a process for each would also cost seconds of imports.
    executor_def=dg.in_process_executor,
)


def list_busy_sites(instance: dg.DagsterInstance, project: Project) -> set[str]:
    """Return the sites with an unfinished run for today."""
    runs = filter(is_crawl_run, instance.get_runs(dg.RunsFilter(statuses=UNFINISHED_STATUSES)))
    today = str(project.get_current_day())
    return {run.tags[SITE_TAG] for run in runs if SITE_TAG in run.tags and run.tags.get(DAY_TAG) == today}


def _scan_and_notify(instance: dg.DagsterInstance, project: Project, names: list[str]) -> ManifestScan:
    """An outage fails the tick. An unreadable manifest stops only its own site."""
    with notify_on_outage(instance, project):
        scan = scan_cached_manifests(instance, project, names)
    lasting_errors = {name: error for name, error in scan.errors.items() if name not in scan.renaming_sites}
    notify_unreadable_sites(instance, project, lasting_errors)
    return scan


@dg.schedule(
    job=crawl_job,
    cron_schedule=DAILY_SCHEDULE[0],
    execution_timezone=DAILY_SCHEDULE[1],
    default_status=dg.DefaultScheduleStatus.RUNNING,
    description="Crawls every site that has no `schedule` or `timezone` of its own. The sensor keeps those.",
)
def daily_crawl(
    context: dg.ScheduleEvaluationContext, crawl_project: dg.ResourceParam[ProjectResource]
) -> Iterator[dg.RunRequest]:
    project = crawl_project.open_project()
    idle_sites = set(context.instance.get_dynamic_partitions("site")) - list_busy_sites(context.instance, project)
    discard_manifests(project, names := project.list_site_names())
    for name, manifest in _scan_and_notify(context.instance, project, names).manifests.items():
        is_daily = uses_daily_schedule(manifest) or "schedule" not in manifest.summary
        if name in idle_sites and is_daily and not manifest.is_paused:
            yield dg.RunRequest(
                name, get_run_config(crawl_project), partition_key=build_partition_key(project.get_current_day(), name)
            )


@dg.sensor(
    job=crawl_job,
    # The daemon polls every 5 s. With an interval of 5 s it would skip each tick that comes a moment early.
    minimum_interval_seconds=1,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Registers new seed files, and crawls a site when it is new or edited or enough of its pages are due.",
)
def recrawl(context: dg.SensorEvaluationContext, crawl_project: dg.ResourceParam[ProjectResource]) -> dg.SensorResult:
    return _request_due_runs(context, crawl_project)


def _request_due_runs(
    context: dg.SensorEvaluationContext, crawl_project: ProjectResource, *, is_refreshed: bool = False
) -> dg.SensorResult:
    project = crawl_project.open_project()
    now, versions = project.clock(), project.get_site_versions()
    cursor = json.loads(context.cursor or "{}")
    # Listed first, so that a run that ends during the scan is not requested again.
    busy_sites = list_busy_sites(context.instance, project)
    manifests, errors, _ = _scan_and_notify(context.instance, project, list(versions))
    sharded_sites = {name: manifest for name, manifest in manifests.items() if manifest.shards}
    for name, manifest in sharded_sites.items():
        shard_manifests = get_shard_manifests(name, manifest)
        manifests, versions = manifests | shard_manifests, versions | dict.fromkeys(shard_manifests, versions[name])
    versions |= {name: versions[site] for name in cursor if (site := parse_store_name(name)[0]) in errors}
    launches = {name: LaunchRecord(*values) for name, values in cursor.items() if values and name in versions}
    triggers = list_triggers(
        (
            (name, manifest, versions[name], launches.get(name))
            for name, manifest in manifests.items()
            if name not in busy_sites and parse_store_name(name)[0] not in sharded_sites
        ),
        now,
    )
    for name, manifest in sharded_sites.items():
        triggers += list_sharded_triggers(name, manifest, versions[name], launches, busy_sites, now)
    triggers.sort()
    # Another machine may have paused or crawled a due site since its manifest was cached.
    due_sites = {parse_store_name(name)[0] for trigger, name in triggers if trigger.due_at <= now}
    if not is_refreshed and discard_manifests(project, due_sites):
        return _request_due_runs(context, crawl_project, is_refreshed=True)

    requests = []
    for trigger, name in [(trigger, name) for trigger, name in triggers if trigger.due_at <= now][:_RUNS_PER_TICK]:
        previous = launches.get(name)
        key, tags = build_partition_key(project.get_current_day(), name), {"why": trigger.describe().replace(" ", "-")}
        if trigger.reason is TriggerReason.UNDELIVERED:
            requests.append(
                dg.RunRequest(
                    None,
                    get_run_config(crawl_project),
                    partition_key=key,
                    tags=tags,
                    asset_selection=[crawl_project.get_asset_key("changes")],
                )
            )
            continue
        failure_count = (
            count_failures(previous, manifests[name]) if previous and previous.version == versions[name] else 0
        )
        launches[name] = LaunchRecord(now, versions[name], failure_count)
        run_config = get_run_config(crawl_project)
        if trigger.reason in (TriggerReason.LINKS, TriggerReason.INTERRUPTED) and parse_store_name(name)[1]:
            run_config = run_config | {"resources": {"crawler": {"config": {"is_continuation": True}}}}
        requests.append(dg.RunRequest(None, run_config, partition_key=key, tags=tags))

    reason = (
        "No site is waiting for a run."
        if versions
        else f"There is no seed file in {project.seeds_directory.absolute()}."
    )
    if triggers and not requests:
        trigger, name = triggers[0]
        reason = (
            f"Next is {name} at {datetime.fromtimestamp(trigger.due_at, UTC):%Y-%m-%d %H:%M:%S} "
            f"UTC, when {trigger.describe()}."
        )
    if errors:
        reason = f"Skipped {format_count(len(errors), 'site')}: {next(iter(errors.values()))}. {reason}"
    registered_sites = set(context.instance.get_dynamic_partitions("site"))
    new_sites = sorted(versions.keys() - registered_sites)
    # The cursor lists this project's sites. Another job may have added other keys to the same partitions.
    sites_without_files = registered_sites.intersection(cursor).difference(versions)
    # A site with neither files nor data is gone.
    with notify_on_outage(context.instance, project):
        deleted_sites = list_sites_without_data(project, sites_without_files)
    next_cursor = dict.fromkeys([*versions, *sorted(sites_without_files)]) | {
        name: (launch.launched_at, launch.version, launch.failure_count) for name, launch in launches.items()
    }
    if requests:
        write_state(context.instance, project, LAUNCHES_STATE, next_cursor)
    return dg.SensorResult(
        requests,
        skip_reason=None if requests else reason,
        cursor=json.dumps(next_cursor),
        dynamic_partitions_requests=[
            *([site_partitions.build_add_request(new_sites)] if new_sites else []),
            *([site_partitions.build_delete_request(deleted_sites)] if deleted_sites else []),
        ],
    )
