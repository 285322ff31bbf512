"""URL resolution and normalization, following the WHATWG URL standard."""

import re
from functools import cache, lru_cache
from typing import Any

import ada_url

MAX_URL_LENGTH = 8000

_TRACKING_PARAMETERS = (
    r"utm_\w+|gclid|gclsrc|dclid|gbraid|wbraid|gad_source|srsltid|fbclid|msclkid|yclid|twclid|ttclid|igshid|mc_cid"
    r"|mc_eid|mkt_tok|_ga|_gl|_hsenc|_hsmi|pk_campaign|pk_kwd|mtm_\w+"
)
_SESSION_PARAMETERS = r"jsessionid|phpsessid|aspsessionid\w*|oscsid|zenid|cfid|cftoken"
_IGNORED_PARAMETER = re.compile(rf"(?:{_TRACKING_PARAMETERS}|{_SESSION_PARAMETERS})(?:=.*)?", re.IGNORECASE)
_HASH_ROUTE = re.compile(r"#(?:!/?+|/).")
_PATH_SESSION_ID = re.compile(r";(?:jsessionid|phpsessid)=[^/;]*|/\(S\([0-9a-z]{24}\)\)(?=/)", re.IGNORECASE)


class InvalidUrl(ValueError):
    """The URL is malformed or cannot be fetched."""


class UnsupportedScheme(InvalidUrl):
    """A valid URL with a scheme other than http or https, such as mailto."""


def resolve_url(reference: str, base: str | None = None) -> str:
    """Resolve `reference` against `base` as a browser does, and remove the fragment and userinfo."""
    try:
        url = ada_url.normalize_url(reference) if base is None else ada_url.join_url(base, reference)
    except ValueError:
        raise InvalidUrl("not a valid URL") from None
    if not url.startswith(("http://", "https://")):
        raise UnsupportedScheme("not an http or https URL")
    url = url.partition("#")[0]
    return ada_url.replace_url(url, username="", password="") if "@" in url else url


def normalize_url(reference: str, base: str | None = None) -> str:
    """Resolve `reference` against `base`, and remove tracking and session parameters."""
    url = resolve_url(reference, base)
    if "?" in url or ";" in url or "/(" in url:
        base_url, separator, query = remove_query_parameters(url, _IGNORED_PARAMETER).partition("?")
        url = _PATH_SESSION_ID.sub("", base_url) + separator + query
    if len(url) > MAX_URL_LENGTH:
        raise InvalidUrl(f"longer than {MAX_URL_LENGTH:,} characters")
    return url


def remove_query_parameters(url: str, parameter_pattern: re.Pattern[str]) -> str:
    """Remove each `name=value` that `parameter_pattern` matches in full."""
    # Sites route on the exact query, so the remaining parameters keep their order and encoding.
    base, separator, query = url.partition("?")
    parameters = [parameter for parameter in query.split("&") if not parameter_pattern.fullmatch(parameter)]
    return base + (separator + "&".join(parameters) if parameters else "")


def get_hash_route(reference: str) -> str:
    """Return the percent-encoded fragment of `reference` if it is a route such as `#/cart` or `#!cart`, else ""."""
    route = _HASH_ROUTE.match(reference.strip(), max(reference.strip().find("#"), 0))
    if not route or len(reference) > MAX_URL_LENGTH:
        return ""
    return ada_url.join_url("http://host/", route.string[route.start() :]).removeprefix("http://host/")


def get_origin(url: str) -> str:
    """Return the origin of a normalized `url`, such as `https://shop.example:8443`."""
    return url[: url.index("/", 8)]


def get_path(url: str) -> str:
    """Return the path of a normalized `url`, such as `/product/5`."""
    return url[url.index("/", 8) :].partition("?")[0]


def get_host(url: str) -> str:
    """Return the hostname and any non-default port of a normalized `url`, such as `shop.example:8443`."""
    return url.split("/", 3)[2]


def get_hostname(url: str) -> str:
    """Return the hostname of a normalized `url`, such as `shop.example` or `[::1]`."""
    host = get_host(url)
    return host if host.endswith("]") else host.rsplit(":", 1)[0]


@cache
def get_public_suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(4096)
def get_registered_domain(hostname: str) -> str | None:
    """Return the registered domain, or None for an IP address."""
    if hostname.startswith("[") or hostname.rpartition(".")[2].isdigit():
        return None
    domain: str | None = get_public_suffix_list().privatesuffix(hostname)
    return domain
