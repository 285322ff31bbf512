"""A site's manifest, head.json: its only mutable file. Swapping it is the commit."""

import json
import time
from dataclasses import dataclass, field
from typing import Any, NotRequired, Self, TypedDict

from crawl_assets.core.errors import CrawlbaseError, DamagedFile
from crawl_assets.storage.process_identity import ProcessIdentity, has_process_exited

FORMAT_VERSION = 1
LOG_ID_ATTRIBUTES = {"fetched_pages": "last_fetch_id", "changes": "last_change_id"}
"""The assets that cannot be recomputed, and the manifest attribute with the last id of each."""

# The keys of head.json, by attribute. They are the stored format, like the keys of the typed dicts below.
_STORED_KEYS = {
    "format_version": "format",
    "lease": "lease",
    "pending_moves": "moves",
    "pending_deletes": "deletes",
    "file_digests": "files",
    "wal_token": "wal",
    "last_fetch_id": "last_fetch",
    "checkpoint_fetch_id": "folded",
    "kick_count": "kicks",
    "checkpoint_kick_count": "kicks_folded",
    "checkpoint_fingerprints": "placed_under",
    "unparsed_days": "underived",
    "last_change_id": "last_change",
    "published_fingerprints": "published_under",
    "tables": "tables",
    "hold_issues": "hold",
    "delivery_cursors": "delivered",
    "notified_conditions": "notified",
    "is_repairing": "repairing",
    "is_paused": "paused",
    "pending_rename": "rename",
    "shard_count": "shards",
    "page_claims": "page_claims",
    "merged_positions": "merged",
    "shard_state": "shard",
    "summary": "summary",
}
_ATTRIBUTES = {key: attribute for attribute, key in _STORED_KEYS.items()}


class LeaseRecord(ProcessIdentity):
    token: str
    purpose: str
    since: float
    expires: float


def is_lease_active(lease: LeaseRecord) -> bool:
    return lease["expires"] >= time.time() and not has_process_exited(lease)


class RenameRecord(TypedDict):
    source: str
    target: str
    is_moved: bool
    """Whether the target has all of the source's data, and the content of its manifest."""


class ShardState(TypedDict, total=False):
    """The keys of `sent` and `received` are shard numbers."""

    sent: dict[str, str]
    """The digest of the links that this shard has stored for each other shard."""
    received: dict[str, str]
    """The digest of each other shard's links that the stored URL state includes."""
    withheld_at: float | None
    """Since when some links are withheld, because their depth has risen."""
    is_scope_edit_pending: bool
    """Whether other shards may still withdraw links because of an edit."""
    pass_started_at: float
    """The start of the last run that was not a continuation."""
    merge_deadline: float
    """`max_time` after the start of the first run that the site has not merged."""
    exhausted_max_pages: int | None
    """`max_pages`, if the shard's part of it left URLs unfetched."""
    foreign_pages: int
    """The part of `max_pages` that the last run left to the other shards."""
    seed_error: str | None
    """Why none of the shard's seeds could be read. Empty if one was, and None if it has none."""


class MergePosition(TypedDict):
    """How much of a shard the site's tables, journal and health include."""

    change_id: int
    published_at: float
    run_at: float


class LastRun(TypedDict):
    started: float
    at: float
    error: str | None
    pages: int
    failed: int
    cut_short: str | None


class FailureRecord(TypedDict):
    reason: str
    at: float


class DeliveryFailure(FailureRecord):
    failure_count: NotRequired[int]
    """Consecutive failures without an accepted batch. Absent in older manifests, where it counts as 1."""


class DeliveredTable(TypedDict):
    sites: list[str]
    """The site names under which the destination may have rows: several until a rename has been delivered."""
    state: str | None
    """What the destination reported after the last delivery. None while all rows are being replaced."""


class DeliveryCursor(TypedDict, total=False):
    name: str
    """The destination, without credentials."""
    change_id: int
    """The last change that it has accepted."""
    failure: DeliveryFailure | None
    warnings: list[str]
    tables: dict[str, DeliveredTable]


class UrlProblem(TypedDict):
    """URLs that failed, wait or were skipped for the same reason, with one example."""

    kind: str
    reason: str
    count: int
    url: str
    detail: str | None


class RepairProposal(TypedDict):
    fingerprint: str
    """Of the hold and the rules for which `lines` were computed."""
    lines: list[str]


class SiteSummary(TypedDict, total=False):
    """All that the sensors and `crawl status` read."""

    states: dict[str, int]
    live: int
    backlog: int
    due_by: list[tuple[float, int]]
    """Pairs of a time and the number of URLs that are due by then."""
    run_at: float | None
    freshness: float | None
    problems: list[UrlProblem]
    revisits: tuple[str, int]
    """A day and its number of revisits."""
    unfinished_runs: int
    """How many consecutive runs left due URLs unfetched."""
    fetch_started_at: float
    """The start of the last run that crawled."""
    schedule: str | None
    timezone: str
    version: str | None
    """The digest of the site's files at the last run."""
    last_run: LastRun
    succeeded_at: float
    published_at: float
    published_fetch: int
    merge_deadline: float
    """When a sharded site merges its shards even if they are still crawling."""
    published_version: str | None
    """The digest of the site's files at the last publication."""
    published_parser: int
    """The `PARSER_VERSION` of the last publication."""
    error_rate: float
    warnings: list[str]
    incomplete: dict[str, str]
    """The reason for each table that is incomplete because pages failed."""
    deferred_removals: dict[str, list[tuple[float, float]]]
    """For each table with deferred removals, pairs of a publication time and the oldest read of a list page by then."""
    held_at: float
    repair: RepairProposal
    undelivered: DeliveryFailure | None
    """The failure that is retried first, with one line of `reason` for each failing destination."""
    run_failure: FailureRecord
    """The last error that ended a run early. A later `last_run` supersedes it."""


class ManifestUpdate(TypedDict, total=False):
    """The attributes of `SiteManifest` that a transaction can set."""

    wal_token: str | None
    last_fetch_id: int
    checkpoint_fetch_id: int
    kick_count: int
    checkpoint_kick_count: int
    checkpoint_fingerprints: dict[str, str]
    unparsed_days: list[str]
    last_change_id: int
    published_fingerprints: dict[str, str]
    tables: dict[str, dict[str, Any]]
    hold_issues: list[dict[str, Any]]
    delivery_cursors: dict[str, DeliveryCursor]
    is_repairing: bool
    pending_rename: RenameRecord | None
    shard_count: int
    page_claims: dict[str, int]
    merged_positions: dict[str, MergePosition]
    shard_state: ShardState


@dataclass
class SiteManifest:
    format_version: int = FORMAT_VERSION
    lease: LeaseRecord | None = None
    pending_moves: dict[str, str] = field(default_factory=dict)
    """The last commit's staged files and their destinations. After a crash the next writer completes the moves."""
    pending_deletes: list[str] = field(default_factory=list)
    file_digests: dict[str, str] = field(default_factory=dict)
    """The digest of each committed file outside the partitions."""
    wal_token: str | None = None
    """The token of the lease whose segments in wal/ contain the end of the fetch log."""

    last_fetch_id: int = 0
    checkpoint_fetch_id: int = 0
    """The id of the last row of the fetch log that the stored URL state includes."""
    kick_count: int = 0
    checkpoint_kick_count: int = 0
    checkpoint_fingerprints: dict[str, str] = field(default_factory=dict)
    """The fingerprints of the settings under which the stored URL state was computed."""
    unparsed_days: list[str] = field(default_factory=list)
    """Days on which a run fetched bodies and did not store their derived rows."""

    last_change_id: int = 0
    published_fingerprints: dict[str, str] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each published table: its columns, row count and fill counts."""
    hold_issues: list[dict[str, Any]] = field(default_factory=list)
    """The health issues that hold publication."""
    delivery_cursors: dict[str, DeliveryCursor] = field(default_factory=dict)
    """By the kind of destination and a digest of its URL."""

    notified_conditions: list[str] = field(default_factory=list)
    """The unresolved conditions that were sent to `notify`, or with a URL's digest, to that URL only."""

    is_repairing: bool = False
    """Until a repair has finished, no other writer may trust the manifest or the URL state."""
    is_paused: bool = False
    pending_rename: RenameRecord | None = None
    """Set under both names until `crawl rename` has finished."""
    shard_count: int = 1
    """The stored layout, which follows the setting `shards`. It is 1 in a shard's own manifest."""
    page_claims: dict[str, int] = field(default_factory=dict)
    """By shard number: its live pages, or during its run the most that it may have."""
    merged_positions: dict[str, MergePosition] = field(default_factory=dict)
    """By shard number."""
    shard_state: ShardState = field(default_factory=ShardState)
    summary: SiteSummary = field(default_factory=SiteSummary)
    shards: list[SiteManifest] = field(default_factory=list)
    """Not stored. `SiteStore.read_site_manifest` sets it to the manifests of the shards."""

    def get_merged_position(self, shard_number: int) -> MergePosition:
        return self.merged_positions.get(str(shard_number)) or MergePosition(change_id=0, published_at=0, run_at=0)

    def encode(self) -> bytes:
        return json.dumps({key: getattr(self, name) for name, key in _STORED_KEYS.items()}, indent=1).encode()

    @classmethod
    def decode(cls, content: bytes, location: str) -> Self:
        try:
            values = json.loads(content)
            if values["format"] > FORMAT_VERSION:
                raise CrawlbaseError(
                    f"{location} has format {values['format']}, and this release reads up to {FORMAT_VERSION}: "
                    "upgrade crawl-assets"
                )
            if isinstance(change_id := values.get("delivered"), int):  # The cursor of a site's only webhook.
                values["delivered"] = {"webhook": {"change_id": change_id}} if change_id else {}
            manifest = cls(**{_ATTRIBUTES[key]: value for key, value in values.items()})
            for name, default in vars(cls()).items():
                if default is not None and type(getattr(manifest, name)) is not type(default):
                    raise TypeError(f"{_STORED_KEYS[name]} is not a {type(default).__name__}")
            return manifest
        except (ValueError, TypeError, KeyError) as error:
            raise DamagedFile(location, f"is damaged ({error})") from None
