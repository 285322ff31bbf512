"""A site's latest changes, with each field's value before and after. The result's size is bounded."""

from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.ids import get_first_id, get_utc_day
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.schemas import TIMESTAMP_TYPE
from crawl_assets.tools.report.history import SECONDS_PER_DAY

MAX_CHANGES, MAX_FIELDS, MAX_VALUE_LENGTH = 30, 6, 160
_CONTEXT_LENGTH = 30


class FieldChange(NamedTuple):
    name: str
    before: str | None
    after: str | None


@dataclass
class RecordChange:
    changed_at: datetime
    table: str
    key: str
    change: str
    cause: str
    fields: list[FieldChange]
    omitted_field_count: int


@dataclass
class RecentChanges:
    latest: list[RecordChange]
    """Newest first."""
    cause_counts: Counter[str]
    """Counts all changes of the period, including those that `latest` omits."""


def read_recent_changes(store: SiteStore, since: float) -> RecentChanges:
    """Excludes the first publication, in which every record is new."""
    rows: deque[dict[str, Any]] = deque(maxlen=MAX_CHANGES)
    cause_counts: Counter[str] = Counter()
    if first_batch := next(read_rows_after(store, "changes", 0, ["id", "at"]), None):
        start = pa.scalar(datetime.fromtimestamp(max(since, 0), UTC), TIMESTAMP_TYPE)
        is_recent = (pc.field("at") >= start) & (pc.field("at") != first_batch["at"][0])
        # A run that crosses midnight assigns ids of its start day.
        for batch in read_rows_after(store, "changes", get_first_id(get_utc_day(since - SECONDS_PER_DAY)) - 1):
            recent = pa.table(batch).filter(is_recent)
            cause_counts.update(recent["cause"].to_pylist())
            rows.extend(recent.slice(max(len(recent) - MAX_CHANGES, 0)).to_pylist())
    return RecentChanges([_build_record_change(row) for row in reversed(rows)], cause_counts)


def _build_record_change(row: dict[str, Any]) -> RecordChange:
    before, after = (orjson.loads(row[name] or "{}") for name in ("before", "after"))
    values = {
        name: (_format_value(before.get(name)), _format_value(after.get(name)))
        for name in before | after
        if before.get(name) != after.get(name)
    }
    if row["diff"]:
        lines = row["diff"].splitlines()
        removed, added = ("\n".join(line[1:] for line in lines if line.startswith(sign)) for sign in "-+")
        values["text"] = (removed or None, added or None)
    fields = [_truncate_field(name, *pair) for name, pair in list(values.items())[:MAX_FIELDS]]
    key = _truncate_text(row["key"] or row["url"] or "")
    return RecordChange(row["at"], row["table"], key, row["change"], row["cause"], fields, len(values) - len(fields))


def _format_value(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _truncate_field(name: str, before: str | None, after: str | None) -> FieldChange:
    """Long values are shown from just before their first difference."""
    start = 0
    if before and after and max(len(before), len(after)) > MAX_VALUE_LENGTH:
        prefix_length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False)))
        start = max(prefix_length - _CONTEXT_LENGTH, 0)
    return FieldChange(
        _truncate_text(name), before and _truncate_text(before, start), after and _truncate_text(after, start)
    )


def _truncate_text(text: str, start: int = 0) -> str:
    end = start + MAX_VALUE_LENGTH
    return "…" * bool(start) + text[start:end] + "…" * (len(text) > end)
