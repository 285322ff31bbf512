"""Requests outside the host queues: login steps, requests by a page's scripts, and the fetch of `crawl try`.

They use the site's transports and each host's throttle, and each is logged with the outcome `step`.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import httpx

from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.request import Request
from crawl_assets.core.urls import InvalidUrl, get_host, get_origin, resolve_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.host_queue import MAX_PAUSE_SECONDS, HostQueue
from crawl_assets.crawler.http_client import FetchResult, HttpClient, RequestError, RequestRefusedError
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.redirects import (
    MAX_REDIRECTS,
    TOO_MANY_REDIRECTS,
    build_redirect_headers,
    is_redirect,
    preserves_method,
)
from crawl_assets.crawler.robots_fetcher import RobotsRules, fetch_robots
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.http.transport import TransportFactory, read_body
from crawl_assets.parse.compression import decompress_body


class Subrequest(NamedTuple):
    url: str
    method: str = "GET"
    headers: dict[str, str] | None = None
    content: bytes = b""


class SubrequestResponse(NamedTuple):
    url: str
    """The final URL, after redirects."""
    status: int
    headers: httpx.Headers
    body: bytes
    """Decompressed."""


@dataclass
class SubrequestContext:
    """The page for which subrequests are sent, and the rules that apply to them."""

    url_record: UrlRecord
    reason: str
    log_attempt: Callable[[FetchAttempt], None]
    validate_request: Callable[[Subrequest], None] = lambda subrequest: None
    """Called for every redirect hop. Raises RequestRefusedError."""
    obeys_robots: bool = False
    extra_listed_host: str | None = None
    on_delay: Callable[[float], None] = lambda seconds: None
    """Called with the seconds of each throttle delay."""
    request_locks: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """By host. A page occupies one `concurrency` slot, so it sends one request at a time."""


class SubrequestClient:
    def __init__(
        self,
        site: Site,
        scope: Scope,
        transport_factory: TransportFactory,
        host_locks: HostLockManager,
        clock: Callable[[], float],
    ) -> None:
        self._site = site
        self._scope = scope
        self._open_transport = transport_factory
        self._host_locks = host_locks
        self._clock = clock
        self._http_client = HttpClient(site, scope)
        self.host_queues: dict[str, HostQueue] = {}
        """The crawl adds its own queues, so that each host has one throttle."""
        self._transports: dict[bool, httpx.AsyncBaseTransport] = {}
        self._robots_by_origin: dict[str, RobotsRules] = {}
        self._robots_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def fetch_response(self, subrequest: Subrequest, context: SubrequestContext) -> SubrequestResponse:
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send_hop(subrequest, context)
            if not is_redirect(response.status, response.headers, is_subrequest=True):
                return response
            try:
                target_url = resolve_url(response.headers["location"], subrequest.url)
            except InvalidUrl as error:
                raise RequestRefusedError(
                    f"{self.redact_url(subrequest.url)}: the redirect target is {error}"
                ) from None
            headers = build_redirect_headers(response.status, subrequest.url, target_url, subrequest.headers or {})
            method, content = (
                (subrequest.method, subrequest.content) if preserves_method(response.status) else ("GET", b"")
            )
            subrequest = Subrequest(target_url, method, headers, content)
        raise RequestError(f"{self.redact_url(subrequest.url)}: {TOO_MANY_REDIRECTS}")

    def redact_url(self, url: str) -> str:
        """Return `url` without secrets, and without query and path parameters, which may hold session tokens."""
        return self._site.secrets.redact_text(url.partition("?")[0].partition(";")[0])

    def get_host_queue(self, url: str) -> HostQueue:
        name = get_host(url)
        return self.host_queues.get(name) or self.host_queues.setdefault(
            name, HostQueue(name, self._site.settings, self._host_locks)
        )

    async def wait_until_allowed(self, url: str, context: SubrequestContext) -> None:
        """Check robots.txt and wait for the host's throttle. Raises RequestError."""
        host_queue = self.get_host_queue(url)
        if context.obeys_robots:
            await self._check_robots(host_queue, url, context)
        await wait_for_throttle(host_queue, context.on_delay)

    async def send_queued_request(
        self, context: SubrequestContext, host_queue: HostQueue, queued_request: QueuedRequest
    ) -> tuple[FetchAttempt, FetchResult]:
        """Send one request without throttling, built and classified like a page request."""
        request = Request.from_identity(queued_request.url_record.request)
        request = request._replace(url=queued_request.override_url or request.url)
        attempt = replace(self._create_attempt(request.url, context), outcome="failed")
        fetch_result = await self._http_client.send_request(
            self._get_transport(request.url, context), queued_request.url_record, request, attempt
        )
        context.log_attempt(replace(attempt, outcome="step", headers=None, location=None))
        if fetch_result.is_transient:
            host_queue.throttle.apply_retry_after(attempt.headers or {}, time.monotonic())
        return attempt, fetch_result

    async def _send_hop(self, subrequest: Subrequest, context: SubrequestContext) -> SubrequestResponse:
        host_queue, attempt = self.get_host_queue(subrequest.url), self._create_attempt(subrequest.url, context)
        try:
            context.validate_request(subrequest)
            async with context.request_locks[host_queue.name]:
                await self.wait_until_allowed(subrequest.url, context)
                attempt.fetched_at = self._clock()
                response = await self._exchange_request(subrequest, context, attempt)
        except RequestError as error:
            attempt.error = self._site.secrets.redact_text(str(error))
            raise type(error)(f"{attempt.url}: {attempt.error}") from None
        finally:
            if attempt.error or attempt.elapsed_seconds is not None:
                context.log_attempt(attempt)
        if response.status in (429, 503):
            host_queue.throttle.record_error(is_overloaded=True)
            host_queue.throttle.apply_retry_after(dict(response.headers), time.monotonic())
        return response

    def _create_attempt(self, url: str, context: SubrequestContext) -> FetchAttempt:
        url_record = context.url_record
        return FetchAttempt(
            url_record.request,
            self.redact_url(url),
            url_record.role,
            context.reason,
            None,
            None,
            None,
            self._clock(),
            outcome="step",
        )

    def _get_transport(self, url: str, context: SubrequestContext) -> httpx.AsyncBaseTransport:
        is_listed = self._scope.is_listed(url) or get_host(url) == context.extra_listed_host
        if is_listed not in self._transports:
            self._transports[is_listed] = self._open_transport(listed=is_listed)
        return self._transports[is_listed]

    async def _exchange_request(
        self, subrequest: Subrequest, context: SubrequestContext, attempt: FetchAttempt
    ) -> SubrequestResponse:
        max_size = self._site.settings.max_size

        def build_request() -> httpx.Request:
            headers = httpx.Headers(self._http_client.build_headers(subrequest.url, subrequest.headers or {}), "utf-8")
            return httpx.Request(
                subrequest.method, subrequest.url, headers=headers, stream=httpx.ByteStream(subrequest.content)
            )

        async def read_response(response: httpx.Response, _deadline: asyncio.Timeout) -> SubrequestResponse:
            encoding = response.headers.get("content-encoding", "")
            body = decompress_body(await read_body(response, max_size), encoding, max_size)
            return SubrequestResponse(subrequest.url, response.status_code, response.headers, body)

        transport = self._get_transport(subrequest.url, context)
        return await self._http_client.exchange_request(transport, attempt, build_request, read_response)

    async def _check_robots(self, host_queue: HostQueue, url: str, context: SubrequestContext) -> None:
        origin, send_request = get_origin(url), partial(self.send_queued_request, context)
        async with self._robots_locks[origin]:
            if origin not in self._robots_by_origin or self._robots_by_origin[origin].expires_at < time.monotonic():
                await wait_for_throttle(host_queue, context.on_delay)
                queued_request = QueuedRequest(UrlRecord(f"{origin}/robots.txt", "robots"), FetchReason.ROBOTS)
                self._robots_by_origin[origin] = (
                    await fetch_robots(host_queue, queued_request, send_request, lambda attempt: None)
                )[0]
        rules = self._robots_by_origin[origin]
        if rules.fetch_error:
            raise RequestError(rules.fetch_error)
        if rules.address_error or not rules.is_allowed(url):
            raise RequestRefusedError(rules.address_error or "robots.txt disallows it")


async def wait_for_throttle(host_queue: HostQueue, on_delay: Callable[[float], None] = lambda seconds: None) -> None:
    while (delay_seconds := host_queue.throttle.next_request_at - time.monotonic()) > 0:
        if delay_seconds > MAX_PAUSE_SECONDS:
            raise RequestError(
                f"requests to {host_queue.name} are paused for another {delay_seconds:,.0f} "
                f"s; the maximum wait is {MAX_PAUSE_SECONDS:g} s"
            )
        on_delay(delay_seconds)
        await asyncio.sleep(delay_seconds)
    host_queue.throttle.last_request_at = time.monotonic()
