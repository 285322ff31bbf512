"""A run's progress and results, for whoever started it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from crawl_assets.crawler.stats import CrawlStats
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.storage.manifest import SiteSummary


class StopReason(StrEnum):
    PAUSED = "paused"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


@dataclass
class RunReport:
    step: str = "starting"
    stats: CrawlStats = field(default_factory=CrawlStats)
    summary: SiteSummary = field(default_factory=SiteSummary)
    notes: list[str] = field(default_factory=list)
    seed_error: str | None = None
    health_issues: list[HealthIssue] = field(default_factory=list)
    is_held: bool = False
    repair_lines: list[str] = field(default_factory=list)
    """During a hold, the rules that `crawl repair` proposes."""
    change_counts: Counter[str] = field(default_factory=Counter)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    shard_count: int = 1
    has_fetched: bool = False
    is_published: bool = False
    is_busy: bool = False
    """Another run had the site's lease."""
    headline: str | None = None
    error: str | None = None
    stop_reason: StopReason | None = None
    """Set it, from any thread, to end the crawl early."""

    @property
    def is_successful(self) -> bool:
        return not (self.error or self.seed_error or self.is_held or self.is_incomplete)

    @property
    def is_incomplete(self) -> bool:
        """Whether the run published a table that lacks records because pages failed."""
        return not self.is_held and any(issue.incomplete_table for issue in self.health_issues)

    def format_incomplete_tables(self) -> str:
        return "\n".join(str(issue) for issue in self.health_issues if issue.incomplete_table)

    def format_hold(self) -> str:
        return "\n".join(str(issue) for issue in self.health_issues if issue.is_blocking)
