"""A cookie jar as RFC 6265 section 5 specifies it.

http.cookiejar implements older specifications, and libcurl's jar neither keeps creation order nor is shared with the
browser.
"""

import email.utils
import itertools
import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from crawl_assets.core.urls import get_public_suffix_list

# The limits of browsers.
MAX_COOKIE_SIZE, MAX_COOKIES_PER_DOMAIN = 4096, 180
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_IP_ADDRESS = re.compile(r"[\d.]+|.*:.*")


@dataclass(slots=True)
class Cookie:
    name: str
    value: str
    domain: str
    path: str
    creation_index: int
    expires_at: float = math.inf
    is_host_only: bool = True
    is_secure: bool = False
    is_http_only: bool = False


class CookieJar:
    """Names and values are Latin-1, which maps each byte to itself."""

    def __init__(self) -> None:
        self._cookies_by_domain: dict[str, dict[tuple[str, str], Cookie]] = {}
        self._creation_counter = itertools.count()

    def __iter__(self) -> Iterator[Cookie]:
        return (cookie for cookies in self._cookies_by_domain.values() for cookie in cookies.values())

    def store_cookie(self, url: str, set_cookie: str) -> None:
        """Apply a Set-Cookie header of the response from `url` (section 5.3)."""
        if not (cookie := _parse_cookie(url, set_cookie, next(self._creation_counter))):
            return
        cookies = self._cookies_by_domain.setdefault(cookie.domain, {})
        if previous := cookies.pop((cookie.name, cookie.path), None):
            cookie.creation_index = previous.creation_index
        if cookie.expires_at > time.time():
            cookies[cookie.name, cookie.path] = cookie
        if len(cookies) > MAX_COOKIES_PER_DOMAIN:
            del cookies[next(iter(cookies))]

    def get_cookies(self, url: str) -> list[Cookie]:
        """Return the cookies to send to `url`, in the order of section 5.4."""
        if not self._cookies_by_domain:
            return []
        parts, now = urlsplit(url), time.time()
        cookies = [
            cookie
            for domain in _list_matching_domains(parts.hostname or "")
            for cookie in self._cookies_by_domain.get(domain, {}).values()
            if cookie.expires_at > now
            and (domain == parts.hostname or not cookie.is_host_only)
            and (parts.scheme == "https" or not cookie.is_secure)
            and (parts.path == cookie.path or parts.path.startswith(cookie.path.removesuffix("/") + "/"))
        ]
        return sorted(cookies, key=lambda cookie: (-len(cookie.path), cookie.creation_index))

    def build_header(self, url: str, configured_header: bytes) -> bytes:
        """Return the Cookie header for `url`. A stored cookie replaces one of its name in `configured_header`."""
        if not (cookies := self.get_cookies(url)):
            return configured_header
        names = {cookie.name for cookie in cookies}
        configured_pairs = map(str.strip, configured_header.decode("latin-1").split(";"))
        pairs = [pair for pair in configured_pairs if pair and pair.partition("=")[0] not in names]
        return "; ".join(pairs + [f"{cookie.name}={cookie.value}" for cookie in cookies]).encode("latin-1")


def _parse_cookie(url: str, set_cookie: str, creation_index: int) -> Cookie | None:
    (name, separator, value), *attributes = (
        [*map(_strip_whitespace, part.partition("="))] for part in set_cookie.split(";")
    )
    if not (name and separator) or len(name + value) > MAX_COOKIE_SIZE or _CONTROL_CHARACTER.search(set_cookie):
        return None
    parts = urlsplit(url)
    hostname, default_path = parts.hostname or "", parts.path.rpartition("/")[0] or "/"
    cookie = Cookie(name, value, hostname, default_path, creation_index)
    domain, max_age = "", None
    for attribute, _, argument in attributes:
        match attribute.lower():
            case "expires":
                with suppress(ValueError, OverflowError):
                    cookie.expires_at = _parse_date(argument)
            case "max-age" if re.fullmatch(r"-?[0-9]+", argument):
                max_age = float(argument)
            case "domain" if argument:
                domain = argument.removeprefix(".").lower()
            case "path":
                cookie.path = argument if argument.startswith("/") else default_path
            case "secure":
                cookie.is_secure = True
            case "httponly":
                cookie.is_http_only = True
    if max_age is not None:
        cookie.expires_at = time.time() + max_age if max_age > 0 else 0
    if not domain:
        return cookie
    if domain in _list_matching_domains(hostname) and get_public_suffix_list().is_private(domain):
        cookie.domain, cookie.is_host_only = domain, False
    elif domain != hostname:
        return None
    return cookie


def _strip_whitespace(text: str) -> str:
    return text.strip(" \t")


def _parse_date(text: str) -> float:
    if not (fields := email.utils.parsedate(text)):
        raise ValueError(text)
    return email.utils.mktime_tz((*fields, 0))  # Section 5.1.1 ignores the time zone.


def _list_matching_domains(hostname: str) -> list[str]:
    labels = [hostname] if _IP_ADDRESS.fullmatch(hostname) else hostname.split(".")
    return [".".join(labels[index:]) for index in range(len(labels))]
