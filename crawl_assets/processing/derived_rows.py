"""The rows that the current rules give for stored bodies.

They come from a stored part with the same rules fingerprint, else from the parse cache, else from parsing the bodies.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from crawl_assets.config.site import Site
from crawl_assets.processing.fault_isolation import parse_bodies, process_extractions
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS, ParseCache
from crawl_assets.processing.parse_results import PARSED_ASSETS, ParseBatch, ParseInput, ParseResult
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.processing.worker_process import WorkerProcess
from crawl_assets.storage import schemas
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import group_ids_by_part, read_rows_by_id
from crawl_assets.storage.partitions import PartitionReader
from crawl_assets.storage.temporary_parts import TemporaryPart

_BODY_COLUMNS = ["id", "request", "role", "headers", "body", "fetched_at", "carried", "file", "body_hash"]

type CarriedValues = Mapping[int, str | None]
"""By body id: carried values that override the logged ones."""


@dataclass(frozen=True)
class DerivedRows:
    site: Site
    store: SiteStore
    cache: ParseCache
    worker_pool: WorkerPool
    inputs: Mapping[str, PartitionReader] = field(default_factory=dict)
    initial_fetch_id: int = 0
    """The last id in the log before this run fetched."""

    def with_inputs(self, *inputs: PartitionReader) -> DerivedRows:
        """Return a view that reads those assets through `inputs`."""
        return replace(self, inputs={reader.asset: reader for reader in inputs})

    def is_stored(self, asset: str, log_part: str) -> bool:
        return self._get_reader(asset).read_fingerprint(log_part) == self.cache.fingerprints[asset]

    def derive_part(
        self,
        asset: str,
        log_part: str,
        other_assets: frozenset[str] = frozenset(),
        carried: CarriedValues | None = None,
    ) -> TemporaryPart:
        """Return all rows of a parsed asset for `log_part`. Bodies that are parsed also fill `other_assets`."""
        cached = self.cache.entries.get((asset, log_part))
        if cached is None and asset == "extractions" and not self.site.has_records:
            self.cache.add_rows(log_part, {asset: []})
        elif cached is None:
            assets = PARSED_ASSETS & (other_assets | {asset})
            self.cache.add_rows(log_part, self._parse(log_part, None, assets, carried or {})[1])
        elif cached.body_ids is not None:
            log = self.get_log_store().read_table(log_part, schemas.FETCHED_PAGES, ["id", "body_id"])
            body_ids = log.filter(pc.equal(log["id"], log["body_id"]))["id"].to_pylist()
            tables = [DERIVED_SCHEMAS[asset].empty_table(), *self._find_part_rows(asset, log_part, body_ids, {})]
            self.cache.add_rows(log_part, {asset: [pa.concat_tables(tables).sort_by("body_id")]})
        return self.cache.entries[asset, log_part].temporary_part

    def read_extractions(self, log_part: str, get_carried: Callable[[str], CarriedValues]) -> pa.Table:
        """`get_carried` is called only if the bodies must be parsed."""
        if self.is_stored("extractions", log_part):
            return self._get_reader("extractions").read_part(log_part)
        return pq.ParquetFile(self.derive_part("extractions", log_part, carried=get_carried(log_part)).path).read()

    def find_rows(
        self, asset: str, ids: Iterable[int], carried: CarriedValues | None = None, *, columns: list[str]
    ) -> Iterator[pa.Table]:
        """Return the rows of the bodies with `ids`, from any day."""
        for log_part, body_ids in group_ids_by_part(self.get_log_store(), ids):
            for table in self._find_part_rows(asset, log_part, body_ids, carried or {}, columns):
                yield table.select(columns)

    def process_tables(self, extractions: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Return the processed output for each table of `extractions`."""

        def process_table(worker: WorkerProcess, table: pa.Table) -> pa.Table:
            return (
                process_extractions(worker, self.site, table)
                if len(table)
                else DERIVED_SCHEMAS["processed_output"].empty_table()
            )

        return self.worker_pool.map(process_table, extractions)

    def reparse_bodies(self, ids: Iterable[int], assets: frozenset[str]) -> Iterator[tuple[ParseInput, ParseResult]]:
        for log_part, body_ids in group_ids_by_part(self.get_log_store(), ids):
            results, rows = self._parse(log_part, body_ids, assets, {})
            uncached_rows = {asset: rows[asset] for asset in assets if (asset, log_part) not in self.cache.entries}
            self.cache.add_rows(log_part, uncached_rows, frozenset(body_ids))
            yield from results

    def parse_links(self, ids: Iterable[int]) -> Iterator[tuple[ParseInput, ParseResult]]:
        """Parse the bodies with `ids` for their links, and cache nothing."""
        for log_part, body_ids in group_ids_by_part(self.get_log_store(), ids):
            yield from self._parse(log_part, body_ids, frozenset(["outlinks"]), {})[0]

    def _get_reader(self, asset: str) -> PartitionReader:
        return self.inputs.get(asset) or PartitionReader(self.store, asset)

    def get_log_store(self) -> SiteStore:
        return self._get_reader("fetched_pages").store

    def _find_part_rows(
        self, asset: str, log_part: str, body_ids: list[int], carried: CarriedValues, columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        unmodified_ids = [body_id for body_id in body_ids if body_id not in carried]
        stored_ids = unmodified_ids
        if asset in ("extractions", "processed_output") and self.site.reads_carried:
            # A backfill may have stored earlier bodies' records with other carried values than the logged ones.
            stored_ids = [body_id for body_id in unmodified_ids if body_id > self.initial_fetch_id]
        if stored_ids and self.is_stored(asset, log_part):
            yield from self._get_reader(asset).find_rows(log_part, stored_ids, columns)
            body_ids = sorted(set(body_ids).difference(stored_ids))
        elif unmodified_ids and (cached := self.cache.entries.get((asset, log_part))):
            cached_ids = unmodified_ids if cached.body_ids is None else sorted(cached.body_ids & {*unmodified_ids})
            with pq.ParquetFile(cached.temporary_part.path) as parquet:
                yield from read_rows_by_id(parquet, "body_id", cached_ids)
            body_ids = sorted(set(body_ids).difference(cached_ids))
        if body_ids and asset == "processed_output":
            extractions = self._find_part_rows("extractions", log_part, body_ids, carried)
            yield from self.process_tables(
                [pa.concat_tables([DERIVED_SCHEMAS["extractions"].empty_table(), *extractions])]
            )
        elif body_ids:
            yield from self._parse(log_part, body_ids, frozenset([asset]), carried)[1][asset]

    def _parse(
        self, log_part: str, body_ids: list[int] | None, assets: frozenset[str], carried: CarriedValues
    ) -> tuple[list[tuple[ParseInput, ParseResult]], dict[str, list[pa.Table]]]:
        def parse_batch(worker: WorkerProcess, bodies: list[ParseInput]) -> tuple[list[ParseInput], ParseBatch]:
            return [body._replace(content=b"") for body in bodies], parse_bodies(worker, self.site, bodies, assets)

        results: list[tuple[ParseInput, ParseResult]] = []
        rows: dict[str, list[pa.Table]] = {asset: [] for asset in assets}
        batches = read_stored_bodies(self.get_log_store(), log_part, body_ids, carried)
        for bodies, batch_results in self.worker_pool.map(parse_batch, batches):
            results += zip(bodies, batch_results.results, strict=True)
            for asset in assets:
                rows[asset].append(batch_results.tables_by_asset[asset])
        return results, rows


def read_stored_bodies(
    store: SiteStore, log_part: str, ids: list[int] | None, carried: CarriedValues
) -> Iterator[list[ParseInput]]:
    """Return the bodies in `log_part`, or only those with `ids`, in batches of a few megabytes."""
    with store.open_parquet(log_part) as parquet:
        groups = (parquet.read_row_group(group, _BODY_COLUMNS) for group in range(parquet.num_row_groups))
        for table in groups if ids is None else read_rows_by_id(parquet, "id", ids, _BODY_COLUMNS):
            table = table.set_column(5, "fetched_at", table["fetched_at"].cast(pa.int64()))
            bodies = [
                ParseInput(
                    row_id,
                    request,
                    role,
                    orjson.loads(headers),
                    content,
                    micros / 1e6,
                    carried.get(row_id, logged_carried),
                    file_hash=file and digest,
                )
                for row_id, request, role, headers, content, micros, logged_carried, file, digest in zip(
                    *table.to_pydict().values(), strict=True
                )
                if content is not None
            ]
            if bodies:
                yield bodies
