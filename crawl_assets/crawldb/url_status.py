"""The user-facing state and reason of each URL."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from crawl_assets.config.site import Site
from crawl_assets.core.request import get_identity_url
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_graph import LinkGraph
from crawl_assets.crawldb.url_record import UNKNOWN_DEPTH, UrlRecord
from crawl_assets.storage.parquet import build_table
from crawl_assets.storage.schemas import URLS

_ROWS_PER_BATCH = 20_000
_RECORD_SCHEMA = pa.schema(field for field in URLS if field.name not in ("score", "inlink_count"))
_SKIP_REASONS = {"include": "scope", "exclude": "scope", "filter_file": "scope", "unreached": "scope"}


class UrlStatusResolver:
    def __init__(self, site: Site, crawl_db: CrawlDb, link_graph: LinkGraph, now: float) -> None:
        self._settings, self._crawl_db, self._link_graph, self._now = site.settings, crawl_db, link_graph, now
        self._is_budget_exhausted = count_pages(crawl_db) >= site.settings.max_pages

    def get_status(self, url_record: UrlRecord) -> tuple[str, str, str | None]:
        """Return the `state`, `reason` and `detail` columns of the `urls` table."""
        if url_record.skip_reason:
            return (
                "skipped",
                _SKIP_REASONS.get(url_record.skip_reason, url_record.skip_reason),
                self._get_skip_detail(url_record),
            )
        if self.is_over_budget(url_record):
            return "skipped", "budget", f"the site has reached `max_pages` {self._settings.max_pages:,}"
        state = "ready" if url_record.next_fetch is not None and url_record.next_fetch <= self._now else "delayed"
        if url_record.wait_reason:
            return state, "waiting", url_record.wait_reason
        match url_record.outcome:
            case None:
                return state, "new", "not fetched yet"
            case "skipped":
                reason, _, detail = (url_record.error or "").partition(": ")
                return "skipped", reason, detail
            case "gone":
                return "gone", f"HTTP {url_record.status}", None
            case "redirect":
                return (
                    "redirected",
                    f"HTTP {url_record.status}",
                    f"to {url_record.redirect_target and url_record.redirect_target.url}",
                )
            case "failed" | "rejected":
                return (
                    "buried" if url_record.is_buried else state,
                    (url_record.error or "failed").partition("\n")[0],
                    url_record.error,
                )
        return state, "fetched" if state == "delayed" else url_record.due_reason or "due", url_record.error

    def is_over_budget(self, url_record: UrlRecord) -> bool:
        return self._is_budget_exhausted and url_record.outcome is None and url_record.role == "page"

    def _get_skip_detail(self, url_record: UrlRecord) -> str | None:
        match url_record.skip_reason:
            case "unreached":
                return "no link leads to it under the current seeds and rules"
            case "depth":
                return f"it is deeper than `max_depth` {self._settings.max_depth}"
            case "trap":
                return (
                    self._link_graph.trap_detector.get_trap_reason(url_record, url_record.parent)
                    if url_record.parent
                    else None
                )
        return self._link_graph.scope.explain_rejection(url_record.url)

    def build_url_tables(self) -> Iterator[pa.Table]:
        """Yield the `urls` table in batches."""
        url_records = self._crawl_db.list_own_urls()
        rows, scores = self._crawl_db.find_scores(url_records)
        inlink_counts = self._crawl_db.get_link_scores().inlink_counts[rows]
        hash_counts = Counter([url_record.body_hash for url_record in url_records])
        duplicates = [
            url_record for url_record in url_records if hash_counts[url_record.body_hash] > 1 and url_record.is_live
        ]
        del hash_counts
        originals: dict[str | None, str] = {}
        for url_record in sorted(
            duplicates, key=lambda url_record: (url_record.depth, len(url_record.request), url_record.request)
        ):
            originals.setdefault(url_record.body_hash, url_record.request)
        for start in range(0, len(url_records), _ROWS_PER_BATCH):
            batch = slice(start, start + _ROWS_PER_BATCH)
            table = build_table(_RECORD_SCHEMA, [self._build_row(record, originals) for record in url_records[batch]])
            yield pa.table([*table.columns, scores[batch], inlink_counts[batch]], schema=URLS)

    def _build_row(self, url_record: UrlRecord, originals: dict[str | None, str]) -> tuple[object, ...]:
        state, reason, detail = self.get_status(url_record)
        is_live = url_record.is_live
        original = originals.get(url_record.body_hash, url_record.request) if is_live else url_record.request
        return (
            url_record.url,
            state,
            reason,
            None if url_record.depth == UNKNOWN_DEPTH else url_record.depth,
            url_record.status,
            url_record.last_fetched and round(url_record.last_fetched * 1e6),
            None if reason == "budget" else url_record.next_fetch and round(url_record.next_fetch * 1e6),
            detail,
            (referrer := url_record.referrer) and get_identity_url(referrer),
            url_record.redirect_target and url_record.redirect_target.url,
            None if url_record.canonical == url_record.request else url_record.canonical,
            None if original == url_record.request else original,
            is_live,
            url_record.role,
            url_record.request,
            url_record.body_id,
        )


def count_pages(crawl_db: CrawlDb) -> int:
    """Count the pages that `max_pages` limits."""
    return crawl_db.foreign_page_count + sum(1 for page in crawl_db if page.is_live and page.role == "page")
