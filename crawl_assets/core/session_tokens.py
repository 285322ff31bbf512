"""Request parameters that belong to a visitor's session, and so do not identify a page."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from crawl_assets.core.request import CAPTURE_HEADER, Request
from crawl_assets.core.urls import get_path, remove_query_parameters

# These names also identify stores, stories and talks. A value from a seed may have become a placeholder.
_AMBIGUOUS_ID = re.compile(r"(?:sid|sessid|session_?id)=(?:[0-9a-z]{26,}|\$\{S(?:ID|ESS\w*)\})", re.IGNORECASE)
_AMBIGUOUS_ID_IN_URL = re.compile(rf"[?&]({_AMBIGUOUS_ID.pattern})(?![^&#])", re.IGNORECASE)
_TOKEN_NAME = (
    r"[\w.-]*?(?:[cx]srf|verification_?token|anti_?forgery)[\w.-]*|(?:[\w.-]*[_-])?(?:wp)?nonce"
    r"|authenticity_token|_token|form_key|form_token|form_build_id|sesskey"
)
_TOKEN_PARAMETER = re.compile(rf"(?:{_TOKEN_NAME})(?:=.*)?", re.IGNORECASE)
# ASP.NET's view state and a bearer token from a page expire too. A view state also selects the page.
_EXPIRING_PARAMETER = re.compile(
    rf"""[?&"](?:{_TOKEN_NAME}|__viewstate)(?:=|":)(?!"?\$\{{)|"authorization":"[^"$]*\"""", re.IGNORECASE
)
# These headers do not select the content of a response.
_NON_SELECTING_HEADER = re.compile(
    rf"(?:{_TOKEN_NAME}|accept|content-type|origin|referer|user-agent|x-requested-with): .*"
    rf"|authorization: [^$]*|{CAPTURE_HEADER}: 1"
)


def map_session_urls(requests: Iterable[str], page_url: str) -> dict[str, str]:
    """Map each of a page's links whose `sid` is a session id to the request without it.

    A session id is the same on links to different pages. An item id differs between links to the same page, or is
    part of `page_url`. Without evidence of either, it counts as a session id.
    """
    links = [
        (request, match[1], _remove_from_identity(request, _AMBIGUOUS_ID))
        for request in requests
        if "?" in request and (match := _AMBIGUOUS_ID_IN_URL.search(request.partition(" ")[0]))
    ]
    if not links:
        return {}
    ranking = Counter(parameter for parameter, _ in {link[1:] for link in links}).most_common(2)
    session_parameter = ranking[0][0] if len(ranking) == 1 or ranking[0][1] > 2 * ranking[1][1] else None
    parameters_by_target: defaultdict[str, set[str]] = defaultdict(set)
    for _, parameter, target in links:
        parameters_by_target[target].update({parameter} - {session_parameter or ""})
    item_path = get_path(page_url).rstrip("/") if _AMBIGUOUS_ID_IN_URL.search(page_url) else None
    return {
        request: target
        for request, parameter, target in links
        if (parameter == session_parameter or len(parameters_by_target[target]) < 2)
        and get_path(request).rstrip("/") != item_path
    }


def remove_session_id(url: str, page_url: str) -> str:
    """Apply `map_session_urls` to a single URL, such as a redirect target."""
    return map_session_urls([url], page_url).get(url, url)


def has_expiring_token(identity: str) -> bool:
    """Whether the request has a value, such as a CSRF token, that is valid only shortly after its page is fetched."""
    return ("?" in identity or " " in identity) and _EXPIRING_PARAMETER.search(identity) is not None


def get_stable_identity(identity: str) -> str:
    """Return `identity` without anti-forgery tokens, and without headers that do not select the content."""
    if " " not in identity and not has_expiring_token(identity):
        return identity
    request = Request.from_identity(_remove_from_identity(identity, _TOKEN_PARAMETER))
    headers = {
        name: value
        for name, value in (request.headers or {}).items()
        if not _NON_SELECTING_HEADER.fullmatch(f"{name}: {value}")
    }
    return request._replace(
        json=_remove_token_members(request.json), form=_remove_token_members(request.form), headers=headers
    ).identity


def _remove_from_identity(identity: str, parameter_pattern: re.Pattern[str]) -> str:
    url, separator, remainder = identity.partition(" ")
    return remove_query_parameters(url, parameter_pattern) + separator + remainder


def _remove_token_members(body: Any) -> Any:
    if not isinstance(body, dict):
        return body
    return {name: _remove_token_members(value) for name, value in body.items() if not _TOKEN_PARAMETER.fullmatch(name)}
