"""`keep: forever`: retains the records that no live page contains any more."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.page_record_index import LivePages
from crawl_assets.publish.reconciliation import RECORDS_SCHEMA
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_rows_after

_Row = dict[str, Any]


def find_superseded_bodies(store: SiteStore, after_id: int, pages: LivePages) -> dict[int, str]:
    """Map id to request for bodies that were stored and superseded between two publications, as during a hold."""
    superseded_bodies: dict[int, str] = {}
    for rows in read_rows_after(store, "fetched_pages", after_id, ["id", "request", "role", "outcome"]):
        is_new_page = (pc.field("outcome") == "new") & (pc.field("role") == "page")
        rows = rows.filter(is_new_page & ~pc.field("id").isin(pages.body_ids))
        superseded_bodies.update(zip(rows["id"].to_pylist(), rows["request"].to_pylist(), strict=True))
    return superseded_bodies


def merge_retained_records(
    table_name: str,
    missing_records: pa.Table,
    superseded_bodies: dict[int, str],
    derived_rows: DerivedRows,
    *,
    rules_changed: bool,
) -> pa.Table:
    """Return `missing_records` merged with the records of `superseded_bodies`.

    Changed rules are applied to the body in which each record was last seen. That body may have an older layout or be
    deleted, so a value that the rules do not find is preserved.
    """
    if not superseded_bodies and not (rules_changed and len(missing_records)):
        return missing_records
    retained = {row["key"]: row for row in missing_records.to_pylist()}
    bodies = superseded_bodies | {
        row["body_id"]: row["request"] for row in retained.values() if rules_changed and row["body_id"]
    }
    extracted = sorted(_iter_records(table_name, bodies, derived_rows), key=lambda row: row["body_id"])

    # If a body now yields its records under different keys, those replace the old keys.
    new_counts, old_counts = (Counter(row["body_id"] for row in rows) for rows in (extracted, retained.values()))
    keys = {row["key"] for row in extracted}
    retained = {
        key: row
        for key, row in retained.items()
        if key in keys or new_counts[row["body_id"]] < old_counts[row["body_id"]]
    }

    seen = set()
    for row in extracted:
        previous_row = retained.get(row["key"])
        if (row["key"], row["body_id"]) not in seen and (
            previous_row is None or (previous_row["body_id"] or 0) <= row["body_id"]
        ):
            retained[row["key"]] = _merge_record(previous_row, row) if previous_row else row
            seen.add((row["key"], row["body_id"]))
    return pa.Table.from_pylist(list(retained.values()), RECORDS_SCHEMA)


def _iter_records(table_name: str, bodies: dict[int, str], derived_rows: DerivedRows) -> Iterator[_Row]:
    columns = ["body_id", "fetched_at", "table", "key", "record", "types", "failures"]
    for rows in derived_rows.find_rows("processed_output", bodies, columns=columns):
        for row in rows.filter((pc.field("table") == table_name) & pc.field("key").is_valid()).to_pylist():
            yield row | {"request": bodies[row["body_id"]], "last_checked": row["fetched_at"]}


def _merge_record(previous_row: _Row, row: _Row) -> _Row:
    old, new = orjson.loads(previous_row["record"]), orjson.loads(row["record"])
    # A value that was found but does not convert is null, as on a live page.
    failures = orjson.loads(row["failures"] or "{}")
    values = {
        name: old.get(name, value) if value in (None, []) and name not in failures else value
        for name, value in new.items()
    }
    last_checked = max(previous_row["last_checked"], row["last_checked"])
    return row | {"record": orjson.dumps(values).decode(), "last_checked": last_checked}
