"""The `FileStore` that a lease holder uses.

It checks the lease before each write. Since there is no other writer, it caches listings and small files, which saves
most of a run's S3 requests.
"""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from crawl_assets.storage.file_store import SMALL_FILE_BYTES, FileStore

_MAX_CACHE_BYTES = 8 << 20


class LeasedFileStore:
    def __init__(self, file_store: FileStore, check_lease: Callable[[], None]) -> None:
        self._file_store, self._check_lease = file_store, check_lease
        self.location, self.work_directory = file_store.location, file_store.work_directory
        self._lock = threading.RLock()
        self._listing_cache: dict[str, dict[str, int]] = {}
        self._content_cache: dict[str, bytes] = {}
        self._written_sizes: dict[str, int] = {}

    def read(self, path: str) -> tuple[bytes, str] | None:
        return self._file_store.read(path)

    def compare_and_swap(self, path: str, content: bytes, version: str | None) -> str | None:
        return self._file_store.compare_and_swap(path, content, version)

    def list_directories(self, directory: str) -> list[str]:
        return self._file_store.list_directories(directory)

    def open(self, path: str, *, snapshot: bool = False) -> pa.NativeFile:
        with self._lock:
            if (content := self._content_cache.get(path)) is None:
                if path not in self._listing_cache.get(path.rpartition("/")[0], [path]):
                    raise FileNotFoundError(f"{self.location}/{path}")
                file = self._file_store.open(path, snapshot=snapshot)
                if file.size() > SMALL_FILE_BYTES:
                    return file
                with file:
                    content = file.read()
            self._cache_content(path, content)
            return pa.BufferReader(content)

    def list_files(self, directory: str) -> dict[str, int]:
        with self._lock:
            if directory not in self._listing_cache:
                self._listing_cache[directory] = self._file_store.list_files(directory)
            return dict(sorted(self._listing_cache[directory].items()))

    def put(self, local_path: Path, path: str) -> None:
        size = local_path.stat().st_size
        content = local_path.read_bytes() if size <= SMALL_FILE_BYTES else None
        self._check_lease()
        self._file_store.put(local_path, path)
        self._update_caches(path, size, content)

    def move(self, targets: dict[str, str]) -> None:
        # No lease check: a new holder performs the same moves first, which removes their sources.
        self._file_store.move(targets)
        with self._lock:
            for source, target in targets.items():
                if source in self._written_sizes:
                    self._update_caches(target, self._written_sizes[source], self._content_cache.get(source))
                    self._update_caches(source, None, None)
                else:
                    self._listing_cache.clear()
                    self._content_cache.clear()

    def delete(self, paths: Iterable[str]) -> None:
        if paths := list(paths):
            self._check_lease()
            self._file_store.delete(paths)
            for path in paths:
                self._update_caches(path, None, None)

    def remove_empty_directories(self, directory: str) -> None:
        self._file_store.remove_empty_directories(directory)

    def _update_caches(self, path: str, size: int | None, content: bytes | None) -> None:
        with self._lock:
            listings = [sizes for directory, sizes in self._listing_cache.items() if path.startswith(f"{directory}/")]
            for sizes in (self._written_sizes, *listings):
                if size is None:
                    sizes.pop(path, None)
                else:
                    sizes[path] = size
            self._cache_content(path, content)

    def _cache_content(self, path: str, content: bytes | None) -> None:
        self._content_cache.pop(path, None)
        if content is not None:
            self._content_cache[path] = content
            while sum(map(len, self._content_cache.values())) > _MAX_CACHE_BYTES:
                del self._content_cache[next(iter(self._content_cache))]
