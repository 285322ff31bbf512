"""The process behind `ForkingRunLauncher`. It loads the definitions once, and executes each run in a fork."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from crawl_assets.core.process_tuning import suspend_gc, tune_process

if TYPE_CHECKING:
    import dagster as dg

_CANCELLATION_POLL_SECONDS = 1


def serve_runs(connection: Connection) -> None:
    # A signal to the process group cancels the runs. This process exits after them, when its launcher has gone.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    with suspend_gc():
        tune_process()
        import dagster as dg
        from dagster._serdes import deserialize_value
        from dagster._utils.hosted_user_process import recon_job_from_origin

        from crawl_assets.defs.resources import shared_worker_pool
        from crawl_assets.pipeline.process_pool import RunProcessPool

        instance_ref, job_origin = deserialize_value(connection.recv(), list)
        instance = dg.DagsterInstance.from_ref(instance_ref)
        recon_job_from_origin(job_origin).get_definition()

    @contextmanager
    def open_executor(worker_pool: Any, _: object) -> Iterator[Callable[[str], None]]:
        shared_worker_pool.set(worker_pool)
        yield lambda run_id: _execute_run(instance, run_id)

    launcher_connections = [connection]
    pool = RunProcessPool(open_executor, launcher_connections)
    waiting_run_id = None
    while launcher_connections or pool.task_count:
        for event in pool.poll_events() if waiting_run_id else pool.poll_events(1):
            if event.crash_message and (run := instance.get_run_by_id(event.task)) and not run.is_finished:
                instance.report_run_failed(run, f"{event.crash_message.capitalize()}. What it had fetched is kept.")
        try:
            if launcher_connections and connection.poll():
                waiting_run_id = connection.recv()
            if waiting_run_id and pool.has_capacity():
                pool.start_task(waiting_run_id)
                waiting_run_id = None
                connection.send(None)
        except EOFError, OSError:
            launcher_connections.clear()
    pool.close()


def _execute_run(instance: dg.DagsterInstance, run_id: str) -> None:
    from dagster._grpc.impl import core_execute_run
    from dagster._utils.hosted_user_process import recon_job_from_origin
    from dagster._utils.interrupts import capture_interrupts

    if not (run := instance.get_run_by_id(run_id)) or not run.job_code_origin:
        return
    with capture_interrupts(), _interrupt_on_cancellation(instance, run_id):
        try:
            for _ in core_execute_run(recon_job_from_origin(run.job_code_origin), run, instance, False):
                pass
        except BaseException:  # It is in the run's event log. The process may be in any state, so it is not reused.
            sys.exit(1)


@contextmanager
def _interrupt_on_cancellation(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    has_finished = threading.Event()

    def watch_status() -> None:
        while not has_finished.wait(_CANCELLATION_POLL_SECONDS):
            with suppress(Exception):  # A busy database costs one poll.
                if (run := instance.get_run_by_id(run_id)) and run.status.value == "CANCELING":
                    os.kill(os.getpid(), signal.SIGINT)
                    return

    thread = threading.Thread(target=watch_status, name="cancellation")
    thread.start()
    try:
        yield
    finally:
        has_finished.set()
        thread.join()


if __name__ == "__main__":
    serve_runs(Connection(int(sys.argv[1])))
