"""The IO manager: every asset is Parquet in the crawlbase, at SITE/ASSET/day=DAY/."""

import sys
from collections.abc import Iterable
from contextlib import closing
from datetime import date
from itertools import chain
from typing import Any

import dagster as dg
import pyarrow as pa

from crawl_assets.defs.metadata import build_column_schema, build_partition_metadata
from crawl_assets.defs.partitions import parse_partition_key, parse_partition_keys
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.defs.resources import AssetOutput, convert_errors
from crawl_assets.defs.table_assets import TABLES_KEY
from crawl_assets.query.data_frames import to_data_frame
from crawl_assets.query.table_union import stream_table_union
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.parquet import add_missing_columns
from crawl_assets.storage.partitions import PartitionOutput, PartitionPart, PartitionReader
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets.storage.temporary_parts import TemporaryParts

# Directories of every site that a user's asset must not write to.
_RESERVED_NAMES = ("current", "state", "staging", "wal", "marks", "damaged", *ASSET_SCHEMAS)


class ParquetIOManager(dg.IOManager):
    """Stores an Arrow stream, an Arrow table or a DataFrame.

    Loads an Arrow stream, unless the input is annotated as a table, a DataFrame or a `PartitionReader`.
    """

    def __init__(self, project: ProjectResource) -> None:
        self._project = project

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        asset = self._project.get_asset_name(context.asset_key)
        if isinstance(obj, AssetOutput):
            with convert_errors(parse_partition_keys(context.asset_partition_keys)[0]):
                obj.parts.save(asset)
                obj.record_metadata()
        elif obj is not None:
            with convert_errors():
                self._replace_partition(context, asset, obj)

    def _replace_partition(self, context: dg.OutputContext, asset: str, obj: Any) -> None:
        """For a user's own asset."""
        partitions = self._list_partitions(context)
        if len(partitions) != 1 or asset in _RESERVED_NAMES:
            raise dg.Failure(f"{asset} must have a name of its own, and be materialized one day and site at a time")
        [(store, day)] = partitions
        if _is_data_frame_type(type(obj)):
            obj = pa.Table.from_pandas(obj, preserve_index=None if any(obj.index.names) else False)
        if not isinstance(obj, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
            raise dg.Failure(
                f"{asset} returned a {type(obj).__name__}; return a DataFrame, or an Arrow table or reader"
            )
        rows = obj if isinstance(obj, pa.RecordBatchReader) else [obj]
        with closing(TemporaryParts(store.file_store.work_directory)) as temporary_parts:
            PartitionOutput(obj.schema, [PartitionPart(store, day, "data", rows)], temporary_parts).save(asset)
        columns = {"dagster/column_schema": build_column_schema(obj.schema)}
        context.add_output_metadata(build_partition_metadata(store, asset, day, obj.schema) | columns)

    def load_input(self, context: dg.InputContext) -> Any:
        asset = self._project.get_asset_name(context.asset_key)
        if (annotation := context.dagster_type.typing_type) is PartitionReader:
            site, days = parse_partition_keys(context.asset_partition_keys)
            return PartitionReader(self._project.open_project().crawlbase.get_site_store(site), asset, days)
        with convert_errors():
            if asset.startswith(f"{TABLES_KEY}/") and not context.has_asset_partitions:
                reader = stream_table_union(self._project.open_project().crawlbase, context.asset_key.path[-1])
            else:
                reader = self._stream_partitions(context, asset)
            if _is_data_frame_type(annotation):
                return to_data_frame(reader.read_all())
            return reader.read_all() if annotation is pa.Table else reader

    def _stream_partitions(self, context: dg.InputContext, asset: str) -> pa.RecordBatchReader:
        # A partition that was never materialized is empty.
        batches: Iterable[pa.RecordBatch] = (
            batch
            for store, day in self._list_partitions(context)
            for batch in PartitionReader(store, asset, [day]).read_batches()
        )
        schema = ASSET_SCHEMAS.get(asset)
        if schema is None:
            first = next(iter(batches), None)
            schema, batches = (pa.schema([]), []) if first is None else (first.schema, chain([first], batches))
        else:
            batches = (add_missing_columns(batch, schema) for batch in batches)
        return pa.RecordBatchReader.from_batches(schema, batches)

    def _list_partitions(self, context: dg.InputContext | dg.OutputContext) -> list[tuple[SiteStore, date]]:
        keys = context.asset_partition_keys if context.has_asset_partitions else [""]
        if not all("|" in key for key in keys):
            raise dg.Failure("this IO manager stores assets with `partitions_def=crawl_assets.definitions.partitions`")
        crawlbase = self._project.open_project().crawlbase
        return [(crawlbase.get_site_store(site), day) for day, site in sorted(map(parse_partition_key, keys))]


def _is_data_frame_type(kind: object) -> bool:
    pandas = sys.modules.get("pandas")  # It is already imported if a DataFrame is involved.
    return pandas is not None and isinstance(kind, type) and issubclass(kind, pandas.DataFrame)
