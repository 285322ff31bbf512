"""A site's history, aggregated from the fetch log and the journal into equal time buckets."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.ids import get_first_id, get_utc_day
from crawl_assets.storage.log_reader import read_rows_after

SECONDS_PER_DAY = 86400
_BUCKET_SECONDS = (60, 300, 900, 3600, 6 * 3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY)
_MIN_BUCKETS, _MAX_BUCKETS = 12, 100
_FETCH_COLUMNS = ["id", "fetched_at", "role", "outcome", "status", "changed"]

BucketCounts = dict[str, list[int]]
"""Series name to one count per bucket."""


class Timeline(NamedTuple):
    start: int
    bucket_seconds: int
    bucket_count: int

    @classmethod
    def from_range(cls, start_time: float, end_time: float) -> Timeline:
        bucket_seconds = next(
            (
                bucket_seconds
                for bucket_seconds in _BUCKET_SECONDS
                if end_time - start_time < bucket_seconds * _MAX_BUCKETS
            ),
            _BUCKET_SECONDS[-1],
        )
        end = int(end_time // bucket_seconds) + 1
        bucket_count = max(end - int(start_time // bucket_seconds), _MIN_BUCKETS)
        return cls((end - bucket_count) * bucket_seconds, bucket_seconds, bucket_count)

    def get_bucket_index(self, timestamp: float) -> int:
        """Return the index of the bucket that contains `timestamp`; negative before `start`."""
        return min(math.floor((timestamp - self.start) / self.bucket_seconds), self.bucket_count - 1)

    def create_counts(self) -> BucketCounts:
        return defaultdict(lambda: [0] * self.bucket_count)


@dataclass
class SiteHistory:
    timeline: Timeline
    fetches: BucketCounts
    errors: BucketCounts
    changes: BucketCounts
    """Excludes the first publication, in which every record is new."""
    row_counts: dict[str, list[int | None]]
    """Each table's row count at the end of each bucket; None before its first publication."""
    fill_rates: dict[tuple[str, str], list[float | None]]


def read_history(store: SiteStore, since: float, now: float) -> SiteHistory:
    fetch_counts: Counter[tuple[Any, ...]] = Counter()
    for crawl_store in store.list_crawl_stores():
        fetch_counts += _count_fetches_by_minute(crawl_store, since)
    timeline = Timeline.from_range(max(min((minute for minute, *_ in fetch_counts), default=since), since), now)
    history = SiteHistory(
        timeline, timeline.create_counts(), timeline.create_counts(), timeline.create_counts(), {}, {}
    )
    for (minute, role, outcome, status, changed), count in fetch_counts.items():
        if (bucket_index := timeline.get_bucket_index(minute)) < 0:
            continue
        if outcome in ("failed", "rejected", "retry"):
            history.errors[_classify_error(outcome, status)][bucket_index] += count
        if role != "robots":
            history.fetches[_classify_fetch(outcome, changed)][bucket_index] += count
    _aggregate_changes(store, history)
    return history


def _count_fetches_by_minute(store: SiteStore, since: float) -> Counter[tuple[Any, ...]]:
    counts: Counter[tuple[Any, ...]] = Counter()
    # A run that crosses midnight logs its fetches in the partition of its start day.
    for batch in read_rows_after(
        store, "fetched_pages", get_first_id(get_utc_day(since - SECONDS_PER_DAY)) - 1, _FETCH_COLUMNS
    ):
        minute = pc.multiply(pc.divide(batch["fetched_at"].cast(pa.int64()), 60_000_000), 60)
        table = pa.table(batch).append_column("minute", minute)
        # A request blocked by robots.txt or the address guard is logged, but never sent.
        sent = table.filter((pc.field("outcome") != "skipped") | pc.field("status").is_valid())
        keys = ["minute", *_FETCH_COLUMNS[2:]]
        for row in sent.group_by(keys).aggregate([([], "count_all")]).to_pylist():
            counts[tuple(row[key] for key in keys)] += row["count_all"]
    return counts


def _classify_fetch(outcome: str, changed: bool | None) -> str:
    if outcome in ("failed", "rejected", "retry"):
        return "failed"
    if outcome == "new" and changed is None:
        return "first visit"
    if outcome in ("new", "unchanged"):
        return "changed" if changed else "unchanged"
    return "other"


def _classify_error(outcome: str, status: int | None) -> str:
    if outcome == "rejected":
        return "bad body"
    if status is None or status < 300:
        return "no response"
    return "429" if status == 429 else "5xx" if status >= 500 else "4xx" if status >= 400 else "redirect"


def _aggregate_changes(store: SiteStore, history: SiteHistory) -> None:
    """The journal has every record version, so its cumulative sum gives each table's state at any time."""
    timeline, columns = (
        history.timeline,
        {table: table_info["columns"] for table, table_info in store.read_manifest().tables.items()},
    )
    row_deltas: dict[str, Counter[int]] = defaultdict(Counter)
    fill_deltas: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    first_publication = None
    for batch in read_rows_after(store, "changes", 0, ["id", "table", "change", "before", "after", "at"]):
        values = (batch[name].to_pylist() for name in ("table", "change", "before", "after"))
        for changed_at, table, change, before, after in zip(
            batch["at"].cast(pa.int64()).to_pylist(), *values, strict=True
        ):
            first_publication, bucket_index = (
                first_publication or changed_at,
                timeline.get_bucket_index(changed_at / 1e6),
            )
            if bucket_index >= 0 and changed_at != first_publication:
                history.changes[change][bucket_index] += 1
            bucket_index = max(bucket_index, 0)
            row_deltas[table][bucket_index] += (change == "added") - (change == "removed")
            for record, sign in ((before, -1), (after, 1)):
                for name, value in orjson.loads(record or "{}").items():
                    if value is not None and (value != [] or columns.get(table, {}).get(name) == "json"):
                        fill_deltas[table, name][bucket_index] += sign
    for table in columns or row_deltas.keys() & {"pages"}:
        history.row_counts[table] = row_counts = _compute_cumulative_sum(row_deltas[table], timeline.bucket_count)
        for name in columns.get(table, ["title"]):
            counts = _compute_cumulative_sum(fill_deltas[table, name], timeline.bucket_count)
            rates = [
                (count or 0) / row_count if row_count else None
                for count, row_count in zip(counts, row_counts, strict=True)
            ]
            history.fill_rates[table, name] = rates


def _compute_cumulative_sum(deltas: Counter[int], bucket_count: int) -> list[int | None]:
    sums: list[int | None] = []
    total = None
    for bucket_index in range(bucket_count):
        total = (total or 0) + deltas[bucket_index] if bucket_index in deltas else total
        sums.append(total)
    return sums
