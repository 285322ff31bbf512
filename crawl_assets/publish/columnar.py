"""Index-based joins: rows are matched once, then processed with NumPy on index arrays, where -1 means no match."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crawl_assets.storage.crawlbase import SiteStore

type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.int64]
type ArrowColumn = pa.Array | pa.ChunkedArray

# A column of records can exceed the 2 GB limit of `pa.string()`.
LARGE_STRING = pa.large_string()
_LARGE_TABLE_BYTES = 32 << 20


def read_state_table(store: SiteStore, path: str, schema: pa.Schema) -> pa.Table:
    """Read `path` with contiguous columns, since each `take` would otherwise concatenate the chunks again."""
    columns = store.read_table(path, schema).cast(schema).columns
    table = pa.table([columns.pop(0).combine_chunks() for _ in schema], schema=schema)
    release_unused_memory(table)
    return table


def release_unused_memory(table: pa.Table) -> None:
    """Release the allocator's free memory if `table` is large. It is too fragmented for the next step to reuse."""
    if table.nbytes > _LARGE_TABLE_BYTES:
        pa.default_memory_pool().release_unused()


def filter_by_table(rows: pa.Table, table_name: str) -> pa.Table:
    return filter_rows(rows, to_mask(pc.equal(rows["table"], table_name)))


def filter_rows(rows: pa.Table, mask: BoolArray) -> pa.Table:
    """Avoid the copy if `mask` selects every row, which is the common case."""
    return rows if mask.all() else rows.filter(mask)


def to_mask(column: ArrowColumn) -> BoolArray:
    return np.asarray(pc.fill_null(column, False), bool)


def find_indices(values: ArrowColumn, value_set: ArrowColumn) -> IndexArray:
    """Return the index of each value's first occurrence in `value_set`, or -1."""
    return np.asarray(pc.fill_null(pc.index_in(values, value_set), -1), np.int64)


def find_unique_indices(values: ArrowColumn, unique_values: ArrowColumn) -> IndexArray:
    """As `find_indices`, but without a hash table if the columns are equal, as they are after most runs."""
    return np.arange(len(values)) if values.equals(unique_values) else find_indices(values, unique_values)


def take_or_zero(values: NDArray[Any], indices: IndexArray) -> NDArray[Any]:
    """Return `values[indices]`, with zero or False where the index is -1."""
    result: NDArray[Any] = np.append(values, np.zeros(1, values.dtype))[indices]
    return result


def take_or_null(column: ArrowColumn, indices: IndexArray) -> ArrowColumn:
    """Return `column[indices]`, with null where the index is -1."""
    return column.take(pa.array(indices, mask=indices < 0))


def get_filled_mask(column: ArrowColumn) -> BoolArray:
    return to_mask(
        pc.greater(pc.list_value_length(column), 0) if pa.types.is_list(column.type) else pc.is_valid(column)
    )
