"""Executes runs in processes that are forked from a warm parent, so that no run pays for imports.

A process takes one run at a time and is reused, since a process's first run costs about twice as much as its next.
The pool grows only while CPUs are idle: polite crawls mostly wait and get a process each, and CPU-bound ones share few.
"""

import gc
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from threading import Lock
from typing import Any, NamedTuple

import psutil

from crawl_assets.core.machine_limits import get_cpu_count, get_max_concurrent_runs
from crawl_assets.processing.worker_pool import WorkerPool

# Every run or worker would import these on first use.
_PRELOADED_MODULES = ("crawl_assets.processing.body_parser", "duckdb", "numpy.ma")
_CPU_SAMPLE_SECONDS = 0.1
_MIN_SPARE_CPUS = 0.4
_IDLE_TIMEOUT_SECONDS = 2
# Bounds the memory that a process accumulates.
_MAX_REUSE_SECONDS = 60

type SendProgress = Callable[[Any], None]
type OpenExecutor = Callable[[WorkerPool, SendProgress], AbstractContextManager[Callable[[Any], Any]]]
"""Called once in each process. Its context gives the function that executes a task."""


class TaskEvent(NamedTuple):
    task: Any
    value: Any
    """The task's result if `is_finished`, and otherwise what it sent as progress."""
    is_finished: bool
    crash_message: str | None = None


@dataclass
class _RunProcess:
    process: BaseProcess
    task: Any = None
    started_at: float = field(default_factory=time.monotonic)
    idle_since: float = 0
    cpu_seconds: float = 0

    def sample_cpu_seconds(self) -> float:
        """Return the CPU time since the last call."""
        previous_seconds = self.cpu_seconds
        with suppress(psutil.Error):
            self.cpu_seconds = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        return self.cpu_seconds - previous_seconds


class RunProcessPool:
    """Not thread-safe. The parent should run no other thread, since it forks."""

    def __init__(self, open_executor: OpenExecutor, private_connections: Sequence[Connection] = ()) -> None:
        """`private_connections` are the parent's own, and are closed in its children."""
        for module in _PRELOADED_MODULES:
            import_module(module)
        self._open_executor, self._private_connections = open_executor, private_connections
        self._cpu_count, self._max_size = get_cpu_count(), get_max_concurrent_runs()
        self._busy: dict[Connection, _RunProcess] = {}
        self._idle: dict[Connection, _RunProcess] = {}
        self._sampled_at = time.monotonic()
        psutil.cpu_percent()

    @property
    def task_count(self) -> int:
        return len(self._busy)

    def has_capacity(self) -> bool:
        if self._idle or len(self._busy) <= self._cpu_count:
            return True
        now = time.monotonic()
        if len(self._busy) >= self._max_size or now < self._sampled_at + _CPU_SAMPLE_SECONDS:
            return False
        cpu_seconds = sum(run_process.sample_cpu_seconds() for run_process in self._busy.values())
        own_cpus, self._sampled_at = cpu_seconds / (now - self._sampled_at), now
        idle_cpus = (1 - psutil.cpu_percent() / 100) * (psutil.cpu_count() or 1)
        # If other programs keep the CPUs busy, runs that mostly wait are still admitted.
        return min(idle_cpus, self._cpu_count - own_cpus) > _MIN_SPARE_CPUS or own_cpus < _MIN_SPARE_CPUS

    def start_task(self, task: Any) -> None:
        connection, run_process = self._idle.popitem() if self._idle else self._fork_process()
        self._busy[connection], run_process.task = run_process, task
        with suppress(OSError):  # The process has died, which `poll_events` reports.
            connection.send(task)

    def poll_events(self, timeout: float = _CPU_SAMPLE_SECONDS / 2) -> Iterator[TaskEvent]:
        """Wait up to `timeout` for an event, or for input on a private connection."""
        ready_connections = wait([*self._busy, *self._idle, *self._private_connections], timeout)
        now = time.monotonic()
        for connection, run_process in list(self._idle.items()):
            if connection in ready_connections or now > run_process.idle_since + _IDLE_TIMEOUT_SECONDS:
                del self._idle[connection]
                connection.close()
        for connection, run_process in list(self._busy.items()):
            if connection in ready_connections:
                yield self._receive_event(connection, run_process)
        multiprocessing.active_children()  # Reaps the processes that have exited.

    def send_signal(self, signal_number: int) -> None:
        for run_process in list(self._busy.values()):
            if run_process.process.pid and run_process.process.is_alive():
                os.kill(run_process.process.pid, signal_number)

    def close(self) -> None:
        run_processes = self._busy | self._idle
        for connection in run_processes:
            connection.close()
        for run_process in run_processes.values():
            run_process.process.join()

    def _receive_event(self, connection: Connection, run_process: _RunProcess) -> TaskEvent:
        try:
            value, is_finished = connection.recv()
        except EOFError, OSError:
            del self._busy[connection]
            connection.close()
            run_process.process.join()
            message = f"the run's process died with exit code {run_process.process.exitcode}"
            return TaskEvent(run_process.task, None, True, message)
        if is_finished:
            del self._busy[connection]
            run_process.idle_since = time.monotonic()
            if run_process.idle_since < run_process.started_at + _MAX_REUSE_SECONDS:
                self._idle[connection] = run_process
            else:
                connection.close()
        return TaskEvent(run_process.task, value, is_finished)

    def _fork_process(self) -> tuple[Connection, _RunProcess]:
        parent_connection, child_connection = multiprocessing.Pipe()
        gc.freeze()  # Collecting inherited objects would copy their pages.
        with child_connection:
            inherited_connections = [parent_connection, *self._busy, *self._idle, *self._private_connections]
            process = multiprocessing.get_context("fork").Process(
                target=_serve_tasks, args=(child_connection, inherited_connections, self._open_executor)
            )
            process.start()
        return parent_connection, _RunProcess(process)


def _serve_tasks(connection: Connection, inherited_connections: list[Connection], open_executor: OpenExecutor) -> None:
    for inherited_connection in inherited_connections:
        inherited_connection.close()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # A live display replaces them in the parent.
    os.register_at_fork(after_in_child=connection.close)
    send_lock = Lock()

    def send_message(value: Any, is_finished: bool = False) -> None:
        with send_lock:
            connection.send((value, is_finished))

    with closing(WorkerPool()) as worker_pool, suppress(EOFError, ConnectionError):
        worker_pool.warm_up(by_fork=True)
        with open_executor(worker_pool, send_message) as execute_task:
            while True:
                send_message(execute_task(connection.recv()), is_finished=True)
