"""The state of one request.

The field groups are base classes, so a record is one object. Nested objects would take 190 MB more per million URLs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from crawl_assets.core.request import get_identity_url

UNKNOWN_DEPTH = 2**31 - 1
MAX_REDIRECTS = 20
FAILURES_TO_BURY = 6
FOREIGN_SKIP_REASON = "shard"
"""For a URL that is in scope, and that another shard owns."""


class FetchReason(StrEnum):
    """Why a URL is requested. The values are stored in the snapshot and in the fetch log's `why` column."""

    SEED = "seed"
    SITEMAP = "sitemap"
    NEW = "new"
    NEXT_PAGE = "next page"
    REDIRECT = "redirect"
    REVISIT = "due"
    RETRY = "retry"
    PROBE = "probe"
    RECHECK = "recheck"
    WAITING = "waiting"
    HELD = "held"
    REFETCH = "refetch"
    KICKED = "kicked"
    LASTMOD = "lastmod"
    RELINKED = "linked again"
    ROBOTS_ALLOWED = "robots.txt allows it"
    SETTINGS_CHANGED = "the settings changed"
    BODY_LOST = "its body was lost"
    ROBOTS = "robots"
    HOST_PROBE = "host check"
    LOGIN = "login"
    RENDER = "render"
    PREVIEW = "try"


class SkipMessage(StrEnum):
    """The stored `error` values of skipped attempts that the crawler compares against."""

    ROBOTS_DISALLOWED = "robots: robots.txt disallows it"


@dataclass(slots=True, eq=False, repr=False)
class _FetchState:
    """The result of applying the request's rows in the fetch log."""

    request: str
    role: str = "page"
    outcome: str | None = None
    status: int | None = None
    error: str | None = None
    last_fetched: float | None = None
    last_checked: float | None = None
    """The time of the last successful fetch."""
    failure_count: int = 0
    is_gone: bool = False
    redirect_target: UrlRecord | None = None
    is_permanent_redirect: bool = False
    body_id: int | None = None
    """The latest valid body."""
    body_hash: str | None = None
    body_carried: str | None = None
    stored_body_id: int | None = None
    """The latest body, valid or rejected."""
    stored_body_hash: str | None = None
    etag: str | None = None
    last_modified: str | None = None
    change_statistics: bytes | None = None
    """A packed `ChangeStatistics`: a million lists of floats would take 300 MB."""


@dataclass(slots=True, eq=False, repr=False)
class _ParseState(_FetchState):
    """The `ParseResult` of the latest valid body under the current rules."""

    parsed_body_id: int | None = None
    links: Collection[UrlRecord] = ()
    foreign_links: str | None = None
    """The requests that other shards own, one a line. A record for each would take ten times the memory."""
    next_pages: Sequence[str] | None = None
    suppressed_next_pages: Sequence[str] | None = None
    """Holds `next_pages` while this page duplicates the previous page."""
    listing_digest: str | None = None
    carried_by_link: dict[str, str] | None = None
    content_digest: str | None = None
    changed_body_id: int = 0
    """The body with which the site last changed `content_digest`."""
    record_keys: dict[str, bytes] | None = None
    canonical: str | None = None
    is_indexed: bool = False
    outline_digest: str | None = None


@dataclass(slots=True, eq=False, repr=False)
class _LinkState(_ParseState):
    """The position in the `LinkGraph`."""

    depth: int = UNKNOWN_DEPTH
    parent: UrlRecord | None = None
    foreign_parent: str | None = None
    """If `parent` is None: the request of the parent, which another shard owns."""
    settled_depth: int | None = None
    """In a shard, its earlier depth if that has risen while links are in transit, by a path that may be stale."""
    carried: str | None = None
    is_paginated: bool = False
    """Reached by pagination, and so only fetched after the previous page."""
    is_linked: bool = False
    last_linked: float | None = None
    scope_rejection: str | None = None
    """The cached scope check: empty if the URL is in scope, None if not yet checked."""
    skip_reason: str | None = "unreached"
    trap_depth: int = 0


@dataclass(slots=True, eq=False, repr=False)
class _ScheduleState(_LinkState):
    next_fetch: float | None = None
    change_rate: float | None = None
    due_reason: FetchReason | None = None
    """If set, the URL is due regardless of `next_fetch`."""
    needs_recheck: bool = False
    """A record key is missing from another list page, and may have moved to this one."""
    wait_reason: str | None = None
    """Why its host was unavailable in the last run."""


@dataclass(slots=True, eq=False, repr=False)
class UrlRecord(_ScheduleState):
    """The fields declared here are not stored."""

    is_queued: bool = False
    is_visited: bool = False
    row_index: int = 0
    """Only set within `CrawlDb.index_rows`."""

    def __repr__(self) -> str:
        return f"UrlRecord({self.request!r})"

    @property
    def url(self) -> str:
        return get_identity_url(self.request)

    @property
    def referrer(self) -> str | None:
        """The request of its parent, in any shard."""
        return self.parent.request if self.parent else self.foreign_parent

    @property
    def has_active_links(self) -> bool:
        return not (self.skip_reason or self.is_gone) and (not self.is_permanent_redirect or self.is_live)

    def list_foreign_links(self) -> list[str]:
        return self.foreign_links.split("\n") if self.foreign_links else []

    @property
    def is_buried(self) -> bool:
        return self.failure_count >= FAILURES_TO_BURY

    @property
    def is_disallowed(self) -> bool:
        return self.outcome == "skipped" and self.error == SkipMessage.ROBOTS_DISALLOWED

    @property
    def is_root(self) -> bool:
        """Whether it is a seed or sitemap, or the redirect target of one."""
        return self.depth == 0 and self.is_linked and not self.is_paginated

    @property
    def last_fetch_succeeded(self) -> bool:
        return self.outcome in ("new", "unchanged")

    @property
    def final_target(self) -> UrlRecord:
        """The end of its redirect chain."""
        url_record = self
        for _ in range(MAX_REDIRECTS):
            if url_record.redirect_target is None:
                break
            url_record = url_record.redirect_target
        return url_record

    @property
    def is_live(self) -> bool:
        if self.body_id is None or self.is_gone or self.skip_reason:
            return False
        if not self.is_permanent_redirect:
            return True
        if (final_target := self.final_target).skip_reason == FOREIGN_SKIP_REASON:
            return False
        return final_target.redirect_target is not None or (final_target.body_id is None and not final_target.is_gone)
