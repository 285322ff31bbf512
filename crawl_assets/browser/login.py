"""The login session of one run: logs in before the first page, and again whenever the session has expired."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from urllib.parse import urlencode

from crawl_assets.browser.login_page import LoginPage, build_submission, list_field_names
from crawl_assets.config.browser_settings import LoginForm
from crawl_assets.config.scope import Scope
from crawl_assets.config.secrets.site_secrets import SiteSecrets
from crawl_assets.core.errors import LoginFailed
from crawl_assets.core.request import Request
from crawl_assets.core.urls import InvalidUrl, get_host, get_origin, resolve_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.http_client import RequestError, RequestRefusedError
from crawl_assets.crawler.retry_policy import MAX_LOGIN_ATTEMPTS, compute_backoff
from crawl_assets.crawler.subrequest_client import Subrequest, SubrequestClient, SubrequestContext, SubrequestResponse
from crawl_assets.parse.page import Page


class LoginManager:
    def __init__(
        self, settings: LoginForm, secrets: SiteSecrets, scope: Scope, subrequest_client: SubrequestClient
    ) -> None:
        self._settings = settings
        self._secrets = secrets
        self._scope = scope
        self._subrequest_client = subrequest_client
        self.login_page = LoginPage(settings)
        self.session_count = 0
        """The number of successful logins, which also identifies the current session."""
        self._last_expired_session = 0
        self._error_message: str | None = None
        self._login_lock = asyncio.Lock()
        self._in_flight_count = 0
        self._request_finished = asyncio.Event()

    def expire_session(self, session_number: int) -> None:
        """Mark the session as possibly expired. The next request logs in, unless a newer session exists."""
        self._last_expired_session = max(self._last_expired_session, session_number)

    @asynccontextmanager
    async def use_session(
        self, url_record: UrlRecord, log_attempt: Callable[[FetchAttempt], None]
    ) -> AsyncIterator[bool]:
        """Use the current session, logging in first if it has expired. Yield whether the caller had to wait.

        No page request is in flight during a login: its response could replace the cookie of the form's CSRF token.
        """
        must_wait = self._login_lock.locked() or self.session_count == self._last_expired_session
        async with self._login_lock:
            if self.session_count == self._last_expired_session and not self._error_message:
                while self._in_flight_count:
                    self._request_finished.clear()
                    await self._request_finished.wait()
                login_host = get_host(self._settings.url)
                await self._log_in(
                    SubrequestContext(
                        url_record, FetchReason.LOGIN, log_attempt, self._validate_request, extra_listed_host=login_host
                    )
                )
            if self._error_message:
                raise LoginFailed(self._error_message)
            self._in_flight_count += 1
        try:
            yield must_wait
        finally:
            self._in_flight_count -= 1
            self._request_finished.set()

    async def _log_in(self, context: SubrequestContext) -> None:
        """A rejected login is not retried in this run, since further attempts could lock the account."""
        for attempt_number in range(1, MAX_LOGIN_ATTEMPTS + 1):
            try:
                await self._submit_form(context)
            except RequestError as error:
                if isinstance(error, RequestRefusedError) or attempt_number == MAX_LOGIN_ATTEMPTS:
                    self._error_message = self._secrets.redact_text(f"the login failed: {error}")
                    return
                await asyncio.sleep(compute_backoff(attempt_number))
            else:
                self.session_count += 1
                return

    async def _submit_form(self, context: SubrequestContext) -> None:
        settings = self._settings
        response, page = await self._fetch_page(Subrequest(settings.url), context)
        if (form := self.login_page.find_form(page)) is None:
            if self.session_count and response.status < 400:
                return  # The session is still valid, so the site shows no form.
            actual = (
                f"it has the inputs {', '.join(names)}" if (names := list_field_names(page)) else "it has no inputs"
            )
            expected = f"no form with the fields {', '.join(settings.fields)}"
            raise RequestRefusedError(
                f"{self._subrequest_client.redact_url(response.url)} (HTTP {response.status}) has {expected}; {actual}"
            )
        if response.url != settings.url:
            self.login_page.urls.add(response.url.partition("?")[0])
        field_values = {name: self._secrets.substitute_setting(value) for name, value in settings.fields.items()}
        action, method, values = build_submission(page, form, field_values)
        if method != "POST":
            raise RequestRefusedError("the form's method is not POST, so a script submits it; set a token in `headers`")
        try:
            action_url = resolve_url(action, page.base_url) if action.strip() else response.url
        except InvalidUrl as error:
            raise RequestRefusedError(f"the form's action is {error}") from None
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "origin": get_origin(response.url),
            "referer": response.url,
        }
        response, page = await self._fetch_page(
            Subrequest(action_url, "POST", headers, urlencode(values).encode()), context
        )
        # The redirect after a successful login may end at a missing or forbidden page.
        is_rejected = response.status >= 400 and (response.url == action_url or response.status == 401)
        if is_rejected or (self.login_page.find_form(page) is not None and not self.login_page.is_logged_in(page)):
            description = f"HTTP {response.status}" if is_rejected else "the form again"
            raise RequestRefusedError(
                f"{self._subrequest_client.redact_url(response.url)} returned {description}; check `login.fields`"
            )

    async def _fetch_page(self, subrequest: Subrequest, context: SubrequestContext) -> tuple[SubrequestResponse, Page]:
        response = await self._subrequest_client.fetch_response(subrequest, context)
        if response.status >= 500 or response.status == 429:
            raise RequestError(f"{self._subrequest_client.redact_url(response.url)} returned HTTP {response.status}")
        return response, Page(Request(response.url), response.body, dict(response.headers))

    def _validate_request(self, subrequest: Subrequest) -> None:
        login_url = self._settings.url
        is_scheme_allowed = subrequest.url.startswith("https:") or login_url.startswith("http:")
        if subrequest.content and not (
            is_scheme_allowed
            and (get_host(subrequest.url) == get_host(login_url) or self._scope.is_trusted(subrequest.url))
        ):
            raise RequestRefusedError(
                "the form action must be on the host of `login.url` or of a seed, without a downgrade to http"
            )
