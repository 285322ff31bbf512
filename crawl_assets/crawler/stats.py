"""Running counts of one crawl, for progress displays and its summary."""

from collections import Counter
from dataclasses import dataclass, field

from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import FetchReason


@dataclass
class CrawlStats:
    outcome_counts: Counter[str] = field(default_factory=Counter)
    """Pages only. robots.txt and sitemaps count only in `request_count`."""
    request_count: int = 0
    revisit_count: int = 0
    queued_count: int = 0
    stop_reason: str | None = None
    """Why the crawl stopped before its queue was empty."""

    def record_attempt(self, attempt: FetchAttempt) -> None:
        self.request_count += attempt.elapsed_seconds is not None
        if attempt.role == "page" and attempt.outcome not in ("retry", "step"):
            self.outcome_counts[attempt.outcome] += 1
            self.revisit_count += attempt.reason == FetchReason.REVISIT

    @property
    def page_count(self) -> int:
        return self.outcome_counts["new"] + self.outcome_counts["unchanged"]

    @property
    def failed_count(self) -> int:
        return self.outcome_counts["failed"] + self.outcome_counts["rejected"]
