"""Replays change histories through a recrawl policy, and counts its fetches and the time its copies were stale."""

from bisect import bisect_right
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from recrawl_pages import DAY, HOUR, SPAN, ChangeHistory

from crawl_assets.crawldb.change_rate import ChangeStatistics, record_revisit
from crawl_assets.crawldb.recrawl_planner import get_url_group, plan_revisits

# The product plans after every run. Planning less often speeds up the replay, and only delays adaptation.
PLAN_INTERVAL = 6 * HOUR

RecrawlPolicy = Generator[float, bool]
"""Yields the delay before a page's next fetch, and receives whether that fetch detected a change."""


class ReplayScore(NamedTuple):
    fetches: float
    """Per page and day, the first fetch included."""
    staleness: float
    """The share of page-time between a change and the next fetch."""


class CachedPage:
    """A crawler's copy of one page."""

    def __init__(self, page: ChangeHistory) -> None:
        self.page = page
        self.fetched_at = page.discovered_at
        self.fetch_count = 1
        self.stale_time = 0.0

    def get_stale_seconds(self, now: float) -> float:
        changes = self.page.changes
        missed = bisect_right(changes, self.fetched_at)
        return max(now - changes[missed], 0.0) if missed < len(changes) else 0.0

    def fetch(self, now: float) -> bool:
        stale = self.get_stale_seconds(now)
        self.stale_time += stale
        self.fetch_count += 1
        self.fetched_at = now
        return stale > 0


def compute_score(copies: list[CachedPage]) -> ReplayScore:
    page_time = sum(SPAN - copy.page.discovered_at for copy in copies)
    stale_time = sum(copy.stale_time + copy.get_stale_seconds(SPAN) for copy in copies)
    return ReplayScore(sum(copy.fetch_count for copy in copies) * DAY / page_time, stale_time / page_time)


def generate_daily_delays() -> RecrawlPolicy:
    while True:
        yield DAY


def generate_stormcrawler_delays() -> RecrawlPolicy:
    interval = DAY
    while True:
        changed = yield interval
        interval = 0.5 * interval + HOUR / 2 if changed else min(1.5 * interval, 14 * DAY)


def generate_nutch_delays() -> RecrawlPolicy:
    interval = delay = 30 * DAY
    unchanged_seconds = 0.0
    while True:
        changed = yield delay
        unchanged_seconds = 0.0 if changed else unchanged_seconds + delay
        interval = max(interval * (0.8 if changed else 1.4), unchanged_seconds, 60.0)
        delay = interval - 0.3 * unchanged_seconds
        if interval > 90 * DAY:
            interval = delay = 81 * DAY


def replay_policy(pages: list[ChangeHistory], policy: Callable[[], RecrawlPolicy]) -> ReplayScore:
    copies = [CachedPage(page) for page in pages]
    for copy in copies:
        delays = policy()
        due = copy.fetched_at + next(delays)
        while due < SPAN:
            due += delays.send(copy.fetch(due))
    return compute_score(copies)


def replay_planner(pages: list[ChangeHistory], budget: float | None, max_interval: float = 30 * DAY) -> ReplayScore:
    """`budget` is in fetches per known page and day. The planner sees only URLs and the results of its own fetches."""
    copies = [CachedPage(page) for page in sorted(pages, key=lambda page: page.discovered_at)]
    groups = np.unique([get_url_group(copy.page.url) for copy in copies], return_inverse=True)[1]
    discovered_at = np.array([copy.fetched_at for copy in copies])
    fetched_at = discovered_at.copy()
    page_statistics = [ChangeStatistics()] * len(copies)
    statistics_array = np.array(page_statistics)
    for now in np.arange(0, SPAN, PLAN_INTERVAL).tolist():
        known_count = int(np.searchsorted(discovered_at, now))
        limits = np.full(known_count, HOUR), np.full(known_count, max_interval)
        intervals = plan_revisits(
            statistics_array[:known_count], groups[:known_count], *limits, budget=budget and budget * known_count
        ).interval
        until = now + PLAN_INTERVAL
        for row in np.flatnonzero(fetched_at[:known_count] + intervals < until).tolist():
            copy, interval = copies[row], float(intervals[row])
            while (due := max(copy.fetched_at + interval, now)) < until:
                elapsed = due - copy.fetched_at
                page_statistics[row] = record_revisit(page_statistics[row], elapsed, copy.fetch(due), False)
            fetched_at[row], statistics_array[row] = copy.fetched_at, page_statistics[row]
    return compute_score(copies)
