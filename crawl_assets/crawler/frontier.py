"""The URLs to fetch in this run: those that are due, and those discovered as pages are parsed."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable

from crawl_assets.config.site import Site
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_graph import LinkGraph
from crawl_assets.crawldb.pagination_chains import ChainPass, find_chain_passes
from crawl_assets.crawldb.replaced_requests import is_past_seed
from crawl_assets.crawldb.url_record import UNKNOWN_DEPTH, FetchReason, UrlRecord
from crawl_assets.crawler.new_url_selector import NewUrlSelector
from crawl_assets.crawler.queued_request import QueuedRequest

# The fraction of the remaining `max_time` that a new pass over a resumed chain may be expected to take.
_RESTART_TIME_FRACTION = 0.8
# A later `lastmod` is invalid. Today's date without a time can end up to 50 hours from now.
_MAX_LASTMOD_LEAD_SECONDS = 50 * 3600


class Frontier:
    def __init__(
        self,
        site: Site,
        crawl_db: CrawlDb,
        link_graph: LinkGraph,
        selector: NewUrlSelector,
        route_request: Callable[[QueuedRequest], None],
    ) -> None:
        self._crawl_db, self._link_graph, self._route_request = crawl_db, link_graph, route_request
        self._site, self._selector = site, selector
        self.queued_count = 0
        self._max_time = site.settings.max_time
        # Pages of a pagination chain are counted as they are fetched, since its old cursors are about to be replaced.
        self._page_budget = site.settings.max_pages - sum(
            page.is_live and page.role == "page" and (not page.is_paginated or page.is_visited) for page in crawl_db
        )
        self._page_budget -= crawl_db.foreign_page_count
        self._over_budget_requests: deque[QueuedRequest] = deque()
        # Links from suspected catch-all pages are fetched one at a time, deepest first. That detects an infinite URL
        # space in a dozen requests, where breadth-first order would take thousands.
        self._suspected_traps: list[tuple[int, int, QueuedRequest]] = []
        self._sequence_counter = itertools.count()
        self._trap_probe: QueuedRequest | None = None
        # By first page. That page is not fetched meanwhile, since it would replace the cursors of the pass.
        self._resumed_chains: dict[UrlRecord, ChainPass] = {}
        self._deferred_first_pages: dict[UrlRecord, str] = {}
        self._first_page_by_page: dict[UrlRecord, UrlRecord] = {}

    @property
    def over_budget_count(self) -> int:
        """The number of requests that wait because the page budget is used up."""
        return self._selector.held_count + len(self._over_budget_requests) if self._page_budget <= 0 else 0

    @property
    def remaining_count(self) -> int:
        """The number of requests that are left to send within `max_pages`."""
        return self.queued_count - self._selector.over_budget_count

    @property
    def routed_count(self) -> int:
        return self.queued_count - self._selector.held_count

    def route_new_urls(self, remaining_seconds: float) -> None:
        """Call periodically, and whenever the host queues are empty."""
        self._selector.update_time_limit(remaining_seconds, self.remaining_count)
        self._selector.route_held_requests(self._page_budget, remaining_seconds)

    def extend_budget(self, page_count: int) -> None:
        self._page_budget += page_count
        for _ in range(min(page_count, len(self._over_budget_requests))):
            self._enqueue_request(self._over_budget_requests.popleft())

    def resume_chains(self) -> None:
        """Continue each partly fetched pagination chain at its next page. Call before `add_due_urls`."""
        chains = [chain for chain in find_chain_passes(self._crawl_db).values() if chain.pending_pages]
        has_capacity = self._page_budget > sum(chain.live_page_count for chain in chains)
        for chain in chains:
            if pages := [page for page in chain.pending_pages if has_capacity or page.is_live]:
                self._resumed_chains[chain.first_page] = chain
                self._page_budget -= chain.live_page_count
                for page in pages:
                    self._enqueue_request(QueuedRequest(page, FetchReason.NEXT_PAGE, resumes_chain=True))

    def restart_chains(self, remaining_seconds: float) -> None:
        """Start a new pass over each resumed chain that is due and fits in `remaining_seconds`.

        Call when the queue is empty. A longer chain waits for the next run, so that this one publishes a whole pass.
        """
        chains = find_chain_passes(self._crawl_db) if self._deferred_first_pages else {}
        for first_page, reason in list(self._deferred_first_pages.items()):
            chain = chains.get(first_page) or ChainPass(first_page)
            if any(page.is_visited and page.last_fetch_succeeded for page in chain.fetched_pages) and (
                chain.estimate_seconds(self._max_time) > _RESTART_TIME_FRACTION * remaining_seconds
                or any(page.wait_reason for page in chain.pending_pages)
            ):
                continue
            del self._resumed_chains[first_page], self._deferred_first_pages[first_page]
            self._page_budget += chain.live_page_count
            for page in chain.fetched_pages:
                page.is_visited = False
            self.add_url(first_page, reason)

    def count_overdue_chains(self, now: float) -> int:
        """Count the chains that were not restarted although their first page has reached its revisit time."""
        return sum(
            bool(page.due_reason or page.needs_recheck or (page.next_fetch or 0) <= now)
            for page in self._deferred_first_pages
        )

    def add_due_urls(self, due_urls: Iterable[tuple[UrlRecord, str]]) -> None:
        self._first_page_by_page.clear()  # The link graph was recomputed.
        for url_record, reason in due_urls:
            self.add_url(url_record, reason, is_backlog=True)
        self._start_trap_probe(None)

    def add_url(self, url_record: UrlRecord, reason: str, *, is_backlog: bool = False) -> None:
        """Enqueue a URL once per run. For a later page of a pagination chain, enqueue the chain's first page."""
        if url_record.is_paginated and reason != FetchReason.NEXT_PAGE:
            url_record = self._find_first_page(url_record)
            if url_record.is_paginated:
                return
        if url_record in self._resumed_chains:
            self._deferred_first_pages.setdefault(url_record, reason)
        elif not (
            url_record.is_queued
            or url_record.is_visited
            or url_record.skip_reason
            or is_past_seed(self._site, url_record)
        ):
            self._enqueue_request(QueuedRequest(url_record, reason, is_backlog=is_backlog))

    def _find_first_page(self, page: UrlRecord) -> UrlRecord:
        """Memoized, since all pages of a long chain are due together."""
        path = []
        while page.is_paginated and page.parent and page.is_linked:
            path.append(page)
            page = self._first_page_by_page.get(page, page.parent)
        self._first_page_by_page.update(dict.fromkeys(path, page))
        return page

    def _enqueue_request(self, queued_request: QueuedRequest) -> None:
        queued_request.url_record.is_queued = True
        self.queued_count += 1
        if (
            queued_request.reason == FetchReason.NEW
            and queued_request.url_record.parent in self._link_graph.trap_detector.recursive_pages
        ):
            request = queued_request.url_record.request
            heapq.heappush(
                self._suspected_traps,
                (-request.count("/") - request.count("&"), next(self._sequence_counter), queued_request),
            )
        elif (
            queued_request.reason == FetchReason.NEW
            and queued_request.url_record.role == "page"
            and not queued_request.url_record.is_root
        ):
            self._selector.add_request(queued_request, self._page_budget)
        else:
            self._route_request(queued_request)

    def _start_trap_probe(self, finished_request: QueuedRequest | None) -> None:
        if finished_request is self._trap_probe:
            self._trap_probe = None
        if self._trap_probe is None and self._suspected_traps:
            self._trap_probe = heapq.heappop(self._suspected_traps)[2]
            self._route_request(self._trap_probe)

    def admit_request(self, queued_request: QueuedRequest) -> bool:
        """Return whether a dequeued request is still valid and within `max_pages`."""
        url_record = queued_request.url_record
        # A crawler trap may have been detected since this link was enqueued.
        if (
            queued_request.reason == FetchReason.NEW
            and url_record.depth
            and url_record.parent
            and self._link_graph.trap_detector.get_trap_reason(url_record, url_record.parent)
        ):
            url_record.depth = UNKNOWN_DEPTH
            self._link_graph.mark_trap(url_record, url_record.parent)
            self.release_request(queued_request)
            return False
        if (
            queued_request.uses_page_budget
            or url_record.role != "page"
            or (url_record.is_live and not url_record.is_paginated)
        ):
            return True
        if self._page_budget <= 0 and not url_record.is_live:
            self._over_budget_requests.append(queued_request)
            self.queued_count -= 1
            self._selector.record_dequeue(queued_request, self._page_budget, is_finished=False)
            self._start_trap_probe(queued_request)
            return False
        self._page_budget -= 1
        queued_request.uses_page_budget = True
        self._selector.record_dequeue(queued_request, self._page_budget, is_finished=False)
        return True

    def release_request(self, queued_request: QueuedRequest) -> None:
        queued_request.url_record.is_queued = False
        self.queued_count -= 1
        if queued_request.uses_page_budget and not queued_request.url_record.is_live:
            self._page_budget += 1
            if self._over_budget_requests:
                self._enqueue_request(self._over_budget_requests.popleft())
        self._selector.record_dequeue(queued_request, self._page_budget, is_finished=True)
        self._start_trap_probe(queued_request)

    def finish_request(self, queued_request: QueuedRequest, new_links: list[UrlRecord], now: float) -> None:
        """Mark `queued_request` as done, and enqueue the URLs that it leads to."""
        url_record = queued_request.url_record
        url_record.is_visited = True
        discovered = self._link_graph.record_page(url_record) if url_record.last_fetch_succeeded else []
        next_pages = (
            [self._crawl_db.url_records[request] for request in url_record.next_pages or ()]
            if url_record.last_fetch_succeeded
            else []
        )
        discovered += (
            self._link_graph.propagate_depths([url_record])
            if new_links or url_record.redirect_target or next_pages
            else []
        )
        if url_record.outcome == "redirect" and url_record.redirect_target:
            self._follow_redirect(queued_request, url_record.redirect_target)
        for link in next_pages:
            self.add_url(link, FetchReason.NEXT_PAGE)
        for link in discovered:
            if not link.is_paginated and (link.is_root or (link.next_fetch or 0) <= now):
                self.add_url(link, FetchReason.REVISIT if link.outcome else FetchReason.NEW)
        for link in new_links:
            if link.is_gone and not link.is_paginated:
                self.add_url(link, FetchReason.RELINKED)
        if url_record.role != "page" and url_record.last_fetch_succeeded:
            for link in url_record.links:
                if link.is_root:
                    self.add_url(link, FetchReason.SITEMAP)
        self.release_request(queued_request)

    def apply_lastmod(self, lastmod_by_request: dict[str, float], now: float) -> None:
        """A sitemap's lastmod can advance a revisit, but never postpone it."""
        for request, modified_at in lastmod_by_request.items():
            url_record = self._crawl_db.url_records.get(request)
            if (
                url_record
                and url_record.last_fetched
                and url_record.last_fetched < modified_at <= now + _MAX_LASTMOD_LEAD_SECONDS
                and not url_record.is_visited
            ):
                url_record.due_reason = FetchReason.LASTMOD
                self.add_url(url_record, url_record.due_reason)

    def _follow_redirect(self, queued_request: QueuedRequest, target: UrlRecord) -> None:
        if target in self._resumed_chains:
            self.add_url(target, FetchReason.REDIRECT)
            return
        # An intermediate redirect may respond differently now, since a cookie may have been set.
        should_refetch = target.outcome == "redirect" and (
            target in queued_request.redirect_chain or not queued_request.url_record.is_permanent_redirect
        )
        if not (target.is_queued or target.skip_reason or target.role == "robots") and (
            should_refetch or not target.is_visited
        ):
            reason = FetchReason.NEXT_PAGE if target.is_paginated else FetchReason.REDIRECT
            self._enqueue_request(
                QueuedRequest(
                    target, reason, redirect_chain=(*queued_request.redirect_chain, queued_request.url_record)
                )
            )
