"""Lookup by id in the fetch log and in the assets derived from it.

A log part is named after its first id, and each part derived from it has the same name.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from crawl_assets.storage.crawlbase import SiteStore, get_part_name
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.manifest import SiteManifest


def parse_first_id(path: str) -> int:
    """Return the first id of a log part or write-ahead log segment."""
    return int(get_part_name(path).partition("-")[0])


def filter_committed_segments(paths: Iterable[str], manifest: SiteManifest) -> list[str]:
    """Filter `paths` in wal/ to the committed segments. The others remain from failed commits."""
    return [
        path
        for path in paths
        if path.endswith(f"-{manifest.wal_token}.parquet") and parse_first_id(path) <= manifest.last_fetch_id
    ]


def group_ids_by_part(store: SiteStore, ids: Iterable[int]) -> Iterator[tuple[str, list[int]]]:
    """Yield the path of each log part that contains some of `ids`, with those ids, in order."""
    for day, group in groupby(sorted(ids), get_id_day):
        paths = store.list_parts("fetched_pages", day)
        first_ids = [int(get_part_name(path)) for path in paths]
        for index, part_ids in groupby(group, partial(bisect_right, first_ids)):
            if index:
                yield paths[index - 1], list(part_ids)


def read_rows_by_id(
    parquet: pq.ParquetFile, column: str, ids: Sequence[int], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Yield the rows whose `column` is in the sorted `ids`, skipping row groups by their statistics."""
    column_index = parquet.schema.names.index(column)
    for group in range(parquet.num_row_groups):
        statistics = parquet.metadata.row_group(group).column(column_index).statistics
        if group_ids := ids[bisect_left(ids, statistics.min) : bisect_right(ids, statistics.max)]:
            table = parquet.read_row_group(group, columns, use_threads=False)
            yield table.filter(pc.is_in(table[column], pa.array(group_ids, pa.int64())))


def read_fetches(store: SiteStore, ids: Iterable[int], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    for path, part_ids in group_ids_by_part(store, ids):
        with store.open_parquet(path) as parquet:
            yield from read_rows_by_id(parquet, "id", part_ids, columns)


def read_rows_after(
    store: SiteStore, asset: str, after_id: int, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `asset` (`fetched_pages` or `changes`) whose id is greater than `after_id`."""
    days = [day for day in store.list_days(asset) if not after_id or day >= get_id_day(after_id)]
    paths = [path for day in days for path in store.list_parts(asset, day)]
    start = bisect_right([int(get_part_name(path)) for path in paths], after_id + 1)
    for path in paths[max(start - 1, 0) :]:
        for batch in store.iter_batches(path, columns):
            if len(rows := batch.filter(pc.greater(batch["id"], after_id))):
                yield rows
