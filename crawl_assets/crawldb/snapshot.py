"""The crawl database as one Parquet file. A link is stored as its target's row index."""

from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_scores import LinkScores
from crawl_assets.crawldb.stored_links import ROW_INDEX_TYPE, deserialize_links, serialize_links
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.storage.crawlbase import SiteStore

SNAPSHOT_PATH = "state/urls.parquet"
_ROWS_PER_BATCH = 5_000
# The stored name, the stored type, and the attribute of `UrlRecord`.
_COLUMNS = [
    ("request", pa.string(), "request"),
    ("role", pa.string(), "role"),
    ("outcome", pa.string(), "outcome"),
    ("status", pa.int32(), "status"),
    ("error", pa.string(), "error"),
    ("last_fetched", pa.float64(), "last_fetched"),
    ("last_checked", pa.float64(), "last_checked"),
    ("failures", pa.int32(), "failure_count"),
    ("gone", pa.bool_(), "is_gone"),
    ("target", pa.int32(), "redirect_target"),
    ("permanent", pa.bool_(), "is_permanent_redirect"),
    ("body_id", pa.int64(), "body_id"),
    ("body_hash", pa.string(), "body_hash"),
    ("body_carried", pa.string(), "body_carried"),
    ("stored_id", pa.int64(), "stored_body_id"),
    ("stored_hash", pa.string(), "stored_body_hash"),
    ("etag", pa.string(), "etag"),
    ("last_modified", pa.string(), "last_modified"),
    ("evidence", pa.binary(), "change_statistics"),
    ("read_id", pa.int64(), "parsed_body_id"),
    ("links", pa.list_(ROW_INDEX_TYPE), "links"),
    ("next_pages", pa.list_(pa.string()), "next_pages"),
    ("unwalked", pa.list_(pa.string()), "suppressed_next_pages"),
    ("listing", pa.string(), "listing_digest"),
    ("carry", pa.map_(pa.string(), pa.string()), "carried_by_link"),
    ("meaning", pa.string(), "content_digest"),
    ("changed_id", pa.int64(), "changed_body_id"),
    ("keys", pa.map_(pa.string(), pa.binary()), "record_keys"),
    ("canonical", pa.string(), "canonical"),
    ("indexed", pa.bool_(), "is_indexed"),
    ("outline", pa.string(), "outline_digest"),
    ("depth", pa.int32(), "depth"),
    ("parent", pa.int32(), "parent"),
    ("carried", pa.string(), "carried"),
    ("paged", pa.bool_(), "is_paginated"),
    ("linked", pa.bool_(), "is_linked"),
    ("last_linked", pa.float64(), "last_linked"),
    ("refusal", pa.string(), "scope_rejection"),
    ("skip", pa.string(), "skip_reason"),
    ("streak", pa.int32(), "trap_depth"),
    ("next_fetch", pa.float64(), "next_fetch"),
    ("rate", pa.float64(), "change_rate"),
    ("owed", pa.string(), "due_reason"),
    ("recheck", pa.bool_(), "needs_recheck"),
    ("waiting", pa.string(), "wait_reason"),
    ("foreign_links", pa.string(), "foreign_links"),
    ("foreign_parent", pa.string(), "foreign_parent"),
    ("settled_depth", pa.int32(), "settled_depth"),
]
# The arrays of `LinkScores`. Older snapshots lack them.
_SCORE_COLUMNS = {"score": pa.float32(), "inlink_count": pa.int32()}
SCHEMA = pa.schema({name: data_type for name, data_type, _ in _COLUMNS} | _SCORE_COLUMNS)
_COLUMN_BY_ATTRIBUTE = {attribute: name for name, _, attribute in _COLUMNS}
_INIT_COLUMNS = [_COLUMN_BY_ATTRIBUTE[field.name] for field in fields(UrlRecord)[: len(_COLUMNS)]]
_get_row = attrgetter(*_COLUMN_BY_ATTRIBUTE)

# Columns with few distinct values. Equal values share one object in memory.
_INTERNED_COLUMNS = (
    "role",
    "outcome",
    "error",
    "skip",
    "refusal",
    "carried",
    "body_carried",
    "last_modified",
    "waiting",
    "status",
    "rate",
    "last_linked",
)

# Columns that usually equal another column. Equal values share one object in memory.
_DUPLICATE_COLUMNS = {"stored_hash": "body_hash", "last_checked": "last_fetched"} | dict.fromkeys(
    ("stored_id", "read_id", "changed_id"), "body_id"
)


def serialize_snapshot(crawl_db: CrawlDb) -> Iterator[pa.RecordBatch]:
    link_scores = crawl_db.get_link_scores()
    with crawl_db.index_rows() as url_records:
        for start in range(0, len(url_records), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            values = zip(*map(_get_row, url_records[rows]), strict=True)
            columns: dict[str, Any] = dict(zip(_COLUMN_BY_ATTRIBUTE.values(), values, strict=True))
            for name in ("target", "parent"):
                columns[name] = [referenced and referenced.row_index for referenced in columns[name]]
            columns["links"] = serialize_links(columns["links"], rows_have_moved=crawl_db.has_removed_records)
            columns |= {name: array[rows] for name, array in zip(_SCORE_COLUMNS, link_scores[:2], strict=True)}
            yield pa.record_batch(columns, schema=SCHEMA)


def load_snapshot(store: SiteStore) -> CrawlDb:
    try:
        with store.open_parquet(SNAPSHOT_PATH) as parquet:
            url_records = [UrlRecord.__new__(UrlRecord) for _ in range(parquet.metadata.num_rows)]
            rows = iter(url_records)
            for batch in parquet.iter_batches(_ROWS_PER_BATCH):
                columns = _deserialize_batch(batch, url_records)
                for values, url_record in zip(zip(*columns, strict=True), rows, strict=False):
                    UrlRecord.__init__(url_record, *values)
            score_columns = parquet.read(list(_SCORE_COLUMNS)).columns
    except FileNotFoundError:
        return CrawlDb()
    crawl_db = CrawlDb(url_records)
    if score_columns:
        crawl_db.link_scores = LinkScores(*(column.to_numpy() for column in score_columns))
    return crawl_db


def read_unlinked_body_ids(store: SiteStore) -> pa.Array:
    """Return the latest valid bodies of the pages that no link path reaches, without loading the records."""
    rows = store.read_table(SNAPSHOT_PATH, SCHEMA, ["body_id", "linked"])
    return rows.filter(~pc.field("linked"))["body_id"].drop_null().combine_chunks()


def _deserialize_batch(batch: pa.RecordBatch, url_records: list[UrlRecord]) -> list[list[Any]]:
    columns = {
        name: _deserialize_column(name, batch[name], url_records) if name in batch.schema.names else [None] * len(batch)
        for name in _INIT_COLUMNS
        if name not in _DUPLICATE_COLUMNS
    }
    for name, source_name in _DUPLICATE_COLUMNS.items():
        columns[name] = values = list(columns[source_name])
        differing_rows = pc.indices_nonzero(pc.invert(pc.fill_null(pc.equal(batch[name], batch[source_name]), False)))
        for row, value in zip(differing_rows.to_pylist(), batch[name].take(differing_rows).to_pylist(), strict=True):
            values[row] = value
    return [columns[name] for name in _INIT_COLUMNS]


def _deserialize_column(name: str, column: pa.Array, url_records: list[UrlRecord]) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if name == "links":
        return deserialize_links(column, url_records)
    if name == "owed":
        return [reason and FetchReason(reason) for reason in column.to_pylist()]
    if name in _INTERNED_COLUMNS:
        encoded = column.dictionary_encode(null_encoding="encode")
        return list(map(encoded.dictionary.to_pylist().__getitem__, encoded.indices.to_pylist()))
    # numpy converts to Python objects several times faster than Arrow.
    is_plain = column.type in (pa.string(), pa.binary()) or (
        pa.types.is_primitive(column.type) and not column.null_count
    )
    values: list[Any] = column.to_numpy(zero_copy_only=False).tolist() if is_plain else column.to_pylist()
    if name in ("target", "parent"):
        return [None if row is None else url_records[row] for row in values]
    return [pairs and dict(pairs) for pairs in values] if pa.types.is_map(column.type) else values
