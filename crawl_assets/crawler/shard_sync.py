"""Keeps a crawling shard in step with the others: hands over links, takes theirs, and claims pages of `max_pages`."""

import asyncio
import time
from collections.abc import Callable

from crawl_assets.crawldb.crawl_state import CrawlState
from crawl_assets.crawldb.link_exchange import LinkExchange
from crawl_assets.crawldb.shard_links import iter_links
from crawl_assets.crawldb.url_record import FetchReason
from crawl_assets.crawldb.url_status import count_pages
from crawl_assets.crawler.frontier import Frontier
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.shard_progress import compute_page_limit
from crawl_assets.storage.temporary_parts import TemporaryParts

_MIN_INTERVAL_SECONDS = 2.0
# A handover scans the whole shard, so the interval grows with its cost.
_INTERVAL_PER_CPU_SECOND = 30


class ShardSync:
    def __init__(
        self,
        lease: Lease,
        state: CrawlState,
        exchange: LinkExchange,
        temporary_parts: TemporaryParts,
        *,
        max_pages: int,
        clock: Callable[[], float],
    ) -> None:
        """Claims the shard's share of `max_pages`, so construct it before the frontier."""
        self._lease, self._state, self._exchange, self._temporary_parts = lease, state, exchange, temporary_parts
        self._max_pages, self._clock = max_pages, clock
        self._number = exchange.shard.number
        self._is_exhausted = False
        self._page_limit = self._count_own_pages()
        self._claim_pages(0)
        self._next_sync_at = time.monotonic() + _MIN_INTERVAL_SECONDS

    def poll_due(self) -> bool:
        """Return True once per interval. The caller must then run `sync_links`."""
        if is_due := time.monotonic() > self._next_sync_at:
            self._next_sync_at = float("inf")
        return is_due

    async def sync_links(self, frontier: Frontier, *, is_idle: bool = False) -> None:
        """With `is_idle` the run may be about to end, and its checkpoint hands the links over."""
        state, cpu_seconds = self._state, 0.0
        # Before a claim, so that the shards that get links keep their share.
        if not is_idle or frontier.over_budget_count:
            cpu_seconds = await asyncio.to_thread(self._send_links)
        await asyncio.to_thread(self._exchange.read_site_manifest)
        if frontier.over_budget_count:
            frontier.extend_budget(await asyncio.to_thread(self._claim_pages, frontier.over_budget_count))
        self._is_exhausted = bool(frontier.over_budget_count)
        # A link that an edit removed takes pages out of the scope, which only the start of a run applies.
        if not state.crawl_db.is_scope_edit_pending and (
            tables := await asyncio.to_thread(self._exchange.receive_links)
        ):
            now, state.crawl_db.links_changed = self._clock(), True
            linked_pages = state.link_graph.add_received_links(iter_links(tables))
            frontier.add_due_urls(
                (page, FetchReason.REVISIT if page.outcome else FetchReason.NEW)
                for page in [*linked_pages, *state.link_graph.propagate_depths((), linked_pages)]
                if not page.is_paginated and (page.is_root or (page.next_fetch or 0) <= now)
            )
        if not is_idle:
            self._next_sync_at = time.monotonic() + max(_MIN_INTERVAL_SECONDS, _INTERVAL_PER_CPU_SECOND * cpu_seconds)

    def release_claim(self) -> None:
        """Return the unused pages. Call it after the crawl and before the checkpoint."""
        page_count = str(self._number), self._count_own_pages()
        self._lease.store.get_site_store().update_manifest(lambda site: site.page_claims.update([page_count]))
        self._exchange.state["exhausted_max_pages"] = self._max_pages if self._is_exhausted else None
        self._exchange.state["foreign_pages"] = self._state.crawl_db.foreign_page_count

    def _count_own_pages(self) -> int:
        return count_pages(self._state.crawl_db) - self._state.crawl_db.foreign_page_count

    def _send_links(self) -> float:
        """Return the CPU seconds that it took."""
        started_at = time.thread_time()
        if (transaction := self._exchange.build_transaction(self._temporary_parts)).files:
            self._lease.commit(transaction)
        return time.thread_time() - started_at

    def _claim_pages(self, queued_count: int) -> int:
        """Raise the page limit by compare-and-swap on the site's manifest. Return the increase."""
        previous_limit = self._page_limit

        def add_claim(site: SiteManifest) -> None:
            site.shards = self._exchange.site_manifest.shards
            # At least a doubling, so that a pagination chain does not make a claim for each page.
            requested_count = previous_limit + max(queued_count, previous_limit) if queued_count else 0
            limit = compute_page_limit(site, self._number, self._max_pages, requested_count)
            site.page_claims[str(self._number)] = self._page_limit = max(limit, previous_limit)

        self._lease.store.get_site_store().update_manifest(add_claim)
        self._state.crawl_db.foreign_page_count = self._max_pages - self._page_limit
        return self._page_limit - previous_limit
