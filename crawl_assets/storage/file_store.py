"""The `FileStore` protocol, and its implementation for a local file system."""

import fcntl
import os
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import xxhash

from crawl_assets.core.errors import CrawlbaseError, SiteBusy

SMALL_FILE_BYTES = 1 << 20
"""Files up to this size are read in one request, cached during a run, and appended to by the next run."""
_LOCK_TIMEOUT_SECONDS = 30
MAX_SWAP_ATTEMPTS = 25
_MAX_SWAP_BACKOFF_SECONDS = 0.5


class FileStore(Protocol):
    """Paths are relative to the crawlbase and use forward slashes."""

    location: str
    """The absolute path or URL of the root, for messages."""
    work_directory: Path
    """A local directory for temporary parts and host locks."""

    def read(self, path: str) -> tuple[bytes, str] | None:
        """Return the content and version of a small file, or None if it does not exist."""

    def compare_and_swap(self, path: str, content: bytes, version: str | None) -> str | None:
        """Write the file if it is at `version` (None: absent). Return the new version, or None on conflict."""

    def open(self, path: str, *, snapshot: bool = False) -> pa.NativeFile:
        """Raise FileNotFoundError if absent. With `snapshot`, the file stays readable after it is replaced."""

    def put(self, local_path: Path, path: str) -> None:
        """Move the local file `local_path` to `path` atomically."""

    def move(self, targets: dict[str, str]) -> None:
        """Move each source to its target atomically. A missing source is ignored, since it was already moved."""

    def delete(self, paths: Iterable[str]) -> None: ...

    def remove_empty_directories(self, directory: str) -> None:
        """Remove the empty directories in `directory`, including itself."""

    def list_files(self, directory: str) -> dict[str, int]:
        """Return the size of every file under `directory`, recursively, sorted by path."""

    def list_directories(self, directory: str) -> list[str]:
        """Return the sorted names of the direct subdirectories of `directory`."""


def iter_swap_attempts(location: str) -> Iterator[int]:
    """Yield once per attempt of a compare-and-swap loop, with backoff. Raise CrawlbaseError after the last."""
    for attempt_index in range(MAX_SWAP_ATTEMPTS):
        yield attempt_index
        time.sleep(random.uniform(0, min(0.002 * 2**attempt_index, _MAX_SWAP_BACKOFF_SECONDS)))
    raise CrawlbaseError(
        f"cannot write {location}: {MAX_SWAP_ATTEMPTS} consecutive conditional writes were refused; "
        "an S3 server must support If-Match and If-None-Match on PutObject, and not answer 412 when they hold"
    )


def compute_file_digest(file: pa.NativeFile) -> str:
    hasher = xxhash.xxh3_64()
    while chunk := file.read(1 << 20):
        hasher.update(chunk)
    return hasher.hexdigest()


class LocalFileStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self.location = str(self._root)
        # On the same file system, so that `put` is a rename.
        self.work_directory = self._root / ".work"

    def read(self, path: str) -> tuple[bytes, str] | None:
        try:
            content = (self._root / path).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None
        return content, content.decode("latin-1")

    def compare_and_swap(self, path: str, content: bytes, version: str | None) -> str | None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        directory_descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            _lock_directory(directory_descriptor, target)
            current = self.read(path)
            if (current and current[1]) != version:
                return None
            temporary_path = target.with_name(f".{target.name}.new")
            try:
                temporary_path.write_bytes(content)
                self.put(temporary_path, path)
            finally:
                temporary_path.unlink(missing_ok=True)
        finally:
            os.close(directory_descriptor)
        return content.decode("latin-1")

    def open(self, path: str, *, snapshot: bool = False) -> pa.NativeFile:
        return pa.OSFile(str(self._root / path))

    def put(self, local_path: Path, path: str) -> None:
        _fsync_path(local_path)
        self._rename_file(local_path, path)

    def move(self, targets: dict[str, str]) -> None:
        for source, target in targets.items():
            with suppress(FileNotFoundError):
                self._rename_file(self._root / source, target)

    def _rename_file(self, source: Path, path: str) -> None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        _fsync_path(target.parent)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)

    def remove_empty_directories(self, directory: str) -> None:
        for path, _, _ in os.walk(self._root / directory, topdown=False):
            with suppress(OSError):
                Path(path).rmdir()

    def list_files(self, directory: str) -> dict[str, int]:
        sizes = {}
        for path in sorted((self._root / directory).rglob("[!.]*")):
            try:
                if not path.is_dir():
                    sizes[path.relative_to(self._root).as_posix()] = path.stat().st_size
            except FileNotFoundError:
                continue  # Moved by a concurrent writer.
        return sizes

    def list_directories(self, directory: str) -> list[str]:
        return sorted(path.name for path in (self._root / directory).glob("[!.]*/"))


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lock_directory(directory_descriptor: int, target: Path) -> None:
    """The lock is held only briefly, so a timeout means that its holder is suspended."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(directory_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.005)
    raise SiteBusy(
        f"timed out waiting for the lock on {target}; resume or terminate the suspended process that holds it"
    )
