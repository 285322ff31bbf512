"""Which sites need a run now. This reads one manifest per site, and no site file."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from crawl_assets.core.formatters import format_count
from crawl_assets.delivery.backoff import get_redelivery_time
from crawl_assets.storage.lease import get_lease_holder
from crawl_assets.storage.manifest import SiteManifest, SiteSummary

DAILY_SCHEDULE = ("0 3 * * *", "UTC")
# The daily schedule goes first. If its run is lost to midnight or a restart, the sensor requests one.
_DAILY_GRACE_SECONDS = 120
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 60, 6 * 3600
_SECONDS_PER_DAY = 86400
# The clocks of a cluster's machines may differ by this much.
_MAX_CLOCK_SKEW_SECONDS = 300


class TriggerReason(StrEnum):
    NEW = "it is new"
    EDITED = "its files were edited"
    INTERRUPTED = "its last run did not finish"
    KICKED = "it was kicked"
    UNFINISHED = "its crawl is unfinished"
    DUE = "pages are due"
    SCHEDULED = "it is scheduled"
    UNDELIVERED = "changes wait for delivery"
    LINKS = "links wait for it"
    UNMERGED = "its shards have run"
    CLOCK_SET_BACK = "the clock was set back"
    BACKOFF = "it backs off"


class RunTrigger(NamedTuple):
    due_at: float
    reason: TriggerReason
    failure_count: int = 0

    def describe(self) -> str:
        return (
            f"{self.reason} after {format_count(self.failure_count, 'failed run')}"
            if self.failure_count
            else self.reason.value
        )


@dataclass
class LaunchRecord:
    """The last run that the sensor requested."""

    launched_at: float
    version: str
    failure_count: int = 0
    """Consecutive unsuccessful runs before it."""


def uses_daily_schedule(manifest: SiteManifest) -> bool:
    return (manifest.summary.get("schedule"), manifest.summary.get("timezone")) == DAILY_SCHEDULE


def get_next_scheduled_time(summary: SiteSummary, after: float) -> float | None:
    if not (schedule := summary.get("schedule")):
        return None
    timezone = ZoneInfo(summary["timezone"])
    start = datetime.fromtimestamp(after, timezone)
    local_times = CronSim(schedule, start.replace(tzinfo=None))
    if len(local_times.hours) == 24:
        # An hourly schedule follows elapsed time. With a seconds field, cronsim does not adjust for daylight saving.
        timestamps = (tick.timestamp() for tick in CronSim(" ".join(local_times.parts), start))
    else:
        timestamps = (_resolve_local_time(local_time, timezone) for local_time in local_times)
    return next((timestamp for timestamp in timestamps if timestamp > after), None)


def _resolve_local_time(local_time: datetime, timezone: ZoneInfo) -> float:
    """Return the first occurrence of a repeated `local_time`, and the end of the transition for a skipped one."""
    while True:
        timestamp = local_time.replace(tzinfo=timezone, fold=0).timestamp()
        if datetime.fromtimestamp(timestamp, timezone).replace(tzinfo=None) == local_time:
            return timestamp
        local_time = local_time.replace(second=0) + timedelta(minutes=1)


def get_expected_start(trigger: RunTrigger, manifest: SiteManifest) -> float:
    """Return `trigger.due_at` without the grace period that the sensor gives the daily schedule."""
    is_daily = trigger.reason is TriggerReason.SCHEDULED and uses_daily_schedule(manifest)
    return trigger.due_at - _DAILY_GRACE_SECONDS * is_daily


def get_next_trigger(
    manifest: SiteManifest,
    version: str,
    launch: LaunchRecord | None = None,
    now: float = math.inf,
    shard_trigger: RunTrigger | None = None,
) -> RunTrigger | None:
    """Return when and why the site next needs a run, or None if it never does.

    A stored time after `now` means that the clock was set back. A run then plans the site's fetches again.
    `shard_trigger` follows from the manifests of other shards.
    """
    summary = manifest.summary
    if manifest.is_paused:
        return None
    last_run = summary.get("last_run")
    if launch and launch.launched_at > now:
        launch = None
    if last_run is None or summary["version"] != version:
        trigger = RunTrigger(0, TriggerReason.EDITED if last_run else TriggerReason.NEW)
    elif last_run["at"] > now + _MAX_CLOCK_SKEW_SECONDS:
        # If that run fails, `last_run` stays in the future, so limit how often it is repeated.
        trigger = RunTrigger(
            launch.launched_at + _MAX_CLOCK_SKEW_SECONDS if launch else now, TriggerReason.CLOCK_SET_BACK
        )
    elif manifest.unparsed_days or manifest.kick_count > manifest.checkpoint_kick_count:
        trigger = RunTrigger(
            last_run["at"], TriggerReason.INTERRUPTED if manifest.unparsed_days else TriggerReason.KICKED
        )
    else:
        scheduled = get_next_scheduled_time(summary, manifest.shard_state.get("pass_started_at", last_run["started"]))
        undelivered = summary.get("undelivered")
        times = {
            TriggerReason.UNFINISHED if last_run["cut_short"] else TriggerReason.DUE: summary["run_at"],
            TriggerReason.SCHEDULED: scheduled and scheduled + _DAILY_GRACE_SECONDS * uses_daily_schedule(manifest),
            TriggerReason.UNDELIVERED: get_redelivery_time(undelivered) if undelivered else None,
        }
        triggers = [RunTrigger(due_at, reason) for reason, due_at in times.items() if due_at]
        if not (triggers := [*triggers, *filter(None, [shard_trigger])]):
            return None
        trigger = min(triggers)
    if launch and launch.version == version and (failure_count := count_failures(launch, manifest)):
        retry_at = launch.launched_at + min(
            _INITIAL_BACKOFF_SECONDS * 2 ** min(failure_count - 1, 20), _MAX_BACKOFF_SECONDS
        )
        if retry_at > trigger.due_at:
            return RunTrigger(retry_at, TriggerReason.BACKOFF, failure_count)
    return trigger


def count_failures(launch: LaunchRecord, manifest: SiteManifest) -> int:
    return 0 if manifest.summary.get("succeeded_at", 0) >= launch.launched_at else launch.failure_count + 1


def list_triggers(
    sites: Iterable[tuple[str, SiteManifest, str, LaunchRecord | None]], now: float
) -> list[tuple[RunTrigger, str]]:
    """Return the triggers of the sites that are not leased, most overdue first."""
    triggers = (
        (get_next_trigger(manifest, version, launch, now), name)
        for name, manifest, version, launch in sites
        if not get_lease_holder(manifest)
    )
    return sorted((trigger, name) for trigger, name in triggers if trigger)


def get_silence_start(manifest: SiteManifest, now: float) -> float | None:
    """Return the time of the last successful run, if two scheduled runs or a day of due pages were missed since."""
    if manifest.shards:
        return min(filter(None, (get_silence_start(shard, now) for shard in manifest.shards)), default=None)
    summary = manifest.summary
    if manifest.is_paused or (succeeded_at := summary.get("succeeded_at")) is None:
        return None
    first_missed_at = get_next_scheduled_time(summary, succeeded_at)
    second_missed_at = first_missed_at and get_next_scheduled_time(summary, first_missed_at)
    run_at = summary.get("run_at")
    deadlines = [
        second_missed_at and max(second_missed_at + 3600, succeeded_at + 3 * 3600),
        run_at and run_at + _SECONDS_PER_DAY,
    ]
    return float(succeeded_at) if any(deadline and now > deadline for deadline in deadlines) else None
