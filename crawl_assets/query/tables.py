"""Reads a site's published tables and their history from the crawlbase."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import chain
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.extract.columns import build_typed_table
from crawl_assets.storage import schemas
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path, get_derived_path
from crawl_assets.storage.ids import get_first_id
from crawl_assets.storage.log_reader import group_ids_by_part, read_rows_after, read_rows_by_id
from crawl_assets.storage.parquet import ArrowRows, build_timestamp_array, coalesce_batches

BUILT_IN_TABLES = ("urls", "pages", "links", "changes")
_PAGES_SCHEMA = pa.schema(
    schemas.PARSED_DOCS.field(name)
    for name in ("url", "title", "text", "description", "language", "canonical", "structured", "fetched_at")
)
_LINKS_SCHEMA = pa.schema(
    [*(schemas.OUTLINKS.field(name) for name in ("source", "url", "text", "rel")), ("verdict", pa.string())]
)
_JSON_COLUMNS = {"changes": ("before", "after"), "pages": ("structured",)}
_SINCE_COLUMNS = ("last_changed", "at", "fetched_at", "last_fetched")


def annotate_field(field: pa.Field, type_name: str | None) -> pa.Field:
    """Attach the rule's type name to `field`, since Arrow's string type does not distinguish text from JSON."""
    return field.with_metadata({"type": type_name}) if type_name else field


def get_type_name(field: pa.Field) -> str:
    return str(field.metadata[b"type"].decode() if field.metadata and b"type" in field.metadata else field.type)


def is_json_field(field: pa.Field) -> bool:
    return get_type_name(field) in ("json", "list[json]")


def list_tables(store: SiteStore, *, history: bool = False) -> dict[str, dict[str, str]]:
    """Return the site's records tables, as {table: {field: type name}}."""
    published = {name: table_info["columns"] for name, table_info in store.read_manifest().tables.items()}
    return _add_historical_columns(store, published) if history else published


def stream_table(
    store: SiteStore, table: str, *, history: bool = False, since: datetime | None = None
) -> pa.RecordBatchReader:
    published = list_tables(store, history=history and table != "pages")
    if table not in (*published, *BUILT_IN_TABLES):
        raise CrawlbaseError(f"{store.name} has no table {table!r}; it has {', '.join([*published, *BUILT_IN_TABLES])}")
    if history and table in ("urls", "links", "changes"):
        raise CrawlbaseError(f"`{table}` has no history; only records tables and `pages` do")
    if since and since.tzinfo is None:
        since = since.replace(tzinfo=UTC)
    stream: Iterator[ArrowRows]
    has_crawl_rows = history or table in ("urls", "links", "pages")
    crawl_stores = store.list_crawl_stores() if has_crawl_rows else []
    if table == "changes":
        # A run that spans midnight writes its changes to the partition of its start date.
        days = [day for day in store.list_days("changes") if since and day < since.date() - timedelta(days=2)]
        after_id = get_first_id(days[-1] + timedelta(days=1)) - 1 if days else 0
        schema, stream = schemas.CHANGES, read_rows_after(store, "changes", after_id)
    elif table == "urls":
        schema, stream = schemas.URLS, map(read_url_table, crawl_stores)
    elif table == "links":
        schema, stream = _LINKS_SCHEMA, _iter_links(crawl_stores)
    elif table == "pages":
        # For a site without rules, a hold applies to this table.
        is_held = bool(store.cached_manifest.hold_issues) and not published
        docs = chain.from_iterable(
            crawl_store.iter_asset_batches("parsed_docs")
            if history
            else _iter_live_page_rows(crawl_store, "parsed_docs", as_published=is_held)
            for crawl_store in crawl_stores
        )
        schema, stream = (
            _PAGES_SCHEMA,
            (rows.filter(pc.invert(rows["noindex"])).select(_PAGES_SCHEMA.names) for rows in docs),
        )
    elif history:
        columns = published[table]
        schema = _build_history_table(columns, schemas.PROCESSED_OUTPUT.empty_table()).schema
        table_rows = (
            rows.filter((pc.field("table") == table) & pc.field("key").is_valid())
            for crawl_store in crawl_stores
            for rows in crawl_store.iter_asset_batches("processed_output")
        )
        stream = (_build_history_table(columns, rows) for rows in coalesce_batches(table_rows, 16 << 20))
    else:
        schema, stream = _open_current_table(store, table)
    if since:
        built_in_columns = schema.names if table in BUILT_IN_TABLES else schema.names[len(published[table]) :]
        column = next((name for name in _SINCE_COLUMNS if name in built_in_columns), None)
        if column is None:
            raise CrawlbaseError(f"`{table}` has no timestamp column for `since` to filter on")
        stream = (rows.filter(pc.field(column) >= since.astimezone(UTC)) for rows in stream)
    type_names = published.get(table) or dict.fromkeys(_JSON_COLUMNS.get(table, ()), "json")
    schema = pa.schema(annotate_field(field, type_names.get(field.name)) for field in schema)
    batches = (batch for rows in stream for batch in pa.table(rows).cast(schema).to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _open_current_table(store: SiteStore, table: str) -> tuple[pa.Schema, Iterator[ArrowRows]]:
    # Read schema and rows from one file handle, so that a concurrent publication cannot mix two versions.
    exit_stack = ExitStack()
    parquet = exit_stack.enter_context(store.open_parquet(get_current_table_path(table)))

    def iter_batches() -> Iterator[ArrowRows]:
        with exit_stack:
            yield from parquet.iter_batches()

    return parquet.schema_arrow, iter_batches()


def read_url_table(store: SiteStore) -> pa.Table:
    """Return the `urls` table, with state `ready` for URLs that became due after publication."""
    urls = store.read_table(get_current_table_path("urls"), schemas.URLS)
    due = pc.and_(
        pc.equal(urls["state"], "delayed"), pc.less_equal(urls["next_fetch"], build_timestamp_array([time.time()])[0])
    )
    return urls.set_column(1, schemas.URLS.field("state"), pc.if_else(pc.fill_null(due, False), "ready", urls["state"]))


def _iter_part_metadata(store: SiteStore, asset: str) -> Iterator[tuple[str, dict[bytes, bytes]]]:
    """Yield the parts of all shards, oldest first."""
    parts = [(path, crawl_store) for crawl_store in store.list_crawl_stores() for path in crawl_store.list_files(asset)]
    for path, crawl_store in sorted(parts, key=itemgetter(0)):
        with crawl_store.open_parquet(path) as parquet:
            yield path, parquet.metadata.metadata


def _add_historical_columns(store: SiteStore, published: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Return `published` plus the tables and columns that exist only in some partitions."""
    tables = {name: dict(columns) for name, columns in published.items()}
    for columns_json in dict.fromkeys(
        metadata.get(b"columns", b"{}") for _, metadata in _iter_part_metadata(store, "processed_output")
    ):
        for name, columns in json.loads(columns_json).items():
            known_columns = tables.setdefault(name, {})
            known_columns |= {
                field: type_name
                for field, type_name in columns.items()
                if field.lower() not in map(str.lower, known_columns)
            }
    return tables


def count_outdated_days(store: SiteStore, table: str) -> int:
    """Count the day partitions of `table` whose rules fingerprint differs from the latest partition's."""
    parts = list(_iter_part_metadata(store, "parsed_docs" if table == "pages" else "processed_output"))
    return len({path.rpartition("/")[0] for path, metadata in parts if metadata[b"rules"] != parts[-1][1][b"rules"]})


def _iter_live_page_rows(store: SiteStore, asset: str, *, as_published: bool = False) -> Iterator[pa.Table]:
    if as_published:
        from crawl_assets.publish import page_ledger  # Lazy: it imports the rule models, which is slow.

        pages = store.read_table(page_ledger.LEDGER_PATH, page_ledger.LEDGER_SCHEMA, ["body_id"])
    else:
        pages = store.read_table(get_current_table_path("urls"), schemas.URLS, ["live", "body_id"]).filter(
            pc.field("live")
        )
    yield from iter_body_rows(store, asset, pages["body_id"].to_pylist())


def iter_body_rows(store: SiteStore, asset: str, ids: Iterable[int]) -> Iterator[pa.Table]:
    """Yield the rows of `asset` that are derived from the bodies with `ids`."""
    for log_part, body_ids in group_ids_by_part(store, ids):
        try:
            with store.open_parquet(get_derived_path(asset, log_part)) as parquet:
                yield from read_rows_by_id(parquet, "body_id", body_ids)
        except FileNotFoundError:
            raise CrawlbaseError(f"{asset} is incomplete; `crawl run {store.site_name}` rebuilds it") from None


def _iter_links(stores: list[SiteStore]) -> Iterator[pa.Table]:
    """Yield links with a `verdict`: the page's refusal, else the URL's skip reason or `followed`, else `rules`."""
    path, columns = get_current_table_path("urls"), ["url", "state", "reason"]
    urls = pa.concat_tables(store.read_table(path, schemas.URLS, columns) for store in stores)
    outlinks = (rows for store in stores for rows in _iter_live_page_rows(store, "outlinks"))
    verdicts = pc.if_else(pc.equal(urls["state"], "skipped"), urls["reason"], "followed")
    for links in coalesce_batches(outlinks, max(urls.nbytes, 4 << 20)):
        url_verdicts = verdicts.take(pc.index_in(links["url"], urls["url"].combine_chunks()))
        yield links.select(_LINKS_SCHEMA.names[:-1]).append_column(
            "verdict", pc.coalesce(links["refusal"], url_verdicts, "rules")
        )


def _build_history_table(columns: dict[str, str], rows: pa.Table) -> pa.Table:
    table = build_typed_table(columns, rows["record"])
    return table.append_column("url", rows["url"]).append_column("fetched_at", rows["fetched_at"])
