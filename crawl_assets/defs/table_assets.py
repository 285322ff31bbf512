"""The `tables/TABLE` assets. They have no op: a site's run reports a materialization when it changes a table."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg
import pyarrow.compute as pc

from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.defs.metadata import build_preview, build_table_row_counts, read_preview_rows
from crawl_assets.defs.partitions import build_partition_key
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.query.table_statistics import build_site_statistics, update_table_statistics
from crawl_assets.query.table_union import SITE_COLUMN, rename_reserved_fields
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.manifest import SiteManifest

TABLES_KEY = "tables"


def build_table_specs(project: ProjectResource, tables: Iterable[str], io_manager_key: str) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            project.get_asset_key(TABLES_KEY, table),
            deps=[project.get_asset_key("changes")],
            description=f"The current rows of `{table}` from every site that has it, with a `site` column.",
            group_name="crawl",
            kinds={"parquet"},
        ).with_io_manager_key(io_manager_key)
        for table in tables
    ]


def build_table_events(
    context: dg.AssetExecutionContext, project: ProjectResource, site_context: SiteContext, previous: SiteManifest
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    """Yield an event for each table that the site has changed since the manifest `previous`."""
    if not site_context.lease or site_context.store.shard:
        return
    store = site_context.store
    manifest = store.cached_manifest
    for table in _list_changed_tables(store, previous):
        metadata: dict[str, Any] = {"site": store.name}
        try:
            metadata |= _build_table_metadata(site_context, table)
        except (CrawlbaseError, OSError) as error:
            # The change is committed, so a retry would not report it.
            context.log.warning(f"the metadata of table {table} is incomplete: {error}")
        yield dg.AssetMaterialization(project.get_asset_key(TABLES_KEY, table), metadata=metadata)
    # `processed_output` is materialized before the publication, with the previous row counts.
    if (row_counts := build_table_row_counts(manifest)) != build_table_row_counts(previous):
        partition = build_partition_key(site_context.today, store.name)
        key = project.get_asset_key("processed_output")
        yield dg.AssetObservation(key, partition=partition, metadata=row_counts)


def _list_changed_tables(store: SiteStore, previous: SiteManifest) -> list[str]:
    manifest = store.cached_manifest
    tables = manifest.tables.keys() | previous.tables.keys()
    # An empty table can be added, dropped or given other columns without a row in the journal.
    changed_tables = {table for table in tables if manifest.tables.get(table) != previous.tables.get(table)}
    if manifest.last_change_id != previous.last_change_id and changed_tables != tables:
        # A publication writes one part, the last of its day.
        with store.open_parquet(store.list_parts("changes", get_id_day(manifest.last_change_id))[-1]) as parquet:
            journal = parquet.read(["id", "table"], use_threads=False)
        is_new = pc.greater(journal["id"], previous.last_change_id)
        changed_tables |= tables.intersection(pc.unique(journal["table"].filter(is_new)).to_pylist())
    return sorted(changed_tables)


def _build_table_metadata(site_context: SiteContext, table: str) -> dict[str, Any]:
    store, site_statistics = site_context.store, None
    metadata: dict[str, Any] = {}
    if table in store.cached_manifest.tables:
        with store.open_parquet(get_current_table_path(table)) as parquet:
            schema, rows = parquet.schema_arrow, read_preview_rows(parquet)
            site_statistics = build_site_statistics(parquet.metadata.num_rows, schema)
        names = [SITE_COLUMN, *rename_reserved_fields(schema.names)]
        metadata["preview"] = build_preview(
            [dict(zip(names, (store.name, *row.values()), strict=True)) for row in rows], names
        )
    statistics = update_table_statistics(site_context.run_context.project.crawlbase, table, store.name, site_statistics)
    columns = [dg.TableColumn(name, type_name) for name, type_name in statistics.column_types.items()]
    return metadata | {
        "dagster/row_count": statistics.row_count,
        "dagster/column_schema": dg.TableSchema(columns),
        "sites": statistics.site_count,
        # Text, since the UI would plot the counts of different sites as one series.
        "rows of this site": f"{site_statistics['rows'] if site_statistics else 0:,}",
    }
