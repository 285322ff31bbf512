"""The maintenance sensors: they fail dead runs, prune old ones, and report failed and silent sites."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.defs.console_logger import describe_failure
from crawl_assets.defs.crawl_runs import is_crawl_run
from crawl_assets.defs.heartbeat import HEARTBEAT_SECONDS, HEARTBEAT_TAG
from crawl_assets.defs.manifest_cache import scan_cached_manifests
from crawl_assets.defs.partitions import DAY_TAG, SITE_TAG
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.defs.resources import HEALTH_TAGS
from crawl_assets.defs.run_retention import prune_runs
from crawl_assets.defs.site_status import record_run_failure, report_site_status
from crawl_assets.delivery.notifications import notify_site
from crawl_assets.pipeline.manifest_scan import ManifestScan
from crawl_assets.pipeline.run_planning import get_silence_start
from crawl_assets.storage.process_identity import has_process_exited

_HEARTBEAT_TIMEOUT_SECONDS = 6 * HEARTBEAT_SECONDS
_CELERY_QUEUE_TIMEOUT_SECONDS = 2 * 3600
_CELERY_TAG = "dagster-celery/task_id"
_DEQUEUED_MESSAGE = "A worker has taken the run from the queue."
_ACTIVE_STATUSES = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def fail_dead_runs(instance: dg.DagsterInstance, now: float) -> int:
    dead_count = 0
    for record in instance.get_run_records(dg.RunsFilter(statuses=_ACTIVE_STATUSES)):
        run = record.dagster_run
        heartbeat = json.loads(run.tags.get(HEARTBEAT_TAG, "{}"))
        # A retry starts with the tags of the run that died.
        if heartbeat and heartbeat.get("run", run.run_id) == run.run_id:
            is_dead = has_process_exited(heartbeat) or heartbeat["at"] < now - _HEARTBEAT_TIMEOUT_SECONDS
        else:  # It died before its first heartbeat, unless it belongs to another job.
            is_dead = run.job_name == "crawl" and _has_start_timed_out(instance, record, now)
        # It may have finished normally since it was listed.
        if is_dead and (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
            instance.report_run_failed(current, "The run's process or machine died. What it had fetched is kept.")
            dead_count += 1
    return dead_count


def _has_start_timed_out(instance: dg.DagsterInstance, record: dg.RunRecord, now: float) -> bool:
    run = record.dagster_run
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    last_activity_at = max([record.update_timestamp.timestamp(), *(event.timestamp for event in events)])
    # If every worker is busy, runs wait in Celery's queue.
    task_status = _CELERY_TAG in run.tags and instance.run_launcher.check_run_worker_health(run).status.name
    if last_activity_at >= now - (
        _CELERY_QUEUE_TIMEOUT_SECONDS if task_status == "UNKNOWN" else _HEARTBEAT_TIMEOUT_SECONDS
    ):
        return False
    # A worker may have taken it only just now, after a long wait. The event starts its timeout again, once.
    if task_status == "RUNNING" and not any(event.event_log_entry.message == _DEQUEUED_MESSAGE for event in events):
        instance.report_engine_event(_DEQUEUED_MESSAGE, run)
        return False
    return True


def update_site_status(instance: dg.DagsterInstance, project: Project, key_prefix: Sequence[str] = ()) -> ManifestScan:
    """An outage is reported as an error of every site, and fails the tick. The `recrawl` sensor notifies of it."""
    names = project.list_site_names()
    try:
        scan = scan_cached_manifests(instance, project, names)
    except CrawlbaseError as error:
        report_site_status(instance, project, ManifestScan({}, dict.fromkeys(names, str(error)), set()), key_prefix)
        raise dg.Failure(f"the crawlbase is inaccessible: {error}") from None
    report_site_status(instance, project, scan, key_prefix)
    return scan


@dg.sensor(
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Fails dead runs, prunes runs after 30 days, updates `site_status`, and reports silent sites.",
)
def upkeep(context: dg.SensorEvaluationContext, crawl_project: dg.ResourceParam[ProjectResource]) -> dg.SkipReason:
    project = crawl_project.open_project()
    now = project.clock()
    dead_count, pruned_count = fail_dead_runs(context.instance, now), prune_runs(context.instance, now)
    notified_at = json.loads(context.cursor or "{}")
    for name, manifest in update_site_status(context.instance, project, crawl_project.key_prefix).manifests.items():
        since = get_silence_start(manifest, now)
        # Once an hour at most, since a notification reads the site's files.
        if (
            since
            and not {"silence", "failure"}.intersection(manifest.notified_conditions)
            and notified_at.get(name, 0) < now - 3600
        ):
            notified_at[name] = now
            context.update_cursor(json.dumps(notified_at))
            timestamp = datetime.fromtimestamp(since, UTC)
            notify_site(project, name, "silence", f"has had no successful run since {timestamp:%Y-%m-%d %H:%M} UTC.")
    return dg.SkipReason(f"Failed {dead_count} dead runs and pruned {pruned_count} old ones.")


@dg.run_failure_sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds=15,
    description="Notifies a site's `notify` when its run has failed and will not be retried.",
)
def notify_failure(context: dg.RunFailureSensorContext, crawl_project: dg.ResourceParam[ProjectResource]) -> None:
    tags, project = context.dagster_run.tags, crawl_project.open_project()
    # A held or incomplete run has sent its own notification.
    if tags.get("dagster/will_retry") == "true" or SITE_TAG not in tags or HEALTH_TAGS & tags.keys():
        return
    if not is_crawl_run(context.dagster_run):
        return
    # A run for a past day notifies nobody.
    run_record = context.instance.get_run_record_by_id(context.dagster_run.run_id)
    if run_record and tags.get(DAY_TAG) == str(run_record.create_timestamp.date()):
        name = tags[SITE_TAG]
        cause = describe_failure(context.get_step_failure_events()) or context.failure_event.message or ""
        cause = cause.removeprefix(f"{name} failed: ")
        record_run_failure(context.instance, project, name, cause, run_record.end_time or project.clock())
        notify_site(project, name, "failure", f"failed: {cause}")
