"""The redirect policy: which statuses redirect, how the request is rewritten, and the hop limits."""

from collections.abc import Mapping, Sequence

from crawl_assets.core.request import Request
from crawl_assets.core.session_tokens import remove_session_id
from crawl_assets.core.urls import InvalidUrl, get_hash_route, get_origin, normalize_url, resolve_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import MAX_REDIRECTS as MAX_REDIRECTS
from crawl_assets.crawldb.url_record import UrlRecord

MAX_ROBOTS_REDIRECTS = 5  # RFC 9309 section 2.3.1.2.
TOO_MANY_REDIRECTS = f"more than {MAX_REDIRECTS} redirects"
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def is_redirect(status: int, headers: Mapping[str, str], *, is_subrequest: bool = False) -> bool:
    """Subrequests do not follow 300 Multiple Choices, as in the Fetch standard."""
    return (status in _REDIRECT_STATUSES or (status == 300 and not is_subrequest)) and "location" in headers


def preserves_method(status: int | None) -> bool:
    """Return whether the method and body are sent again. Otherwise the next request is a GET (RFC 9110, 15.4)."""
    return status in (307, 308)


def build_redirect_headers(status: int | None, url: str, target_url: str, headers: Mapping[str, str]) -> dict[str, str]:
    """Return the `headers` of a request to `url` that are forwarded to `target_url`."""
    if get_origin(target_url) not in (get_origin(url), get_origin(url).replace("http:", "https:", 1)):
        return {}
    return {name: value for name, value in headers.items() if name != "content-type" or preserves_method(status)}


def record_redirect(request: Request, attempt: FetchAttempt, location: str) -> str | None:
    """Mark `attempt` as a redirect. Return `location` as an absolute, unnormalized URL, or None if it is invalid."""
    try:
        target_url = remove_session_id(normalize_url(location, request.url), request.url)
    except InvalidUrl as error:
        attempt.error = f"the redirect target is {error}"
        return None
    if "#" in attempt.url:  # A hash route is inherited, unless the location has its own (RFC 9110, 10.2.2).
        target_url += get_hash_route(location if "#" in location else attempt.url)
    headers = build_redirect_headers(attempt.status, request.url, target_url, request.headers or {})
    next_request = (request if preserves_method(attempt.status) else Request(""))._replace(
        url=target_url, headers=headers
    )
    attempt.outcome, attempt.location = "redirect", next_request.identity
    absolute_url = resolve_url(location, request.url)
    if "@" in location:  # Keeps userinfo out of the fetch log.
        (attempt.headers or {})["location"] = absolute_url
    return absolute_url


def is_self_redirect(attempt: FetchAttempt) -> bool:
    """Such a response sets a cookie or adds a session id to the URL, so the unnormalized target is requested."""
    return attempt.location == attempt.request


def get_redirect_chain_error(url_record: UrlRecord, redirect_chain: Sequence[UrlRecord]) -> str | None:
    """Return why a redirect from `url_record`, reached through `redirect_chain`, is not followed, or None."""
    if redirect_chain.count(url_record) < 2 and len(redirect_chain) < MAX_REDIRECTS:
        return None
    return "redirect loop" if url_record in redirect_chain else TOO_MANY_REDIRECTS
