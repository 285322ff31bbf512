"""The resources that all sites of a process share: the event loop, the worker pool and the connection limit."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from typing import Any

import uvloop

from crawl_assets.http.host_locks import ConnectionLimiter
from crawl_assets.processing.worker_pool import WorkerPool


class CrawlEngine:
    def __init__(self, worker_pool: WorkerPool) -> None:
        self.worker_pool = worker_pool
        self.connection_limiter = ConnectionLimiter()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="crawl", daemon=True)
        self._thread.start()

    def run_coroutine(self, coroutine: Coroutine[Any, Any, None], request_stop: Callable[[], None]) -> None:
        """Run `coroutine` on the loop and block. On an interrupt, call `request_stop` and wait for it to end."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            future.result()
        finally:
            if not future.done():
                request_stop()
                wait([future])

    def close(self) -> None:
        for cleanup in (self._loop.shutdown_asyncgens(), self._loop.shutdown_default_executor()):
            asyncio.run_coroutine_threadsafe(cleanup, self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
