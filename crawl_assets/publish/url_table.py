"""Diffs and updates the published `urls` table."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from crawl_assets.publish.columnar import find_unique_indices
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import URLS
from crawl_assets.storage.temporary_parts import TemporaryPart

_ROWS_PER_BATCH = 20_000
URL_STATE_COLUMNS = ["request", "state", "reason"]


def iter_changed_urls(before: pa.Table, after: TemporaryPart) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `after` that are new or have a different state or reason. Becoming due is not a change."""
    with pq.ParquetFile(after.path) as parquet:
        changed = find_unique_indices(_build_state_keys(parquet.read(URL_STATE_COLUMNS)), _build_state_keys(before)) < 0
        del before
        for batch in parquet.iter_batches(_ROWS_PER_BATCH) if changed.any() else ():
            yield batch.filter(changed[: len(batch)]).cast(URLS)
            changed = changed[len(batch) :]


def mark_kicked(urls: pa.Table, requests: list[str], now: float) -> pa.Table:
    kicked = pc.is_in(urls["request"], pa.array(requests, pa.string()))
    for name, value in (("state", "ready"), ("reason", "kicked"), ("next_fetch", build_timestamp_array([now])[0])):
        urls = urls.set_column(urls.column_names.index(name), urls.field(name), pc.if_else(kicked, value, urls[name]))
    return urls


def _build_state_keys(urls: pa.Table) -> pa.Array:
    state = pc.replace_substring(urls["state"], "ready", "delayed")
    reason = pc.if_else(pc.equal(urls["reason"], "due"), "fetched", urls["reason"])
    return pc.binary_join_element_wise(urls["request"], state, reason, " ").combine_chunks()
