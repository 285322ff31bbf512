"""Which failures are transient, how often a request is retried within a run, and the backoff between attempts.

Timeouts and network errors are always transient. crawldb schedules the retries of later runs.
"""

import random
from collections.abc import Mapping

from crawl_assets.crawldb.fetch_attempt import FetchAttempt

MAX_RETRIES = 2
MAX_RETRIES_AFTER_TIMEOUT = 1
MAX_RETRIES_IF_RATE_LIMITED = 5
MAX_LOGIN_ATTEMPTS = 3
_TRANSIENT_STATUSES = (202, 408, 425, 429)
_PERMANENT_SERVER_ERRORS = (501, 505)
_SLOW_FAILURE_SECONDS = 10
_SLOW_ROBOTS_FAILURE_SECONDS = 5


def is_transient_status(status: int, headers: Mapping[str, str]) -> bool:
    """Return whether a page request that failed with `status` may succeed if it is retried."""
    if status >= 400 and "retry-after" in headers:
        return True
    return status in _TRANSIENT_STATUSES or (status >= 500 and status not in _PERMANENT_SERVER_ERRORS)


def get_max_retries(attempt: FetchAttempt, timeout_seconds: float) -> int:
    """Return the retry limit of a page request whose latest `attempt` had a transient failure."""
    if attempt.status == 429 or "retry-after" in (attempt.headers or ()):
        return MAX_RETRIES_IF_RATE_LIMITED
    has_timed_out = (attempt.elapsed_seconds or 0) >= min(timeout_seconds, _SLOW_FAILURE_SECONDS) * 0.99
    return MAX_RETRIES_AFTER_TIMEOUT if has_timed_out else MAX_RETRIES


def get_max_robots_retries(attempt: FetchAttempt) -> int:
    """Return the retry limit of a robots.txt request. One slow failure is enough to treat the host as down."""
    return MAX_RETRIES if (attempt.elapsed_seconds or 0) < _SLOW_ROBOTS_FAILURE_SECONDS else 0


def compute_backoff(retry_count: int) -> float:
    """Return the seconds to wait before the next attempt: exponential in `retry_count`, with jitter."""
    return 0.25 * 2.0**retry_count * random.uniform(0.5, 1.5)
