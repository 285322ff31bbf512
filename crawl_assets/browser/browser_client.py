"""Wraps each page request of a site that uses `login` or `render`."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from crawl_assets.browser.login import LoginManager
from crawl_assets.browser.session_cookies import SessionCookieRedactor
from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.extras import check_extra
from crawl_assets.core.request import is_captured
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.host_queue import HostQueue, RequestSender
from crawl_assets.crawler.http_client import FetchResult, RequestError, decode_page
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.subrequest_client import SubrequestClient, wait_for_throttle
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.http.transport import TransportFactory

if TYPE_CHECKING:
    from crawl_assets.browser.rendering import PageRenderer

AttemptLogger = Callable[[FetchAttempt], None]

# Other pages share the new session, so it may expire again before this page is fetched.
_MAX_RENEWALS = 2
# Some sites return these to anonymous users, but most return them for pages that no user can access.
_AMBIGUOUS_STATUSES = (403, 404)
# After this many that a new session has confirmed, only every nth triggers a new login.
_MAX_FALSE_POSITIVES = 5


class BrowserClient:
    def __init__(
        self,
        site: Site,
        scope: Scope,
        transport_factory: TransportFactory,
        host_locks: HostLockManager,
        clock: Callable[[], float],
    ) -> None:
        self._site, self._scope = site, scope
        self._subrequest_client = SubrequestClient(site, scope, transport_factory, host_locks, clock)
        self._login_manager = (
            LoginManager(login_settings, site.secrets, scope, self._subrequest_client)
            if (login_settings := site.settings.login)
            else None
        )
        self._cookie_redactor = SessionCookieRedactor(transport_factory)
        self._false_positive_count = 0
        self._renderer: PageRenderer | None = None
        if site.settings.render:
            if install_hint := check_extra("render"):
                raise CrawlError(f"`render` {install_hint}")
            from crawl_assets.browser import rendering

            self._renderer = rendering.PageRenderer(
                site, scope, self._subrequest_client, transport_factory, self._redact_text
            )
        self._clock = clock

    async def close(self) -> None:
        if self._renderer:
            await self._renderer.close()
        await self._subrequest_client.close()

    async def fetch_page(
        self,
        host_queue: HostQueue,
        queued_request: QueuedRequest,
        send_request: RequestSender,
        log_attempt: AttemptLogger,
    ) -> tuple[FetchAttempt, FetchResult]:
        """Return the last attempt of `send_request`. Earlier ones go to `log_attempt`. Raises LoginFailed."""
        self._subrequest_client.host_queues[host_queue.name] = host_queue
        login_manager, url_record = self._login_manager, queued_request.url_record
        if self._renderer and is_captured(url_record.request):
            attempt = FetchAttempt.from_url_record(url_record, queued_request.reason, self._clock())
            fetch_result = self._renderer.pop_captured_response(attempt)
            if login_manager:
                self._redact_cookies(attempt, fetch_result)
            return attempt, fetch_result
        if login_manager is None or (self._site.settings.scope == "any" and not self._scope.is_listed(url_record.url)):
            return await self._fetch_and_render(host_queue, queued_request, send_request, log_attempt)
        renewal_count = 0
        while True:
            async with login_manager.use_session(url_record, log_attempt) as has_waited:
                session_number = login_manager.session_count
                if has_waited or renewal_count:
                    with suppress(RequestError):
                        await wait_for_throttle(host_queue)
                self._cookie_redactor.track_cookies()
                attempt, fetch_result = await self._fetch_and_render(
                    host_queue, queued_request, send_request, log_attempt
                )
            logout_evidence = login_manager.login_page.detect_logout(
                attempt, decode_page(self._site, attempt, fetch_result)
            )
            self._redact_cookies(attempt, fetch_result)
            if logout_evidence is None and (renewal_count or not self._needs_new_session(url_record, attempt)):
                if attempt.status in _AMBIGUOUS_STATUSES:
                    self._false_positive_count += 1
                elif renewal_count:
                    self._false_positive_count = 0
                return attempt, fetch_result
            attempt.location = None
            attempt.error = f"not logged in: {logout_evidence}" if logout_evidence else "the session may have expired"
            login_manager.expire_session(session_number)
            is_linked_form = url_record.url in login_manager.login_page.urls and not url_record.is_root
            if (
                logout_evidence
                and not url_record.is_live
                and (is_linked_form or (renewal_count and login_manager.login_page.matches_url(url_record.url)))
            ):
                attempt.outcome, attempt.error = "skipped", "login: it is the login page"
                return attempt, FetchResult()
            if renewal_count == _MAX_RENEWALS:
                attempt.outcome = "failed"
                return attempt, FetchResult()
            attempt.outcome = "step"
            log_attempt(attempt)
            renewal_count += 1

    async def _fetch_and_render(
        self,
        host_queue: HostQueue,
        queued_request: QueuedRequest,
        send_request: RequestSender,
        log_attempt: AttemptLogger,
    ) -> tuple[FetchAttempt, FetchResult]:
        attempt, fetch_result = await send_request(host_queue, queued_request)
        rule = (
            self._scope.get_render_rule(queued_request.url_record.url)
            if queued_request.url_record.role == "page"
            else None
        )
        if (
            rule
            and self._renderer
            and (raw_page := decode_page(self._site, attempt, fetch_result))
            and raw_page.kind == "html"
        ):
            fetch_result = await self._renderer.render_page(
                queued_request.url_record, raw_page, rule, attempt, log_attempt
            )
        return attempt, fetch_result

    def _needs_new_session(self, url_record: UrlRecord, attempt: FetchAttempt) -> bool:
        """A response that would remove a page is accepted only from a new session."""
        if url_record.is_live and (
            attempt.outcome == "gone" or (attempt.outcome == "redirect" and url_record.redirect_target is None)
        ):
            return True
        return attempt.status in _AMBIGUOUS_STATUSES and (
            self._false_positive_count < _MAX_FALSE_POSITIVES or not self._false_positive_count % _MAX_FALSE_POSITIVES
        )

    def _redact_text(self, text: str) -> str:
        if self._login_manager:
            self._cookie_redactor.track_cookies()
        return self._cookie_redactor.redact_text(self._site.secrets.redact_text(text))

    def _redact_cookies(self, attempt: FetchAttempt, fetch_result: FetchResult) -> None:
        self._cookie_redactor.track_cookies()
        if fetch_result.body and not (attempt.headers or {}).get("content-encoding"):
            fetch_result.body = self._cookie_redactor.redact_bytes(fetch_result.body)
        attempt.location = attempt.location and self._cookie_redactor.redact_text(attempt.location)
        if attempt.headers:
            attempt.headers = {
                name: self._cookie_redactor.redact_text(value) for name, value in attempt.headers.items()
            }
