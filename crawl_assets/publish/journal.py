"""Assigns ids and timestamps to changes as they are appended to the journal."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import CHANGES

PENDING_CHANGES_SCHEMA = pa.schema([field for field in CHANGES if field.name not in ("id", "at")])


def assign_ids(
    tables: Iterable[pa.Table], first_id: int, published_at: float, change_counts: Counter[str]
) -> Iterator[pa.Table]:
    """Yield `tables` with the `id` and `at` columns added, and count their rows by change type in `change_counts`."""
    for table in tables:
        ids = pa.array(np.arange(first_id, first_id + len(table)))
        first_id += len(table)
        change_counts.update({row["values"]: row["counts"] for row in pc.value_counts(table["change"]).to_pylist()})
        yield pa.table(
            [ids, *table.columns, pa.repeat(build_timestamp_array([published_at])[0], len(table))], schema=CHANGES
        )
