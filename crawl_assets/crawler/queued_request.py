"""A request in a host's queue."""

from dataclasses import dataclass

from crawl_assets.crawldb.url_record import UrlRecord


@dataclass(slots=True, eq=False)
class QueuedRequest:
    url_record: UrlRecord
    reason: str
    retry_count: int = 0
    redirect_chain: tuple[UrlRecord, ...] = ()
    """The URLs that redirected to this one."""
    override_url: str | None = None
    """The URL to request instead of that of `url_record`."""
    uses_page_budget: bool = False
    """Whether it counts against `max_pages`."""
    is_backlog: bool = False
    """Whether the URL was already due when the run started."""
    is_selected: bool = False
    """Whether the `NewUrlSelector` routed it, and may recall it."""
    priority: int = 0
    """Negative once it is ranked by link score. The lowest goes first."""
    is_excess: bool = False
    """Whether it is past its host's share of `max_pages`."""
    resumes_chain: bool = False
    """Whether it is a next page whose link was found in an earlier run."""
