"""Merges per-page records into one table, and diffs it against the published table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.extract.columns import build_typed_table
from crawl_assets.publish.columnar import (
    LARGE_STRING,
    BoolArray,
    IndexArray,
    filter_rows,
    find_indices,
    release_unused_memory,
    take_or_null,
    to_mask,
)
from crawl_assets.publish.journal import PENDING_CHANGES_SCHEMA
from crawl_assets.publish.page_record_index import LivePages
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import TIMESTAMP_TYPE

PUBLISHED_PATH = "state/published.parquet"
"""One record per table and key. A table's rows have the same order as in current/."""
RECORDS_SCHEMA = pa.schema(
    [(name, LARGE_STRING) for name in ("table", "key", "request", "record", "types")]
    + [
        ("body_id", pa.int64()),
        ("last_checked", TIMESTAMP_TYPE),
        ("last_linked", TIMESTAMP_TYPE),
        ("missing_since", TIMESTAMP_TYPE),
    ]
)
"""`missing_since` is set while a record's removal waits for list pages to be read."""
PUBLISHED_SCHEMA = pa.schema([*RECORDS_SCHEMA, ("first_seen", TIMESTAMP_TYPE), ("last_changed", TIMESTAMP_TYPE)])
_ROWS_PER_BATCH = 20_000


def select_unique_records(page_records: pa.Table, pages: LivePages, *, only_linked: bool) -> pa.Table:
    """Keep one record per key: the first on the page whose URL sorts first, regardless of fetch order.

    A linked page has precedence, since an unlinked one may be a request that the site no longer accepts.
    """
    keys, is_eligible = page_records["key"], pages.linked[page_records["page"].to_numpy()]
    if not (only_linked or is_eligible.all()):
        is_eligible |= ~to_mask(pc.is_in(keys, keys.filter(is_eligible)))
    page_records = filter_rows(page_records, to_mask(pc.is_valid(keys)) & is_eligible)
    page_records = filter_rows(
        page_records, find_indices(page_records["key"], page_records["key"]) == np.arange(len(page_records))
    )
    page_columns = (
        column.take(page_records["page"]) for column in (pages.body_ids, pages.last_checked, pages.last_linked)
    )
    return pa.table(
        [
            *page_records.select(RECORDS_SCHEMA.names[:5]).columns,
            *page_columns,
            pa.nulls(len(page_records), TIMESTAMP_TYPE),
        ],
        schema=RECORDS_SCHEMA,
    )


class CandidateTable:
    """The table to publish (`new`), matched by key with the published table (`old`)."""

    def __init__(
        self,
        old: pa.Table,
        records: pa.Table,
        causes: Mapping[str, str],
        now: float,
        *,
        default_cause: str | None = None,
    ) -> None:
        """`causes` are by request. `default_cause` applies to changes whose pages have none."""
        self.old = old
        self._causes, self._default_cause = causes, default_cause
        old_indices = find_indices(records["key"], old["key"])
        order = _argsort_keys(records["key"]) if (old_indices < 0).any() else np.argsort(old_indices)
        release_unused_memory(records)
        records, self.old_indices = _reorder_records(records, order, old), old_indices[order]
        """For each new row, the index of the old row with the same key, or -1."""
        self.added: BoolArray = self.old_indices < 0
        self.removed: BoolArray = np.ones(len(old), bool)
        self.removed[self.old_indices[~self.added]] = False
        self._rewritten = ~to_mask(pc.equal(records["record"], take_or_null(old["record"], self.old_indices)))
        release_unused_memory(records)

        compared = np.flatnonzero(self._rewritten & ~self.added)
        fields = _find_changed_fields(old["record"].take(self.old_indices[compared]), records["record"].take(compared))
        differs = to_mask(pc.greater(pc.list_value_length(fields), 0))
        self._changed_indices, self._changed_fields = compared[differs], fields.filter(differs)
        timestamp, unchanged = build_timestamp_array([now])[0], self.old_indices.copy()
        unchanged[self._changed_indices] = -1
        times = (
            pc.fill_null(take_or_null(old[name], indices), timestamp)
            for name, indices in (("first_seen", self.old_indices), ("last_changed", unchanged))
        )
        self.new = pa.table([*records.columns, *times], schema=PUBLISHED_SCHEMA)

    def build_typed_fields(self, columns: dict[str, str], old_fields: pa.Table | None) -> pa.Table:
        """Return the fields as typed columns. Unchanged rows are reused from `old_fields`, the typed form of `old`."""
        if old_fields is None:
            return build_typed_table(columns, self.new["record"])
        rewritten = np.flatnonzero(self._rewritten)
        if not len(rewritten):
            return _take_large(old_fields, self.old_indices) if self.removed.any() else old_fields
        if len(rewritten) == len(self.new):
            return self.build_typed_fields(columns, None)
        order = self.old_indices.copy()
        order[rewritten] = len(old_fields) + np.arange(len(rewritten))
        new_fields = build_typed_table(columns, self.new["record"].take(rewritten))
        return _take_large(pa.concat_tables([old_fields.cast(new_fields.schema), new_fields]), order)

    def iter_changes(self) -> Iterator[pa.Table]:
        """Yield removals first, so that a replacement record cannot violate a receiver's unique constraint."""
        for old in _iter_batches(np.flatnonzero(self.removed)):
            yield self._build_change_rows("removed", old, np.full(len(old), -1))
        for start, new in zip(
            range(0, len(self._changed_indices), _ROWS_PER_BATCH), _iter_batches(self._changed_indices), strict=True
        ):
            yield self._build_change_rows(
                "changed", self.old_indices[new], new, self._changed_fields.slice(start, len(new))
            )
        for new in _iter_batches(np.flatnonzero(self.added)):
            yield self._build_change_rows("added", self.old_indices[new], new)

    def _build_change_rows(
        self, change: str, old: IndexArray, new: IndexArray, fields: pa.Array | None = None
    ) -> pa.Table:
        before, after = take_or_null(self.old, old), take_or_null(self.new, new)
        rows = before if change == "removed" else after
        causes = self._causes
        fallback = self._default_cause or "site"
        requests = zip(after["request"].to_pylist(), before["request"].to_pylist(), strict=True)
        columns: dict[str, Any] = {
            "table": rows["table"],
            "key": rows["key"],
            "url": get_request_urls(rows["request"]),
            "change": pa.repeat(change, len(rows)),
            "cause": [
                causes.get(new_request) or causes.get(old_request) or fallback for new_request, old_request in requests
            ],
            "before": before["record"],
            "after": after["record"],
            "fields": pa.nulls(len(rows)) if fields is None else fields,
            "diff": pa.nulls(len(rows)),
        }
        return pa.table(columns).cast(PENDING_CHANGES_SCHEMA)


def get_cause_mask(requests: pa.ChunkedArray, pages: LivePages, *causes: str) -> BoolArray:
    matching = [request for request, cause in pages.causes.items() if cause in causes]
    return to_mask(pc.is_in(requests, pa.array(matching, LARGE_STRING)))


def get_request_urls(requests: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.match_substring(requests, " ")).as_py():
        requests = pc.list_element(pc.split_pattern(requests, " ", max_splits=1), 0)
    return requests.cast(pa.string())


def _reorder_records(records: pa.Table, order: IndexArray, old: pa.Table) -> pa.Table:
    """Share buffers where possible: most columns are unchanged, some are null, and the default key is the request."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(RECORDS_SCHEMA.names, records.columns, strict=True):
        if name == "request" and column.equals(records["key"]):
            column = columns["key"]
        elif column.null_count < len(column):
            column = column.take(order)
        columns[name] = old[name] if old[name].equals(column) else column
    return pa.table(columns, schema=RECORDS_SCHEMA)


def _argsort_keys(keys: pa.ChunkedArray) -> IndexArray:
    """Sort by length first, so that 9 precedes 10."""
    table = pa.table({"length": pc.binary_length(keys), "key": keys}).combine_chunks()
    return np.asarray(pc.sort_indices(table, [("length", "ascending"), ("key", "ascending")]), np.int64)


def _iter_batches(indices: IndexArray) -> Iterator[IndexArray]:
    return (indices[start : start + _ROWS_PER_BATCH] for start in range(0, len(indices), _ROWS_PER_BATCH))


def _take_large(table: pa.Table, order: IndexArray) -> pa.Table:
    """`take` concatenates a column's chunks, which overflows `pa.string()` for a column of long texts."""
    large_schema = pa.schema(
        field.with_type(LARGE_STRING) if field.type == pa.string() else field for field in table.schema
    )
    taken = table.cast(large_schema).take(order)
    batches = [pa.concat_batches([batch]).cast(table.schema) for batch in taken.to_batches(_ROWS_PER_BATCH)]
    return pa.Table.from_batches(batches, table.schema)


def _find_changed_fields(old_records: pa.ChunkedArray, new_records: pa.ChunkedArray) -> pa.Array:
    """An absent field equals a null one, so adding a field changes only the records that have a value for it."""
    pairs = zip(map(orjson.loads, old_records.to_pylist()), map(orjson.loads, new_records.to_pylist()), strict=True)
    names = [[name for name in after | before if before.get(name) != after.get(name)] for before, after in pairs]
    return pa.array(names, pa.list_(pa.string()))
