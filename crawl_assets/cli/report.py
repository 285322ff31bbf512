"""`crawl report`: one HTML page with each site's history."""

from pathlib import Path

from crawl_assets.cli.export import open_output
from crawl_assets.cli.terminal import print_message
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.core.errors import CrawlbaseError, CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.pipeline.manifest_scan import scan_manifests
from crawl_assets.tools.report.history import SECONDS_PER_DAY
from crawl_assets.tools.report.html_page import render_page
from crawl_assets.tools.report.site_report import build_site_report
from crawl_assets.tools.status import find_config_errors, get_health_rank


def write_report(project: Project, sites: list[str], output: Path, days: int) -> int:
    """Write the report and return the exit code: 1 if a site's files are damaged, which affects only its section."""
    now, versions = project.clock(), project.get_site_versions()
    names = [slugify(site) if slugify(site) in versions else project.get_site_store(site).name for site in sites]
    names = names or sorted({*versions, *project.crawlbase.list_site_names()})
    if not names:
        raise CrawlError("nothing has been crawled here; `crawl run` does that")
    config_errors = find_config_errors(project, scan_manifests(project.crawlbase, names).manifests, versions)
    reports, site_errors = [], {}
    for name in dict.fromkeys(names):
        try:
            reports.append(
                build_site_report(
                    project,
                    project.crawlbase.get_site_store(name),
                    versions.get(name),
                    now - days * SECONDS_PER_DAY,
                    now,
                    config_errors.get(name),
                )
            )
        except CrawlbaseError as error:
            site_errors[name] = str(error)
            print_message(f"{name}: {error}")
    reports.sort(key=lambda report: get_health_rank(report.status["health"]))
    with open_output(output) as file:
        file.write(render_page(reports, site_errors, now, days).encode())
    print_message(f"Wrote {output}, on {format_count(len(reports), 'site')}.")
    return int(bool(site_errors))
