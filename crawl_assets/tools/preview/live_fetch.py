"""The live fetch of `crawl try`, under a crawl's rules: robots.txt, throttle, scope, address guard and secrets."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_duration
from crawl_assets.core.request import get_identity_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.http_client import FetchResult, RequestError
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.redirects import MAX_REDIRECTS, TOO_MANY_REDIRECTS, is_self_redirect
from crawl_assets.crawler.subrequest_client import SubrequestClient, SubrequestContext
from crawl_assets.http.host_locks import ConnectionLimiter, HostLockManager
from crawl_assets.pipeline.browser_factory import create_browser_client, create_transport_factory
from crawl_assets.processing.parse_results import ParseInput
from crawl_assets.tools.preview.target import PreviewTarget

_MIN_NOTIFIED_DELAY_SECONDS = 2.0


def fetch_page(site: Site, target: PreviewTarget, workspace: Path, notify: Callable[[str], None]) -> ParseInput:
    """Fetch `target`, and update its request to the final URL after redirects."""
    with open_fetcher(site, workspace, notify) as fetch_target:
        return fetch_target(target)


@contextmanager
def open_fetcher(
    site: Site, workspace: Path, notify: Callable[[str], None]
) -> Iterator[Callable[[PreviewTarget], ParseInput]]:
    """Yield a function like `fetch_page`, whose calls share robots.txt, the throttle and the login."""
    # Host locks are shared with running crawls. If `workspace` does not exist, it is not created.
    with tempfile.TemporaryDirectory() as temporary_directory, asyncio.Runner() as runner:
        host_locks = HostLockManager(
            workspace if workspace.is_dir() else Path(temporary_directory), ConnectionLimiter()
        )
        fetcher = _LiveFetcher(site, host_locks, notify)
        try:
            yield lambda target: runner.run(fetcher.fetch_body(target))
        finally:
            runner.run(fetcher.close())


class _LiveFetcher:
    def __init__(self, site: Site, host_locks: HostLockManager, notify: Callable[[str], None]) -> None:
        self._obeys_robots, self._host_locks, self._notify = site.settings.robots == "obey", host_locks, notify
        self._scope = Scope(site)
        transport_factory = create_transport_factory(site, self._scope)
        self._subrequest_client = SubrequestClient(site, self._scope, transport_factory, host_locks, time.time)
        self._browser_client = create_browser_client(site, self._scope, transport_factory, host_locks)

    async def close(self) -> None:
        if self._browser_client:
            await self._browser_client.close()
        await self._subrequest_client.close()

    async def fetch_body(self, target: PreviewTarget) -> ParseInput:
        is_start = target.depth == 0
        if not is_start and self._scope.get_rejection_rule(url := get_identity_url(target.request)):
            target.notes.append(f"a crawl would skip this page. {self._scope.explain_rejection(url)}")
        override_url = None
        for _ in range(MAX_REDIRECTS + 1):
            url_record = UrlRecord(target.request, target.role, depth=0 if is_start else 1, is_linked=True)
            attempt, fetch_result = await self._send_request(
                QueuedRequest(url_record, FetchReason.PREVIEW, override_url=override_url)
            )
            if fetch_result.body is not None:
                target.notes.append(
                    f"fetched now: HTTP {attempt.status} in {format_duration(attempt.elapsed_seconds or 0)}"
                )
                target.notes += filter(None, [attempt.error])
                return target.build_body(fetch_result.body, attempt.headers or {})
            if attempt.location is None:
                raise CrawlError(f"{url_record.url}: {attempt.error or f'HTTP {attempt.status}'}")
            target_url = get_identity_url(attempt.location)
            if not self._scope.is_host_in_scope(target_url) if is_start else self._scope.get_rejection_rule(target_url):
                raise CrawlError(
                    f"{url_record.url} redirects to {target_url}, which is skipped. "
                    f"{self._scope.explain_rejection(target_url)}"
                )
            override_url = fetch_result.location if is_self_redirect(attempt) else None
            target.notes.append(f"redirected from {url_record.request} (HTTP {attempt.status})")
            target.request = attempt.location
        raise CrawlError(f"{get_identity_url(target.request)}: a redirect loop, or {TOO_MANY_REDIRECTS}")

    async def _send_request(self, queued_request: QueuedRequest) -> tuple[FetchAttempt, FetchResult]:
        url = queued_request.url_record.url
        host_queue = self._subrequest_client.get_host_queue(url)

        def on_delay(seconds: float) -> None:
            if seconds > _MIN_NOTIFIED_DELAY_SECONDS:
                self._notify(f"Waiting {format_duration(seconds)} for {host_queue.name}.")

        context = SubrequestContext(
            queued_request.url_record,
            queued_request.reason,
            lambda attempt: None,
            obeys_robots=self._obeys_robots,
            on_delay=on_delay,
        )
        send_request = partial(self._subrequest_client.send_queued_request, context)
        async with self._host_locks.lock_host(host_queue.name, host_queue.throttle, 2):
            try:
                await self._subrequest_client.wait_until_allowed(url, context)
            except RequestError as error:
                raise CrawlError(f"{url}: {error}") from None
            return await (
                self._browser_client.fetch_page(host_queue, queued_request, send_request, context.log_attempt)
                if self._browser_client
                else send_request(host_queue, queued_request)
            )
