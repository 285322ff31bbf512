"""Finds the pagination chains that an unfinished run left partly fetched.

A pass over a chain starts with a fetch of its first page, so the fetch times show how far it got. No other state is
stored, and a chain also resumes after a crash.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median_low

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord


@dataclass(slots=True)
class ChainPass:
    """The latest pass over one chain. Neither list includes `first_page`."""

    first_page: UrlRecord
    fetched_pages: list[UrlRecord] = field(default_factory=list)
    pending_pages: list[UrlRecord] = field(default_factory=list)
    """The pages at which the pass continues."""

    @property
    def live_page_count(self) -> int:
        return sum(page.is_live for page in self.fetched_pages)

    def estimate_seconds(self, max_time: float) -> float:
        """Estimate the duration of a whole pass. An interval above `max_time` lies between two runs."""
        intervals = [
            interval
            for page in self.fetched_pages
            if page.parent and (interval := (page.last_fetched or 0) - (page.parent.last_fetched or 0)) <= max_time
        ]
        return median_low(intervals or [0.0]) * (len(self.fetched_pages) + 1)


def find_chain_passes(crawl_db: CrawlDb) -> dict[UrlRecord, ChainPass]:
    """Return the latest pass of every chain, by its first page."""
    next_pages: defaultdict[UrlRecord, list[UrlRecord]] = defaultdict(list)
    for page in crawl_db:
        if page.is_paginated and page.is_linked and page.parent and not page.skip_reason:
            next_pages[page.parent].append(page)
    return {page: _trace_pass(page, next_pages) for page in next_pages if not page.is_paginated}


def _trace_pass(first_page: UrlRecord, next_pages: dict[UrlRecord, list[UrlRecord]]) -> ChainPass:
    chain_pass, stack = ChainPass(first_page), [first_page]
    while stack:
        page = stack.pop()
        if not (page.last_fetch_succeeded or page.outcome == "redirect"):
            continue
        for next_page in next_pages.get(page, ()):
            if (next_page.last_fetched or 0) >= (first_page.last_fetched or 0):
                chain_pass.fetched_pages.append(next_page)
                stack.append(next_page)
            elif not next_page.is_disallowed:
                chain_pass.pending_pages.append(next_page)
    return chain_pass
