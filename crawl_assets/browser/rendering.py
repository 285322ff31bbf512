"""Runs a page's scripts until the DOM is stable, and returns the DOM as the body."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from playwright.async_api import BrowserContext, Error
from playwright.async_api import Page as Tab

from crawl_assets.browser.actions import perform_action
from crawl_assets.browser.capture import index_responses
from crawl_assets.browser.chromium import ChromiumProcess
from crawl_assets.browser.request_interception import InterceptionContext, RequestInterceptor
from crawl_assets.config.browser_settings import RenderAction, RenderRule
from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.request import Request
from crawl_assets.core.urls import InvalidUrl, get_origin
from crawl_assets.crawldb.fetch_attempt import SIZE_SKIP_REASON, FetchAttempt
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.http_client import FetchResult, sanitize_headers
from crawl_assets.crawler.redirects import record_redirect
from crawl_assets.crawler.subrequest_client import SubrequestClient, SubrequestResponse
from crawl_assets.http.transport import TransportFactory
from crawl_assets.parse.compression import BodyTooLarge
from crawl_assets.parse.page import Page
from crawl_assets.processing.rendered_links import build_capture_comment

_POLL_SECONDS, _REQUIRED_STABLE_POLLS = 0.1, 5
_HTML_CONTENT_TYPE = "text/html; charset=utf-8"
# They describe the raw HTML, which stays the same while the rendered page changes.
_RAW_PAGE_HEADERS = ("etag", "last-modified", "content-length", "content-encoding")

_GET_STATE_SCRIPT = """selector => [
    document.readyState === 'complete' && (!selector || document.querySelector(selector) !== null),
    document.getElementsByTagName('*').length,
    document.documentElement?.scrollHeight,
]"""
# Scrolls to the top first, so that a sentinel element that was already visible enters the viewport again.
_SCROLL_SCRIPT = """async () => {
    const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    const boxes = [...document.querySelectorAll('*')].filter(box => box === document.scrollingElement
        || (box.scrollHeight > box.clientHeight && /auto|scroll/.test(getComputedStyle(box).overflowY)));
    for (const share of [0, 1]) {
        for (const box of boxes) box.scrollTo({top: share * box.scrollHeight, behavior: 'instant'});
        await frame();
    }
    window.dispatchEvent(new Event('scroll'));
}"""
# An action may have navigated, and the DOM is stored under the first URL.
_SET_BASE_SCRIPT = """url => {
    if (location.pathname !== new URL(url).pathname && !document.querySelector('base[href]')) {
        document.head.prepend(Object.assign(document.createElement('base'), {href: location.pathname}));
    }
}"""
_SERIALIZE_DOM_SCRIPT = """limit => {
    const roots = [];
    const search = node => node.querySelectorAll('*').forEach(({shadowRoot}) => {
        if (shadowRoot) roots.push(shadowRoot), search(shadowRoot);
    });
    search(document);
    const html = document.documentElement;
    const start = html.cloneNode(false).outerHTML.replace(/<\\/html>$/, '');
    const inner = roots.length ? html.getHTML({shadowRoots: roots}) : html.innerHTML;
    return `<!DOCTYPE html>${start}${inner}</html>`.slice(0, limit + 1);
}"""


class PageRenderer:
    def __init__(
        self,
        site: Site,
        scope: Scope,
        subrequest_client: SubrequestClient,
        transport_factory: TransportFactory,
        redact_text: Callable[[str], str],
    ) -> None:
        self._settings, self._transport_factory = site.settings, transport_factory
        self._interception_context = InterceptionContext(site, scope, subrequest_client)
        self._chromium = ChromiumProcess(site.settings)
        self._secrets, self._redact_text = site.secrets, redact_text
        self._captured_responses: dict[str, SubrequestResponse] = {}

    async def close(self) -> None:
        await self._chromium.close()

    def pop_captured_response(self, attempt: FetchAttempt) -> FetchResult:
        """Fill in `attempt` from the response that was captured for its request."""
        if (response := self._captured_responses.pop(attempt.request, None)) is None:
            attempt.error = "a captured response is available only in the run that renders its page"
            return FetchResult()
        headers = sanitize_headers(response.headers, self._secrets)
        attempt.status = response.status
        attempt.headers = {name: value for name, value in headers.items() if name not in _RAW_PAGE_HEADERS}
        return FetchResult(body=response.body)

    async def render_page(
        self,
        url_record: UrlRecord,
        raw_page: Page,
        rule: RenderRule,
        attempt: FetchAttempt,
        log_attempt: Callable[[FetchAttempt], None],
    ) -> FetchResult:
        """Render `raw_page` and update `attempt`. Errors of the page are recorded there, not raised."""
        loop, deadline = asyncio.get_running_loop(), asyncio.timeout(None)

        def on_delay(seconds: float) -> None:
            if not interceptor.is_closed and (expires_at := deadline.when()) and not deadline.expired():
                deadline.reschedule(expires_at + seconds)

        document_response = SubrequestResponse(
            raw_page.url,
            200,
            httpx.Headers({"content-type": _HTML_CONTENT_TYPE}),
            raw_page.text.encode(errors="replace"),
        )
        interceptor = RequestInterceptor(
            self._interception_context, rule, url_record, document_response, log_attempt, on_delay
        )
        try:
            async with self._chromium.open_context() as context, deadline:
                deadline.reschedule(loop.time() + self._settings.timeout)
                try:
                    dom, limit_message = await self._load_page(context, interceptor, raw_page.url, rule)
                finally:
                    await interceptor.close()
        except TimeoutError:
            attempt.error = self._describe_timeout(interceptor, rule)
            return FetchResult()
        except Error as error:
            attempt.error = f"the browser failed: {_summarize_error(error, raw_page.url)}"
            return FetchResult(is_transient=True)
        if interceptor.redirect_url:
            return FetchResult(location=record_redirect(Request(raw_page.url), attempt, interceptor.redirect_url))
        for message, is_transient, status in interceptor.first_party_failures.values():
            attempt.status = status or attempt.status
            attempt.error = f"a request of the page failed: {message}; if it is not needed, add it to `render.block`"
            return FetchResult(is_transient=is_transient)
        if len(dom) > self._settings.max_size:
            attempt.outcome, attempt.error = "skipped", f"{SIZE_SKIP_REASON}: {BodyTooLarge(self._settings.max_size)}"
            return FetchResult()
        headers = {name: value for name, value in (attempt.headers or {}).items() if name not in _RAW_PAGE_HEADERS}
        attempt.headers = headers | {"content-type": _HTML_CONTENT_TYPE}
        try:
            responses = index_responses(interceptor.captured_exchanges, self._redact_text)
        except InvalidUrl as error:
            attempt.error = f"the URL of a captured request is {error}"
            return FetchResult()
        self._captured_responses |= responses
        attempt.error = limit_message
        return FetchResult(body=build_capture_comment(responses) + dom)

    async def _load_page(
        self, context: BrowserContext, interceptor: RequestInterceptor, url: str, rule: RenderRule
    ) -> tuple[bytes, str | None]:
        """Return the DOM, and a message if a limit of `rule` left the page incomplete."""
        await context.route("**/*", interceptor.handle_route)
        await self._copy_cookies(context, url)
        tab = await context.new_page()
        await interceptor.attach_tab(tab)
        await tab.goto(url, wait_until="commit")
        limit_message = await _perform_actions(tab, interceptor, rule.actions) if rule.actions else None
        state = await _wait_until_stable(tab, interceptor, rule.wait_for)
        is_growing = False
        for _ in range(rule.scroll):
            if interceptor.redirect_url or interceptor.first_party_failures:
                break
            await tab.evaluate(_SCROLL_SCRIPT)
            previous_state, state = state, await _wait_until_stable(tab, interceptor, None)
            if not (is_growing := state != previous_state):
                break
        if is_growing:
            limit_message = f"the page was still growing after {rule.scroll} scrolls; raise `render.scroll`"
        if rule.actions:
            await tab.evaluate(_SET_BASE_SCRIPT, url)
        dom: str = await tab.evaluate(_SERIALIZE_DOM_SCRIPT, self._settings.max_size)
        return dom.encode(errors="replace"), limit_message

    async def _copy_cookies(self, context: BrowserContext, url: str) -> None:
        """Scripts read cookies such as a CSRF token. Requests use the transport's jar, not the browser's."""
        for cookie in self._transport_factory.cookie_jar.get_cookies(url):
            if cookie.value and not cookie.is_http_only:
                with suppress(Error):  # Chromium's validation is stricter than the jar's.
                    await context.add_cookies([{"name": cookie.name, "value": cookie.value, "url": get_origin(url)}])

    def _describe_timeout(self, interceptor: RequestInterceptor, rule: RenderRule) -> str:
        prefix = f"not rendered within the `timeout` of {self._settings.timeout:g} s"
        if pending_url := next(iter(+interceptor.pending_counts), None):
            return f"{prefix}: the request for {pending_url} is pending; if it is not needed, add it to `render.block`"
        if action := interceptor.current_action:
            return f"{prefix}: the action {action.describe()} did not finish; check its selector, or raise `timeout`"
        third_party_error = f" ({interceptor.third_party_errors[0]})" if interceptor.third_party_errors else ""
        return f"{prefix}: its script hangs, or " + (
            f"nothing matches `wait_for`: {rule.wait_for}{third_party_error}"
            if rule.wait_for
            else "the DOM never stops changing"
        )


async def _perform_actions(tab: Tab, interceptor: RequestInterceptor, actions: list[RenderAction]) -> str | None:
    """Return a message if the `repeat` of a click was too low."""

    async def wait_for_state() -> Any:
        await _wait_until_stable(tab, interceptor, None)
        if interceptor.redirect_url or interceptor.first_party_failures:
            return None
        return await tab.evaluate("document.documentElement.textContent"), len(interceptor.seen_requests)

    limit_message = None
    await _wait_until_stable(tab, interceptor, None)
    for action in actions:
        if interceptor.redirect_url or interceptor.first_party_failures:
            break
        interceptor.current_action = action
        if not await perform_action(tab, action, wait_for_state):
            limit_message = f"{action.describe()} was still possible after {action.repeat} clicks; raise `repeat`"
    interceptor.current_action = None
    return limit_message


async def _wait_until_stable(tab: Tab, interceptor: RequestInterceptor, selector: str | None) -> Any:
    """Wait until the page makes no new request and its size is stable. Return that size."""
    stable_poll_count, previous_state = 0, None
    while stable_poll_count < _REQUIRED_STABLE_POLLS and not interceptor.redirect_url:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            is_ready, *size = await tab.evaluate(_GET_STATE_SCRIPT, selector)
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            continue  # The page has reloaded itself.
        state = size, len(interceptor.seen_requests)
        stable_poll_count = (
            stable_poll_count + 1
            if (is_ready or interceptor.first_party_failures)
            and state == previous_state
            and not +interceptor.pending_counts
            else 0
        )
        previous_state = state
    return previous_state and previous_state[0]


def _summarize_error(error: Error, url: str) -> str:
    return error.message.partition("\n")[0].partition(": ")[2].replace(url, "the page") or "the tab was closed"
