"""Per-host file locks, so that sites which share a host alternate on it, across the processes of one machine.

The lock file holds the throttle state for the next holder, a flag that a waiter sets, and the holder's heartbeat.
"""

import asyncio
import fcntl
import os
import resource
import struct
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import xxhash

from crawl_assets.http.throttle import MAX_RETRY_AFTER_SECONDS, HostThrottle

_THROTTLE_STATE = struct.Struct("ddd")
_HEARTBEAT_OFFSET = _THROTTLE_STATE.size + 1
# A suspended process keeps its lock. The lock is broken before the waiting site's lease expires.
HEARTBEAT_TIMEOUT_SECONDS = 45.0
_POLL_SECONDS = 0.02
# Keeps an excessive `delay` that has since been corrected from blocking the next run.
_MAX_INHERITED_DELAY_SECONDS = 60.0
_MAX_CONNECTIONS = 1024
# Of the file descriptor limit. The rest is for Parquet files, workers and Dagster's databases.
_CONNECTION_FRACTION = 0.4


class ConnectionLimiter:
    """Limits the open connections of all sites in a process."""

    def __init__(self) -> None:
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft_limit, 4096 if hard_limit < 0 else min(hard_limit, 4096)), hard_limit)
            )
        self.limit = min(_MAX_CONNECTIONS, int(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _CONNECTION_FRACTION))
        self.waiter_count = 0
        self._available_count = self.limit
        self._reservation_lock = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve_connections(self, count: int) -> AsyncIterator[None]:
        self.waiter_count += 1
        try:
            async with self._reservation_lock:
                while self._available_count < count:
                    self._released.clear()
                    await self._released.wait()
                self._available_count -= count
        finally:
            self.waiter_count -= 1
        try:
            yield
        finally:
            self._available_count += count
            self._released.set()


class HostLockManager:
    def __init__(self, workspace: Path, connection_limiter: ConnectionLimiter) -> None:
        self._directory = workspace / "hosts"
        self._directory.mkdir(parents=True, exist_ok=True)
        self.connection_limiter = connection_limiter
        for entry in os.scandir(self._directory):
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime < time.time() - 2 * MAX_RETRY_AFTER_SECONDS:
                    Path(entry).unlink()

    @asynccontextmanager
    async def lock_host(
        self, host: str, throttle: HostThrottle, descriptor_count: int
    ) -> AsyncIterator[Callable[[], bool]]:
        """Lock `host` and reserve descriptors. Yield a function that returns whether either has a waiter."""
        path = self._directory / xxhash.xxh3_64_hexdigest(host.encode())
        heartbeat, heartbeat_at = None, 0.0
        while True:
            async with self.connection_limiter.reserve_connections(
                min(descriptor_count, self.connection_limiter.limit)
            ):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                try:
                    if _try_lock(descriptor):
                        _load_throttle_state(descriptor, throttle)
                        heartbeat_task = asyncio.create_task(_write_heartbeats(descriptor))
                        try:
                            yield partial(self._has_waiters, descriptor, throttle)
                        finally:
                            heartbeat_task.cancel()
                            is_contended = _save_throttle_state(descriptor, throttle)
                        break
                    os.pwrite(descriptor, b"w", _THROTTLE_STATE.size)
                    if (latest_heartbeat := os.pread(descriptor, 8, _HEARTBEAT_OFFSET)) != heartbeat:
                        heartbeat, heartbeat_at = latest_heartbeat, time.monotonic()
                    elif time.monotonic() > heartbeat_at + HEARTBEAT_TIMEOUT_SECONDS:
                        path.unlink(missing_ok=True)
                        heartbeat = None
                finally:
                    os.close(descriptor)
            await asyncio.sleep(_POLL_SECONDS)
        if is_contended:
            await asyncio.sleep(3 * _POLL_SECONDS)

    def _has_waiters(self, descriptor: int, throttle: HostThrottle) -> bool:
        return _save_throttle_state(descriptor, throttle) or self.connection_limiter.waiter_count > 0


async def _write_heartbeats(descriptor: int) -> None:
    while True:
        with suppress(OSError):  # The next commit reports a full disk.
            os.pwrite(descriptor, os.urandom(8), _HEARTBEAT_OFFSET)
        await asyncio.sleep(HEARTBEAT_TIMEOUT_SECONDS / 9)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _load_throttle_state(descriptor: int, throttle: HostThrottle) -> None:
    last_request_at, delay, paused_until = _THROTTLE_STATE.unpack(
        os.pread(descriptor, _THROTTLE_STATE.size, 0).ljust(_THROTTLE_STATE.size, b"\0")
    )
    # The file has system clock times, which outlast a reboot. A request in the future means that the clock was set
    # back: it counts as sent now, and a pause keeps its duration.
    clock_offset = max(time.time(), last_request_at) - time.monotonic()
    last_request_at, paused_until = last_request_at - clock_offset, paused_until - clock_offset
    throttle.last_request_at = max(throttle.last_request_at, last_request_at)
    throttle.paused_until = max(
        throttle.paused_until, paused_until, last_request_at + min(delay, _MAX_INHERITED_DELAY_SECONDS)
    )
    os.pwrite(descriptor, b"-", _THROTTLE_STATE.size)


def _save_throttle_state(descriptor: int, throttle: HostThrottle) -> bool:
    """Write the state of `throttle` for the next holder. Return whether there is a waiter."""
    clock_offset = time.time() - time.monotonic()
    state = throttle.last_request_at + clock_offset, throttle.delay, throttle.paused_until + clock_offset
    os.pwrite(descriptor, _THROTTLE_STATE.pack(*state), 0)
    return os.pread(descriptor, 1, _THROTTLE_STATE.size) == b"w"
