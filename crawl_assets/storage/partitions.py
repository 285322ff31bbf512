"""What the IO manager stores and loads: Parquet parts, addressed by site, asset and day."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore, get_derived_path, get_part_path
from crawl_assets.storage.file_store import SMALL_FILE_BYTES
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.log_reader import read_rows_by_id
from crawl_assets.storage.parquet import ArrowRows
from crawl_assets.storage.part_merging import read_mergeable_part
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts


class PartitionPart(NamedTuple):
    """One file of a partition."""

    store: SiteStore
    day: date
    name: str | int
    rows: Iterable[ArrowRows] | TemporaryPart
    commit: tuple[Lease, Transaction] | None = None
    """For a log: the transaction to commit with the part. An empty part is omitted, and small ones are merged."""


@dataclass
class PartitionOutput:
    """An asset's output. Each part is added to its partition, and replaces any part of the same name."""

    schema: pa.Schema
    parts: Iterable[PartitionPart]
    temporary_parts: TemporaryParts

    def save(self, asset: str) -> None:
        for store, day, name, rows, commit in self.parts:
            temporary_part = (
                rows if isinstance(rows, TemporaryPart) else self.temporary_parts.write_part(self.schema, rows)
            )
            path = get_part_path(asset, day, name)
            if commit is None:
                store.put_file(temporary_part.path, path)
                continue
            lease, transaction = commit
            if temporary_part.row_count:
                # The log writer merges the fetch log's parts itself, together with their derived parts.
                merged = asset != "fetched_pages" and self._merge_with_last_part(
                    store, store.list_parts(asset, day), temporary_part
                )
                transaction.files.update(merged or {path: temporary_part})
            lease.commit(transaction)

    def _merge_with_last_part(
        self, store: SiteStore, paths: list[str], temporary_part: TemporaryPart
    ) -> dict[str, TemporaryPart] | None:
        if not paths or temporary_part.path.stat().st_size > SMALL_FILE_BYTES:
            return None
        if (last_part := read_mergeable_part(store, paths[-1], self.schema)) is None:
            return None
        with pq.ParquetFile(temporary_part.path) as parquet:
            batches = (batch.cast(self.schema) for batch in parquet.iter_batches(use_threads=False))
            return {paths[-1]: self.temporary_parts.write_part(self.schema, chain([last_part], batches))}


@dataclass(frozen=True)
class PartitionReader:
    """A lazy view of one site's asset: the selected `days`, and by `log_part` the rows of any day.

    Each derived part is named after the part of the fetch log that has its bodies.
    """

    store: SiteStore
    asset: str
    days: Sequence[date] = ()

    def list_parts(self) -> list[str]:
        return [path for day in self.days for path in self.store.list_parts(self.asset, day)]

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        for path in self.list_parts():
            yield from self.store.iter_batches(path)

    def read_fingerprint(self, log_part: str) -> str | None:
        """Return the fingerprint of the rules that produced the part, or None if it is not stored."""
        try:
            with self.store.open_parquet(get_derived_path(self.asset, log_part)) as parquet:
                return bytes(parquet.metadata.metadata.get(b"rules", b"")).decode()
        except FileNotFoundError:
            return None

    def read_part(self, log_part: str) -> pa.Table:
        with self.store.open_parquet(get_derived_path(self.asset, log_part)) as parquet:
            return parquet.read()

    def find_rows(self, log_part: str, body_ids: Sequence[int], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with self.store.open_parquet(get_derived_path(self.asset, log_part)) as parquet:
            yield from read_rows_by_id(parquet, "body_id", body_ids, columns)
