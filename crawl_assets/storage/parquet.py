"""Parquet encoding and Arrow conversions."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

type ArrowRows = pa.Table | pa.RecordBatch

# Small enough that reading one stored body is cheap.
ROW_GROUP_BYTES = 4 << 20
# Values in these text columns rarely repeat. For them, as for numbers, a dictionary costs both time and space.
_HIGH_CARDINALITY_COLUMNS = frozenset(
    """text structured values record before after diff headers request url base_url key title body_hash stored_hash
    meaning""".split()  # noqa: SIM905
)


def write_parquet(path: Path, schema: pa.Schema, stream: Iterable[ArrowRows]) -> int:
    """Write `stream` to `path` incrementally. Return the row count."""
    row_count = 0
    pending_write: Future[None] | None = None
    writer = pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level=1,
        write_page_checksum=True,
        use_dictionary=_select_dictionary_columns(schema),
        write_statistics=[field.name for field in schema if pa.types.is_primitive(field.type)],
    )
    with writer, ThreadPoolExecutor(1, "parquet") as executor:
        for table in coalesce_batches(stream, ROW_GROUP_BYTES):
            if pending_write:
                pending_write.result()
            row_count += len(table)
            if group_count := table.nbytes // ROW_GROUP_BYTES:  # Encode while the next table is produced.
                pending_write = executor.submit(writer.write_table, table, -(-len(table) // group_count))
            else:
                writer.write_table(table, len(table))
        if pending_write:
            pending_write.result()
    return row_count


def _select_dictionary_columns(schema: pa.Schema) -> list[str]:
    is_link_table = "source" in schema.names  # Many links have the same `url`.
    return [
        field.name
        for field in schema
        if field.type in (pa.string(), pa.large_string())
        and (field.name not in _HIGH_CARDINALITY_COLUMNS or (is_link_table and field.name == "url"))
    ]


def coalesce_batches(stream: Iterable[ArrowRows], min_bytes: int) -> Iterator[pa.Table]:
    """Concatenate `stream` into tables of at least `min_bytes`, except for the last."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    for chunk in stream:
        if len(chunk):
            pending += chunk.to_batches() if isinstance(chunk, pa.Table) else [chunk]
            pending_bytes += chunk.nbytes
        if pending_bytes >= min_bytes:
            yield pa.Table.from_batches(pending)
            pending, pending_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def build_table(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> pa.Table:
    """Build a table from tuples in the column order of `schema`."""
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def add_missing_columns(rows: pa.Table, schema: pa.Schema, columns: Sequence[str] | None = None) -> pa.Table:
    """Append nulls for the columns that were added to `schema` after `rows` were stored. Also takes a record batch."""
    stored_names = set(rows.column_names)
    for name in columns or schema.names:
        if name not in stored_names:
            rows = rows.append_column(schema.field(name), pa.nulls(len(rows), schema.field(name).type))
    return rows


def build_timestamp_array(seconds: Sequence[float | None] | NDArray[np.float64]) -> pa.Array:
    microseconds = np.rint(np.array(seconds, float) * 1e6)  # None becomes NaN.
    return pa.array(
        np.nan_to_num(microseconds).astype(np.int64), pa.timestamp("us", "UTC"), mask=np.isnan(microseconds)
    )
