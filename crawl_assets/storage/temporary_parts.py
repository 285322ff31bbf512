"""Local Parquet files that are written completely before they are stored."""

import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from crawl_assets.storage.file_store import compute_file_digest
from crawl_assets.storage.parquet import ArrowRows, write_parquet


class TemporaryPart(NamedTuple):
    path: Path
    row_count: int

    def compute_digest(self) -> str:
        with pa.OSFile(str(self.path)) as file:
            return compute_file_digest(file)

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.path) as parquet:
            for group in range(parquet.num_row_groups):
                yield from parquet.read_row_group(group, use_threads=False).to_batches()


class TemporaryParts:
    """A run's temporary directory. Creating one removes the directories left by killed runs."""

    def __init__(self, work_directory: Path) -> None:
        parent = work_directory / "drafts"
        parent.mkdir(parents=True, exist_ok=True)
        for directory in parent.iterdir():
            with suppress(OSError):
                _remove_directory(directory, _lock_directory(directory))
        self.directory, self._lock_descriptor = _create_locked_directory(parent)
        self._part_numbers = itertools.count()

    def write_part(self, schema: pa.Schema, stream: Iterable[ArrowRows]) -> TemporaryPart:
        path = self.directory / f"{next(self._part_numbers)}.parquet"
        return TemporaryPart(path, write_parquet(path, schema, stream))

    def close(self) -> None:
        _remove_directory(self.directory, self._lock_descriptor)


def _create_locked_directory(parent: Path) -> tuple[Path, int]:
    while True:
        directory = Path(tempfile.mkdtemp(dir=parent))
        # Another run can remove the directory until it is locked.
        with suppress(FileNotFoundError, BlockingIOError):
            lock_descriptor = _lock_directory(directory)
            if directory.exists():
                return directory, lock_descriptor
            os.close(lock_descriptor)


def _remove_directory(directory: Path, lock_descriptor: int) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    os.close(lock_descriptor)


def _lock_directory(directory: Path) -> int:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
