"""The input and output types of `BodyParser`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from crawl_assets.storage import schemas
from crawl_assets.storage.parquet import build_table

# The assets whose rows are produced by parsing a body.
PARSED_SCHEMAS = {"parsed_docs": schemas.PARSED_DOCS, "outlinks": schemas.OUTLINKS, "extractions": schemas.EXTRACTIONS}
PARSED_ASSETS = frozenset(PARSED_SCHEMAS)


class ParseInput(NamedTuple):
    id: int
    """The `body_id` of the resulting rows."""
    request: str
    role: str
    headers: dict[str, str]
    content: bytes
    fetched_at: float
    carried: str | None
    is_raw: bool = False
    """`content` is not yet decompressed or redacted."""
    stored_hash: str | None = None
    """A raw body with this hash is not parsed again."""
    crash_reason: str | None = None
    """Set if parsing this body killed a worker. It is then only decompressed, for storage."""
    file_hash: str | None = None
    """Set for a download, which is stored as a separate file and is not parsed."""


@dataclass(slots=True)
class ParseResult:
    """The data that the frontier needs from one body."""

    body_hash: str | None = None
    content: bytes | None = None
    """The decompressed and redacted content of a raw body, if it changed."""
    failure: Literal["too large", "truncated", "rejected"] | None = None
    error: str | None = None
    """The error message for `failure`, or a warning."""

    links: list[str] | None = None
    """The unique requests to follow. None if links were not extracted."""
    links_truncated: bool = False
    links_incomplete: bool = False
    """A hook failed, so the page keeps its previous links."""
    sitemaps: set[str] | None = None
    """The subset of `links` that are sitemaps or feeds."""
    next_pages: list[str] | None = None
    listing_digest: str | None = None
    """For a numbered page, a digest of its items."""
    carried_by_link: dict[str, str] | None = None
    modified_at_by_link: dict[str, float] | None = None
    """The sitemap's modification timestamp for each link."""

    content_digest: str | None = None
    key_hashes: dict[str, bytes] | None = None
    """By table, the concatenated 8-byte hashes of this page's record keys."""
    canonical_url: str | None = None
    is_indexed: bool = False
    """Whether the page belongs in the `pages` table."""
    outline_digest: str | None = None
    """For a page with a date in its URL, a digest of its text without the dates."""


@dataclass
class ParseBatch:
    results: list[ParseResult] = field(default_factory=list)
    tables: dict[str, pa.Table] = field(default_factory=dict)
    """By asset."""
    row_tuples: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)
    """Used instead of `tables` for small batches, where building a table costs more than parsing."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow's IPC format takes a quarter of the time of pickling each column and its type."""
        buffers = {asset: [batch.serialize() for batch in table.to_batches()] for asset, table in self.tables.items()}
        return _deserialize_batch, (self.results, buffers, self.row_tuples)

    @cached_property
    def tables_by_asset(self) -> dict[str, pa.Table]:
        return self.tables or {asset: build_asset_table(asset, rows) for asset, rows in self.row_tuples.items()}


def _deserialize_batch(
    results: list[ParseResult], buffers: dict[str, list[pa.Buffer]], row_tuples: dict[str, list[tuple[Any, ...]]]
) -> ParseBatch:
    tables = {
        asset: pa.Table.from_batches([pa.ipc.read_record_batch(buffer, schema) for buffer in buffers[asset]], schema)
        for asset, schema in PARSED_SCHEMAS.items()
        if asset in buffers
    }
    return ParseBatch(results, tables, row_tuples)


def build_asset_table(asset: str, rows: list[tuple[Any, ...]]) -> pa.Table:
    schema = PARSED_SCHEMAS[asset]
    if asset != "outlinks" or not rows:
        return build_table(schema, rows)
    # Each row is a page with a list of links. Arrow flattens them faster than Python.
    ids, sources, links = zip(*rows, strict=True)
    link_lists = pa.array(links, pa.list_(pa.struct(list(schema)[2:])))
    page_indices = link_lists.value_parent_indices()
    columns = [
        pa.array(ids, pa.int64()).take(page_indices),
        pa.array(sources).take(page_indices),
        *link_lists.flatten().flatten(),
    ]
    return pa.Table.from_arrays(columns, schema=schema)
