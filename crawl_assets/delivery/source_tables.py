"""A site's published tables as a destination receives them: keyed rows, each with a digest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.extract.columns import build_typed_table
from crawl_assets.publish.columnar import LARGE_STRING, BoolArray, filter_by_table, filter_rows, read_state_table
from crawl_assets.publish.page_ledger import LEDGER_PATH, LEDGER_SCHEMA
from crawl_assets.publish.reconciliation import PUBLISHED_PATH, PUBLISHED_SCHEMA, get_request_urls
from crawl_assets.query.tables import iter_body_rows
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import SiteManifest

SNAPSHOT_SCHEMA = pa.schema([("key", LARGE_STRING), ("digest", pa.uint64())])
_ROWS_PER_BATCH = 20_000
_PAGE_COLUMNS = {
    "url": "url",
    **dict.fromkeys(("title", "text", "description", "language"), "text"),
    "canonical": "url",
    "structured": "json",
    "fetched_at": "datetime",
}


class SourceTable(ABC):
    name: str
    columns: dict[str, str]
    """The type name of each column, such as `number` or `list[text]`."""
    time_column: str
    """The column whose maximum increases when a row is added or changed."""
    empty_columns: frozenset[str] = frozenset()
    snapshot: pa.Table
    """Each row's key, and a digest of its values and of `columns`."""

    @abstractmethod
    def iter_rows(self, mask: BoolArray) -> Iterator[pa.Table]:
        """Yield the rows of `snapshot` that `mask` selects: the key, followed by `columns`."""

    def _build_snapshot(self, keys: pa.ChunkedArray, contents: list[pa.ChunkedArray], version: str = "") -> pa.Table:
        seed, digests = int(compute_fingerprint(self.columns, version), 16), []
        for batch in pa.table(contents, list(map(str, range(len(contents))))).to_batches(_ROWS_PER_BATCH):
            parts = (column.cast(LARGE_STRING) for column in batch.columns)
            texts = pc.binary_join_element_wise(*parts, pa.scalar("\n", LARGE_STRING), null_handling="replace")
            row_digests = map(xxhash.xxh3_64_intdigest, texts.cast(pa.large_binary()).to_pylist(), repeat(seed))
            digests.append(pa.array(row_digests, pa.uint64()))
        return pa.table([keys, pa.chunked_array(digests, pa.uint64())], schema=SNAPSHOT_SCHEMA)


class _RecordSource(SourceTable):
    """Omits `last_checked` and `last_linked`, with which every run would rewrite every row."""

    time_column = "last_changed"

    def __init__(self, name: str, manifest: SiteManifest, published: pa.Table) -> None:
        self.name, self._records, self._fields = (
            name,
            filter_by_table(published, name),
            manifest.tables[name]["columns"],
        )
        self.columns = self._fields | {"url": "url", "first_seen": "datetime", "last_changed": "datetime"}
        self.empty_columns = frozenset(field for field, count in manifest.tables[name]["filled"].items() if not count)
        times = [self._records[column].cast(pa.int64()) for column in ("first_seen", "last_changed")]
        contents = [self._records["record"], self._records["request"], *times]
        self.snapshot = self._build_snapshot(self._records["key"], contents)

    def iter_rows(self, mask: BoolArray) -> Iterator[pa.Table]:
        selected = filter_rows(self._records, mask)
        for start in range(0, len(selected), _ROWS_PER_BATCH):
            records = selected.slice(start, _ROWS_PER_BATCH)
            fields = build_typed_table(self._fields, records["record"]).columns
            built_in_columns = get_request_urls(records["request"]), records["first_seen"], records["last_changed"]
            yield pa.table([records["key"], *fields, *built_in_columns], ["", *self.columns])


class _PageSource(SourceTable):
    name, columns, time_column = "pages", _PAGE_COLUMNS, "fetched_at"

    def __init__(self, store: SiteStore, manifest: SiteManifest) -> None:
        self._store = store
        self._pages = read_state_table(store, LEDGER_PATH, LEDGER_SCHEMA).filter(pc.field("indexed"))
        parser_version = manifest.published_fingerprints["documents"]
        self.snapshot = self._build_snapshot(self._pages["request"], [self._pages["body_id"]], parser_version)

    def iter_rows(self, mask: BoolArray) -> Iterator[pa.Table]:
        pages = filter_rows(self._pages, mask)
        requests = dict(zip(pages["body_id"].to_pylist(), pages["request"].to_pylist(), strict=True))
        for docs in iter_body_rows(self._store, "parsed_docs", requests):
            keys = pa.array([requests[body_id] for body_id in docs["body_id"].to_pylist()], LARGE_STRING)
            yield docs.select(list(self.columns)).add_column(0, "", keys)


def load_source_tables(store: SiteStore, manifest: SiteManifest) -> list[SourceTable]:
    """Return the tables of the last publication. During a hold, the site's files may describe others."""
    # The two fingerprints are equal for a site without rules.
    if manifest.published_fingerprints["records"] == manifest.published_fingerprints["documents"]:
        return [_PageSource(store, manifest)]
    published = read_state_table(store, PUBLISHED_PATH, PUBLISHED_SCHEMA)
    return [_RecordSource(name, manifest, published) for name in manifest.tables]
