"""Per-host throttling: the site's `delay`, Crawl-delay, Retry-After, and an adaptive delay under server load."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

MAX_RETRY_AFTER_SECONDS = 86400.0
_MIN_ADAPTIVE_DELAY, _MAX_ADAPTIVE_DELAY = 0.05, 30.0
_DECAY_FACTOR = 0.8
# Lower latencies are noise and do not indicate server load.
_SLOW_LATENCY_SECONDS = 0.3


class HostThrottle:
    """Times are those of `time.monotonic`, so that a change of the system clock does not affect them."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.last_request_at = float("-inf")
        self.paused_until = float("-inf")
        self._adaptive_delay = 0.0
        self._average_latency: float | None = None
        self._baseline_latency = float("inf")

    @property
    def next_request_at(self) -> float:
        return max(self.last_request_at + self.delay + self._adaptive_delay, self.paused_until)

    def record_latency(self, latency_seconds: float) -> None:
        self._average_latency = (
            latency_seconds if self._average_latency is None else 0.7 * self._average_latency + 0.3 * latency_seconds
        )
        # The baseline rises slowly, so that it adapts to a section of slow pages.
        self._baseline_latency = min(self._baseline_latency * 1.03, self._average_latency)
        if latency_seconds > _SLOW_LATENCY_SECONDS and self._average_latency > max(
            _SLOW_LATENCY_SECONDS, 4 * self._baseline_latency
        ):
            self._adaptive_delay = min(max(self._adaptive_delay, self._average_latency / 2), _MAX_ADAPTIVE_DELAY)
        else:
            self._adaptive_delay = self._adaptive_delay * _DECAY_FACTOR if self._adaptive_delay > 0.002 else 0.0

    def apply_retry_after(self, headers: dict[str, str], now: float) -> None:
        if (seconds := parse_retry_after(headers, time.time())) is not None:
            self.paused_until = max(self.paused_until, now + seconds)

    def reset_adaptive_delay(self) -> None:
        self._adaptive_delay = 0.0

    def record_error(self, *, is_overloaded: bool) -> None:
        """Overload (429 or 503) raises the delay sharply. Other errors may be specific to one page."""
        min_delay, max_delay = (
            (10 * _MIN_ADAPTIVE_DELAY, _MAX_ADAPTIVE_DELAY) if is_overloaded else (_MIN_ADAPTIVE_DELAY, 1.0)
        )
        self._adaptive_delay = max(self._adaptive_delay, min(max(self._adaptive_delay * 1.5, min_delay), max_delay))


def parse_retry_after(headers: dict[str, str], now: float) -> float | None:
    """Return the seconds to wait. A date is relative to the Date header, since the server's clock may be skewed."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
        return min(float(value), MAX_RETRY_AFTER_SECONDS)
    if (retry_at := _parse_http_date(value)) is None:
        return None
    return min(max(retry_at - (_parse_http_date(headers.get("date", "")) or now), 0), MAX_RETRY_AFTER_SECONDS)


def _parse_http_date(text: str) -> float | None:
    try:
        parsed_date = parsedate_to_datetime(text)
        return parsed_date.replace(tzinfo=parsed_date.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
