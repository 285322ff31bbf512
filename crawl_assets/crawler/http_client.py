"""Builds and sends one request, and classifies its response or error."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import cast
from urllib.parse import quote

import httpx

from crawl_assets.config.scope import Scope
from crawl_assets.config.secrets.site_secrets import SiteSecrets
from crawl_assets.config.site import Site
from crawl_assets.core.request import FORM_CONTENT_TYPE, Request
from crawl_assets.core.urls import get_host
from crawl_assets.crawldb.fetch_attempt import SIZE_SKIP_REASON, FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.download_policy import DownloadPolicy
from crawl_assets.crawler.downloads import STREAMABLE_ENCODINGS, DownloadWriter
from crawl_assets.crawler.redirects import is_redirect, record_redirect
from crawl_assets.crawler.request_headers import build_referrer_headers, resolve_own_headers
from crawl_assets.crawler.retry_policy import is_transient_status
from crawl_assets.extract.form_encoding import encode_form, get_request_charset, percent_encode
from crawl_assets.http.address_guard import AddressRefusedError
from crawl_assets.http.prepared_request import PreparedRequest
from crawl_assets.http.transport import read_body
from crawl_assets.parse.compression import ACCEPT_ENCODING, BodyTooLarge, DecodingError, decompress_body
from crawl_assets.parse.page import Page
from crawl_assets.parse.robots import PRODUCT_TOKEN

_SUCCESS_STATUSES = (200, 201, 203, 204, 205, 207)
_SENSITIVE_HEADERS = frozenset(
    """set-cookie set-cookie2 cookie authorization proxy-authorization authentication-info access-token refresh-token
    x-access-token x-refresh-token x-auth-token x-api-key x-csrf-token x-xsrf-token x-amz-security-token""".split()  # noqa: SIM905
)
_ASCII = "".join(map(chr, range(128)))


class RequestError(Exception):
    """A request got no usable response. The message contains no secret."""

    def __init__(self, message: str, skip_reason: str | None = None) -> None:
        """With a `skip_reason`, a page is logged as skipped rather than failed."""
        super().__init__(message)
        self.skip_reason = skip_reason


class RequestRefusedError(RequestError):
    """The request is invalid or not allowed, so a retry would fail too."""


@dataclass(slots=True)
class FetchResult:
    """The parts of a response that `FetchAttempt` does not store."""

    body: bytes | None = None
    """Still content-encoded. If set, the attempt's outcome depends on parsing it."""
    is_transient: bool = False
    """Whether a retry may succeed."""
    location: str | None = None
    """The unnormalized redirect target, including session parameters."""
    latency_seconds: float | None = None
    """For a download, the seconds until its headers: the transfer time does not indicate server load."""


class HttpClient:
    def __init__(self, site: Site, scope: Scope, download_writer: DownloadWriter | None = None) -> None:
        self._site, self._scope, self._download_writer = site, scope, download_writer
        settings = site.settings
        user_agent = f"{PRODUCT_TOKEN}/{version('crawl-assets')}" + (
            f" (+{settings.contact})" if settings.contact else ""
        )
        self._default_headers = {
            "user-agent": user_agent,
            "accept": "text/html,application/xhtml+xml,application/json;q=0.9,application/xml;q=0.9,*/*;q=0.8",
            "accept-encoding": ACCEPT_ENCODING,
        }
        self._site_headers = {
            name.lower(): site.secrets.substitute_setting(value) for name, value in settings.headers.items()
        }
        self._download_policy = DownloadPolicy(site, scope)

    async def send_request(
        self, transport: httpx.AsyncBaseTransport, url_record: UrlRecord, request: Request, attempt: FetchAttempt
    ) -> FetchResult:
        """Fetch `request` for `url_record`, and fill in `attempt`. Errors are recorded there, not raised."""
        try:
            return await self.exchange_request(
                transport,
                attempt,
                partial(self._build_request, url_record, request),
                partial(self._read_response, url_record, request, attempt),
            )
        except RequestError as error:
            if error.skip_reason:
                attempt.outcome, attempt.error = "skipped", f"{error.skip_reason}: {error}"
                return FetchResult()
            attempt.error = str(error)
            return FetchResult(is_transient=not isinstance(error, RequestRefusedError))

    async def exchange_request[T](
        self,
        transport: httpx.AsyncBaseTransport,
        attempt: FetchAttempt,
        build_request: Callable[[], httpx.Request],
        read_response: Callable[[httpx.Response, asyncio.Timeout], Awaitable[T]],
    ) -> T:
        """Send one request within the site's `timeout`. Set the status and time of `attempt`. Raises RequestError."""
        started_at, timeout_seconds = time.monotonic(), self._site.settings.timeout
        try:
            async with asyncio.timeout(timeout_seconds) as deadline:
                response = await transport.handle_async_request(build_request())
                try:
                    attempt.status = response.status_code
                    return await read_response(response, deadline)
                finally:
                    await cast(httpx.AsyncByteStream, response.stream).aclose()
        except TimeoutError:
            raise RequestError(f"no complete response within the `timeout` of {timeout_seconds:g} s") from None
        except (httpx.TransportError, DecodingError) as error:
            raise RequestError(str(error)) from None
        except BodyTooLarge as error:
            raise RequestError(str(error), skip_reason=SIZE_SKIP_REASON) from None
        except AddressRefusedError as error:
            raise RequestRefusedError(str(error), skip_reason="address") from None
        except (httpx.InvalidURL, ValueError) as error:
            raise RequestRefusedError(self._site.secrets.redact_text(f"invalid request: {error}")) from None
        finally:
            attempt.elapsed_seconds = time.monotonic() - started_at

    def _build_request(self, url_record: UrlRecord, request: Request) -> httpx.Request:
        headers: dict[str, str] = {}
        # After a rejected body, a 304 would be ambiguous. A rendered page changes while its raw HTML does not.
        is_cacheable = (
            url_record.role != "robots" and request.method == "GET" and not self._scope.get_render_rule(request.url)
        )
        # A kick requests the full body, so that it can replace a damaged stored copy.
        if (
            url_record.body_id == url_record.stored_body_id
            and is_cacheable
            and url_record.due_reason != FetchReason.KICKED
        ):
            if url_record.etag and url_record.etag.isprintable():
                headers["if-none-match"] = _build_if_none_match(url_record.etag)
            if url_record.last_modified and url_record.last_modified.isprintable():
                headers["if-modified-since"] = url_record.last_modified
        if self._download_policy.expects_download(url_record):
            headers["accept-encoding"] = self._download_policy.get_download_encoding(url_record)
        if url_record.parent:
            headers |= build_referrer_headers(url_record, request)
        url, content, secrets = request.url.partition("#")[0], "", self._site.secrets
        if " " not in url_record.request and "$" not in url:
            return PreparedRequest(request.method, url, self.build_headers(url, headers), b"")
        secret_host = self._get_secret_host(url_record, url)
        if request.form is not None:
            headers["content-type"], charset = FORM_CONTENT_TYPE, get_request_charset(request)
            content = secrets.substitute_request(
                encode_form(request.form, charset), secret_host, partial(percent_encode, charset=charset)
            )
        elif request.json is not None:
            headers["content-type"] = "application/json"
            content = secrets.substitute_request(
                json.dumps(request.json), secret_host, lambda value: json.dumps(value)[1:-1]
            )
        request_headers = self.build_headers(
            url, headers, resolve_own_headers(request, self._scope, secrets, secret_host)
        )
        if "$" in url:
            url = str(httpx.URL(secrets.substitute_request(url, secret_host, percent_encode)))
        return PreparedRequest(request.method, url, request_headers, content.encode())

    def _get_secret_host(self, url_record: UrlRecord, url: str) -> str:
        """Return the host whose variables the request may have. No host is named "", so that allows none."""
        # An untrusted page could put a placeholder into a link that makes the listed host forward the secret.
        has_trusted_referrer = url_record.parent is None or self._scope.is_first_party(url_record.parent.url)
        return get_host(url) if has_trusted_referrer and self._scope.is_trusted(url) else ""

    def build_headers(
        self, url: str, headers: dict[str, str], overrides: dict[str, str] | None = None
    ) -> dict[str, str]:
        """Merge the defaults, `headers`, the site's headers and login if `url` is trusted, and `overrides`."""
        if self._scope.is_trusted(url):
            authorization = self._site.secrets.get_authorization_header(get_host(url))
            headers = headers | ({"authorization": authorization} if authorization else {}) | self._site_headers
        return {**self._default_headers, **headers, **(overrides or {})}

    async def _read_response(
        self,
        url_record: UrlRecord,
        request: Request,
        attempt: FetchAttempt,
        response: httpx.Response,
        deadline: asyncio.Timeout,
    ) -> FetchResult:
        status = response.status_code
        attempt.headers = headers = sanitize_headers(response.headers, self._site.secrets)
        size_limit = self._site.get_size_limit(url_record.role)
        if status in _SUCCESS_STATUSES:
            content_type = headers.get("content-type", "")
            is_download = self._download_policy.is_download(url_record, content_type)
            encoding = headers.get("content-encoding", "").strip().lower()
            if is_download and self._download_writer and encoding in STREAMABLE_ENCODINGS:
                return await self._read_download(self._download_writer, response, url_record, attempt, deadline)
            if not (is_download or url_record.is_root or self._download_policy.is_parsable(url_record, content_type)):
                attempt.outcome = "skipped"
                attempt.error = f"type: Content-Type is {content_type}; to store it, add a pattern to `download`"
                return FetchResult()
            if int(headers.get("content-length", 0)) > size_limit:
                raise BodyTooLarge(size_limit)
            return FetchResult(body=await read_body(response, size_limit))
        if status == 304 and url_record.body_id:
            attempt.outcome, attempt.body_id, attempt.body_hash = "unchanged", url_record.body_id, url_record.body_hash
        elif status in (404, 410):
            attempt.outcome = "gone"
        elif is_redirect(status, headers):
            return FetchResult(location=record_redirect(request, attempt, headers["location"]))
        else:
            attempt.error = f"HTTP {status}"
            return FetchResult(is_transient=is_transient_status(status, headers))
        return FetchResult()

    async def _read_download(
        self,
        download_writer: DownloadWriter,
        response: httpx.Response,
        url_record: UrlRecord,
        attempt: FetchAttempt,
        deadline: asyncio.Timeout,
    ) -> FetchResult:
        """The `timeout` applies to each chunk, not to the whole download."""
        timeout, now, headers = self._site.settings.timeout, asyncio.get_running_loop().time, attempt.headers or {}
        latency_seconds = now() + timeout - (deadline.when() or 0)

        async def iterate_chunks() -> AsyncGenerator[bytes]:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            deadline.reschedule(now() + timeout)
            async for chunk in response.stream:
                yield chunk
                deadline.reschedule(now() + timeout)
            deadline.reschedule(None)

        if self._download_policy.get_download_encoding(url_record) == "identity" and url_record.url.partition("?")[
            0
        ].endswith((".gz", ".tgz")):
            headers.pop("content-encoding", None)  # Some servers declare an archive's own compression.
        max_inline_size = self._download_policy.get_max_inline_size(url_record, headers.get("content-type", ""))
        async with aclosing(iterate_chunks()) as stream:
            body = await download_writer.receive_body(
                stream, attempt, max_inline_size=max_inline_size, stored_hash=url_record.stored_body_hash
            )
        return FetchResult(body=body, latency_seconds=latency_seconds)


def sanitize_headers(response_headers: httpx.Headers, secrets: SiteSecrets) -> dict[str, str]:
    """Return the headers to store, without cookies and credentials."""
    headers: dict[str, str] = {}
    raw_headers = response_headers.raw
    if secrets.credentials:
        raw_headers = [(raw_name, secrets.redact(value)) for raw_name, value in raw_headers]
    for raw_name, value in raw_headers:
        name = raw_name.decode("latin-1").lower()
        if name == "location":
            # Browsers percent-encode the raw bytes, whatever their encoding.
            headers.setdefault(name, quote(value, safe=_ASCII))
        elif name in headers and name in ("link", "x-robots-tag", "content-encoding"):
            headers[name] += ("\n" if name == "x-robots-tag" else ", ") + value.decode(errors="replace")
        elif name not in _SENSITIVE_HEADERS:
            headers[name] = value.decode(errors="replace")
    return headers


def decode_page(site: Site, attempt: FetchAttempt, fetch_result: FetchResult) -> Page | None:
    """Return the page without waiting for a worker. Decompresses `fetch_result.body` in place."""
    if fetch_result.body is None or attempt.headers is None or attempt.body_hash:
        return None
    try:
        encoding = attempt.headers.get("content-encoding", "")
        fetch_result.body = decompress_body(fetch_result.body, encoding, site.get_size_limit(attempt.role))
    except DecodingError, BodyTooLarge:
        return None  # The worker reports this error.
    attempt.headers.pop("content-encoding", None)
    return Page(Request.from_identity(attempt.request), fetch_result.body, attempt.headers)


def _build_if_none_match(etag: str) -> str:
    """Apache appends the content coding to the ETag that it sends, but compares without it, so list both forms."""
    for suffix in ('-gzip"', '-br"'):
        if etag.endswith(suffix):
            return f'{etag.removesuffix(suffix)}", {etag}'
    return etag
