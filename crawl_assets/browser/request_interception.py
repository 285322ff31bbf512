"""Intercepts the requests of a rendered page, and fulfills them through `SubrequestClient`."""

import asyncio
import base64
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from playwright.async_api import Error, Request, Route
from playwright.async_api import Page as Tab

from crawl_assets.browser.capture import CapturedExchange
from crawl_assets.config.browser_settings import RenderAction, RenderRule
from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.scope import Scope, is_same_domain
from crawl_assets.config.site import Site
from crawl_assets.core.urls import InvalidUrl, get_origin, resolve_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.http_client import RequestError, RequestRefusedError
from crawl_assets.crawler.subrequest_client import Subrequest, SubrequestClient, SubrequestContext, SubrequestResponse

MAX_REQUESTS = 1000
_CACHEABLE_TYPES = ("script", "stylesheet")
_DATA_TYPES = ("xhr", "fetch")
_ALLOWED_TYPES = (*_CACHEABLE_TYPES, *_DATA_TYPES)
_CACHE_BYTES = 64 << 20
# Headers about the connection or the encoding, which `SubrequestClient` handles.
_DROPPED_REQUEST_HEADERS = re.compile(
    r":.*|host|connection|content-length|accept-encoding|user-agent|sec-ch-.*|range|if-.*|proxy-.*"
)
_DROPPED_RESPONSE_HEADERS = re.compile(
    r"content-(?:encoding|length)|transfer-encoding|connection|set-cookie|alt-svc|link|refresh"
)


class RequestFailure(NamedTuple):
    message: str
    is_transient: bool
    status: int | None = None


class InterceptionContext:
    """The state that the rendered pages of one run share."""

    def __init__(self, site: Site, scope: Scope, subrequest_client: SubrequestClient) -> None:
        self.site, self.scope, self.subrequest_client = site, scope, subrequest_client
        self.cache: dict[str, SubrequestResponse] = {}
        """Scripts and style sheets, oldest first."""

    def cache_response(self, url: str, response: SubrequestResponse) -> None:
        self.cache[url] = response
        while sum(len(cached.body) for cached in self.cache.values()) > _CACHE_BYTES:
            del self.cache[next(iter(self.cache))]


class RequestInterceptor:
    def __init__(
        self,
        context: InterceptionContext,
        rule: RenderRule,
        url_record: UrlRecord,
        document_response: SubrequestResponse,
        log_attempt: Callable[[FetchAttempt], None],
        on_delay: Callable[[float], None],
    ) -> None:
        self._context, self._rule = context, rule
        self._document_response: SubrequestResponse | None = document_response
        self._page_url = resolve_url(document_response.url)
        self._is_trusted = context.scope.is_first_party(url_record.url)
        obeys_robots = context.site.settings.robots == "obey"
        self._subrequest_context = SubrequestContext(
            url_record, FetchReason.RENDER, log_attempt, self._validate_request, obeys_robots, on_delay=on_delay
        )
        self.tab: Tab | None = None
        self.pending_counts: Counter[str] = Counter()
        self.seen_requests: set[tuple[str, bytes]] = set()
        """A repeated request is treated as polling, which never ends and so is not awaited."""
        self.redirect_url: str | None = None
        self.first_party_failures: dict[str, RequestFailure] = {}
        """By URL: failed first-party requests, which may leave the page incomplete."""
        self.third_party_errors: list[str] = []
        """Errors of third-party requests, which are mostly advertising and analytics."""
        self.captured_exchanges: list[CapturedExchange] = []
        self.current_action: RenderAction | None = None
        """While an action is performed, a navigation within the origin is part of the page rather than a redirect."""
        self._request_count = self._captured_size = 0
        self._response_tasks: set[asyncio.Task[SubrequestResponse | None]] = set()
        self.is_closed = False
        self._redirect_targets: dict[str, SubrequestResponse] = {}
        """By final URL: scripts whose redirect the browser is about to follow."""

    async def attach_tab(self, tab: Tab) -> None:
        """Playwright does not route the request that follows a redirect, so the DevTools protocol fulfills it."""
        session = await tab.context.new_cdp_session(tab)

        async def fulfill_redirected(event: dict[str, Any]) -> None:
            method, parameters = "Fetch.continueRequest", {"requestId": event["requestId"]}
            if response := self._redirect_targets.get(event["request"]["url"]):
                headers, body = self._redact_response(response, response.url)
                method = "Fetch.fulfillRequest"
                parameters |= {
                    "responseCode": response.status,
                    "responseHeaders": [{"name": name, "value": value} for name, value in headers.items()],
                    "body": base64.b64encode(body).decode(),
                }
            with suppress(Error):
                await session.send(method, parameters)

        session.on("Fetch.requestPaused", fulfill_redirected)
        await session.send("Fetch.enable", {"patterns": [{"resourceType": "Script"}]})
        self.tab = tab

    async def close(self) -> None:
        """Cancel in-flight requests, and reject new ones."""
        self.is_closed = True
        for task in self._response_tasks:
            task.cancel()
        await asyncio.gather(*self._response_tasks, return_exceptions=True)

    async def handle_route(self, route: Route) -> None:
        self._response_tasks.add(task := asyncio.create_task(self._get_response(route.request)))
        await asyncio.wait([task])
        self._response_tasks.discard(task)
        try:
            await self._fulfill_route(route, None if task.cancelled() else task.result())
        except Error:
            # The tab is closed. Playwright waits indefinitely for a route that is not resolved.
            with suppress(Error):
                await route.fallback()

    async def _fulfill_route(self, route: Route, response: SubrequestResponse | None) -> None:
        if response is None:
            # "aborted" keeps the current document. Any other error code shows the browser's error page.
            await route.abort("aborted" if route.request.is_navigation_request() else "failed")
            return
        if route.request.resource_type == "script" and response.url != resolve_url(route.request.url):
            # A module's imports resolve against its final URL, so the browser has to see the redirect.
            location = resolve_url(self._context.site.secrets.redact_text(response.url))
            self._redirect_targets[location] = response
            await route.fulfill(status=302, headers={"location": location, "access-control-allow-origin": "*"})
            return
        headers, body = self._redact_response(response, route.request.url)
        await route.fulfill(status=response.status, headers=headers, body=body)

    def _redact_response(self, response: SubrequestResponse, request_url: str) -> tuple[dict[str, str], bytes]:
        """Return the headers and body to give to the browser."""
        headers = {
            name: value for name, value in response.headers.items() if not _DROPPED_RESPONSE_HEADERS.fullmatch(name)
        }
        if get_origin(response.url) == get_origin(request_url) and "set-cookie" in response.headers:
            headers["set-cookie"] = "\n".join(response.headers.get_list("set-cookie"))
        # Redacted, so that the page's scripts cannot leak a secret.
        secrets = self._context.site.secrets
        return {name: secrets.redact_text(value) for name, value in headers.items()}, secrets.redact(response.body)

    async def _get_response(self, request: Request) -> SubrequestResponse | None:
        try:
            url = resolve_url(request.url)
        except InvalidUrl:
            return None
        # Frames and pop-ups are not part of the page's DOM.
        if self.is_closed or self.tab is None or request.frame != self.tab.main_frame:
            return None
        if request.is_navigation_request():
            if document_response := self._document_response:
                self._document_response = None
                return document_response
            if url != self._page_url and not (self.current_action and get_origin(url) == get_origin(self._page_url)):
                self.redirect_url = url if request.method == "GET" else None
                return None
        elif request.resource_type not in _ALLOWED_TYPES or any(
            search_pattern(pattern, url) for pattern in self._rule.block
        ):
            return None
        return await self._forward_request(request, url)

    async def _forward_request(self, request: Request, url: str) -> SubrequestResponse | None:
        context, content = self._context, request.post_data_buffer or b""
        # An untrusted page must not read from the cache what it may not fetch.
        is_cacheable = self._is_trusted and request.resource_type in _CACHEABLE_TYPES
        if is_cacheable and url in context.cache:
            return context.cache[url]
        redacted_url = context.subrequest_client.redact_url(url)
        is_new = (url, content) not in self.seen_requests or request.is_navigation_request()
        self.seen_requests.add((url, content))
        self.pending_counts[redacted_url] += is_new
        try:
            headers = {
                name: value
                for name, value in (await request.all_headers()).items()
                if not _DROPPED_REQUEST_HEADERS.fullmatch(name)
            }
            subrequest = Subrequest(url, request.method, headers, content)
            response = await context.subrequest_client.fetch_response(subrequest, self._subrequest_context)
        except RequestError as error:
            self._record_failure(url, RequestFailure(str(error), not isinstance(error, RequestRefusedError)))
            return None
        finally:
            self.pending_counts[redacted_url] -= is_new
        self.first_party_failures.pop(url, None)
        is_unauthorized = response.status in (401, 403) and context.site.settings.login
        if response.status >= 500 or response.status in (408, 429) or is_unauthorized:
            self._record_failure(
                url,
                RequestFailure(
                    f"{redacted_url}: HTTP {response.status}",
                    not is_unauthorized,
                    response.status if is_unauthorized else None,
                ),
            )
        elif is_cacheable and response.status == 200 and "no-store" not in response.headers.get("cache-control", ""):
            context.cache_response(url, response)
        elif request.is_navigation_request() and response.status >= 400:
            self._record_failure(url, RequestFailure(f"{redacted_url}: HTTP {response.status}", False))
        elif request.resource_type in _DATA_TYPES and self._rule.captures_url(url):
            self._capture_response(subrequest, response)
        return response

    def _capture_response(self, subrequest: Subrequest, response: SubrequestResponse) -> None:
        redacted_url, max_size = (
            self._context.subrequest_client.redact_url(subrequest.url),
            self._context.site.settings.max_size,
        )
        self._captured_size += len(response.body)
        if response.status in (401, 403):
            self._record_failure(subrequest.url, RequestFailure(f"{redacted_url}: HTTP {response.status}", False))
        elif self._captured_size > max_size:
            message = f"{redacted_url}: the captured responses exceed `max_size`, {max_size:,} bytes"
            self._record_failure(subrequest.url, RequestFailure(message, False))
        elif response.status < 300 and response.body:
            self.captured_exchanges.append((subrequest, response))

    def _record_failure(self, url: str, failure: RequestFailure) -> None:
        if is_same_domain(url, self._page_url) or self._context.scope.is_listed(url) or self._rule.captures_url(url):
            self.first_party_failures[url] = failure
        else:
            self.third_party_errors.append(failure.message)

    def _validate_request(self, subrequest: Subrequest) -> None:
        self._request_count += 1
        if self._request_count > MAX_REQUESTS:
            raise RequestRefusedError(f"the page makes more than {MAX_REQUESTS:,} requests")
        # The request would carry the site's credentials, and the page could read the response.
        if not self._is_trusted and self._context.scope.is_listed(subrequest.url):
            raise RequestRefusedError("a page from an unlisted host may not send requests to a listed host")
