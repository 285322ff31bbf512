"""Detection of missing ids in a log. Each day's ids are contiguous from that day's first id."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from crawl_assets.storage.ids import get_first_id, get_id_day


class IdRange(NamedTuple):
    first: int
    last: int

    def __str__(self) -> str:
        return f"id {self.first}" if self.first == self.last else f"ids {self.first} to {self.last}"


def compute_id_ranges(ids: pa.ChunkedArray) -> list[IdRange]:
    values = ids.to_numpy()
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    return [IdRange(int(run[0]), int(run[-1])) for run in runs if len(run)]


def find_gaps(present_ranges: Iterable[IdRange], end_ids: Iterable[int]) -> Iterator[IdRange]:
    """Yield the id ranges missing from `present_ranges`. `end_ids` are ids that the log is known to have reached."""
    # An empty sentinel range after each end id makes a missing tail an ordinary gap.
    id_ranges = sorted([*present_ranges, *(IdRange(end_id + 1, end_id) for end_id in end_ids if end_id)])
    for day, day_ranges in groupby(id_ranges, lambda id_range: get_id_day(id_range.first)):
        expected_id = get_first_id(day)
        for id_range in day_ranges:
            if id_range.first > expected_id:
                yield IdRange(expected_id, id_range.first - 1)
            expected_id = max(expected_id, id_range.last + 1)
