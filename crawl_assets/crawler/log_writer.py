"""Commits the fetch log while the crawl runs.

Rows are buffered until they fill a part of the day's partition. Meanwhile new rows are committed every few seconds as
segments in wal/, which that part then replaces. A small run's rows are appended to the day's last part instead.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import groupby

import pyarrow as pa

from crawl_assets.core.errors import CrawlError, DamagedFile
from crawl_assets.crawldb.fetch_attempt import FetchAttempt, serialize_attempts
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.processing.parse_results import PARSED_ASSETS, ParseBatch, build_asset_table
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import get_derived_path, get_part_name, get_part_path
from crawl_assets.storage.ids import get_id_day, get_next_id, get_utc_day
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.log_reader import filter_committed_segments, parse_first_id
from crawl_assets.storage.manifest import ManifestUpdate
from crawl_assets.storage.part_merging import read_mergeable_part
from crawl_assets.storage.partitions import PartitionPart
from crawl_assets.storage.schemas import FETCHED_PAGES
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts

COMMIT_SECONDS = 2.0
PART_BYTES = 32 << 20
_BYTES_PER_ROW = 1500
# After its day has ended, a part may be read by a backfill, which takes no lease.
_DAY_END_MARGIN_SECONDS = 600

_ParsedBatch = tuple[ParseBatch, list[int]]


class LogWriter:
    def __init__(self, lease: Lease, day: date, temporary_parts: TemporaryParts, derived_rows: DerivedRows) -> None:
        self._lease, self._temporary_parts, self._derived_rows = lease, temporary_parts, derived_rows
        self._next_id = get_next_id(lease.manifest.last_fetch_id, day)
        self._day = get_id_day(self._next_id)
        self._buffered_attempts: list[FetchAttempt] = []
        self._buffered_batches: list[_ParsedBatch] = []
        self._part_bytes = 0
        self._committed_at = time.monotonic()
        self._is_committing = False
        # Only the flush in progress accesses these.
        self._tables: list[pa.Table] = []
        self._parsed_batches: list[_ParsedBatch] = []
        self._segments: list[str] = []
        self._has_failed_commit = False

    def append_attempt(self, attempt: FetchAttempt) -> None:
        attempt.id = self._next_id
        self._next_id += 1
        if attempt.body is not None:
            attempt.body_id = attempt.id
        self._buffered_attempts.append(attempt)
        self._part_bytes += _BYTES_PER_ROW + len(attempt.body or b"")

    def add_parse_batch(self, parse_batch: ParseBatch, fetch_ids: list[int]) -> None:
        """The `body_id` of each row in `parse_batch` is an index into `fetch_ids`."""
        # A compact API's records are larger than its bodies, and later steps load a whole part at once.
        self._part_bytes += parse_batch.tables["extractions"].nbytes if parse_batch.tables else 0
        self._buffered_batches.append((replace(parse_batch, results=[]), fetch_ids))

    @property
    def is_part_full(self) -> bool:
        return self._part_bytes >= PART_BYTES

    @property
    def has_backpressure(self) -> bool:
        """Whether fetching must wait for the storage, so that a crash loses only a few seconds of work."""
        return self.is_part_full or (self._is_committing and time.monotonic() > self._committed_at + COMMIT_SECONDS)

    @property
    def is_flush_due(self) -> bool:
        return self.is_part_full or (
            bool(self._buffered_attempts) and time.monotonic() > self._committed_at + COMMIT_SECONDS
        )

    def prepare_flush(self) -> Callable[[], None]:
        """Detach the buffered rows. Return a function that commits them, which may run on another thread."""
        attempts, parsed_batches, ends_part = self._buffered_attempts, self._buffered_batches, self.is_part_full
        self._buffered_attempts, self._buffered_batches, self._committed_at = [], [], time.monotonic()
        if ends_part:
            self._part_bytes = 0
        self._is_committing = bool(attempts)

        def commit() -> None:
            if not attempts:
                return
            self._has_failed_commit = True  # If this commit fails, a later one would leave a gap in the log.
            self._add_to_part(attempts, parsed_batches)
            if ends_part:
                first_id, tables, transaction = self._finish_part()
                path = get_part_path("fetched_pages", self._day, first_id)
                transaction.files[path] = self._temporary_parts.write_part(FETCHED_PAGES, tables)
            else:
                # The name is unique, so it needs no staging. It is valid once the manifest covers its ids.
                self._segments.append(f"wal/{attempts[0].id}-{self._lease.token}.parquet")
                self._lease.store.put_file(
                    self._temporary_parts.write_part(FETCHED_PAGES, self._tables[-1:]).path, self._segments[-1]
                )
                transaction = self._build_transaction(wal=self._lease.token)
            self._lease.commit(transaction)
            self._has_failed_commit = self._is_committing = False

        return commit

    def flush_after_error(self) -> None:
        """Commit the rows of a failing run, unless a commit is what failed."""
        if not self._has_failed_commit:
            with suppress(CrawlError, OSError):
                self.prepare_flush()()

    def build_last_part(self) -> tuple[PartitionPart, Transaction]:
        """The rest of the log, for the IO manager to store, and the transaction that will commit it."""
        if self._buffered_attempts:
            self._add_to_part(self._buffered_attempts, self._buffered_batches)
            self._buffered_attempts, self._buffered_batches = [], []
        first_id, tables, transaction = (
            (self._extend_last_part() or self._finish_part()) if self._tables else (0, [], Transaction())
        )
        return PartitionPart(self._lease.store, self._day, first_id, tables, (self._lease, transaction)), transaction

    def _add_to_part(self, attempts: list[FetchAttempt], parsed_batches: list[_ParsedBatch]) -> None:
        self._tables.append(serialize_attempts(attempts))
        self._parsed_batches += parsed_batches

    def _build_transaction(self, *, wal: str | None = None) -> Transaction:
        underived = sorted({*self._lease.manifest.unparsed_days, str(self._day)})
        manifest = ManifestUpdate(
            last_fetch_id=self._tables[-1]["id"][-1].as_py(), unparsed_days=underived, wal_token=wal
        )
        return Transaction(manifest_update=manifest, deletes=[] if wal else self._segments)

    def _extend_last_part(self) -> tuple[int, list[pa.Table], Transaction] | None:
        store, last_table = self._lease.store, self._tables[-1]
        parts = store.list_parts("fetched_pages", self._day)
        if (
            not parts
            or get_utc_day(last_table["fetched_at"][-1].as_py().timestamp() + _DAY_END_MARGIN_SECONDS) != self._day
        ):
            return None
        stored_table = read_mergeable_part(store, parts[-1], FETCHED_PAGES)
        if stored_table is None or stored_table["id"][-1].as_py() + 1 != self._tables[0]["id"][0].as_py():
            return None
        if (derived_parts := self._extend_derived_parts(parts[-1])) is None:
            return None
        transaction = self._build_transaction()
        transaction.files.update(derived_parts)
        return int(get_part_name(parts[-1])), [stored_table, *self._tables], transaction

    def _extend_derived_parts(self, log_part: str) -> dict[str, TemporaryPart] | None:
        """A derived part covers its whole log part, so both are extended in one commit or not at all."""
        store, get_schema = self._lease.store, self._derived_rows.cache.get_schema
        stored_tables = {
            asset: read_mergeable_part(store, get_derived_path(asset, log_part), get_schema(asset))
            for asset in DERIVED_SCHEMAS
        }
        if any(table is None for table in stored_tables.values()):
            return None
        new_tables = {asset: list(_assign_body_ids(asset, self._parsed_batches)) for asset in PARSED_ASSETS}
        try:
            extractions = pa.concat_tables([DERIVED_SCHEMAS["extractions"].empty_table(), *new_tables["extractions"]])
            new_tables["processed_output"] = list(self._derived_rows.process_tables([extractions]))
        except CrawlError, RuntimeError:
            return None  # The asset's own step reports the error, after the log is committed.
        return {
            get_derived_path(asset, log_part): self._temporary_parts.write_part(
                get_schema(asset), [stored_tables[asset], *tables]
            )
            for asset, tables in new_tables.items()
            if any(map(len, tables))
        }

    def _finish_part(self) -> tuple[int, list[pa.Table], Transaction]:
        first_id, tables, transaction = self._tables[0]["id"][0].as_py(), self._tables, self._build_transaction()
        rows = {asset: _assign_body_ids(asset, self._parsed_batches) for asset in PARSED_ASSETS}
        self._derived_rows.cache.add_rows(get_part_path("fetched_pages", self._day, first_id), rows)
        self._tables, self._parsed_batches, self._segments = [], [], []
        return first_id, tables, transaction


def _assign_body_ids(asset: str, parsed_batches: list[_ParsedBatch]) -> Iterator[pa.Table]:
    for has_row_tuples, batches in groupby(parsed_batches, lambda batch: not batch[0].tables):
        if has_row_tuples:
            yield build_asset_table(
                asset,
                [(fetch_ids[row[0]], *row[1:]) for batch, fetch_ids in batches for row in batch.row_tuples[asset]],
            )
            continue
        for batch, fetch_ids in batches:
            if len(table := batch.tables[asset]):
                yield table.set_column(0, table.field(0), pa.array(fetch_ids, pa.int64()).take(table["body_id"]))


def recover_wal(lease: Lease, temporary_parts: TemporaryParts) -> None:
    """Convert the segments that a crashed run left in wal/ into a part."""
    store, manifest = lease.store, lease.manifest
    transaction = Transaction(deletes=list(store.list_files("wal")), manifest_update={"wal_token": None})
    if manifest.wal_token:
        segments = filter_committed_segments(transaction.deletes, manifest)
        temporary_part = temporary_parts.write_part(
            FETCHED_PAGES, (batch for path in segments for batch in store.iter_batches(path))
        )
        first_id = parse_first_id(segments[0]) if segments else 0
        if first_id + temporary_part.row_count - 1 != manifest.last_fetch_id:
            raise DamagedFile(store.get_location("wal"), "lacks rows of the fetch log")
        transaction.files[get_part_path("fetched_pages", get_id_day(first_id), first_id)] = temporary_part
    if transaction.deletes:
        lease.commit(transaction)
