"""`crawl status`: one line per site, followed by its errors and warnings."""

import json
from datetime import datetime
from typing import Any

from crawl_assets.cli.terminal import format_table, print_message, print_output
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.config.site_suggestions import format_no_sites_error
from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.core.formatters import format_duration
from crawl_assets.pipeline.manifest_scan import scan_manifests
from crawl_assets.pipeline.run_summary import format_url_problems
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.tools.status import QUEUE_COUNT_KEYS, find_config_errors, get_site_status


def show_status(sites: list[str], *, as_json: bool) -> None:
    project = Project.from_environment()
    versions, now = project.get_site_versions(), project.clock()
    names = [slugify(site) for site in sites] or sorted({*versions, *project.crawlbase.list_site_names()})
    if sites:
        names = [name if name in versions else project.get_site_store(name).name for name in names]
    manifests, errors, _ = scan_manifests(project.crawlbase, names)
    blocking_errors = find_config_errors(project, manifests, versions) | errors
    statuses = [
        get_site_status(name, manifests.get(name) or SiteManifest(), versions.get(name), now, blocking_errors.get(name))
        for name in names
    ]
    if as_json:
        print(json.dumps(statuses, indent=2))
    elif statuses:
        _print_statuses(statuses, now, with_problems=bool(sites))
    else:
        print_message(format_no_sites_error(project.seeds_directory))
    if errors:
        raise CrawlbaseError("\n".join(errors.values()))


def _print_statuses(statuses: list[dict[str, Any]], now: float, *, with_problems: bool) -> None:
    rows = [
        [
            status["site"],
            *(f"{status[name]:,}" for name in QUEUE_COUNT_KEYS),
            status["freshness"] and f"{status['freshness']:.0%}",
            _format_relative_time(status["last_run"], now, "{} ago"),
            _format_relative_time(status["next_run"], now, "in {}"),
            status["health"],
        ]
        for status in statuses
    ]
    print_output(format_table(["site", *QUEUE_COUNT_KEYS, "fresh", "last run", "next run", "health"], rows))
    for status in statuses:
        lines = [*status["notes"], *(format_url_problems(status["problems"]) if with_problems else ())]
        if lines:
            print_output("\n  ".join([f"\n{status['site']}:", *lines]))


def _format_relative_time(iso_time: str | None, now: float, template: str) -> str:
    if iso_time is None:
        return "-"
    seconds = abs(datetime.fromisoformat(iso_time).timestamp() - now)
    return "now" if seconds < 2 else template.format(format_duration(seconds))
