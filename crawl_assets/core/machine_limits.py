"""The CPUs and memory that this process may use, within the limits of its Linux control groups."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# A polite crawl mostly waits, so many share a CPU.
_RUNS_PER_CPU = 32
_BYTES_PER_RUN, _RESERVED_BYTES = 100 << 20, 1 << 30


def get_max_concurrent_runs() -> int:
    return max(2, min(_RUNS_PER_CPU * get_cpu_count(), (get_memory_bytes() - _RESERVED_BYTES) // _BYTES_PER_RUN))


def get_cpu_count(root: Path = _CGROUP_ROOT, membership: Path = _CGROUP_MEMBERSHIP) -> int:
    limits = [os.process_cpu_count() or 1]
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        limits += [math.ceil(quota / period) for quota, period in _read_limits(root, membership, names)]
    return min(limits)


def get_memory_bytes(root: Path = _CGROUP_ROOT, membership: Path = _CGROUP_MEMBERSHIP) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limits += [limit for [limit] in _read_limits(root, membership, [name])]
    return min(limits)


def _read_limits(root: Path, membership: Path, names: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in the files `names`, for this process's group and each ancestor that sets a limit."""
    group = Path()
    with suppress(OSError):
        group = Path(membership.read_text().partition("0::/")[2].strip())
    for directory in (group, *group.parents):
        with suppress(OSError):
            fields = [field for name in names for field in (root / directory / name).read_text().split()]
            if all(map(str.isdigit, fields)):  # "max" and -1 mean unlimited.
                yield list(map(int, fields))
