"""Significance tests: a drop must be both large and improbable under normal churn. Small tables rarely qualify."""

import math

import numpy as np

from crawl_assets.publish.columnar import BoolArray

# Null hypothesis: a normal day loses this fraction of records or values.
_NORMAL_LOSS_RATE = 0.1
# A drop is significant if its p-value under that hypothesis is below this.
_SIGNIFICANCE_LEVEL = 2e-4
# Losses are correlated, so consecutive failures need a stricter level.
_STREAK_SIGNIFICANCE_LEVEL = 2e-5
_RATIO_FLOOR = 0.4


def is_significant_drop(before: int, after: int, max_ratio: float, trials: int | None = None) -> bool:
    """One-sided binomial test. `before` and `after` count successes in `trials`, which defaults to `before`."""
    trials = trials or before
    if before == 0 or after > max_ratio * before:
        return False
    probability = (1 - _NORMAL_LOSS_RATE) * min(before / trials, 1)
    point_probability = math.exp(
        _log_binomial(trials, after) + after * math.log(probability) + (trials - after) * math.log1p(-probability)
    )
    # A geometric series with this ratio is an upper bound on the tail.
    ratio = after * (1 - probability) / ((trials - after + 1) * probability)
    return ratio < 1 and point_probability / (1 - ratio) < _SIGNIFICANCE_LEVEL


def scale_max_ratio(days: float, max_ratio: float) -> float:
    """Compound the daily `max_ratio` over `days`: pages that are read weekly accumulate a week of churn."""
    return float(max(max_ratio ** max(days, 1), _RATIO_FLOOR))


def is_significant_rate_drop(before: BoolArray, after: BoolArray, max_ratio: float) -> bool:
    """Fisher's exact test, for intermittent fields such as a discount, whose previous count is also random."""
    old_count, new_count, old_total, new_total = int(before.sum()), int(after.sum()), len(before), len(after)
    if not (old_count and new_total) or new_count / new_total > max_ratio * old_count / old_total:
        return False
    log_probability = (
        _log_binomial(old_total, old_count)
        + _log_binomial(new_total, new_count)
        - _log_binomial(old_total + new_total, old_count + new_count)
    )
    ratio = new_count * (old_total - old_count) / ((old_count + 1) * (new_total - new_count + 1))
    return math.exp(log_probability) / (1 - ratio) < _SIGNIFICANCE_LEVEL


def has_failure_streak(failed: BoolArray) -> bool:
    """Return whether `failed`, in fetch order, ends with too many consecutive failures for chance."""
    start = len(failed) - count_trailing_failures(failed)
    probability = max(_NORMAL_LOSS_RATE, float(failed[:start].mean()) if start else 0)
    return probability ** (len(failed) - start) < _STREAK_SIGNIFICANCE_LEVEL


def count_trailing_failures(failed: BoolArray) -> int:
    successes = np.flatnonzero(~failed)
    return len(failed) - (int(successes[-1]) + 1 if len(successes) else 0)


def _log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
