"""Parsers for XML and text sitemaps, sitemap indexes, RSS, Atom, and the Sitemap lines of robots.txt."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import NamedTuple

import ada_url
import turbohtml

from crawl_assets.parse.document import ParsedDocument
from crawl_assets.parse.element_text import extract_text
from crawl_assets.parse.page import Page
from crawl_assets.parse.robots import RobotsFile

_WRAPPER_TAGS = ("html", "head", "body", "br", "b")
_MAX_ELEMENTS_BEFORE_ROOT = 100
# A date without a time ends this long after its start in UTC, in the last time zone.
_DATE_SPAN_SECONDS = 36 * 3600
_FEED_ROOTS = ("rss", "feed", "rdf")
_FEED_SUMMARY_TAGS = ("description", "summary", "content")
_FEED_DATE_TAGS = ("updated", "pubdate", "published", "date")


class SitemapEntry(NamedTuple):
    href: str
    is_sitemap: bool = False
    modified_at: float | None = None
    title: str | None = None


def parse_robots_sitemaps(page: Page) -> list[SitemapEntry]:
    return [SitemapEntry(href, is_sitemap=True) for href in RobotsFile(page.body).sitemaps]


def parse_text_sitemap(page: Page) -> list[SitemapEntry]:
    lines = map(str.strip, page.text.splitlines())
    return [SitemapEntry(line) for line in lines if line.lower().startswith(("http://", "https://"))]


def parse_xml_sitemap(page: Page) -> list[SitemapEntry] | None:
    """Return None if `page` is neither a sitemap nor a feed."""
    if (root := _find_root(page)) is None:
        return None
    is_feed = _get_local_name(root) in _FEED_ROOTS
    return list(_iter_feed_entries(root, page.url) if is_feed else _iter_sitemap_entries(root))


def extract_feed_document(page: Page) -> ParsedDocument | None:
    """Return a feed's title, and a line for each entry with its title, summary and links. None if it is no feed."""
    if (root := _find_root(page)) is None or _get_local_name(root) not in _FEED_ROOTS:
        return None
    children = _get_child_elements(root)
    channel = next((child for child in children if _get_local_name(child) == "channel"), root)
    lines = []
    for entry in root.iter_elements():
        if _get_local_name(entry) in ("item", "entry"):
            children = _get_child_elements(entry)
            values = _get_text_by_name(children)
            summary = next(filter(None, map(values.get, _FEED_SUMMARY_TAGS)), "")
            hrefs = (_get_feed_href(child) for child in children if _get_local_name(child) == "link")
            parts = (values.get("title"), extract_text(turbohtml.parse_fragment(summary)), *hrefs)
            lines.append(" ".join(" | ".join(filter(None, parts)).split()))
    return ParsedDocument(_get_text_by_name(_get_child_elements(channel)).get("title"), text="\n".join(lines))


def _find_root(page: Page) -> turbohtml.Element | None:
    # The root can follow wrapper elements that the HTML parser inserted, and warnings that the server printed.
    for element in islice(page.tree.iter_elements(), _MAX_ELEMENTS_BEFORE_ROOT):
        name = _get_local_name(element)
        if name in ("urlset", "sitemapindex", *_FEED_ROOTS):
            return element
        if name not in _WRAPPER_TAGS:
            break
    return None


def _iter_sitemap_entries(root: turbohtml.Element) -> Iterator[SitemapEntry]:
    for entry in root.iter_elements():
        if (name := _get_local_name(entry)) in ("url", "sitemap"):
            children = _get_child_elements(entry)
            values = _get_text_by_name(children)
            if href := values.get("loc") if children else entry.text.strip():
                yield SitemapEntry(href, name == "sitemap", _parse_timestamp(values.get("lastmod")))
            for child in children:
                if _get_local_name(child) == "link" and (alternate := child.attr("href")):
                    yield SitemapEntry(alternate)


def _iter_feed_entries(root: turbohtml.Element, url: str) -> Iterator[SitemapEntry]:
    base = _get_base_url(root, url)
    for entry in root.iter_elements():
        if _get_local_name(entry) not in ("item", "entry"):
            continue
        children = _get_child_elements(entry)
        values = _get_text_by_name(children)
        modified_at = _parse_timestamp(next((values[name] for name in _FEED_DATE_TAGS if name in values), None))
        hrefs = [href for child in children if _get_local_name(child) == "link" and (href := _get_feed_href(child))]
        if not hrefs and values.get("guid", "").startswith(("http://", "https://")):
            guids = (child for child in children if _get_local_name(child) == "guid")
            hrefs = [
                guid.text.strip()
                for guid in guids
                if "false" not in (guid.attr("isPermaLink"), guid.attr("ispermalink"))
            ]
        for href in hrefs:
            yield SitemapEntry(_join_url(_get_base_url(entry, base), href), False, modified_at, values.get("title"))


def _get_feed_href(link: turbohtml.Element) -> str | None:
    if (href := link.attr("href")) is not None:
        return href if link.attr("rel") in (None, "alternate") else None
    # The HTML parser treats <link> as a void element, so the URL is the next text node.
    sibling = link.next_sibling
    return link.text.strip() or (sibling.data.strip() if isinstance(sibling, turbohtml.Text) else None)


def _get_base_url(element: turbohtml.Element, parent_base: str) -> str:
    return _join_url(parent_base, element.attr("xml:base") or "")


def _join_url(base: str, href: str) -> str:
    with suppress(ValueError):
        return ada_url.join_url(base, href)
    return href


def _get_child_elements(entry: turbohtml.Element) -> list[turbohtml.Element]:
    """Return direct children only, to exclude nested elements such as image:loc."""
    return [child for child in entry.children if isinstance(child, turbohtml.Element)]


def _get_text_by_name(children: list[turbohtml.Element]) -> dict[str, str]:
    return {_get_local_name(child): child.text.strip() for child in reversed(children)}


def _get_local_name(element: turbohtml.Element) -> str:
    return element.tag.rpartition(":")[2].lower()


def _parse_timestamp(text: str | None) -> float | None:
    """Return the latest time that `text` can mean."""
    if not text:
        return None
    try:
        # Sitemaps and Atom use ISO 8601; RSS uses RFC 822.
        parsed = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
        is_date_only = len(text) <= len("YYYY-MM-DD")
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() + _DATE_SPAN_SECONDS * is_date_only
    except ValueError, OverflowError:
        return None
