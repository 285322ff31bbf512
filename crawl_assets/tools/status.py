"""A site's queue, runs and health. It reads only the manifest, so its cost is independent of the URL count."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

from crawl_assets.config.project import Project
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.machine_limits import get_cpu_count
from crawl_assets.delivery.cursors import describe_destinations, list_delivery_notes
from crawl_assets.pipeline.run_planning import LaunchRecord, RunTrigger, get_expected_start, get_next_trigger
from crawl_assets.pipeline.shard_planning import get_shard_manifests, list_sharded_triggers
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.storage.lease import get_lease_holder
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.shard_progress import has_unmerged_runs, is_settled, sum_url_counts

QUEUE_COUNT_KEYS = ("ready", "reserved", "delayed", "buried", "gone", "redirected", "skipped", "backlog")
ERROR_HEALTH_VALUES = ("held", "failing", "incomplete")
_HEALTH_ORDER = (*ERROR_HEALTH_VALUES, "unfinished", "warning")
# The import timeout is in elapsed time, so more processes could make a slow but valid import exceed it.
_VALIDATIONS_PER_CPU = 4
_STOP_CAUSES = {"max_time": "stopped at `max_time`", "paused": "was paused", "cancelled": "was cancelled"}


def get_health_rank(health: str) -> int:
    """Return a sort key that lists held, failing and incomplete sites first."""
    return _HEALTH_ORDER.index(health) if health in _HEALTH_ORDER else len(_HEALTH_ORDER)


def needs_validation(manifest: SiteManifest, version: str | None) -> bool:
    """Return whether the site has files that no run has loaded or is loading."""
    return version not in (None, manifest.summary.get("version")) and not get_lease_holder(manifest)


def find_config_error(project: Project, name: str) -> str | None:
    """Return the diagnostics of the site's files, each with file and line. A subprocess imports the hooks."""
    from crawl_assets.config.loader import check_site  # Slow to import, and rarely needed.

    try:
        check_site(project.seeds_directory, name, project.environ)
    except SiteFileError as error:
        return str(error)
    return None


def find_config_errors(
    project: Project, manifests: Mapping[str, SiteManifest], versions: Mapping[str, str]
) -> dict[str, str | None]:
    """Validate the new and edited sites concurrently, since the import of a hook file can last until its timeout."""
    names = [name for name, manifest in manifests.items() if needs_validation(manifest, versions.get(name))]
    with ThreadPoolExecutor(_VALIDATIONS_PER_CPU * get_cpu_count()) as executor:
        return dict(zip(names, executor.map(partial(find_config_error, project), names), strict=True))


def get_site_status(
    name: str,
    manifest: SiteManifest,
    version: str | None,
    now: float,
    blocking_error: str | None = None,
    *,
    launch: LaunchRecord | None = None,
    run_error: str | None = None,
) -> dict[str, Any]:
    """Return the site's entry in `crawl status --json`, whose keys are public.

    `blocking_error` prevents any run. `launch` and `run_error` are from Dagster: the sensor's last request, and the
    cause of a failed run since the last successful one.
    """
    summary = manifest.summary | sum_url_counts(manifest) if manifest.shards else manifest.summary
    lease_holder = next(filter(None, map(get_lease_holder, (manifest, *manifest.shards))), None)
    counts = dict.fromkeys(QUEUE_COUNT_KEYS, 0) | summary.get("states", {}) | {"backlog": summary.get("backlog", 0)}
    waiting = counts["ready"] + counts["delayed"]
    ready = min(
        waiting,
        max([counts["ready"], *(due_count for timestamp, due_count in summary.get("due_by", ()) if timestamp <= now)]),
    )
    counts |= {
        "ready": 0 if lease_holder else ready,
        "reserved": ready if lease_holder else 0,
        "delayed": waiting - ready,
    }
    last_run = summary.get("last_run", {})
    trigger, next_run_at = (
        _find_next_run(name, manifest, version, launch, now) if version and not blocking_error else (None, 0)
    )
    shards = get_shard_manifests(name, manifest)
    shard_errors = (
        f"{shard_name}: {error}" for shard_name, shard in shards.items() if (error := _get_run_failure(shard))
    )
    error = (
        blocking_error or run_error or _get_run_failure(manifest) or last_run.get("error") or "\n".join(shard_errors)
    )
    held = [other for other in manifest.shards or [manifest] if other.hold_issues]
    repair_lines = repair["lines"] if held and (repair := held[0].summary.get("repair")) else []
    notes = {
        "held": [f"HELD: {HealthIssue.from_dict(issue)}" for other in held for issue in other.hold_issues]
        + repair_lines,
        "paused": [f"paused; `crawl resume {name}` resumes it"] * manifest.is_paused,
        "failing": error.splitlines(),
        "incomplete": [f"INCOMPLETE: {reason}" for reason in summary.get("incomplete", {}).values()],
        "unfinished": [] if error else _describe_unfinished_run(manifest, is_in_use=bool(lease_holder)),
        "warning": [
            *summary.get("warnings", ()),
            *list_delivery_notes(manifest),
        ],
        "no seed file": ["its seed file is gone, so it is not crawled any more"] * (version is None),
    }
    return {
        "site": name,
        **counts,
        "live": summary.get("live", 0),
        "freshness": summary.get("freshness"),
        "last_run": _format_iso_time(last_run.get("at")),
        "next_run": _format_iso_time(max(next_run_at, now)) if trigger else None,
        "next_run_because": trigger and trigger.reason,
        "in_use_by": lease_holder,
        "paused": manifest.is_paused,
        "health": next((health for health, lines in notes.items() if lines), "ok" if last_run else "new"),
        "notes": [line for lines in notes.values() for line in lines]
        + [f"in use by {lease_holder}"] * bool(lease_holder),
        "tables": {table: table_info["rows"] for table, table_info in manifest.tables.items()},
        "destinations": describe_destinations(manifest),
        "problems": summary.get("problems", []),
    }


def _find_next_run(
    name: str, manifest: SiteManifest, version: str, launch: LaunchRecord | None, now: float
) -> tuple[RunTrigger | None, float]:
    if not manifest.shards:
        trigger = get_next_trigger(manifest, version, launch)
        return trigger, get_expected_start(trigger, manifest) if trigger else 0
    triggers = list_sharded_triggers(name, manifest, version, {name: launch} if launch else {}, (), now)
    trigger = min(triggers)[0] if triggers else None
    return trigger, get_expected_start(trigger, manifest.shards[0]) if trigger else 0


def _get_run_failure(manifest: SiteManifest) -> str | None:
    failure, last_run = manifest.summary.get("run_failure"), manifest.summary.get("last_run")
    return failure["reason"] if failure and failure["at"] > (last_run["at"] if last_run else 0) else None


def _describe_unfinished_run(manifest: SiteManifest, *, is_in_use: bool) -> list[str]:
    """A killed run records nothing, but leaves its lease, or fetches that were neither published nor held."""
    summary = manifest.summary
    if manifest.lease and not is_in_use:
        cause = f"{manifest.lease['purpose']} was killed, or lost access to the crawlbase"
    elif manifest.last_fetch_id > summary.get("published_fetch", 0) and not (is_in_use or manifest.hold_issues):
        cause = "the last run ended before it published what it had fetched"
    elif stop_reason := summary.get("last_run", {}).get("cut_short"):
        cause = f"the last run {_STOP_CAUSES.get(stop_reason, 'was interrupted')}"
    elif manifest.shards:
        shard_notes = (
            _describe_unfinished_run(shard, is_in_use=bool(get_lease_holder(shard))) for shard in manifest.shards
        )
        if notes := next(filter(None, shard_notes), None):
            return notes
        if is_in_use or (is_settled(manifest) and not has_unmerged_runs(manifest)):
            return []
        cause = "the tables lack the latest pages of some shards"
    else:
        return []
    return [f"UNFINISHED: {cause}; the next run continues the crawl"]


def _format_iso_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
