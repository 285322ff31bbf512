"""Decides when a record that no list page contains is confirmed as removed.

A pass over the lists that spans several runs is no snapshot: a record can move to a page that the pass has read. So a
deferred removal needs one pass within a single run, or else two consecutive passes.
"""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crawl_assets.config.site import Site
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.missing_keys import get_confirmation_time, get_list_pages, get_pending_list_pages
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.publish.columnar import BoolArray
from crawl_assets.storage.manifest import SiteSummary

type ReadHistory = list[tuple[float, float]]
"""Pairs of a publication time and the oldest read of a list page by then, in order of time."""

# Stored times are rounded to microseconds.
_TIME_TOLERANCE_SECONDS = 1e-6


class RemovalConfirmation:
    def __init__(self, site: Site, crawl_db: CrawlDb, summary: SiteSummary) -> None:
        self._site, self._crawl_db, self._summary = site, crawl_db, summary
        self._histories: dict[str, ReadHistory] = {}

    @cached_property
    def pending_pages(self) -> dict[str, list[UrlRecord]]:
        return get_pending_list_pages(self._site, self._crawl_db)

    def get_read_history(self, table: str) -> ReadHistory:
        """Return the history to store with this publication. Call after `find_unconfirmed`."""
        return self._histories[table]

    def find_unconfirmed(self, table: str, missing_since: pa.ChunkedArray, now: float) -> BoolArray:
        """Return the mask of the removals to defer. `missing_since` is null for a record that was present before."""
        pending_pages = self.pending_pages.get(table, [])
        list_pages = get_list_pages(self._site, self._crawl_db, table)
        # A large site has a failing page on most days, so a failing page needs only one read after `missing_since`.
        read_times = [page.last_checked or 0 for page in pending_pages]
        read_times += filter(None, [get_confirmation_time(self._crawl_db, table, list_pages)])
        confirmed_before = min(read_times, default=math.inf)

        pages = [*list_pages, *pending_pages]
        oldest_read_at = min((page.last_checked or 0 for page in pages), default=now)
        history = self._summary.get("deferred_removals", {}).get(table, [])
        self._histories[table] = _extend_history(history, now, oldest_read_at)
        started_at = self._summary.get("fetch_started_at", 0) - _TIME_TOLERANCE_SECONDS
        if any((page.last_fetched or 0) < started_at for page in pages):
            confirmed_before = max((read_at for at, read_at in history if at < oldest_read_at), default=0)

        seconds: NDArray[np.float64] = missing_since.cast(pa.int64()).to_numpy() / 1e6
        return (np.isnan(seconds) & bool(read_times)) | (seconds + _TIME_TOLERANCE_SECONDS >= confirmed_before)


def _extend_history(history: ReadHistory, now: float, oldest_read_at: float) -> ReadHistory:
    """Append this publication, and keep only the entries that can still mark the end of the previous pass."""
    history = [(at, read_at) for at, read_at in history if at <= now]  # The clock may have been set back.
    first_index = max(sum(at < oldest_read_at for at, _ in history) - 1, 0)
    has_advanced = not history or oldest_read_at > history[-1][1]
    return history[first_index:] + [(now, oldest_read_at)] * has_advanced
