"""Distinguishes a host outage from a series of broken pages."""

import time

from crawl_assets.crawldb.url_record import UrlRecord

# After this long with only failures, the host is probed with a URL that succeeded before.
PROBE_AFTER_SECONDS = 10.0
# If none has succeeded, robots.txt is the probe. A proxy often still serves it while the site is down.
_MAX_ROBOTS_PROBES = 3


class OutageDetector:
    def __init__(self) -> None:
        self.probe_url: UrlRecord | None = None
        """The last URL that succeeded."""
        self.needs_probe = False
        self._failing_since: float | None = None
        self._last_failure_at = float("-inf")
        self._probe_count = 0

    def record_success(self, probe_url: UrlRecord | None) -> None:
        self._failing_since, self.needs_probe, self._probe_count = None, False, 0
        if probe_url and " " not in probe_url.request:  # Only a plain GET is safe to repeat.
            self.probe_url = probe_url

    def record_failure(self, latency_seconds: float) -> bool:
        """Return False if the request was in flight at the previous failure, and so probably shares its cause."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now - latency_seconds
        self.needs_probe = now - self._failing_since >= PROBE_AFTER_SECONDS
        if is_independent := now - latency_seconds >= self._last_failure_at:
            self._last_failure_at = now
        return is_independent

    def evaluate_probe(self, *, has_succeeded: bool) -> bool:
        self._failing_since, self.needs_probe = None, False
        self._probe_count += 1
        return has_succeeded and (self.probe_url is not None or self._probe_count <= _MAX_ROBOTS_PROBES)
