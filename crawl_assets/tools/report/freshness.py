"""A site's page change rates, and its expected freshness under other fetch budgets."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from crawl_assets.config.site import Site
from crawl_assets.crawldb.change_rate import FloatArray, unpack_statistics, unpack_statistics_rows
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.recrawl_planner import compute_freshness, get_url_group, plan_revisits
from crawl_assets.crawldb.recrawl_schedule import RecrawlSchedule
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.tools.report.history import SECONDS_PER_DAY, BucketCounts

# Histogram bins: label to the upper bound of the interval between changes, in seconds.
CHANGE_INTERVAL_BINS = {
    "< 1 h": 3600,
    "1–6 h": 6 * 3600,
    "6–24 h": SECONDS_PER_DAY,
    "1–3 d": 3 * SECONDS_PER_DAY,
    "3–7 d": 7 * SECONDS_PER_DAY,
    "1–4 w": 28 * SECONDS_PER_DAY,
    "1–6 mo": 182 * SECONDS_PER_DAY,
    "longer": np.inf,
}
_MAX_SAMPLE_SIZE, _BUDGET_COUNT = 20_000, 14


class BudgetPoint(NamedTuple):
    fetches_per_day: float
    freshness: float


class BudgetTradeoff(NamedTuple):
    current: BudgetPoint
    planned: list[BudgetPoint]
    """Ranges from every page at its `recrawl.max` to every page at its `recrawl.min`."""
    uniform: list[BudgetPoint]
    """The baseline in which all pages have the same interval."""


def get_scheduled_pages(crawl_db: CrawlDb) -> list[UrlRecord]:
    return [
        url_record
        for url_record in crawl_db
        if url_record.is_live
        and url_record.role == "page"
        and url_record.last_fetch_succeeded
        and url_record.change_rate
        and url_record.next_fetch
    ]


def build_rate_histogram(pages: list[UrlRecord]) -> BucketCounts:
    histogram: BucketCounts = defaultdict(lambda: [0] * len(CHANGE_INTERVAL_BINS))
    bin_indexes = np.searchsorted(
        list(CHANGE_INTERVAL_BINS.values()), [1 / (url_record.change_rate or 1) for url_record in pages]
    )
    for url_record, index in zip(pages, bin_indexes.tolist(), strict=True):
        changes = url_record.change_statistics and unpack_statistics(url_record.change_statistics).change_count
        histogram["not revisited" if changes is None else "seen to change" if changes else "no change seen"][index] += 1
    return histogram


def compute_tradeoff(site: Site, crawl_db: CrawlDb, pages: list[UrlRecord]) -> BudgetTradeoff:
    # Each budget needs about a dozen planning passes, so a large site is estimated from a fixed sample.
    sample_indexes = np.random.default_rng(0).permutation(len(pages))[:_MAX_SAMPLE_SIZE]
    sample, schedule = [pages[index] for index in sample_indexes.tolist()], RecrawlSchedule(site, crawl_db)
    statistics = unpack_statistics_rows(url_record.change_statistics for url_record in sample)
    groups = np.unique([get_url_group(url_record.url) for url_record in sample], return_inverse=True)[1]
    min_intervals, max_intervals = np.maximum(
        np.array([schedule.get_bounds(url_record) for url_record in sample]), 1.0
    ).T
    rates = np.array([url_record.change_rate for url_record in sample])

    def compute_point(intervals: FloatArray) -> BudgetPoint:
        return BudgetPoint(
            float((SECONDS_PER_DAY / intervals).mean()) * len(pages), float(compute_freshness(rates, intervals).mean())
        )

    current = compute_point(
        np.maximum([(url_record.next_fetch or 0) - (url_record.last_checked or 0) for url_record in sample], 1.0)
    )
    min_point, max_point = compute_point(max_intervals), compute_point(min_intervals)
    budgets = (
        np.geomspace(min_point.fetches_per_day, max_point.fetches_per_day, _BUDGET_COUNT)[1:-1]
        * len(sample)
        / len(pages)
    )
    plans = (plan_revisits(statistics, groups, min_intervals, max_intervals, None, budget) for budget in budgets)
    planned = sorted({min_point, max_point, *(compute_point(plan.interval) for plan in plans)})
    min_budget, max_budget = (
        min(min_point.fetches_per_day, current.fetches_per_day) / 2,
        max(max_point.fetches_per_day, current.fetches_per_day) * 2,
    )
    uniform = [
        compute_point(np.full(len(sample), SECONDS_PER_DAY * len(pages) / budget))
        for budget in np.geomspace(min_budget, max_budget, 2 * _BUDGET_COUNT)
    ]
    return BudgetTradeoff(current, planned, uniform)
