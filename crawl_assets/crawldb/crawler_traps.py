"""Detects infinite URL spaces. The rules favor false negatives: a missed trap only costs time, not pages."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from crawl_assets.core.url_dates import LONG_NUMBER, find_url_date
from crawl_assets.crawldb.url_record import UrlRecord

MAX_RECURSIVE_PAGES = 12
# More than a year of empty days.
MAX_EMPTY_STEPS = 400
# How many years from any content a calendar is followed, by what one of its pages shows.
MAX_EMPTY_YEARS = {"day": 1, "month": 10, "year": 25}
MAX_SITEMAP_NESTING = 5
# An API that filters after it paginates can return many empty pages before the next item.
MAX_EMPTY_LIST_PAGES = 200

_YEAR = re.compile(r"(?<!\d)(?:19[7-9]\d|20\d\d|1\d{9})")
_ESCAPED_FOUR_TIMES = "%252525"


class TrapDetector:
    """A *recursive page* repeats the relative link that led to it, or is a copy of its parent at a deeper path.

    One may be a mirror, and a few may be a tree of similar directories. A long chain indicates a catch-all route.
    """

    def __init__(self, url_records: Iterable[UrlRecord]) -> None:
        self.recursive_pages: dict[UrlRecord, tuple[str, Hashable]] = {}
        """For each page, the prefix of its deeper links and the signature that it shares with its chain."""
        self._trap_signatures: set[Hashable] = set()
        self._page_by_outline: dict[str, UrlRecord] = {}
        self._url_records = url_records
        self._content_years: set[int] | None = None
        for url_record in url_records:
            if url_record.body_id:
                self.record_page(url_record)

    def record_page(self, page: UrlRecord) -> bool:
        """Record a fetched page. Return True if links that were classified as traps may now be allowed."""
        if recursion := _detect_recursion(page):
            self.recursive_pages[page] = recursion
            if _is_chain_at_limit(page, recursion[1]):
                self._trap_signatures.add(recursion[1])
        elif self.recursive_pages:
            self.recursive_pages.pop(page, None)
        if page.outline_digest:
            self._page_by_outline.setdefault(page.outline_digest, page)
        if self._content_years is None or (year := self._get_content_year(page)) is None or year in self._content_years:
            return False
        self._content_years.add(year)
        return True

    def _get_content_year(self, page: UrlRecord) -> int | None:
        is_empty_date = self._is_empty(page) and page.parent and page.parent.outline_digest
        return None if is_empty_date or (date := find_url_date(page.url)) is None else date.year

    def _get_content_years(self) -> set[int]:
        """Computed lazily, since most sites have no calendar."""
        if self._content_years is None:
            self._content_years = set(
                filter(
                    None, (self._get_content_year(url_record) for url_record in self._url_records if url_record.body_id)
                )
            )
        return self._content_years

    def get_trap_depth(self, page: UrlRecord) -> int:
        """Return the depth of `page` in nested sitemaps, or in a chain of pages without new content."""
        parent = page.parent
        if parent is None:
            return 0
        if page.role == "sitemap":
            return parent.trap_depth + 1 if parent.role == "sitemap" else 0
        if page.is_paginated:
            previous_page = parent.parent if parent.redirect_target is page and parent.parent else parent
            return previous_page.trap_depth + 1 if _is_empty_list_page(page, previous_page) else 0
        if page.outline_digest is None:
            return 0
        if parent.trap_depth and parent.role == "page":
            return parent.trap_depth + 1 if self._is_empty(page) else 1
        # A calendar starts near the current year; a chain that counts from 1 is not a calendar.
        return int(parent.outline_digest is None and bool(_YEAR.search(_get_path_and_query(page))))

    def get_trap_reason(self, link: UrlRecord, page: UrlRecord) -> str | None:
        """Return why `link` on `page` is a trap, or None. A URL that has a body is never a trap."""
        if link.body_id:
            return None
        if page.role == "sitemap":
            too_deep = link.role == "sitemap" and page.trap_depth >= MAX_SITEMAP_NESTING
            return f"sitemaps are nested more than {MAX_SITEMAP_NESTING} deep" if too_deep else None
        if page.next_pages and link.request in page.next_pages and (reason := self.get_pagination_reason(link, page)):
            return reason
        if self._trap_signatures and self._is_catch_all_link(link, page):
            return "catch-all route: every path here returns a similar page with deeper links"
        if page.outline_digest and (calendar_reason := self._get_calendar_reason(link, page)):
            return calendar_reason
        if _ESCAPED_FOUR_TIMES in link.request:
            return "it contains a nested URL that is percent-encoded four times"
        if link.request.count("/") > MAX_RECURSIVE_PAGES + 2:
            segments = Counter(part for part in _get_path_and_query(link).partition("?")[0].split("/") if len(part) > 1)
            if any(count > MAX_RECURSIVE_PAGES + 2 and not part.isdigit() for part, count in segments.items()):
                return f"its path repeats a segment more than {MAX_RECURSIVE_PAGES + 2} times"
        return None

    def get_pagination_reason(self, next_page: UrlRecord, page: UrlRecord) -> str | None:
        """Return why `next_page` is a trap, or None. No other rule applies to pagination."""
        if page.is_paginated and page.trap_depth >= MAX_EMPTY_LIST_PAGES and not next_page.body_id:
            return f"the {MAX_EMPTY_LIST_PAGES} list pages before it have no records and no new links"
        return None

    def _is_catch_all_link(self, link: UrlRecord, page: UrlRecord) -> bool:
        prefix, signature = self.recursive_pages.get(page, ("", None))
        if signature not in self._trap_signatures:
            return False
        # A first copy may be a mirror.
        return link.request.startswith(prefix) if prefix else page.parent in self.recursive_pages

    def _is_empty(self, page: UrlRecord) -> bool:
        return page.outline_digest is not None and self._page_by_outline.get(page.outline_digest, page) is not page

    def _get_calendar_reason(self, link: UrlRecord, page: UrlRecord) -> str | None:
        if (
            page.trap_depth > MAX_EMPTY_STEPS
            and LONG_NUMBER.search(_get_path_and_query(link))
            and not find_url_date(link.url)
        ):
            return f"the {MAX_EMPTY_STEPS} pages before it differ only in their numbers"
        if self._is_empty(page) and (date := find_url_date(link.url)) and find_url_date(page.url):
            years = MAX_EMPTY_YEARS[date.granularity]
            if self._get_content_years().isdisjoint(range(date.year - years, date.year + years + 1)):
                return f"the calendar has no content within {years} year{'s' * (years > 1)} of {date.year}"
        return None


def _is_empty_list_page(page: UrlRecord, previous_page: UrlRecord) -> bool:
    if page.record_keys or page.content_digest != previous_page.content_digest:
        return False
    return all(
        link is previous_page or link.request in (page.next_pages or ())
        for link in set(page.links).difference(previous_page.links)
    )


def _detect_recursion(page: UrlRecord) -> tuple[str, Hashable] | None:
    parent = page.parent
    if parent is None:
        return None
    request, parent_request = page.request, parent.request
    if (
        not (
            request.count("/") > parent_request.count("/")
            or "?" in parent_request
            or request.startswith(parent_request)
        )
        or not page.links
    ):
        return None
    for prefix, parent_prefix in ((_get_directory(request), _get_directory(parent_request)), (request, parent_request)):
        if len(prefix) > len(parent_prefix) and prefix.startswith(parent_prefix):
            suffix = request[len(parent_prefix) :]
            repeated_request = prefix + suffix
            # An appended digit, as from page 1 to page 11, is pagination.
            if not suffix.isalnum() and any(link.request == repeated_request for link in page.links):
                deeper_requests = (
                    link.request for link in page.links if link is not page and link.request.startswith(prefix)
                )
                return prefix, frozenset(link_request[len(prefix) :] for link_request in deeper_requests)
    if page.body_hash == parent.body_hash and request.count("/") > parent_request.count("/"):
        return "", page.body_hash
    return None


def _is_chain_at_limit(page: UrlRecord, signature: Hashable) -> bool:
    for _ in range(MAX_RECURSIVE_PAGES - 1):
        if page.parent is None or (recursion := _detect_recursion(page.parent)) is None or recursion[1] != signature:
            return False
        page = page.parent
    return True


def _get_directory(request: str) -> str:
    return request.partition("?")[0].rpartition("/")[0] + "/"


def _get_path_and_query(url_record: UrlRecord) -> str:
    return url_record.url.split("/", 3)[3]
