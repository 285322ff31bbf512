"""Publishes a sharded site: one row per key from the shards' published records, and one journal.

The site keeps its own published state. So a record that is in two shards, or moves between them, is no change.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.settings import Settings
from crawl_assets.crawldb.snapshot import read_unlinked_body_ids
from crawl_assets.extract.columns import build_typed_table, merge_types
from crawl_assets.publish.columnar import LARGE_STRING, filter_rows, find_indices, take_or_null, to_mask
from crawl_assets.publish.current_table import build_current_table
from crawl_assets.publish.journal import PENDING_CHANGES_SCHEMA, assign_ids
from crawl_assets.publish.page_ledger import LEDGER_PATH, LEDGER_SCHEMA
from crawl_assets.publish.reconciliation import PUBLISHED_PATH, PUBLISHED_SCHEMA, RECORDS_SCHEMA, CandidateTable
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.ids import get_id_day, get_next_id
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.parquet import build_timestamp_array, coalesce_batches
from crawl_assets.storage.partitions import PartitionPart
from crawl_assets.storage.schemas import CHANGES
from crawl_assets.storage.shard_progress import get_merge_position, is_settled
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts

# Where a row comes from, in order of precedence. A retained record is on no live page.
_LINKED, _UNLINKED, _RETAINED, _PREVIOUS, _JOURNAL = range(5)
_INPUT_SCHEMA = pa.schema([*PUBLISHED_SCHEMA, ("origin", pa.int8()), ("cause", LARGE_STRING)])
# The order of an unsharded table. Among duplicates, the page whose URL sorts first wins, as there.
_SORT_QUERY = f"""
    SELECT * EXCLUDE ("table") FROM rows
    ORDER BY strlen(key), key, origin, CASE WHEN origin > {_UNLINKED} THEN last_checked END DESC, request
"""
_SORT_MEMORY_LIMIT = "192MB"
_ROWS_PER_BATCH = 50_000
_BYTES_PER_BATCH = 16 << 20


class ShardMerge:
    """Its memory does not grow with the tables: DuckDB sorts on disk, and the rows are compared in batches."""

    def __init__(
        self, lease: Lease, site: SiteManifest, settings: Settings, temporary_parts: TemporaryParts, now: float
    ) -> None:
        self._lease, self._site, self._temporary_parts, self._now = lease, site, temporary_parts, now
        self._unlinking_tables = {name for name, rule in settings.records.items() if rule.remove_when}
        self._is_settled = is_settled(site)
        self._stores = lease.store.list_shard_stores()
        for store, manifest in zip(self._stores, site.shards, strict=True):
            store.cached_manifest = manifest
        self._change_parts: dict[bool, list[TemporaryPart]] = {True: [], False: []}
        """By whether they are removals, which go first."""
        self.change_counts: Counter[str] = Counter()

    def prepare(self, transaction: Transaction, day: date) -> PartitionPart:
        """Add the tables to `transaction`, and return the part of the journal to commit it with."""
        manifest, shards = self._lease.manifest, self._site.shards
        tables, record_parts = {}, []
        for name in dict.fromkeys(chain(*(shard.tables for shard in shards), manifest.tables)):
            record_parts.append(
                records := self._temporary_parts.write_part(PUBLISHED_SCHEMA, self._merge_records(name))
            )
            if records.row_count or any(name in shard.tables for shard in shards):
                transaction.files[get_current_table_path(name)], tables[name] = self._write_table(name, records)
            else:
                transaction.deletes.append(get_current_table_path(name))
        if record_parts:
            batches = (batch for part in record_parts for batch in part.iter_batches())
            transaction.files[PUBLISHED_PATH] = self._temporary_parts.write_part(PUBLISHED_SCHEMA, batches)
        first_id = get_next_id(manifest.last_change_id, day)
        changes = assign_ids(self._iter_changes(), first_id, self._now, self.change_counts)
        journal = self._temporary_parts.write_part(CHANGES, changes)
        latest_shard = max(shards, key=lambda shard: shard.summary.get("published_at", 0))
        transaction.manifest_update |= {
            "tables": tables,
            "last_change_id": first_id + journal.row_count - 1 if journal.row_count else manifest.last_change_id,
            "published_fingerprints": latest_shard.published_fingerprints,
            "merged_positions": {str(number): get_merge_position(shard) for number, shard in enumerate(shards, 1)},
        }
        transaction.summary["published_at"] = self._now
        return PartitionPart(self._lease.store, get_id_day(first_id), first_id, journal, (self._lease, transaction))

    def _iter_changes(self) -> Iterator[pa.Table]:
        for part in (*self._change_parts[True], *self._change_parts[False]):
            yield from (pa.table(batch) for batch in part.iter_batches())
        for rows in self._iter_shard_changes("pages", CHANGES.names):  # A page is in one shard only.
            yield rows.select(PENDING_CHANGES_SCHEMA.names)

    def _iter_shard_changes(self, table_name: str, columns: list[str]) -> Iterator[pa.Table]:
        """Yield the shards' changes since the last merge, up to the positions in their manifests."""
        for number, store in enumerate(self._stores, 1):
            after_id, last_id = (
                self._site.get_merged_position(number)["change_id"],
                store.cached_manifest.last_change_id,
            )
            for batch in read_rows_after(store, "changes", after_id, columns) if last_id > after_id else ():
                yield pa.table(batch).filter((pc.field("table") == table_name) & (pc.field("id") <= last_id))

    def _iter_input_rows(self, name: str) -> Iterator[pa.Table]:
        for store in self._stores:
            if name in store.cached_manifest.tables:
                live_body_ids = store.read_table(LEDGER_PATH, LEDGER_SCHEMA, ["body_id"])["body_id"].combine_chunks()
                unlinked_body_ids = read_unlinked_body_ids(store)
                for rows in _iter_published_rows(store, name):
                    live_origin = pc.if_else(pc.is_in(rows["body_id"], unlinked_body_ids), _UNLINKED, _LINKED)
                    is_live = pc.and_(pc.is_in(rows["body_id"], live_body_ids), pc.is_null(rows["missing_since"]))
                    yield rows.append_column("origin", pc.if_else(is_live, live_origin, _RETAINED))
        if name in self._lease.manifest.tables:
            for rows in _iter_published_rows(self._lease.store, name):
                yield rows.append_column("origin", pa.repeat(_PREVIOUS, len(rows)))
        # Only for the causes. Other than these, it is `site`.
        for rows in self._iter_shard_changes(name, ["id", "table", "key", "cause", "at"]):
            rows = rows.filter(pc.field("cause") != "site").rename_columns({"at": "last_checked"})
            yield rows.append_column("origin", pa.repeat(_JOURNAL, len(rows)))

    def _iter_sorted_rows(self, name: str) -> Iterator[pa.Table]:
        """Yield the input in order of key. All rows of a key are in the same batch."""
        import duckdb  # Slow to import, and an unsharded site may not need it.

        # Through a file, so that an error of the crawlbase is not raised inside DuckDB.
        input_part = self._temporary_parts.write_part(_INPUT_SCHEMA, map(_fill_columns, self._iter_input_rows(name)))
        options: dict[str, Any] = {
            "memory_limit": _SORT_MEMORY_LIMIT,
            "threads": 1,
            "temp_directory": str(self._temporary_parts.directory / "spill"),
            "autoinstall_known_extensions": False,
        }
        remainder = _INPUT_SCHEMA.empty_table()
        with closing(duckdb.connect(config=options)) as connection:
            connection.register("rows", pa.RecordBatchReader.from_batches(_INPUT_SCHEMA, input_part.iter_batches()))
            for batch in connection.sql(_SORT_QUERY).to_arrow_reader(_ROWS_PER_BATCH):
                rows = pa.table(batch).append_column("table", pa.repeat(name, len(batch)))
                rows = pa.concat_tables([remainder, _fill_columns(rows)]).combine_chunks()
                last_key_start = pc.index(rows["key"], rows["key"][-1]).as_py()
                remainder = rows[last_key_start:]
                yield rows[:last_key_start]
        input_part.path.unlink()
        yield remainder

    def _merge_records(self, name: str) -> Iterator[pa.Table]:
        """Yield the table's new published rows, and keep its changes."""
        for rows in filter(len, self._iter_sorted_rows(name)):
            origins = rows["origin"].to_numpy()
            old = filter_rows(rows, origins == _PREVIOUS).select(PUBLISHED_SCHEMA.names)
            records = filter_rows(rows, origins <= _RETAINED).select(RECORDS_SCHEMA.names)
            if not self._is_settled:
                records = pa.concat_tables([records, self._defer_removals(old)])
            records = filter_rows(records, find_indices(records["key"], records["key"]) == np.arange(len(records)))
            candidate, causes = CandidateTable(old, records, {}, self._now), filter_rows(rows, origins == _JOURNAL)
            for changes in candidate.iter_changes():
                cause = take_or_null(causes["cause"], find_indices(changes["key"].cast(LARGE_STRING), causes["key"]))
                cause = pc.fill_null(cause, "site").cast(pa.string())
                changes = changes.set_column(changes.column_names.index("cause"), changes.field("cause"), cause)
                part = self._temporary_parts.write_part(PENDING_CHANGES_SCHEMA, [changes])
                self._change_parts[changes["change"][0].as_py() == "removed"].append(part)
            yield candidate.new

    def _defer_removals(self, old: pa.Table) -> pa.Table:
        """While shards crawl, a missing record may be on its way to another. It stays until the next merge."""
        records = old.select(RECORDS_SCHEMA.names).filter(pc.is_null(old["missing_since"]))
        missing_since = pa.repeat(build_timestamp_array([self._now])[0], len(records))
        return records.set_column(RECORDS_SCHEMA.get_field_index("missing_since"), "missing_since", missing_since)

    def _write_table(self, name: str, records: TemporaryPart) -> tuple[TemporaryPart, dict[str, Any]]:
        """Return the file for current/, and its entry in the manifest."""
        entries = [shard.tables[name] for shard in self._site.shards if name in shard.tables]
        entries = entries or [self._lease.manifest.tables[name]]
        # The type of a hook's column without values is arbitrary.
        filled_types = (
            {column: type_name for column, type_name in entry["columns"].items() if entry["filled"].get(column)}
            for entry in entries
        )
        columns = merge_types(merge_types({}, (entry["columns"] for entry in entries)), filled_types)
        with_last_linked = name in self._unlinking_tables or any("unlinked" in entry for entry in entries)

        def build_table(rows: pa.Table) -> tuple[pa.Table, dict[str, Any]]:
            fields = build_typed_table(columns, rows["record"])
            return build_current_table(columns, fields, rows, with_last_linked=with_last_linked)

        empty_table, site_entry = build_table(PUBLISHED_SCHEMA.empty_table())

        def iter_tables() -> Iterator[pa.Table]:
            for table, batch_entry in map(build_table, coalesce_batches(records.iter_batches(), _BYTES_PER_BATCH)):
                site_entry["rows"] += batch_entry["rows"]
                for column, filled_count in batch_entry["filled"].items():
                    site_entry["filled"][column] += filled_count
                yield table

        if any("unlinked" in entry for entry in entries):
            site_entry["unlinked"] = sum(entry.get("unlinked", 0) for entry in entries)
        return self._temporary_parts.write_part(empty_table.schema, iter_tables()), site_entry


def _iter_published_rows(store: SiteStore, table_name: str) -> Iterator[pa.Table]:
    for rows in coalesce_batches(store.iter_batches(PUBLISHED_PATH), _BYTES_PER_BATCH):
        yield filter_rows(rows, to_mask(pc.equal(rows["table"], table_name)))


def _fill_columns(rows: pa.Table) -> pa.Table:
    """Cast `rows` to `_INPUT_SCHEMA`. A column that they lack is null."""
    columns = [rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in _INPUT_SCHEMA.names]
    return pa.table(columns, _INPUT_SCHEMA.names).cast(_INPUT_SCHEMA)
