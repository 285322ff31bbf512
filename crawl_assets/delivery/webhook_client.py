"""HTTP requests with retries to a user's endpoint, without leaking its URL into logs or error messages."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

import httpx

from crawl_assets.config.site import Site
from crawl_assets.crawler.retry_policy import compute_backoff
from crawl_assets.delivery.cursors import DeliveryError
from crawl_assets.http.certificates import create_ssl_context
from crawl_assets.http.throttle import parse_retry_after

MAX_ATTEMPTS, MAX_CONNECT_ATTEMPTS = 5, 3
REQUEST_TIMEOUT_SECONDS = 15
MAX_BATCH_BYTES = 4_000_000

type Request = tuple[str, str, bytes, dict[str, str]]
"""The method, URL, body and headers."""

# These libraries log each request's URL, and a webhook's URL is a credential.
_suppress_logs = ContextVar("suppress_logs", default=False)
for _logger_name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "urllib3.connectionpool"):
    logging.getLogger(_logger_name).addFilter(lambda record: not _suppress_logs.get())


@contextmanager
def suppress_request_logs() -> Iterator[None]:
    token = _suppress_logs.set(True)
    try:
        yield
    finally:
        _suppress_logs.reset(token)


@contextmanager
def open_client(
    site: Site, headers: Mapping[str, str] | None = None, timeout: float = REQUEST_TIMEOUT_SECONDS
) -> Iterator[httpx.Client]:
    """Yield a client that sends JSON with `headers`, whose variables are substituted."""
    try:
        client = httpx.Client(
            headers={"Content-Type": "application/json", "User-Agent": "crawl-assets"},
            timeout=httpx.Timeout(timeout, connect=REQUEST_TIMEOUT_SECONDS),
            verify=create_ssl_context(site.certificates),
        )
    except ImportError, ValueError, httpx.InvalidURL:
        raise DeliveryError("the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is invalid or unsupported") from None
    with client, suppress_request_logs():
        try:
            client.headers.update(
                {name: site.secrets.substitute_setting(text) for name, text in (headers or {}).items()}
            )
        except UnicodeError:
            raise DeliveryError("a header is not ASCII") from None
        yield client


def send_with_retries(
    client: httpx.Client,
    request: Request,
    *,
    retry: bool = True,
    is_final: Callable[[int], bool] = lambda status: False,
    read_body: bool = False,
) -> httpx.Response:
    """Return a response whose status is 2xx or satisfies `is_final`, or raise DeliveryError.

    The error never quotes an exception or the response, since either may contain a secret.
    """
    method, url, body, headers = request
    for attempt_count in count(1):
        retry_delay = None
        try:
            with client.stream(method, url, content=body, headers=headers) as response:
                if response.is_success or is_final(response.status_code):
                    if read_body:
                        response.read()
                    break
                failure, max_attempts = f"the endpoint returned HTTP {response.status_code}", MAX_ATTEMPTS
                retry_delay = parse_retry_after(dict(response.headers), time.time())
        except httpx.TimeoutException as error:
            seconds = client.timeout.connect if isinstance(error, httpx.ConnectTimeout) else client.timeout.read
            raise DeliveryError(f"the request timed out after {seconds} s") from None
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError) as error:
            raise DeliveryError(f"invalid URL or header ({type(error).__name__})") from None
        except httpx.HTTPError as error:
            failure = f"the endpoint is unreachable ({type(error).__name__})"
            max_attempts = MAX_CONNECT_ATTEMPTS if isinstance(error, httpx.ConnectError) else MAX_ATTEMPTS
        if not retry or attempt_count >= max_attempts or (retry_delay or 0) > REQUEST_TIMEOUT_SECONDS:
            raise DeliveryError(failure)
        time.sleep(compute_backoff(attempt_count - 1) if retry_delay is None else retry_delay)
    return response
