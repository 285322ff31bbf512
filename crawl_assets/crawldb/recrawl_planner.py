"""Computes the revisit intervals that maximize freshness per fetch.

A page is due when a revisit's value, in seconds of freshness, reaches a threshold: the price of a fetch (a Lagrange
multiplier). A single price for all pages is optimal for the resulting number of fetches. A budget determines the price.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crawl_assets.crawldb.change_rate import ChangeStatisticsTable, FloatArray, estimate_rates

DAY = 86400.0
_MIN_SECONDS = 1e-3
# The additional weight of a page whose every change adds links.
_LINK_WEIGHT = 3.0
# Changes are periodic if the forecast error is under 30% of the period.
_MIN_REGULARITY = 1 - 0.3**2
_NUMBERED_SEGMENT = re.compile(r"/[^/\d]*\d[^/]*")


class RevisitPlan(NamedTuple):
    interval: FloatArray
    """Seconds from each page's last successful fetch to its next."""
    rate: FloatArray
    """Each page's estimated changes per second."""


def plan_revisits(
    statistics: FloatArray,
    groups: NDArray[np.integer],
    min_interval: FloatArray,
    max_interval: FloatArray,
    weights: FloatArray | None = None,
    budget: float | None = None,
) -> RevisitPlan:
    """Plan one site's revisits. `min_interval` and `max_interval` (finite) take precedence over `budget`.

    `statistics` has one `ChangeStatistics` per row. Pages with the same number in `groups` share a prior. `weights`
    scale each page's freshness (1 by default), and `budget` is in fetches per day for all pages.
    """
    if len(statistics) == 0:
        return RevisitPlan(np.empty(0), np.empty(0))
    table = ChangeStatisticsTable.from_rows(statistics)
    # Before any revisit, the bounds are the only estimate of the site's time scale.
    scale = np.sqrt(np.maximum(min_interval, _MIN_SECONDS) * np.maximum(max_interval, _MIN_SECONDS))
    rate = estimate_rates(table, groups, 1 / scale)
    weight = (1 + _LINK_WEIGHT * table.link_yield) * (1.0 if weights is None else np.maximum(weights, 1e-6))
    periodic_schedule = _PeriodicSchedule(table)

    def constrain_intervals(interval: FloatArray, threshold: FloatArray) -> FloatArray:
        periodic_schedule.adjust_intervals(interval, threshold)
        return np.minimum(np.maximum(interval, min_interval, out=interval), max_interval, out=interval)

    if budget is None:
        # About an hour for bounds of an hour and a day. Without a budget, no page is deprioritized for changing too
        # fast, and a page that stays unchanged always reaches `max_interval`.
        threshold = scale / 5 / weight
        return RevisitPlan(
            constrain_intervals(
                np.maximum(np.sqrt(2 * threshold / rate), table.time_since_change / 10 / weight), threshold
            ),
            rate,
        )

    # A page that yields links is never deprioritized, since links that drop off it between fetches are lost.
    stretch_limit = 1 / np.maximum(table.link_yield, 1e-9)

    def compute_intervals(price: float) -> FloatArray:
        threshold = price / weight
        return constrain_intervals(_invert_revisit_value(threshold, rate, stretch_limit), threshold)

    min_price, max_price = 1e-6 * scale.min() * weight.min(), 1e6 * scale.max() * weight.max()
    return RevisitPlan(compute_intervals(_solve_price(compute_intervals, budget, min_price, max_price)), rate)


def compute_revisit_value(rate: FloatArray, age: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return the seconds of freshness gained by a revisit `age` seconds after the last fetch."""
    expected_changes = rate * np.maximum(age, 0.0)
    value: FloatArray = (-np.expm1(-expected_changes) - expected_changes * np.exp(-expected_changes)) / np.maximum(
        rate, 1e-300
    )
    return value if weights is None else value * weights


def compute_freshness(rate: FloatArray, interval: FloatArray) -> FloatArray:
    """Return the expected fraction of time that each page's copy is up to date."""
    expected_changes = np.maximum(rate * interval, 1e-300)
    return -np.expm1(-expected_changes) / expected_changes


def get_url_group(url: str) -> str:
    """Return a key for similar pages: the host and directory or, with a query, the path and first parameter name."""
    base_url, _, query = url.partition("?")
    if query:
        return f"{_mask_numbered_segments(base_url)}?{query.partition('&')[0].partition('=')[0]}"
    directory = base_url.rstrip("/").rpartition("/")[0]
    # A home page has no parent directory and forms its own group.
    return base_url if directory.endswith(":/") else _mask_numbered_segments(directory)


@lru_cache(maxsize=4096)
def _mask_numbered_segments(base_url: str) -> str:
    """Replace each path segment that contains a digit (an id, date or page number) with `*`."""
    path_start = base_url.find("/", len("https://"))
    if path_start < 0:
        return base_url
    return base_url[:path_start] + _NUMBERED_SEGMENT.sub("/*", base_url[path_start:])


def _invert_revisit_value(threshold: FloatArray, rate: FloatArray, stretch_limit: FloatArray) -> FloatArray:
    """The inverse of `compute_revisit_value`, within 3% up to half of the value's upper bound, 1 / rate.

    Above that bound the exact interval is infinite. This approximation grows steeply instead, so that the number of
    fetches is continuous in the price.
    """
    square = 2 * threshold * rate
    root = np.sqrt(square)
    interval: FloatArray = root / rate * np.minimum(1 + 0.4 * root + 0.3 * square * square, stretch_limit)
    return interval


def _solve_price(compute_intervals: Callable[[float], FloatArray], budget: float, low: float, high: float) -> float:
    """Bisect for the lowest price, to 1%, whose plan fits `budget`. Return `high` if none does."""
    while high > 1.01 * low:
        price = math.sqrt(low * high)
        if DAY * np.reciprocal(np.maximum(compute_intervals(price), _MIN_SECONDS)).sum() > budget:
            low = price
        else:
            high = price
    return high


class _PeriodicSchedule:
    """Schedules periodic pages: one fetch just before the expected change, and more just after it."""

    def __init__(self, statistics: ChangeStatisticsTable) -> None:
        deviation = np.sqrt(1 - statistics.regularity) * statistics.period
        time_to_change = statistics.period - statistics.time_since_change
        # A page that is long overdue is no longer periodic, and falls back to its rate.
        self._rows = np.flatnonzero((statistics.regularity > _MIN_REGULARITY) & (time_to_change > -3 * deviation))
        self._deviation, self._time_to_change = deviation[self._rows], time_to_change[self._rows]

    def adjust_intervals(self, interval: FloatArray, threshold: FloatArray) -> None:
        step = np.sqrt(0.3 * threshold[self._rows] * self._deviation)
        # The early fetch detects a shortened period.
        early = self._time_to_change - 1.7 * self._deviation
        interval[self._rows] = np.where(early > step / 2, early, np.maximum(self._time_to_change, 0.0) + step)
