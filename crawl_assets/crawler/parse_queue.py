"""Sends bodies to the worker pool: in batches while more are expected, and immediately otherwise."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, cast

from crawl_assets.config.site import Site
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawler.attempt_classification import build_parse_input
from crawl_assets.crawler.host_queue import HostQueue
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.processing.fault_isolation import parse_bodies, reparse_after_crash
from crawl_assets.processing.parse_results import PARSED_ASSETS, ParseBatch, ParseInput
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.processing.worker_process import WorkerDied, WorkerProcess

_BATCH_PAGES = 64
# Compressed size. The decompressed size is several times larger.
_BATCH_BYTES = 512 * 1024
_BATCH_DELAY_SECONDS = 0.02
_SMALL_BATCH_BYTES = 64 * 1024


class PendingBody(NamedTuple):
    host_queue: HostQueue
    queued_request: QueuedRequest
    attempt: FetchAttempt
    content: bytes


class ParseQueue:
    def __init__(
        self,
        site: Site,
        worker_pool: WorkerPool,
        start_task: Callable[[Coroutine[Any, Any, None]], object],
        on_parsed: Callable[[list[PendingBody], ParseBatch], None],
    ) -> None:
        self._site, self._worker_pool, self._start_task, self._on_parsed = site, worker_pool, start_task, on_parsed
        self._pending_bodies: deque[PendingBody] = deque()
        self._pending_bytes = 0
        self._running_batch_count = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_full(self) -> bool:
        return len(self._pending_bodies) > 4 * _BATCH_PAGES or self._pending_bytes > 8 * _BATCH_BYTES

    def add_body(self, pending_body: PendingBody, *, expects_more: bool) -> None:
        self._pending_bodies.append(pending_body)
        self._pending_bytes += len(pending_body.content)
        if not expects_more or self._has_full_batch:
            self.dispatch_batches()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_DELAY_SECONDS, self.dispatch_batches)

    @property
    def _has_full_batch(self) -> bool:
        return len(self._pending_bodies) >= _BATCH_PAGES or self._pending_bytes >= _BATCH_BYTES

    def dispatch_batches(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        # One more batch than there are workers, so that no worker is idle while a result is applied.
        while (
            self._pending_bodies and self._running_batch_count < self._worker_pool.worker_count + self._has_full_batch
        ):
            batch: list[PendingBody] = []
            size = 0
            while self._pending_bodies and len(batch) < _BATCH_PAGES and size < _BATCH_BYTES:
                batch.append(self._pending_bodies.popleft())
                size += len(batch[-1].content)
            self._pending_bytes -= size
            self._running_batch_count += 1
            self._start_task(self._parse_batch(batch))

    async def _parse_batch(self, batch: list[PendingBody]) -> None:
        bodies = [
            build_parse_input(index, queued_request.url_record, attempt, body)
            for index, (_, queued_request, attempt, body) in enumerate(batch)
        ]
        parse_batch = await self._run_on_worker(bodies)
        self._running_batch_count -= 1
        if self._timer is None:
            self.dispatch_batches()
        self._on_parsed(batch, parse_batch)

    async def _run_on_worker(self, bodies: list[ParseInput]) -> ParseBatch:
        """Small batches go directly to an idle worker, since the hand-off to a thread would double their time."""
        site = self._site
        task: Callable[[WorkerProcess], ParseBatch] = partial(
            parse_bodies, site=site, bodies=bodies, assets=PARSED_ASSETS
        )
        if sum(len(body.content) for body in bodies) < _SMALL_BATCH_BYTES:
            with self._worker_pool.acquire_idle_worker() as worker:
                if worker and worker.has_site(site):
                    worker.send_call(site, "parse_bodies", bodies, PARSED_ASSETS)
                    await _wait_until_readable(worker.fileno())
                    try:
                        return cast(ParseBatch, worker.receive_result(site))
                    except WorkerDied as error:
                        task = partial(reparse_after_crash, error, site, bodies, PARSED_ASSETS)
        return await asyncio.wrap_future(self._worker_pool.submit(task))


async def _wait_until_readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
        os.set_blocking(descriptor, True)  # libuv makes it non-blocking.
