"""A pool of parser processes, so that parsing uses every core and a parser crash fails only one page."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from crawl_assets.core.machine_limits import get_cpu_count
from crawl_assets.processing.worker_process import WorkerProcess

_LOAD_SAMPLE_SECONDS = 0.5
_SATURATED_CPU_SHARE = 0.6


class WorkerPool:
    """It doubles, up to one worker per CPU, while its workers are saturated. A small site therefore needs only one."""

    def __init__(self, initial_size: int = 1) -> None:
        self._max_size = get_cpu_count()
        self._workers: list[WorkerProcess] = []
        # LIFO, so that a slow crawl reuses one process and never starts the others.
        self._idle_workers: queue.LifoQueue[WorkerProcess] = queue.LifoQueue()
        self._executor = ThreadPoolExecutor(self._max_size, "worker")
        self._sample_lock = threading.Lock()
        self._sampled_at, self._sampled_cpu_seconds = 0.0, 0.0
        self._add_workers(initial_size)

    @property
    def worker_count(self) -> int:
        return len(self._workers)

    def warm_up(self, *, by_fork: bool = False) -> None:
        """Start the processes now, so that their imports overlap with the caller's."""
        for worker in self._workers:
            worker.start(by_fork=by_fork)

    @contextmanager
    def acquire_idle_worker(self) -> Iterator[WorkerProcess | None]:
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = None
        try:
            yield worker
        finally:
            if worker:
                self._idle_workers.put(worker)

    def submit[T](self, task: Callable[[WorkerProcess], T]) -> Future[T]:
        def run_task() -> T:
            worker = self._idle_workers.get()
            try:
                return task(worker)
            finally:
                self._idle_workers.put(worker)

        self._grow_if_saturated()
        return self._executor.submit(run_task)

    def map[A, T](self, task: Callable[[WorkerProcess, A], T], items: Iterable[A]) -> Iterator[T]:
        """Yield the results of `task` in order, consuming `items` only as fast as the workers need them."""
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(self.submit(lambda worker, item=item: task(worker, item)))  # type: ignore[misc]
            if len(pending) > self.worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def stop_idle_workers(self) -> None:
        """Stop idle workers to free their memory. They restart on demand."""
        with ExitStack() as stack:
            while worker := stack.enter_context(self.acquire_idle_worker()):
                worker.stop()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def _add_workers(self, count: int) -> None:
        for _ in range(min(count, self._max_size - self.worker_count)):
            self._workers.append(worker := WorkerProcess())
            self._idle_workers.put(worker)

    def _grow_if_saturated(self) -> None:
        """CPU time is the measure: on an overloaded machine workers are always busy, and more would not help."""
        with self._sample_lock:
            elapsed_seconds = time.monotonic() - self._sampled_at
            if self.worker_count < self._max_size and elapsed_seconds > _LOAD_SAMPLE_SECONDS:
                cpu_seconds = sum(worker.get_cpu_seconds() for worker in self._workers)
                cpu_share = (cpu_seconds - self._sampled_cpu_seconds) / elapsed_seconds / self.worker_count
                self._sampled_at, self._sampled_cpu_seconds = time.monotonic(), cpu_seconds
                if cpu_share > _SATURATED_CPU_SHARE:
                    self._add_workers(self.worker_count)
