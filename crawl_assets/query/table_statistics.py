"""A table's row count and columns across all sites, cached so that a run does not read every site's manifest."""

from contextlib import suppress
from typing import NamedTuple, TypedDict

import orjson
import pyarrow as pa

from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.query.table_union import SITE_COLUMN, map_sites, order_columns, rename_reserved_fields
from crawl_assets.storage.crawlbase import Crawlbase, SiteStore, get_current_table_path


class SiteStatistics(TypedDict):
    rows: int
    columns: dict[str, str]


class TableStatistics(NamedTuple):
    row_count: int
    site_count: int
    column_types: dict[str, str]


def build_site_statistics(row_count: int, schema: pa.Schema) -> SiteStatistics:
    return SiteStatistics(rows=row_count, columns={field.name: str(field.type) for field in schema})


def update_table_statistics(
    crawlbase: Crawlbase, table: str, site: str, site_statistics: SiteStatistics | None
) -> TableStatistics:
    """Replace the cached entry of `site` (None: it no longer has `table`), and return the totals of all sites."""
    # Not in a directory, which would be listed as a site.
    path, file_store = f"statistics.{table}.json", crawlbase.file_store
    while True:
        stored = file_store.read(path)
        entries = _decode_entries(stored[0]) if stored else None
        is_cached = entries is not None
        if entries is None:
            entries = map_sites(crawlbase, lambda store: _read_site_statistics(store, table))
        previous_entry = entries.pop(site, None)
        if site_statistics:
            entries[site] = site_statistics
        is_current = is_cached and previous_entry == site_statistics
        if is_current or file_store.compare_and_swap(path, orjson.dumps(entries), stored[1] if stored else None):
            break
    # A user removes a site's data by deleting its directory, which does not update the cache.
    current_entries = [entries[name] for name in crawlbase.list_site_names() if name in entries]
    types: dict[str, str] = {}
    for entry in current_entries:
        types |= entry["columns"]
    types = {name: types[name] for name in order_columns(types)}
    column_types = {SITE_COLUMN: "string"} | dict(zip(rename_reserved_fields(list(types)), types.values(), strict=True))
    return TableStatistics(sum(entry["rows"] for entry in current_entries), len(current_entries), column_types)


def _decode_entries(content: bytes) -> dict[str, SiteStatistics] | None:
    with suppress(ValueError):
        if isinstance(entries := orjson.loads(content), dict):
            return entries
    return None


def _read_site_statistics(store: SiteStore, table: str) -> SiteStatistics | None:
    with suppress(CrawlbaseError, OSError):  # A damaged site must not fail another site's run.
        if table in store.read_manifest().tables:
            with store.open_parquet(get_current_table_path(table)) as parquet:
                return build_site_statistics(parquet.metadata.num_rows, parquet.schema_arrow)
    return None
