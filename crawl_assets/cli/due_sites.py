"""`crawl run --if-due`: selects the sites that the daemon would start now, without importing Dagster or the crawler."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from crawl_assets.cli.terminal import print_event, print_message
from crawl_assets.config.site_files import slugify
from crawl_assets.config.site_suggestions import format_no_sites_error
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_duration
from crawl_assets.core.process_tuning import suspend_gc, tune_process


class DueSites(NamedTuple):
    names: list[str]
    exit_code: int
    """1 if a skipped site is held, failing or incomplete."""


def select_due_sites(sites: Sequence[str], log_format: str) -> DueSites:
    """Report each site that is skipped. One that is unknown or unreadable counts as due, so that its run reports it."""
    with suspend_gc():
        tune_process()
        from crawl_assets.config.project import Project
        from crawl_assets.pipeline.manifest_scan import scan_manifests
        from crawl_assets.tools.status import ERROR_HEALTH_VALUES, get_site_status

    project = Project.from_environment()
    versions, now = project.get_site_versions(), project.clock()
    if not (names := list(dict.fromkeys(map(slugify, sites))) or list(versions)):
        raise CrawlError(format_no_sites_error(project.seeds_directory))
    manifests = scan_manifests(project.crawlbase, [name for name in names if name in versions]).manifests
    statuses = (get_site_status(name, manifest, versions[name], now) for name, manifest in manifests.items())
    skipped = {status["site"]: status for status in statuses if not _is_due(status, now)}
    unhealthy_names = {name for name, status in skipped.items() if status["health"] in ERROR_HEALTH_VALUES}
    for name, status in skipped.items():
        if log_format == "json":
            values = {key: status[key] for key in ("health", "next_run", "notes")}
            print_event("skipped", name, "error" if name in unhealthy_names else "info", **values)
        else:
            print_message("\n  ".join([_format_skipped_site(status, now), *status["notes"]]))
    return DueSites([name for name in names if name not in skipped], int(bool(unhealthy_names)))


def _is_due(status: dict[str, Any], now: float) -> bool:
    if status["in_use_by"] or status["paused"]:
        return False
    last_run_at, next_run_at = (_parse_time(status[key]) for key in ("last_run", "next_run"))
    is_clock_set_back = last_run_at is not None and last_run_at > now
    return status["health"] == "unfinished" or is_clock_set_back or (next_run_at is not None and next_run_at <= now)


def _parse_time(iso_time: str | None) -> float | None:
    return datetime.fromisoformat(iso_time).timestamp() if iso_time else None


def _format_skipped_site(status: dict[str, Any], now: float) -> str:
    line = f"{status['site']}: skipped; its health is {status['health']}"
    if (next_run_at := _parse_time(status["next_run"])) and not status["in_use_by"]:
        line += f"; its next run is in {format_duration(next_run_at - now)}, when {status['next_run_because']}"
    return line
