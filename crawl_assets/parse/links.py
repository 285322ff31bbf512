"""Link extraction from HTML elements and from the Link and Refresh headers."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from urllib.parse import quote

import webencodings

from crawl_assets.core.session_tokens import remove_session_id
from crawl_assets.core.urls import InvalidUrl, UnsupportedScheme, get_origin, normalize_url
from crawl_assets.parse.page import Page

MAX_LINKS_PER_PAGE = 100_000

_MAX_CACHED_HREFS = 20_000
_PAGE_RELATIONS = {"next", "prev", "previous", "canonical", "alternate"}
FEED_TYPES = ("application/rss+xml", "application/atom+xml")
_REFRESH = re.compile(
    r"""\s*+[\d.]++(?=[;,\s])\s*+[;,]?+\s*+(?:url\s*=\s*)?+(?:"([^"]*)|'([^']*)|(.+))""", re.IGNORECASE | re.DOTALL
)
_LINK_HEADER = re.compile(r"""<([^<>]*)>[^<]*?;\s*rel\s*=\s*(?:"([^"]*)"|([\w-]+))""", re.IGNORECASE)
_NEEDS_FULL_BASE_URL = re.compile(r"(?:https?:)?(?:\?|$)", re.IGNORECASE)
_ASCII = "".join(map(chr, range(128)))
_C0_CONTROL_OR_SPACE = _ASCII[:33]


Link = tuple[str, str | None, str | None, str | None]
"""URL, text, rel and refusal reason. The URL is the raw href if the reason is `invalid` or `scheme`.

A plain tuple, since constructing a NamedTuple costs as much as extracting the link."""

_ResolvedHref = tuple[str, str | None]


def extract_links(page: Page) -> list[Link]:
    """Return the links in the headers and, for HTML, in the body, except same-page fragment links.

    Extraction stops at twice `MAX_LINKS_PER_PAGE`.
    """
    links: list[Link] = []
    for raw_href, relation in _iter_header_links(page):
        url, refusal_reason = resolve_href(raw_href, page.url)
        links.append((url, None, relation, refusal_reason))
    if page.kind != "html":
        return links
    base = page.base_url
    base_is_page_url = base == page.url
    directory = base.partition("#")[0].partition("?")[0].rpartition("/")[0] + "/" if base.startswith("http") else base
    href_cache = _get_href_cache(directory)
    if len(href_cache) > _MAX_CACHED_HREFS:
        href_cache.clear()
    for anchor in islice(page.tree.iter_elements("a"), 2 * MAX_LINKS_PER_PAGE):
        href = anchor.attr("href")
        if href is None and (href := anchor.attr("xlink:href")) is None:
            continue
        if "#" in href:
            href = href.partition("#")[0]
        if base_is_page_url and not href:
            continue
        url, refusal_reason = href_cache.get(href) or _resolve_and_cache_href(page, directory, href)
        links.append((url, " ".join(anchor.text.split()), anchor.attr("rel"), refusal_reason))
    for href, text, rel in islice(_iter_non_anchor_links(page), 2 * MAX_LINKS_PER_PAGE):
        if href:
            url, refusal_reason = href_cache.get(href) or _resolve_and_cache_href(page, directory, href)
            links.append((url, text, rel, refusal_reason))
    return links


@lru_cache(64)
def _get_href_cache(directory: str) -> dict[str, _ResolvedHref]:
    """Return the cache of resolved hrefs for `directory`. Most hrefs resolve identically on all pages in it."""
    return {}


def _resolve_and_cache_href(page: Page, directory: str, raw_href: str) -> _ResolvedHref:
    href = raw_href.partition("#")[0].strip(_C0_CONTROL_OR_SPACE)
    if _NEEDS_FULL_BASE_URL.match(href) or not href.isascii() or not directory.startswith(("http://", "https://")):
        return resolve_href(_encode_query(href, page), page.base_url)
    is_absolute = href.startswith(("/", "https://", "http://"))
    _get_href_cache(directory)[raw_href] = target = resolve_href(
        href, get_origin(directory) + "/" if is_absolute else directory
    )
    return target


def get_canonical_url(page: Page) -> str | None:
    candidates = [(href, page.url) for href, rel in _iter_header_links(page) if rel == "canonical"]
    for element in page.metadata_elements["link"]:
        if "canonical" in (element.attr("rel") or "").lower() and (href := element.attr("href")):
            candidates.append((href, page.base_url))
    for href, base in candidates:
        url, refusal_reason = resolve_href(href, base)
        if not refusal_reason:
            return remove_session_id(url, page.url)
    return None


@lru_cache(1 << 16)
def resolve_href(href: str, base: str) -> tuple[str, str | None]:
    """Return the normalized URL and None, or the raw `href` and the refusal reason."""
    try:
        return normalize_url(href, base), None
    except InvalidUrl as error:
        return href[:500], "scheme" if isinstance(error, UnsupportedScheme) else "invalid"


def _iter_non_anchor_links(page: Page) -> Iterator[tuple[str | None, str | None, str | None]]:
    """Yield href, text and rel of the links in elements other than <a>."""
    elements = page.metadata_elements
    for meta in elements["meta"]:
        if (name := meta.attr("http-equiv")) and name.strip().lower() == "refresh":
            yield _parse_refresh_url(meta.attr("content") or ""), None, "refresh"
    for link in elements["link"]:
        if rel := _get_page_relation(link.attr("rel"), link.attr("type")):
            yield link.attr("href"), None, rel
    for area in elements["area"]:
        yield area.attr("href"), area.attr("alt"), area.attr("rel")
    for frame in (*elements["iframe"], *elements["frame"]):
        yield frame.attr("src"), None, "frame"


@lru_cache(256)
def _get_page_relation(rel: str | None, content_type: str | None) -> str | None:
    """Return the relation of a <link> to a page or feed, else None."""
    rel, media_type = (rel or "").lower(), (content_type or "text/html").partition(";")[0].strip().lower()
    if "alternate" in rel and media_type in FEED_TYPES:
        return "feed"
    is_page = _PAGE_RELATIONS.intersection(rel.split()) and "stylesheet" not in rel and "icon" not in rel
    return rel if is_page and "html" in media_type else None


def _iter_header_links(page: Page) -> Iterator[tuple[str, str]]:
    if "refresh" in page.headers and (target := _parse_refresh_url(page.headers["refresh"])):
        yield target, "refresh"
    if "link" in page.headers:
        for href, quoted, unquoted in _LINK_HEADER.findall(page.headers["link"]):
            # An alternate in a header is usually an API representation of the same page.
            if (_PAGE_RELATIONS - {"alternate"}).intersection((rel := (quoted or unquoted).lower()).split()):
                yield href, rel


def _parse_refresh_url(content: str) -> str | None:
    match = _REFRESH.match(content)
    return match[match.lastindex or 0] if match else None


def _encode_query(href: str, page: Page) -> str:
    """Browsers encode the query in the page's encoding, and the path in UTF-8."""
    path, separator, query = href.partition("?")
    encoding = webencodings.lookup(page.tree.encoding or "")
    if not query or encoding is None or encoding.name.startswith("utf-"):
        return href
    return path + separator + quote(encoding.codec_info.encode(query, "xmlcharrefreplace")[0], safe=_ASCII)
