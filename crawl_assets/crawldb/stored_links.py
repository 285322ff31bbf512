"""Links in their snapshot form: the row indexes of their targets.

They stay in that form until the page is parsed again. Most runs follow few links, and converting millions to references
and back would take a sixth of such a run.
"""

from array import array
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from crawl_assets.crawldb.url_record import UrlRecord

ROW_INDEX_TYPE = pa.int32()


class LinkColumn:
    """The links of one batch of rows. `url_records` are those of the whole snapshot."""

    def __init__(self, column: pa.ListArray, url_records: list[UrlRecord]) -> None:
        self.url_records = url_records
        self.targets, self.offsets = memoryview(column.values.to_numpy()), memoryview(column.offsets.to_numpy())


class StoredLinks:
    __slots__ = ("column", "index")

    def __init__(self, column: LinkColumn, index: int) -> None:
        self.column, self.index = column, index

    def get_target_rows(self) -> memoryview:
        column, index = self.column, self.index
        return column.targets[column.offsets[index] : column.offsets[index + 1]]

    def __iter__(self) -> Iterator[UrlRecord]:
        return map(self.column.url_records.__getitem__, self.get_target_rows())

    def __len__(self) -> int:
        return self.column.offsets[self.index + 1] - self.column.offsets[self.index]

    def __contains__(self, url_record: object) -> bool:
        return any(link is url_record for link in self)


def deserialize_links(column: pa.ListArray, url_records: list[UrlRecord]) -> list[StoredLinks]:
    return list(map(partial(StoredLinks, LinkColumn(column, url_records)), _get_indexes(len(column))))


@lru_cache(1)
def _get_indexes(count: int) -> list[int]:
    """Cached so that all batches share the same int objects."""
    return list(range(count))


def serialize_links(links: list[Collection[UrlRecord]], *, rows_have_moved: bool) -> pa.ListArray:
    """Requires `row_index` to be set on every link target."""
    rows = [
        page_links.get_target_rows()
        if type(page_links) is StoredLinks and not rows_have_moved
        else array("i", [link.row_index for link in page_links])
        for page_links in links
    ]
    offsets = pa.array(accumulate(map(len, rows), initial=0), ROW_INDEX_TYPE)
    return pa.ListArray.from_arrays(offsets, pa.array(np.frombuffer(b"".join(rows), np.int32)))
