"""Process identity, so that other processes on the same host can detect that a lease holder has exited."""

import os
import socket
from typing import TypedDict

import psutil


class ProcessIdentity(TypedDict):
    host: str
    pid: int
    process_start: float | None


def get_process_identity() -> ProcessIdentity:
    return {"host": socket.gethostname(), "pid": os.getpid(), "process_start": _get_start_time(os.getpid())}


def has_process_exited(process: ProcessIdentity) -> bool:
    """Return False for a process on another host, whose state is unknown."""
    if process["host"] != socket.gethostname():
        return False
    start_time = _get_start_time(process["pid"])
    return start_time is None or abs(start_time - (process["process_start"] or 0)) > 2


def _get_start_time(pid: int) -> float | None:
    # PIDs are reused, so the start time, relative to boot, is part of the identity.
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
    except psutil.Error:
        return None
