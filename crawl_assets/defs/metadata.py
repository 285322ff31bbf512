"""What the UI shows of a partition."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import dagster as dg
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from crawl_assets.core.errors import DamagedFile
from crawl_assets.defs.run_progress import FETCH_STATE_LABEL, build_fetch_state
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path, get_partition_directory
from crawl_assets.storage.manifest import SiteManifest

_PREVIEW_ROWS, _PREVIEW_CHARACTERS = 5, 120
_HIDDEN_COLUMNS = ("body", "headers")
_RECORD_COLUMNS = {
    "processed_output": ["table", "record", "url", "dropped"],
    "changes": ["table", "change", "before", "after", "url"],
}
"""The columns that are read for a preview, of the assets that store records as JSON."""
# Rows without a published record are skipped, so more are read than shown.
_SCANNED_RECORD_ROWS = 25


def build_column_schema(schema: pa.Schema) -> dg.TableSchema:
    descriptions = [(field.metadata or {}).get(b"description", b"").decode() or None for field in schema]
    return dg.TableSchema(
        [
            dg.TableColumn(field.name, str(field.type), description)
            for field, description in zip(schema, descriptions, strict=True)
        ]
    )


def build_partition_metadata(store: SiteStore, asset: str, day: date, schema: pa.Schema) -> dict[str, Any]:
    sizes = store.list_files(get_partition_directory(asset, day))
    names = [name for name in schema.names if name not in _HIDDEN_COLUMNS]
    row_count = 0
    rows: list[dict[str, Any]] = []
    for path in reversed(sizes):
        with store.open_parquet(path) as parquet:
            row_count += parquet.metadata.num_rows
            if not rows:
                rows = _read_records(parquet, asset) if asset in _RECORD_COLUMNS else read_preview_rows(parquet, names)
    metadata = {
        "dagster/partition_row_count": row_count,
        "bytes": sum(sizes.values()),
        "path": dg.MetadataValue.path(store.get_location(get_partition_directory(asset, day))),
    }
    if rows:
        metadata["preview"] = build_preview(rows, dict.fromkeys(name for row in rows for name in row))
    return metadata


def read_preview_rows(
    parquet: pq.ParquetFile, names: Sequence[str] | None = None, row_count: int = _PREVIEW_ROWS
) -> list[dict[str, Any]]:
    if not parquet.metadata.num_rows:
        return []
    rows: list[dict[str, Any]] = next(parquet.iter_batches(row_count, [0], names, use_threads=False)).to_pylist()
    return rows


def _read_records(parquet: pq.ParquetFile, asset: str) -> list[dict[str, Any]]:
    """Return the first records, with a column for each of their fields."""
    records = []
    for row in read_preview_rows(parquet, _RECORD_COLUMNS[asset], _SCANNED_RECORD_ROWS):
        if row["table"] and not row.get("dropped"):
            labels = {name: row[name] for name in ("table", "change") if name in row}
            fields = orjson.loads(row.get("record") or row.get("after") or row.get("before") or "{}")
            fields = {f"record.{name}" if name in labels else name: value for name, value in fields.items()}
            records.append(labels | fields | {"url": row["url"]})
            if len(records) == _PREVIEW_ROWS:
                break
    return records


def build_preview(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dg.TableMetadataValue:
    """A table, unlike Markdown, shows a page's text as text."""
    columns = [dg.TableColumn(name) for name in names]
    records = [dg.TableRecord({column.name: _format_cell(row.get(column.name)) for column in columns}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _format_cell(value: object) -> str | float | None:
    # The UI parses cells as JSON in JavaScript, which has no NaN and rounds larger integers.
    if value is None or (isinstance(value, int | float) and abs(value) < 2**53):
        return value
    return str(value)[:_PREVIEW_CHARACTERS]


def build_table_row_counts(manifest: SiteManifest) -> dict[str, Any]:
    """Return the row count of each of the site's published tables, and their sum as `dagster/row_count`."""
    row_counts = {f"{name} rows": table["rows"] for name, table in manifest.tables.items()}
    return {"dagster/row_count": sum(row_counts.values()), **row_counts} if row_counts else {}


def _build_published_metadata(store: SiteStore, partition_metadata: Mapping[str, Any]) -> dict[str, Any]:
    metadata = build_table_row_counts(store.cached_manifest)
    # On a day without a change, the partition has no record to show.
    if "preview" not in partition_metadata and (table := next(iter(store.cached_manifest.tables), None)):
        # Users may modify this file, and `changes` replaces it.
        with suppress(FileNotFoundError, DamagedFile), store.open_parquet(get_current_table_path(table)) as parquet:
            metadata[f"current {table}"] = build_preview(read_preview_rows(parquet), parquet.schema_arrow.names)
    return metadata


def build_run_metadata(site_context: SiteContext, asset: str, partition_metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Counts of this run, which the UI plots over time."""
    report, stats = site_context.report, site_context.report.stats
    match asset if site_context.lease else None:
        case "fetched_pages":
            outcomes = {
                name: stats.outcome_counts[name] for name in ("new", "unchanged", "redirect", "gone", "skipped")
            }
            limit = {"cut short by": stats.stop_reason} if stats.stop_reason else {}
            state = {FETCH_STATE_LABEL: dg.MetadataValue.json(build_fetch_state(site_context))}
            return {"requests": stats.request_count, **outcomes, "failed": stats.failed_count, **limit, **state}
        case "processed_output":
            return _build_published_metadata(site_context.store, partition_metadata)
        case "changes":
            change_counts = {change: report.change_counts[change] for change in ("added", "changed", "removed")}
            return change_counts | _build_published_metadata(site_context.store, partition_metadata)
        case "crawl_db":
            states = ("ready", "delayed", "buried", "gone", "redirected", "skipped")
            return {"live": report.summary["live"]} | {name: report.summary["states"].get(name, 0) for name in states}
    return {}
