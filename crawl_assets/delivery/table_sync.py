"""Makes a destination's rows for a site equal the site's published tables.

The journal does not record a record that moves between pages, or a retyped column. So each cursor has a snapshot of
the delivered keys and digests, and a delivery writes the difference. Before it writes, it commits the snapshot with
null digests for those keys: after a kill they are written again, whatever has happened to them since.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.errors import CrawlbaseError, DamagedFile
from crawl_assets.delivery.cursors import Cursor
from crawl_assets.delivery.source_tables import SNAPSHOT_SCHEMA, SourceTable
from crawl_assets.publish.columnar import find_indices, take_or_null, to_mask
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import DeliveredTable
from crawl_assets.storage.temporary_parts import TemporaryParts


class TableWriter(Protocol):
    """Writes one site's rows of one table."""

    warnings: list[str]

    def read_state(self) -> str:
        """Return a value that changes if the table is dropped or, as far as is cheap to detect, loses rows."""

    def write_rows(self, deleted_keys: list[str] | None, replaced_keys: list[str], rows: Iterator[pa.Table]) -> None:
        """Delete `deleted_keys` (None: all) and write `rows`, of which those with `replaced_keys` may exist."""


class TableDestination(Protocol):
    """Its methods raise DeliveryError."""

    def open_table(self, site: str, source: SourceTable) -> AbstractContextManager[TableWriter]:
        """Create the table if it is missing. The writes are durable when the context exits."""

    def delete_site_rows(self, site: str, table: str) -> None:
        """The table may be missing."""


def shorten_identifier(text: str, max_bytes: int) -> str:
    """Return `text`, or if it is too long or contains NUL, a prefix and a digest that keep it unique."""
    encoded = text.encode()
    if len(encoded) <= max_bytes and "\0" not in text:
        return text
    prefix = encoded[: max_bytes - 33].decode(errors="ignore").replace("\0", "")
    return f"{prefix}~{hashlib.blake2b(encoded, digest_size=16).hexdigest()}"


def get_snapshot_path(cursor_id: str, table: str) -> str:
    return f"state/delivered/{cursor_id}/{table}.parquet"


class TableSync:
    def __init__(self, destination: TableDestination, cursor: Cursor, temporary_parts: TemporaryParts) -> None:
        self._destination, self._cursor, self._temporary_parts = destination, cursor, temporary_parts
        self._store = cursor.lease.store

    def sync_table(self, source: SourceTable) -> list[str]:
        """Return warnings about the table."""
        site, new = self._store.name, source.snapshot
        delivered = self._cursor.state.get("tables", {}).get(source.name, DeliveredTable(sites=[], state=None))
        with self._destination.open_table(site, source) as writer:
            is_intact = delivered["sites"] == [site] and delivered["state"] == writer.read_state()
            old = self._read_snapshot(source.name) if is_intact else None
            if old is None:
                sites = list(dict.fromkeys([*delivered["sites"], site]))
                self._commit_table(source.name, DeliveredTable(sites=sites, state=None))
                writer.write_rows(None, [], source.iter_rows(np.ones(len(new), bool)))
            else:
                old_indices = find_indices(new["key"], old["key"])
                is_stale = ~to_mask(pc.equal(new["digest"], take_or_null(old["digest"], old_indices)))
                deleted_keys = old["key"].filter(find_indices(old["key"], new["key"]) < 0)
                if not (is_stale.any() or len(deleted_keys)):
                    writer.write_rows([], [], iter(()))  # Another site may have released a column.
                    return writer.warnings
                pending_keys = pa.chunked_array([*deleted_keys.chunks, *new["key"].filter(is_stale).chunks])
                pending = pa.table([pending_keys, pa.nulls(len(pending_keys), pa.uint64())], schema=SNAPSHOT_SCHEMA)
                self._commit_table(source.name, delivered, [new.filter(~is_stale), pending])
                replaced_keys = new["key"].filter(is_stale & (old_indices >= 0))
                writer.write_rows(deleted_keys.to_pylist(), replaced_keys.to_pylist(), source.iter_rows(is_stale))
            state = writer.read_state()
        self._delete_rows(source.name, [name for name in delivered["sites"] if name != site])
        self._commit_table(source.name, DeliveredTable(sites=[site], state=state), [new])
        return writer.warnings

    def delete_dropped_tables(self, current_tables: Iterable[str]) -> None:
        for table in self._cursor.state.get("tables", {}).keys() - current_tables:
            tables = dict(self._cursor.state["tables"])
            sites = tables.pop(table)["sites"]
            self._commit_table(table, DeliveredTable(sites=sites, state=None))
            self._delete_rows(table, sites)
            self._cursor.commit({"tables": tables}, Transaction(deletes=[get_snapshot_path(self._cursor.id, table)]))

    def _delete_rows(self, table: str, sites: list[str]) -> None:
        for site in sites:
            if site == self._store.name or not self._is_name_reused(site, table):
                self._destination.delete_site_rows(site, table)

    def _is_name_reused(self, former_name: str, table: str) -> bool:
        """Whether another site has taken this site's name before a rename, and has replaced its rows."""
        with suppress(CrawlbaseError):
            cursors = SiteStore(self._store.file_store, former_name).read_manifest().delivery_cursors
            return table in cursors.get(self._cursor.id, {}).get("tables", {})
        return False

    def _read_snapshot(self, table: str) -> pa.Table | None:
        path = get_snapshot_path(self._cursor.id, table)
        with suppress(FileNotFoundError, DamagedFile), self._store.open_parquet(path) as parquet:
            return parquet.read().cast(SNAPSHOT_SCHEMA)
        return None

    def _commit_table(self, table: str, delivered: DeliveredTable, snapshot: list[pa.Table] | None = None) -> None:
        transaction = None
        if snapshot:
            part = self._temporary_parts.write_part(SNAPSHOT_SCHEMA, snapshot)
            transaction = Transaction({get_snapshot_path(self._cursor.id, table): part})
        self._cursor.commit({"tables": self._cursor.state.get("tables", {}) | {table: delivered}}, transaction)
