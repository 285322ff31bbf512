"""Import of archived responses into a site's fetch log, with their archive dates as fetch times."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crawl_assets.browser.login_page import LoginPage
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import get_identity_url
from crawl_assets.core.urls import get_origin, normalize_url
from crawl_assets.crawldb.fetch_attempt import SIZE_SKIP_REASON, FetchAttempt
from crawl_assets.crawldb.url_record import UNKNOWN_DEPTH, UrlRecord
from crawl_assets.crawler.attempt_classification import apply_attempt, build_parse_input, classify_attempt
from crawl_assets.crawler.downloads import DownloadWriter
from crawl_assets.crawler.http_client import HttpClient, decode_page
from crawl_assets.crawler.log_writer import LogWriter
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.processing.fault_isolation import parse_bodies
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.processing.parse_results import PARSED_ASSETS, ParseResult
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.partitions import PartitionOutput
from crawl_assets.storage.schemas import FETCHED_PAGES
from crawl_assets.tools.archive.warc_reader import ArchivedResponse, ArchiveReader

_BATCH_PAGES, _BATCH_BYTES = 64, 4 << 20


@dataclass
class ImportResult:
    response_count: int = 0
    skip_counts: Counter[str] = field(default_factory=Counter)
    excluded_page_count: int = 0
    """Stored pages that the site's settings exclude from its tables."""


def import_archives(context: SiteContext, worker_pool: WorkerPool, paths: Sequence[Path], now: float) -> ImportResult:
    """Log the responses in `paths` and derive their rows. The caller publishes them, as after a crawl."""
    result = ImportResult()
    archives = [ArchiveReader(path, result.skip_counts) for path in paths]
    if (lease := context.lease) is None:
        raise CrawlError("the date changed before the import started; run it again")
    importer = _ArchiveImporter(context, lease, worker_pool, result, now)
    asyncio.run(importer.import_captures(archives))
    context.crawl_state.link_graph.compute_depths(scope_edited=False)
    result.excluded_page_count = sum(
        bool(url_record.last_fetch_succeeded and url_record.skip_reason and url_record.role == "page")
        for url_record in importer.imported_urls
    )
    part, transaction = importer.log_writer.build_last_part()
    context.crawl_state.write_checkpoint(transaction, lease.manifest, context.temporary_parts, now)
    PartitionOutput(FETCHED_PAGES, [part], context.temporary_parts).save("fetched_pages")
    materialize_assets(context, DERIVED_SCHEMAS)
    return result


class _ArchiveImporter:
    def __init__(
        self, context: SiteContext, lease: Lease, worker_pool: WorkerPool, result: ImportResult, now: float
    ) -> None:
        self._site = context.site
        self._crawl_db = context.crawl_state.crawl_db
        self._scope = context.crawl_state.link_graph.scope
        self._worker_pool, self._result, self._now = worker_pool, result, now
        seed_urls = (get_identity_url(seed.request) for seed in context.site.seeds if "$" in seed.request)
        self._placeholder_seeds = {context.site.secrets.decode_url(url): url for url in seed_urls}
        settings = context.site.settings
        self._client = HttpClient(
            context.site, self._scope, DownloadWriter(context.site, context.store, context.temporary_parts.directory)
        )
        self._login_page = settings.login and LoginPage(settings.login)
        # `follow` and `max_depth` select pages by link path. Without them, a page is live even with no inbound link.
        self._default_depth = None if settings.follow is not None or settings.max_depth is not None else 1
        self.log_writer = LogWriter(lease, context.today, context.temporary_parts, context.derived_rows)
        self.imported_urls: set[UrlRecord] = set()
        self._batch: dict[UrlRecord, tuple[FetchAttempt, bytes]] = {}
        self._batch_bytes = 0

    async def import_captures(self, archives: list[ArchiveReader]) -> None:
        for archive in archives:
            for capture in archive.iter_responses():
                if reason := await self._import_capture(capture):
                    self._result.skip_counts[reason] += 1
                if len(self._batch) >= _BATCH_PAGES or self._batch_bytes >= _BATCH_BYTES:
                    self._parse_batch()
                if self.log_writer.is_flush_due:
                    self.log_writer.prepare_flush()()
        self._parse_batch()

    async def _import_capture(self, capture: ArchivedResponse) -> str | None:
        """Import `capture`. Return the reason if it is skipped."""
        secrets = self._site.secrets
        seed_url = self._placeholder_seeds.get(secrets.decode_url(capture.request.url))
        request = capture.request._replace(url=seed_url or normalize_url(secrets.redact_text(capture.request.url)))
        identity, fetched_at = secrets.redact_text(request.identity), min(capture.fetched_at, self._now)
        if identity not in self._crawl_db.url_records and not self._scope.is_host_in_scope(request.url):
            return "outside `scope`"
        url_record = self._crawl_db.get_or_create(
            identity, "robots" if identity == get_origin(request.url) + "/robots.txt" else "page"
        )
        if url_record in self._batch:
            self._parse_batch()
        # WARC dates often have one-second resolution, so record order breaks ties within one import.
        if url_record.last_fetched and (
            fetched_at < url_record.last_fetched
            or (fetched_at == url_record.last_fetched and url_record not in self.imported_urls)
        ):
            return "no newer than the URL's last fetch"
        depth = self._default_depth if url_record.depth == UNKNOWN_DEPTH else url_record.depth
        attempt = FetchAttempt(
            identity, url_record.url, url_record.role, "import", None, depth, url_record.carried, fetched_at
        )
        fetch_result = await self._client.send_request(capture, url_record, request, attempt)
        attempt.elapsed_seconds = None
        if attempt.outcome == "skipped":
            is_too_large = (attempt.error or "").startswith(SIZE_SKIP_REASON)
            return "too large" if is_too_large else "of a type not listed in `download`"
        if fetch_result.body is None and (attempt.outcome not in ("redirect", "gone") or attempt.location == identity):
            return "failed or truncated"
        if self._login_page and self._login_page.detect_logout(attempt, decode_page(self._site, attempt, fetch_result)):
            return "login pages"
        if fetch_result.body is None:
            self._record_attempt(url_record, attempt, None)
        else:
            self._batch[url_record] = attempt, fetch_result.body
            self._batch_bytes += len(fetch_result.body)
        return None

    def _parse_batch(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, {}, 0
        if not batch:
            return
        bodies = [
            build_parse_input(index, url_record, *attempt_and_body)
            for index, (url_record, attempt_and_body) in enumerate(batch.items())
        ]
        parse_batch = self._worker_pool.submit(
            lambda worker: parse_bodies(worker, self._site, bodies, PARSED_ASSETS)
        ).result()
        for (url_record, (attempt, _)), parse_result in zip(batch.items(), parse_batch.results, strict=True):
            classify_attempt(url_record, attempt, parse_result)
            if parse_result.body_hash:
                self._record_attempt(url_record, attempt, parse_result)
            else:
                self._result.skip_counts["too large" if attempt.outcome == "skipped" else "failed or truncated"] += 1
        self.log_writer.add_parse_batch(parse_batch, [attempt.id for attempt, _ in batch.values()])

    def _record_attempt(self, url_record: UrlRecord, attempt: FetchAttempt, parse_result: ParseResult | None) -> None:
        if url_record.depth == UNKNOWN_DEPTH and attempt.depth is not None:
            url_record.depth = attempt.depth
        self.log_writer.append_attempt(attempt)
        apply_attempt(self._crawl_db, self._scope, url_record, attempt, parse_result)
        self.imported_urls.add(url_record)
        self._result.response_count += 1
