"""The `site_status` asset: one table with every site's health and next run, and a check that no site is unhealthy."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from crawl_assets.config.project import Project
from crawl_assets.config.site_files import get_site_paths, has_hook_files
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.defs.automation import LAUNCHES_STATE, list_busy_sites
from crawl_assets.defs.run_retention import delete_earlier_runless_events
from crawl_assets.defs.sensor_state import read_state, read_states, write_state
from crawl_assets.pipeline.manifest_scan import ManifestScan, scan_manifests
from crawl_assets.pipeline.run_planning import LaunchRecord
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.tools.status import (
    ERROR_HEALTH_VALUES,
    find_config_error,
    get_health_rank,
    get_site_status,
    needs_validation,
)

CHECK_NAME = "no_site_is_held_or_failing"
_COLUMNS = ("site", "health", "next run", "reason", "last run", "notes")
_DIGEST_TAG = "crawl_assets/digest"
_FAILURE_STATE_PREFIX = "failure/"
_MAX_NOTE_LENGTH, _MAX_NAMED_SITES = 160, 20
_VALIDATION_SECONDS_PER_TICK = 0.25

type StatusRow = dict[str, str]

_config_errors: dict[tuple[Path, str], tuple[str, str | None]] = {}
"""The last validated version of each site and its error, by seeds directory and site name."""


def get_site_status_key(key_prefix: Sequence[str] = ()) -> dg.AssetKey:
    return dg.AssetKey([*key_prefix, "site_status"])


def build_site_status_definitions(get_project: Callable[[], Project], key_prefix: Sequence[str] = ()) -> dg.Definitions:
    """Return the external asset and its check. The `upkeep` sensor reports both; the check also runs on request."""
    key = get_site_status_key(key_prefix)

    @dg.asset_check(asset=key, name=CHECK_NAME, description="Fails while any site is held, failing or incomplete.")
    def check_sites(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        project = get_project()
        scan = scan_manifests(project.crawlbase, project.list_site_names())
        passed, description = _evaluate_check(build_status_rows(context.instance, project, scan))
        return dg.AssetCheckResult(passed=passed, description=description)

    description = "Every site's health, next run and the reason for it. Held and failing sites are listed first."
    return dg.Definitions([dg.AssetSpec(key, description=description, group_name="crawl")], asset_checks=[check_sites])


def record_run_failure(instance: dg.DagsterInstance, project: Project, name: str, cause: str, failed_at: float) -> None:
    """A run that fails before it publishes leaves no error in the manifest."""
    write_state(instance, project, _FAILURE_STATE_PREFIX + name, {"at": failed_at, "cause": cause})


def build_status_rows(instance: dg.DagsterInstance, project: Project, scan: ManifestScan) -> list[StatusRow]:
    now, deadline = project.clock(), time.monotonic() + _VALIDATION_SECONDS_PER_TICK
    versions, busy_sites = project.get_site_versions(), list_busy_sites(instance, project)
    launches = read_state(instance, project, LAUNCHES_STATE)
    failures = read_states(instance, project, (_FAILURE_STATE_PREFIX + name for name in versions))
    rows = []
    for name, version in versions.items():
        manifest = scan.manifests.get(name) or SiteManifest()
        error = scan.errors.get(name)
        if not error and needs_validation(manifest, version):
            error = _get_cached_config_error(project, name, version, deadline)
        failure = failures.get(_FAILURE_STATE_PREFIX + name)
        is_failure_current = failure and failure["at"] > manifest.summary.get("succeeded_at", 0)
        status = get_site_status(
            name,
            manifest,
            version,
            now,
            error,
            launch=LaunchRecord(*launches[name]) if launches.get(name) else None,
            run_error=failure["cause"] if failure and is_failure_current else None,
        )
        rows.append(_format_row(status, now, is_busy=name in busy_sites))
    return sorted(rows, key=lambda row: get_health_rank(row["health"]))


def report_site_status(
    instance: dg.DagsterInstance, project: Project, scan: ManifestScan, key_prefix: Sequence[str] = ()
) -> None:
    """If the table has changed, replace the asset's materialization and check result."""
    key, rows = get_site_status_key(key_prefix), build_status_rows(instance, project, scan)
    digest = compute_fingerprint(rows)
    previous = instance.get_latest_materialization_event(key)
    if (
        previous
        and previous.asset_materialization
        and (previous.asset_materialization.tags or {}).get(_DIGEST_TAG) == digest
    ):
        return
    passed, description = _evaluate_check(rows)
    # A table, unlike Markdown, shows a page's text as text.
    table = dg.MetadataValue.table(
        [dg.TableRecord(dict(row)) for row in rows], dg.TableSchema([dg.TableColumn(name) for name in _COLUMNS])
    )
    counts = {health: sum(row["health"] == health for row in rows) for health in ERROR_HEALTH_VALUES}
    instance.report_runless_asset_event(
        dg.AssetMaterialization(key, description, {"sites": table, **counts}, tags={_DIGEST_TAG: digest})
    )
    [record] = instance.fetch_materializations(key, limit=1).records
    target = AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(key, CHECK_NAME, passed, target_materialization_data=target, description=description)
    )
    delete_earlier_runless_events(instance, key, record.storage_id)


def _get_cached_config_error(project: Project, name: str, version: str, deadline: float) -> str | None:
    """Sites that are not validated by `deadline` are validated in later calls."""
    cache_key = (project.seeds_directory, name)
    cached_version, error = _config_errors.get(cache_key, (None, None))
    if cached_version == version:
        return error
    if time.monotonic() > deadline:
        return None
    # Validation executes the hooks file, which could block the sensor. Such a site's failed run reports the error.
    has_hooks = has_hook_files(project.seeds_directory, get_site_paths(project.seeds_directory, name))
    error = None if has_hooks else find_config_error(project, name)
    _config_errors[cache_key] = (version, error)
    return error


def _format_row(status: dict[str, Any], now: float, *, is_busy: bool) -> StatusRow:
    """No cell depends on `now` continuously, since each change of the table is an event."""
    if status["in_use_by"] or is_busy:
        next_run, reason = "running" if status["in_use_by"] else "queued", ""
    elif status["next_run"] is None:
        next_run, reason = "none", ""
    else:
        is_due = datetime.fromisoformat(status["next_run"]).timestamp() <= now
        next_run, reason = "now" if is_due else _format_time(status["next_run"]), str(status["next_run_because"])
    # The UI's column is narrow, so it shows the first note, without sample URLs.
    first_note = next(iter(status["notes"]), "").partition("; see http")[0]
    notes = first_note[:_MAX_NOTE_LENGTH] + "…" * (len(first_note) > _MAX_NOTE_LENGTH)
    if len(status["notes"]) > 1:
        notes += f" (and {len(status['notes']) - 1} more)"
    cells = (status["site"], status["health"], next_run, reason, _format_time(status["last_run"]), notes)
    return dict(zip(_COLUMNS, cells, strict=True))


def _format_time(iso_time: str | None) -> str:
    return f"{datetime.fromisoformat(iso_time):%Y-%m-%d %H:%M} UTC" if iso_time else ""


def _evaluate_check(rows: list[StatusRow]) -> tuple[bool, str]:
    """Return whether the check passes, and its description."""
    problems = [f"{row['site']} is {row['health']}" for row in rows if row["health"] in ERROR_HEALTH_VALUES]
    if not problems:
        return True, "No site is held or failing."
    omitted_count = len(problems) - _MAX_NAMED_SITES
    return False, ", ".join(problems[:_MAX_NAMED_SITES]) + (
        f", and {omitted_count} more." if omitted_count > 0 else "."
    )
