"""The report's data for one site."""

from dataclasses import dataclass
from typing import Any

from crawl_assets.config.project import Project
from crawl_assets.core.errors import SiteFileError
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.snapshot import load_snapshot
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.tools.report.freshness import (
    BudgetTradeoff,
    build_rate_histogram,
    compute_tradeoff,
    get_scheduled_pages,
)
from crawl_assets.tools.report.history import BucketCounts, SiteHistory, read_history
from crawl_assets.tools.report.recent_changes import RecentChanges, read_recent_changes
from crawl_assets.tools.status import get_site_status


@dataclass
class SiteReport:
    status: dict[str, Any]
    """The site's entry in `crawl status --json`."""
    history: SiteHistory
    recent_changes: RecentChanges
    rate_histogram: BucketCounts
    tradeoff: BudgetTradeoff | str
    """A string is the reason why no tradeoff can be computed."""


def build_site_report(
    project: Project, store: SiteStore, version: str | None, since: float, now: float, config_error: str | None = None
) -> SiteReport:
    crawl_db = CrawlDb(
        page for shard in store.list_crawl_stores() for page in load_snapshot(shard) if not page.skip_reason
    )
    pages = get_scheduled_pages(crawl_db)
    status = get_site_status(store.name, store.read_site_manifest(), version, now, config_error)
    history = read_history(store, since, now)
    return SiteReport(
        status,
        history,
        read_recent_changes(store, since),
        build_rate_histogram(pages),
        _get_tradeoff_or_reason(project, store.name, crawl_db, pages),
    )


def _get_tradeoff_or_reason(
    project: Project, name: str, crawl_db: CrawlDb, pages: list[UrlRecord]
) -> BudgetTradeoff | str:
    if not any(url_record.change_statistics for url_record in pages):
        return "No page has been revisited yet."
    try:
        return compute_tradeoff(project.load_site(name), crawl_db, pages)
    except SiteFileError as error:
        return f"This needs the site's recrawl settings.\n{error}"
