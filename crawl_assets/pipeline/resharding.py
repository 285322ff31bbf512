"""Moves a site's crawl state to another number of shards, without a request or a journal entry.

The new stores are written beside the old ones. One commit of the site's manifest then switches to them and deletes the
old ones, so after a crash either layout is complete. An unsharded site counts as one shard, in the site's own store.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.crawldb.shard_links import find_shard_numbers
from crawl_assets.crawldb.shard_snapshots import SnapshotRepartitioner
from crawl_assets.crawldb.snapshot import SNAPSHOT_PATH
from crawl_assets.crawler.log_writer import PART_BYTES
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.publish.page_ledger import LEDGER_PATH, LEDGER_SCHEMA
from crawl_assets.publish.page_record_index import RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA
from crawl_assets.publish.reconciliation import PUBLISHED_PATH, PUBLISHED_SCHEMA
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import (
    DOWNLOADS_DIRECTORY,
    MANIFEST_PATH,
    SHARDS_DIRECTORY,
    SiteStore,
    get_current_table_path,
    get_part_path,
)
from crawl_assets.storage.ids import get_first_id
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import SiteManifest, SiteSummary
from crawl_assets.storage.parquet import ArrowRows, add_missing_columns, coalesce_batches
from crawl_assets.storage.schemas import CHANGES, FETCHED_PAGES, URLS
from crawl_assets.storage.shard_progress import get_merge_position
from crawl_assets.storage.temporary_parts import TemporaryPart

_URLS_PATH = get_current_table_path("urls")
# Of an unsharded site, the paths that move to its shards.
_CRAWL_PATHS = (
    *(f"{directory}/" for directory in ("fetched_pages", DOWNLOADS_DIRECTORY, *DERIVED_SCHEMAS)),
    *("marks/fetched_pages", SNAPSHOT_PATH, LEDGER_PATH, RECORD_INDEX_PATH, _URLS_PATH),
)
# Ids are per shard and have 15 digits. With the shard's index before them, they are unique in the site.
_SHARD_ID_STRIDE = 10**15


class Resharding:
    def __init__(self, context: SiteContext, lease: Lease, exit_stack: ExitStack) -> None:
        """Take the leases of the current shards, which `exit_stack` releases."""
        self._context, self._lease, self._temporary_parts = context, lease, context.temporary_parts
        self._shard_count = context.site.settings.shards
        self._source_contexts = [
            exit_stack.enter_context(
                closing(SiteContext(context.run_context, store.name, context.days, context.options))
            )
            for store in lease.store.list_shard_stores()
        ] or [context]
        self._source_leases = [source.lease for source in self._source_contexts if source.lease]
        self._sources = [source_lease.store for source_lease in self._source_leases]
        self._targets = lease.store.list_shard_stores(self._shard_count) or [lease.store]
        self._transactions = [Transaction() for _ in self._targets]
        self._old_ids: list[np.ndarray] = [np.zeros(1, np.int64)]
        self._new_ids: list[np.ndarray] = [np.zeros(1, np.int64)]

    def move_state(self) -> None:
        """The site must not be held, and must have merged all that its shards have published."""
        store = self._lease.store
        store.delete_files(self._list_paths_outside(self._sources))  # Left by an interrupted attempt.
        self._write_checkpoints()
        self._move_fetch_log()
        self._move_tables()
        self._move_snapshots()
        transaction = Transaction(manifest_update={"last_fetch_id": 0, "checkpoint_fetch_id": 0, "unparsed_days": []})
        transaction.manifest_update |= {"checkpoint_fingerprints": {}, "page_claims": {}, "merged_positions": {}}
        if self._shard_count == 1:
            transaction.files, transaction.summary = self._transactions[0].files, self._transactions[0].summary
            transaction.manifest_update |= self._transactions[0].manifest_update
        else:
            self._move_journal()
            self._commit_shards(transaction)
        transaction.manifest_update["shard_count"] = self._shard_count
        self._move_url_history()
        transaction.deletes = self._list_paths_outside(self._targets)
        self._lease.commit(transaction)
        store.file_store.remove_empty_directories(store.directory)

    def _list_paths_outside(self, layout: list[SiteStore]) -> list[str]:
        """Return the site's files that hold crawl state, except those of the stores in `layout`."""
        kept_prefixes = tuple(f"{SHARDS_DIRECTORY}/{store.shard}/" for store in layout if store.shard) or _CRAWL_PATHS
        paths = self._lease.store.get_site_store().list_files("")  # The leased store caches its listings.
        return [
            path
            for path in paths
            if path.startswith((*_CRAWL_PATHS, f"{SHARDS_DIRECTORY}/")) and not path.startswith(kept_prefixes)
        ]

    def _write_checkpoints(self) -> None:
        """Fold a crashed run's fetches and any kicks into the snapshots."""
        for context, lease in zip(self._source_contexts, self._source_leases, strict=True):
            manifest, transaction = lease.manifest, Transaction()
            if (
                manifest.last_fetch_id > manifest.checkpoint_fetch_id
                or manifest.kick_count > manifest.checkpoint_kick_count
            ):
                context.crawl_state.write_checkpoint(transaction, manifest, self._temporary_parts, context.clock())
                lease.commit(transaction)
            context.discard_cached_state()

    def _move_fetch_log(self) -> None:
        for day in sorted({day for source in self._sources for day in source.list_days("fetched_pages")}):
            next_ids = np.full(self._shard_count, get_first_id(day))
            pieces: defaultdict[int, list[TemporaryPart]] = defaultdict(list)
            for source_index, source in enumerate(self._sources):
                for path in source.list_parts("fetched_pages", day):
                    rows = source.read_table(path, FETCHED_PAGES)
                    indexes = _find_shard_indexes(rows["request"], self._shard_count)
                    self._old_ids.append(rows["id"].to_numpy() + source_index * _SHARD_ID_STRIDE)
                    self._new_ids.append(_take_next_ids(next_ids, indexes))
                    rows = rows.append_column("source", pa.repeat(source_index, len(rows)))
                    self._spill_rows(pieces, rows, indexes)
            self._sort_id_map()
            for index, parts in pieces.items():
                self._write_log_parts(index, day, _read_pieces(parts))
                self._transactions[index].manifest_update.setdefault("unparsed_days", []).append(str(day))

    def _write_log_parts(self, index: int, day: date, stream: Iterable[ArrowRows]) -> None:
        for rows in coalesce_batches(stream, PART_BYTES):
            source_indexes = rows["source"].to_numpy()
            for path, source_index in zip(
                *rows.select(["file", "source"]).drop_null().to_pydict().values(), strict=True
            ):
                local_path = self._temporary_parts.directory / "download"
                with self._sources[source_index].open_bytes(path) as file, local_path.open("wb") as local_file:
                    shutil.copyfileobj(file, local_file)
                self._targets[index].put_file(local_path, path)
            rows = self._map_ids(rows.drop_columns("source"), source_indexes, "id", "body_id", "previous_body_id")
            path = get_part_path("fetched_pages", day, rows["id"][0].as_py())
            self._targets[index].put_file(self._temporary_parts.write_part(FETCHED_PAGES, [rows]).path, path)
            self._transactions[index].manifest_update["last_fetch_id"] = rows["id"][-1].as_py()

    def _move_tables(self) -> None:
        """The published records come from the site, so that every shard starts from the same baseline."""
        for path, schema, sources in (
            (LEDGER_PATH, LEDGER_SCHEMA, self._sources),
            (RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA, self._sources),
            (_URLS_PATH, URLS, self._sources),
            (PUBLISHED_PATH, PUBLISHED_SCHEMA, [self._lease.store]),
        ):
            pieces: defaultdict[int, list[TemporaryPart]] = defaultdict(list)
            for source in sources:
                batches = source.iter_batches(path) if path in source.cached_manifest.file_digests else ()
                for rows in coalesce_batches(batches, PART_BYTES):
                    if "body_id" in schema.names:
                        rows = self._map_ids(rows, _find_shard_indexes(rows["request"], len(self._sources)), "body_id")
                    self._spill_rows(
                        pieces,
                        add_missing_columns(rows, schema).cast(schema),
                        _find_shard_indexes(rows["request"], self._shard_count),
                    )
            for index, transaction in enumerate(self._transactions):
                tables: Iterable[ArrowRows] = _read_pieces(pieces[index])
                if path in (LEDGER_PATH, RECORD_INDEX_PATH):
                    tables = [pa.Table.from_batches(tables, schema).sort_by("request")]
                transaction.files[path] = self._temporary_parts.write_part(schema, tables)

    def _move_snapshots(self) -> None:
        manifests = [source_lease.manifest for source_lease in self._source_leases]
        repartitioner = SnapshotRepartitioner(self._shard_count, self._temporary_parts)
        for source_index, source in enumerate(self._sources):
            old_ids = self._old_ids[0] - source_index * _SHARD_ID_STRIDE
            repartitioner.add_snapshot(source, partial(_look_up_id, old_ids, self._new_ids[0]))
        is_published = all(
            manifest.summary.get("published_fetch", 0) >= manifest.last_fetch_id for manifest in manifests
        )
        summary = SiteSummary()
        for manifest in sorted(manifests, key=lambda manifest: manifest.summary.get("published_at", 0)):
            summary |= manifest.summary
        for number, transaction in enumerate(self._transactions, 1):
            repartitioner.write_snapshot(number, transaction)
            update = transaction.manifest_update
            update["checkpoint_fetch_id"] = last_id = update.get("last_fetch_id", 0)
            update["checkpoint_fingerprints"] = _intersect([manifest.checkpoint_fingerprints for manifest in manifests])
            update["published_fingerprints"] = _intersect([manifest.published_fingerprints for manifest in manifests])
            transaction.summary |= SiteSummary(
                published_fetch=last_id * is_published,
                deferred_removals={
                    name: [] for manifest in manifests for name in manifest.summary.get("deferred_removals", ())
                },
            )
            for key in ("published_at", "published_version", "published_parser", "error_rate"):
                if key in summary:
                    transaction.summary[key] = summary[key]

    def _move_journal(self) -> None:
        """Copy each change to the shard of its page, which rebuilds its tables from them in a repair."""
        store = self._lease.store
        for day in store.list_days("changes"):
            next_ids = np.full(self._shard_count, get_first_id(day))
            pieces: defaultdict[int, list[TemporaryPart]] = defaultdict(list)
            batches = (batch for path in store.list_parts("changes", day) for batch in store.iter_batches(path))
            for rows in coalesce_batches(batches, PART_BYTES):
                indexes = _find_shard_indexes(rows["url"], self._shard_count)
                self._spill_rows(pieces, rows.set_column(0, "id", pa.array(_take_next_ids(next_ids, indexes))), indexes)
            for index, parts in pieces.items():
                journal = self._temporary_parts.write_part(
                    CHANGES, (rows.cast(CHANGES) for rows in _read_pieces(parts))
                )
                self._targets[index].put_file(journal.path, get_part_path("changes", day, get_first_id(day)))
                self._transactions[index].manifest_update["last_change_id"] = int(next_ids[index]) - 1

    def _commit_shards(self, site_transaction: Transaction) -> None:
        site = self._lease.manifest
        for number, (target, transaction) in enumerate(zip(self._targets, self._transactions, strict=True), 1):
            # The logs are already there, and without a manifest they would count as damage.
            empty_manifest = SiteManifest(is_paused=site.is_paused, tables=site.tables).encode()
            target.file_store.compare_and_swap(target.get_path(MANIFEST_PATH), empty_manifest, None)
            with Lease(target, self._context.options.purpose) as lease:
                lease.commit(transaction)
            site_transaction.manifest_update["merged_positions"][str(number)] = get_merge_position(lease.manifest)
            site_transaction.manifest_update["page_claims"][str(number)] = transaction.summary["live"]

    def _move_url_history(self) -> None:
        """Nothing is computed from `crawl_db`, so the site keeps the shards' parts as they are."""
        site_store = self._lease.store
        for source in self._sources if self._sources[0].shard else ():
            moves = {source.get_path(path): site_store.get_path(path) for path in source.list_files("crawl_db")}
            site_store.file_store.move(moves)

    def _spill_rows(self, pieces: dict[int, list[TemporaryPart]], rows: pa.Table, indexes: np.ndarray) -> None:
        for index in np.unique(indexes).tolist():
            pieces[index].append(self._temporary_parts.write_part(rows.schema, [rows.filter(indexes == index)]))

    def _sort_id_map(self) -> None:
        old_ids, new_ids = np.concatenate(self._old_ids), np.concatenate(self._new_ids)
        order = np.argsort(old_ids, kind="stable")
        self._old_ids, self._new_ids = [old_ids[order]], [new_ids[order]]

    def _map_ids(self, rows: pa.Table, source_indexes: np.ndarray, *columns: str) -> pa.Table:
        """An id whose row the log has lost becomes null."""
        [old_ids], [new_ids] = self._old_ids, self._new_ids
        for name in columns:
            ids = pc.fill_null(rows[name], -1).to_numpy() + source_indexes * _SHARD_ID_STRIDE
            positions = np.minimum(np.searchsorted(old_ids, ids), len(old_ids) - 1)
            mapped_ids = pa.array(new_ids[positions], mask=old_ids[positions] != ids)
            rows = rows.set_column(rows.column_names.index(name), rows.field(name), mapped_ids)
        return rows


def _look_up_id(old_ids: np.ndarray, new_ids: np.ndarray, row_id: int) -> int | None:
    position = min(int(old_ids.searchsorted(row_id)), len(old_ids) - 1)
    return int(new_ids[position]) if old_ids[position] == row_id else None


def _find_shard_indexes(requests: pa.ChunkedArray, shard_count: int) -> np.ndarray:
    return find_shard_numbers(requests, shard_count) - 1


def _take_next_ids(next_ids: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """Return consecutive ids for the rows of each shard, and advance `next_ids`."""
    ids = np.empty(len(indexes), np.int64)
    for index, row_count in zip(*np.unique(indexes, return_counts=True), strict=True):
        ids[indexes == index] = np.arange(next_ids[index], next_ids[index] + row_count)
        next_ids[index] += row_count
    return ids


def _read_pieces(parts: list[TemporaryPart]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        yield from part.iter_batches()
        part.path.unlink()


def _intersect(fingerprints: list[dict[str, str]]) -> dict[str, str]:
    """Where the shards that have run disagree, the value is empty, which counts as an edit."""
    known = list(filter(None, fingerprints))
    return {
        name: value if all(other.get(name) == value for other in known) else ""
        for name, value in (known[0].items() if known else ())
    }
