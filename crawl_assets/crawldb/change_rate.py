"""Estimates a page's change rate from revisits, which only show whether it changed since the previous fetch.

No constant here is a duration, so the estimates are independent of the time scale.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

# Decay factors for the long-run statistics: one per revisit, and an additional one per change.
_DECAY_PER_REVISIT = 0.99
_DECAY_PER_CHANGE = 0.97
# Smoothing factors of the exponential moving averages.
_PERIOD_GAIN = 0.15
_PHASE_GAIN = 0.25
_REGULARITY_GAIN = 0.4
_LINK_GAIN = 0.3
# The prior's weight, in changes. It is small because the rates within one site span orders of magnitude.
_PRIOR_CHANGES = 0.3
# The weight of the site's mean in a group's mean, in pages.
_PRIOR_PAGES = 2.0
# Changes are bursty, so the time since the last two changes has this weight in the estimate.
_RECENT_WEIGHT = 0.3


class ChangeStatistics(NamedTuple):
    """A fixed-size summary of one page's revisits. All zero means that there were none. Times are seconds."""

    change_count: float = 0.0
    """The number of revisits that found a change. This field and the next two decay."""
    changed_time: float = 0.0
    """The total interval of those revisits."""
    unchanged_time: float = 0.0
    """The total interval of the other revisits."""
    time_since_change: float = 0.0
    """From the estimated time of the last change to the last fetch."""
    last_gap: float = 0.0
    """Between the last two changes."""
    period: float = 0.0
    """The moving average of the gap between changes."""
    regularity: float = 0.0
    """One minus the relative mean squared error of `period` as a forecast: 1 is exactly periodic."""
    link_yield: float = 0.0
    """The fraction of recent changes that added links."""


def record_revisit(statistics: ChangeStatistics, elapsed: float, changed: bool, new_links: bool) -> ChangeStatistics:
    """Add a revisit made `elapsed` seconds after the last successful fetch. New links count as a change."""
    if elapsed <= 0:  # The clock moved backwards, so the interval is meaningless.
        return statistics
    change_count, changed_time, unchanged_time, time_since_change, gap, period, regularity, link_yield = statistics
    decay = _DECAY_PER_REVISIT
    if not (changed or new_links):
        unchanged_time = unchanged_time * decay + elapsed
        return ChangeStatistics(
            change_count * decay,
            changed_time * decay,
            unchanged_time,
            time_since_change + elapsed,
            gap,
            period,
            regularity,
            link_yield,
        )

    # The change occurred between the two fetches. Assume the midpoint, adjusted by the period if there is one.
    gap = time_since_change + elapsed / 2
    if period:
        # Include the sampling error of both ends, so a page that differs at every fetch never looks periodic.
        error = ((gap - period) ** 2 + elapsed**2 / 6) / period**2
        regularity += _REGULARITY_GAIN * (max(1 - error, 0.0) - regularity)
        forecast = min(max(period, time_since_change), time_since_change + elapsed)
        change_time = forecast + _PHASE_GAIN * (gap - forecast)
        period += max(_PERIOD_GAIN, 1 / (change_count + 1)) * (change_time - period)
    else:
        change_time = gap
        # The first gap starts at the first fetch, not at a change, so it is not a period.
        period = gap if change_count else 0.0
    decay *= _DECAY_PER_CHANGE
    return ChangeStatistics(
        change_count * decay + 1,
        changed_time * decay + elapsed,
        unchanged_time * decay,
        max(time_since_change + elapsed - change_time, 0.0),
        gap,
        period,
        regularity,
        link_yield + _LINK_GAIN * (new_links - link_yield),
    )


class ChangeStatisticsTable(NamedTuple):
    """The `ChangeStatistics` of many pages, with one array per field."""

    change_count: FloatArray
    changed_time: FloatArray
    unchanged_time: FloatArray
    time_since_change: FloatArray
    last_gap: FloatArray
    period: FloatArray
    regularity: FloatArray
    link_yield: FloatArray

    @classmethod
    def from_rows(cls, rows: FloatArray) -> ChangeStatisticsTable:
        return cls(*np.ascontiguousarray(np.reshape(rows, (len(rows), len(cls._fields))).T, dtype=np.float64))


def estimate_rates(
    statistics: ChangeStatisticsTable, groups: NDArray[np.integer], default_rates: FloatArray
) -> FloatArray:
    """Return each page's changes per second at its last fetch. `default_rates` apply to a site without revisits."""
    revisited = statistics.changed_time + statistics.unchanged_time > 0
    prior = _estimate_prior_rates(_estimate_page_rates(statistics, default_rates), revisited, groups, default_rates)
    return _estimate_page_rates(statistics, prior)


def _estimate_page_rates(statistics: ChangeStatisticsTable, prior: FloatArray) -> FloatArray:
    # Each change weakens the prior, or a volatile page in a static group would converge too slowly.
    unchanged = statistics.unchanged_time + _PRIOR_CHANGES / prior / (1 + statistics.change_count)
    change_count = statistics.change_count + _PRIOR_CHANGES
    has_changed = statistics.last_gap > 0
    # The Poisson maximum-likelihood estimate if every changed interval had the mean length. Unlike changes / time, it
    # allows for several changes per interval. The half interval keeps it finite if every revisit finds a change.
    mean_interval = np.maximum(statistics.changed_time, 1e-100) / np.maximum(statistics.change_count, 1e-100)
    long_run = np.log1p(change_count * mean_interval / (unchanged + mean_interval / 2)) / mean_interval
    recent = 1 / np.where(has_changed, statistics.time_since_change + 0.6 * statistics.last_gap, 1.0)
    return np.where(has_changed, long_run + _RECENT_WEIGHT * (recent - long_run), change_count / unchanged)


def _estimate_prior_rates(
    rates: FloatArray, revisited: NDArray[np.bool_], groups: NDArray[np.integer], default_rates: FloatArray
) -> FloatArray:
    """Return the mean rate of each page's group, shrunk towards the site's, and that towards `default_rates`."""
    if groups.min() < 0 or groups.max() >= len(groups):
        groups = np.unique(groups, return_inverse=True)[1]
    groups = groups.astype(np.intp, copy=False)
    # Fetch frequency scales with the square root of the rate. In a plain mean, one outlier would dominate its group.
    roots = np.sqrt(rates) * revisited
    site_mean = (roots.sum() + np.sqrt(default_rates)) / (revisited.sum() + 1)
    totals, counts = np.bincount(groups, roots)[groups], np.bincount(groups, revisited)[groups]
    prior: FloatArray = ((totals + _PRIOR_PAGES * site_mean) / (counts + _PRIOR_PAGES)) ** 2
    return prior


_STRUCT = struct.Struct(f"<{len(ChangeStatistics._fields)}d")


def pack_statistics(statistics: ChangeStatistics) -> bytes:
    return _STRUCT.pack(*statistics)


def unpack_statistics(packed: bytes | None) -> ChangeStatistics:
    return ChangeStatistics(*_STRUCT.unpack(packed)) if packed else ChangeStatistics()


def unpack_statistics_rows(packed: Iterable[bytes | None]) -> FloatArray:
    """Return one row per item."""
    empty = pack_statistics(ChangeStatistics())
    return np.frombuffer(b"".join([item or empty for item in packed]), "<f8").reshape(-1, len(ChangeStatistics._fields))
