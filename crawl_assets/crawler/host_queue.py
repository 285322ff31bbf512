"""One host's request queue, dispatched at the rate of its throttle. Hosts never block each other."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import httpx

from crawl_assets.config.settings import Settings
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.fair_queue import FairQueue
from crawl_assets.crawler.http_client import FetchResult
from crawl_assets.crawler.outage_detector import OutageDetector
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.http.throttle import HostThrottle

TIME_SLICE_SECONDS = 1.0
# A host that requires a longer pause is deferred to a later run.
MAX_PAUSE_SECONDS = 300.0
# A shorter pause that extends past `max_time` ends the run normally, without aborting the host.
_MIN_ABORT_PAUSE_SECONDS = 5.0

type RequestSender = Callable[[HostQueue, QueuedRequest], Awaitable[tuple[FetchAttempt, FetchResult]]]


class RequestHandler(Protocol):
    is_closing: bool
    deadline: float

    async def prepare_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> bool:
        """Return True if the request can be sent. Else do one prerequisite, after which the queue is polled again."""

    def admit_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> bool: ...

    async def fetch_request(self, host_queue: HostQueue, queued_request: QueuedRequest) -> None: ...


class HostQueue:
    def __init__(self, name: str, settings: Settings, host_locks: HostLockManager, first_turn: int = 0) -> None:
        self.name = name
        self.throttle = HostThrottle(settings.delay)
        self.outage_detector = OutageDetector()
        self.abort_reason: str | None = None
        self.is_running = False
        self.transports: dict[tuple[str, bool], httpx.AsyncBaseTransport] = {}
        self._host_locks = host_locks
        # Two descriptors are reserved: for the host lock, and for a robots.txt that redirects to another host.
        self._concurrency = max(1, min(settings.concurrency, host_locks.connection_limiter.limit - 2))
        self._queue = FairQueue(first_turn)
        self._in_flight_count = 0
        self._pending_count = 0
        self._state_changed = asyncio.Event()

    def push_request(self, queued_request: QueuedRequest) -> None:
        self._queue.push_request(queued_request)
        self._state_changed.set()

    def list_selected_requests(self) -> list[QueuedRequest]:
        return self._queue.list_selected_requests()

    def remove_selected_requests(self) -> list[QueuedRequest]:
        return self._queue.remove_selected_requests()

    def increment_pending(self) -> None:
        """Keep the connections open for a request that is being parsed or is waiting for a retry."""
        self._pending_count += 1

    def decrement_pending(self) -> None:
        self._pending_count -= 1
        self._state_changed.set()

    def record_attempt(
        self, url_record: UrlRecord, attempt: FetchAttempt, *, has_failed: bool, latency_seconds: float
    ) -> None:
        if not has_failed:
            self.outage_detector.record_success(url_record if attempt.status in (200, 304) else None)
            self.throttle.record_latency(latency_seconds)
        elif self.outage_detector.record_failure(latency_seconds):
            self.throttle.record_error(is_overloaded=attempt.status in (429, 503))

    async def process_queue(self, handler: RequestHandler) -> None:
        try:
            while self._has_work(handler):
                if (delay_seconds := self._check_delay(handler)) > TIME_SLICE_SECONDS and self._queue:
                    await asyncio.sleep(min(delay_seconds, 0.25))  # Without the host lock, so that others can take it.
                    continue
                async with self._host_locks.lock_host(self.name, self.throttle, self._concurrency + 2) as has_waiters:
                    try:
                        async with asyncio.TaskGroup() as task_group:
                            await self._dispatch_requests(handler, task_group, has_waiters)
                    finally:
                        while self.transports:
                            await self.transports.popitem()[1].aclose()
        finally:
            self.is_running = False

    def _has_work(self, handler: RequestHandler) -> bool:
        return bool(self._queue or self._pending_count or self._in_flight_count) and not handler.is_closing

    async def _dispatch_requests(
        self, handler: RequestHandler, task_group: asyncio.TaskGroup, has_waiters: Callable[[], bool]
    ) -> None:
        slice_ends_at = None  # The time slice starts at its first request, so that each slice makes progress.
        while self._has_work(handler):
            if slice_ends_at and time.monotonic() > slice_ends_at:
                if has_waiters():
                    return
                slice_ends_at = time.monotonic() + TIME_SLICE_SECONDS
            if not self._queue or self._in_flight_count >= self._concurrency:
                self._state_changed.clear()
                await self._state_changed.wait()
            elif (delay_seconds := self._check_delay(handler)) > 0:
                if delay_seconds > TIME_SLICE_SECONDS and self._host_locks.connection_limiter.waiter_count:
                    return
                await asyncio.sleep(min(delay_seconds + 0.001, 0.25))
            elif self.abort_reason or await handler.prepare_request(self, self._queue.peek_request()):
                queued_request = self._queue.pop_request()
                if handler.admit_request(self, queued_request):
                    self.throttle.last_request_at = time.monotonic()
                    slice_ends_at = slice_ends_at or self.throttle.last_request_at + TIME_SLICE_SECONDS
                    self._in_flight_count += 1
                    task_group.create_task(self._fetch_request(handler, queued_request))

    def _check_delay(self, handler: RequestHandler) -> float:
        now = time.monotonic()
        delay_seconds = self.throttle.next_request_at - now
        if delay_seconds > _MIN_ABORT_PAUSE_SECONDS and not self.abort_reason:
            pause_seconds = self.throttle.paused_until - now
            if pause_seconds > MAX_PAUSE_SECONDS or (
                pause_seconds > _MIN_ABORT_PAUSE_SECONDS and now + pause_seconds > handler.deadline
            ):
                self.abort_reason = f"requests to {self.name} are paused for another {pause_seconds:,.0f} s"
            elif delay_seconds > MAX_PAUSE_SECONDS and now + delay_seconds > handler.deadline:
                self.abort_reason = f"the delay of {self.throttle.delay:,.0f} s for {self.name} exceeds `max_time`"
        return 0 if self.abort_reason else delay_seconds

    async def _fetch_request(self, handler: RequestHandler, queued_request: QueuedRequest) -> None:
        try:
            await handler.fetch_request(self, queued_request)
        finally:
            self._in_flight_count -= 1
            self._state_changed.set()

    def wake_dispatcher(self) -> None:
        self._state_changed.set()
