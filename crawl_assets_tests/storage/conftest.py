import errno
from contextlib import closing

import pyarrow as pa
import pytest

from crawl_assets.storage.temporary_parts import TemporaryParts


@pytest.fixture
def write_part(tmp_path):
    """Return a function that writes a Parquet file with one value."""
    with closing(TemporaryParts(tmp_path / "workspace")) as temporary_parts:
        yield lambda value: temporary_parts.write_part(
            pa.schema([("value", pa.string())]), [pa.table({"value": [value]})]
        )


class InterceptingFileStore:
    """A `FileStore` proxy that calls `before` and `after` around each write operation."""

    def __init__(self, file_store):
        self._file_store = file_store
        self.before = self.after = lambda operation, *arguments: None

    def __getattr__(self, name):
        member = getattr(self._file_store, name)
        if name not in ("compare_and_swap", "put", "move", "delete"):
            return member

        def call_with_hooks(*arguments):
            # Move one file at a time, so that a fault can be injected between two.
            for step in (
                [({source: target},) for source, target in arguments[0].items()] if name == "move" else [arguments]
            ):
                self.before(name, *step)
                result = member(*step)
                self.after(name, *step)
                if name != "move":
                    return result
            return None

        return call_with_hooks

    def simulate_full_disk_after(self, operation_count):
        remaining = iter(range(operation_count))

        def raise_if_full(*_):
            if next(remaining, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        self.before = raise_if_full


@pytest.fixture
def intercept_storage():
    def wrap_file_store(owner):
        owner.file_store = InterceptingFileStore(owner.file_store)
        return owner.file_store

    return wrap_file_store
