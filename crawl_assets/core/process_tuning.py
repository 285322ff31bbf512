"""Garbage collector, allocator and import settings for the CLI, run and worker processes."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX, as numbered in glibc's malloc.h.
_MALLOC_OPTIONS = {-1: 96 << 20, -3: 16 << 20, -8: 2}


class _PandasImportBlocker:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def raise_gc_threshold() -> None:
    """With the default thresholds, the collector repeatedly traverses millions of live URL records."""
    gc.set_threshold(200_000, 20, 100)


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable garbage collection during imports, then freeze the imported objects, which are never freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _configure_allocator() -> None:
    """Keep freed memory in the process: otherwise every batch page-faults the same few megabytes in again."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _MALLOC_OPTIONS.items():
            set_option(option, value)


def tune_process() -> None:
    """Apply all settings. Call this before importing pyarrow or numpy."""
    raise_gc_threshold()
    _configure_allocator()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import pyarrow as pa

    # pyarrow imports pandas (0.3 s, 50 MB) only to test whether a list is a Series. After one ImportError it skips
    # that test, and still imports pandas for explicit conversions.
    sys.meta_path.insert(0, blocker := _PandasImportBlocker())
    pa.array([])
    sys.meta_path.remove(blocker)
