"""Takes a queued request through robots.txt, sending, retries and parsing to its row in the fetch log."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import httpx

from crawl_assets.config.site import Site
from crawl_assets.core.errors import LoginFailed
from crawl_assets.core.request import Request
from crawl_assets.core.urls import get_host, get_origin
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.link_graph import LinkGraph
from crawl_assets.crawldb.url_record import FetchReason, SkipMessage, UrlRecord
from crawl_assets.crawler.attempt_classification import apply_attempt, classify_attempt
from crawl_assets.crawler.frontier import Frontier
from crawl_assets.crawler.host_queue import HostQueue, RequestSender
from crawl_assets.crawler.http_client import FetchResult, HttpClient
from crawl_assets.crawler.log_writer import LogWriter
from crawl_assets.crawler.pagination_end import is_past_last_page
from crawl_assets.crawler.parse_queue import ParseQueue, PendingBody
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.redirects import get_redirect_chain_error, is_self_redirect
from crawl_assets.crawler.retry_policy import compute_backoff, get_max_retries
from crawl_assets.crawler.robots_fetcher import ROBOTS_TTL_SECONDS, RobotsRules, fetch_robots
from crawl_assets.crawler.stats import CrawlStats
from crawl_assets.processing.parse_results import ParseBatch, ParseResult
from crawl_assets.processing.worker_pool import WorkerPool

_ALLOW_ALL = RobotsRules(float("inf"))


class TransportOpener(Protocol):
    def __call__(self, *, listed: bool) -> httpx.AsyncBaseTransport: ...


class BrowserClientProtocol(Protocol):
    """Wraps the plain request with a login and rendering. The `browser` package implements it."""

    async def fetch_page(
        self,
        host_queue: HostQueue,
        queued_request: QueuedRequest,
        send_request: RequestSender,
        log_attempt: Callable[[FetchAttempt], None],
    ) -> tuple[FetchAttempt, FetchResult]: ...

    async def close(self) -> None: ...


class SiteFetcher:
    def __init__(
        self,
        site: Site,
        crawl_db: CrawlDb,
        link_graph: LinkGraph,
        frontier: Frontier,
        log_writer: LogWriter,
        stats: CrawlStats,
        *,
        worker_pool: WorkerPool,
        start_task: Callable[[Coroutine[Any, Any, None]], object],
        open_transport: TransportOpener,
        http_client: HttpClient,
        browser_client: BrowserClientProtocol | None,
        clock: Callable[[], float],
    ) -> None:
        self._crawl_db = crawl_db
        self._link_graph = link_graph
        self._frontier = frontier
        self._log_writer = log_writer
        self._stats = stats
        self._open_transport, self._clock = open_transport, clock
        self._timeout_seconds, self._follow_rules = site.settings.timeout, site.settings.follow or []
        self._http_client, self._browser_client = http_client, browser_client
        self._robots_by_origin: dict[str, RobotsRules] | None = {} if site.settings.robots == "obey" else None
        self._in_flight_count = 0
        self.parse_queue = ParseQueue(site, worker_pool, start_task, self._apply_parse_batch)
        self.is_closing = False
        self.deadline = time.monotonic() + site.settings.max_time

    async def prepare_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> bool:
        if self.parse_queue.is_full or self._log_writer.has_backpressure:
            # Every host polls, and a full queue has work for the workers for longer than this.
            await asyncio.sleep(0.02 if self.parse_queue.is_full else 0.005)
            return False
        origin = get_origin(queued_request.url_record.request)
        if host_queue.outage_detector.needs_probe:
            await self._probe_host(host_queue, origin)
        elif self._robots_by_origin is None or (
            origin in self._robots_by_origin and self._robots_by_origin[origin].expires_at > time.monotonic()
        ):
            return True
        else:
            self._robots_by_origin[origin] = await self._refresh_robots(
                host_queue, origin, self._robots_by_origin.get(origin)
            )
        return False

    async def _refresh_robots(
        self, host_queue: HostQueue, origin: str, cached_rules: RobotsRules | None
    ) -> RobotsRules:
        url_record = self._crawl_db.get_or_create(origin + "/robots.txt", "robots")
        # If robots.txt is also a seed or a link, this request must not use that record's state or validators.
        queued_request = QueuedRequest(
            url_record if url_record.role == "robots" else UrlRecord(url_record.request, "robots"), FetchReason.ROBOTS
        )
        rules, attempt, fetch_result = await fetch_robots(
            host_queue, queued_request, self._send_request, self._log_attempt
        )
        if queued_request.url_record is url_record:
            self._link_graph.add_robots_root(url_record)
            self._frontier.queued_count += 1
            self._process_result(host_queue, queued_request, attempt, fetch_result)
        # RFC 9309 section 2.4: while the file is unreachable, the cached copy may be used.
        return (
            cached_rules._replace(expires_at=time.monotonic() + ROBOTS_TTL_SECONDS)
            if cached_rules and rules.fetch_error
            else rules
        )

    async def _probe_host(self, host_queue: HostQueue, origin: str) -> None:
        """Abort the host's queue, unless a URL that succeeded before still does."""
        probe_url = host_queue.outage_detector.probe_url
        host_queue.throttle.last_request_at = time.monotonic()
        probe = QueuedRequest(probe_url or UrlRecord(origin + "/robots.txt", "robots"), FetchReason.HOST_PROBE)
        attempt, fetch_result = await self._send_request(host_queue, probe)
        attempt.outcome, attempt.location, attempt.body_id = "retry", None, None
        self._log_attempt(attempt)
        if not host_queue.outage_detector.evaluate_probe(has_succeeded=not fetch_result.is_transient):
            host_queue.abort_reason = (
                f"{host_queue.name} was aborted for this run: {attempt.error or 'every page fails'}"
            )
        elif probe_url:
            host_queue.throttle.reset_adaptive_delay()

    def admit_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> bool:
        url_record = queued_request.url_record
        rules = (
            _ALLOW_ALL
            if self._robots_by_origin is None or host_queue.abort_reason
            else self._robots_by_origin[get_origin(url_record.request)]
        )
        if deferral_reason := host_queue.abort_reason or rules.fetch_error:
            url_record.wait_reason = deferral_reason
            self._frontier.release_request(queued_request)
            return False
        skip_reason = rules.address_error or (
            None if rules.is_allowed(url_record.url) else SkipMessage.ROBOTS_DISALLOWED
        )
        if skip_reason is None:
            return self._frontier.admit_request(queued_request)
        if url_record.is_disallowed and skip_reason == SkipMessage.ROBOTS_DISALLOWED:
            url_record.is_visited, url_record.due_reason, url_record.wait_reason = True, None, None
            self._frontier.release_request(queued_request)
        else:
            attempt = self._create_attempt(queued_request)
            attempt.outcome, attempt.error = "skipped", skip_reason
            self._finish_request(queued_request, attempt)
        return False

    async def fetch_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> None:
        url_record, browser_client = queued_request.url_record, self._browser_client
        try:
            attempt, fetch_result = await (
                browser_client.fetch_page(host_queue, queued_request, self._send_request, self._log_attempt)
                if browser_client
                else self._send_request(host_queue, queued_request)
            )
        except LoginFailed as login_error:
            host_queue.abort_reason = url_record.wait_reason = str(login_error)
            self._frontier.release_request(queued_request)
            return
        host_queue.record_attempt(
            url_record,
            attempt,
            has_failed=fetch_result.is_transient,
            latency_seconds=fetch_result.latency_seconds or attempt.elapsed_seconds or 0,
        )
        if attempt.outcome == "failed" and is_past_last_page(self._follow_rules, url_record, attempt):
            attempt.outcome, attempt.error = "gone", None
        if attempt.outcome == "gone" and queued_request.resumes_chain and url_record.outcome is None:
            # As the end of the chain, it would remove the records of all later pages.
            attempt.outcome = "failed"
            attempt.error = f"HTTP {attempt.status} for a pagination link from an earlier run, which may have expired"
        elif attempt.outcome == "redirect":
            if error := get_redirect_chain_error(url_record, queued_request.redirect_chain):
                attempt.outcome, attempt.location, attempt.error = "failed", None, error
            elif is_self_redirect(attempt):
                queued_request.redirect_chain = (*queued_request.redirect_chain, url_record)
                queued_request.override_url = fetch_result.location
                attempt.outcome = "retry"
                self._log_attempt(attempt)
                host_queue.push_request(queued_request)
                return
        if not (fetch_result.is_transient and self._schedule_retry(host_queue, queued_request, attempt)):
            self._process_result(host_queue, queued_request, attempt, fetch_result)

    def _create_attempt(self, queued_request: QueuedRequest) -> FetchAttempt:
        return FetchAttempt.from_url_record(queued_request.url_record, queued_request.reason, self._clock())

    async def _send_request(
        self, host_queue: HostQueue, queued_request: QueuedRequest
    ) -> tuple[FetchAttempt, FetchResult]:
        request = Request.from_identity(queued_request.url_record.request)
        if queued_request.override_url:
            request = request._replace(url=queued_request.override_url)
        is_listed = self._link_graph.scope.is_listed(request.url)
        transport_key = get_host(request.url), is_listed
        if is_new_transport := transport_key not in host_queue.transports:
            host_queue.transports[transport_key] = self._open_transport(listed=is_listed)
        attempt = self._create_attempt(queued_request)
        self._in_flight_count += 1
        try:
            fetch_result = await self._http_client.send_request(
                host_queue.transports[transport_key], queued_request.url_record, request, attempt
            )
        finally:
            self._in_flight_count -= 1
        if is_new_transport:  # The request was sent only after the DNS lookup and the handshakes.
            host_queue.throttle.last_request_at = time.monotonic()
        if fetch_result.is_transient:
            host_queue.throttle.apply_retry_after(attempt.headers or {}, time.monotonic())
        return attempt, fetch_result

    def _schedule_retry(self, host_queue: HostQueue, queued_request: QueuedRequest, attempt: FetchAttempt) -> bool:
        if queued_request.retry_count >= get_max_retries(attempt, self._timeout_seconds):
            return False

        def requeue_request() -> None:
            host_queue.push_request(queued_request)
            host_queue.decrement_pending()

        attempt.outcome = "retry"
        self._log_attempt(attempt)
        host_queue.increment_pending()
        asyncio.get_running_loop().call_later(compute_backoff(queued_request.retry_count), requeue_request)
        queued_request.retry_count += 1
        return True

    def _process_result(
        self, host_queue: HostQueue, queued_request: QueuedRequest, attempt: FetchAttempt, fetch_result: FetchResult
    ) -> None:
        if fetch_result.body is None:
            self._finish_request(queued_request, attempt)
        else:
            host_queue.increment_pending()
            expects_more = self._in_flight_count > 0 or (
                self._frontier.routed_count > 8 and not host_queue.throttle.delay
            )
            self.parse_queue.add_body(
                PendingBody(host_queue, queued_request, attempt, fetch_result.body), expects_more=expects_more
            )

    def _apply_parse_batch(self, batch: list[PendingBody], parse_batch: ParseBatch) -> None:
        for (host_queue, queued_request, attempt, _), parse_result in zip(batch, parse_batch.results, strict=True):
            classify_attempt(queued_request.url_record, attempt, parse_result)
            if not (parse_result.failure == "truncated" and self._schedule_retry(host_queue, queued_request, attempt)):
                self._finish_request(queued_request, attempt, parse_result)
            host_queue.decrement_pending()
        self._log_writer.add_parse_batch(parse_batch, [pending_body.attempt.id for pending_body in batch])

    def _finish_request(
        self, queued_request: QueuedRequest, attempt: FetchAttempt, parse_result: ParseResult | None = None
    ) -> None:
        url_record, now = queued_request.url_record, attempt.fetched_at
        self._log_writer.append_attempt(attempt)
        new_links = apply_attempt(self._crawl_db, self._link_graph.scope, url_record, attempt, parse_result)
        self._stats.record_attempt(attempt)
        self._frontier.finish_request(queued_request, new_links, now)
        if parse_result and parse_result.modified_at_by_link:
            self._frontier.apply_lastmod(parse_result.modified_at_by_link, now)

    def _log_attempt(self, attempt: FetchAttempt) -> None:
        """Log an attempt that changes no URL state."""
        self._log_writer.append_attempt(attempt)
        self._stats.record_attempt(attempt)
