"""Local files that tell this machine's other processes, without a request, that a remote site was written to."""

import os
import time
from contextlib import suppress
from pathlib import Path

from crawl_assets.core.fingerprint import compute_fingerprint


def update_write_marker(work_directory: Path, site_location: str) -> None:
    path, now = _get_marker_path(work_directory, site_location), time.time_ns()
    with suppress(OSError):  # The write is then noticed later, like one from another machine.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, ns=(now, now))


def read_write_marker(work_directory: Path, site_location: str) -> int | None:
    """Return a value that changes with each `update_write_marker`."""
    with suppress(OSError):
        return _get_marker_path(work_directory, site_location).stat().st_mtime_ns
    return None


def _get_marker_path(work_directory: Path, site_location: str) -> Path:
    return work_directory / "writes" / compute_fingerprint(site_location)
