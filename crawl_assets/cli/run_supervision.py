"""Executes a command's runs, one per site, with a progress display and a graceful stop on signals."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from crawl_assets.config.site_files import has_hook_files, list_site_files
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.process_tuning import suspend_gc
from crawl_assets.core.shards import parse_store_name

if TYPE_CHECKING:
    from crawl_assets.cli.job_execution import JobExecutor
    from crawl_assets.cli.progress import ProgressDisplay
    from crawl_assets.pipeline.process_pool import SendProgress
    from crawl_assets.pipeline.run_context import RunContext
    from crawl_assets.pipeline.run_report import RunReport
    from crawl_assets.pipeline.shard_planning import PlannedRun
    from crawl_assets.processing.worker_pool import WorkerPool

_INTERRUPTED_EXIT_CODE = 130
_PROGRESS_SECONDS = 0.25

_SHARD_POLL_SECONDS = 2
type SiteTask = Callable[[RunContext, PlannedRun], None]


def execute_runs(
    run_context: RunContext,
    names: list[str],
    log_format: str,
    task: Callable[[JobExecutor, RunContext, PlannedRun], None],
) -> int:
    """Run `task` for each site and return the exit code. An invalid site file stops only its site."""
    from crawl_assets.cli.progress import open_display
    from crawl_assets.pipeline.shard_planning import PlannedRun

    reports = {name: run_context.get_report(name) for name in names}
    with _stop_on_signals(run_context) as interrupted, open_display(run_context, reports, log_format) as display:
        valid_names = []
        hook_site_names = {
            name
            for name, paths in list_site_files(run_context.project.seeds_directory).items()
            if has_hook_files(run_context.project.seeds_directory, paths)
        }
        for name in names:
            # Importing hooks can take until its timeout, so among several sites it is left to the site's own process.
            if (len(names) > 1 and name in hook_site_names) or _try_load_site(run_context, name):
                valid_names.append(name)
            else:
                display.finish(name, 0)
        if valid_names:
            with suspend_gc():
                from crawl_assets.cli.job_execution import JobExecutor

                executor = JobExecutor(valid_names)
            with closing(executor):
                if len(valid_names) == 1 and not _may_have_shards(run_context, valid_names[0]):
                    seconds = _execute_in_thread(
                        run_context, PlannedRun(valid_names[0]), partial(task, executor), display.update_if_due
                    )
                    display.finish(valid_names[0], seconds)
                else:
                    _execute_in_processes(run_context, valid_names, partial(task, executor), display, interrupted)
    if interrupted.is_set():
        return _INTERRUPTED_EXIT_CODE
    return int(not all(run_context.get_report(name).is_successful for name in names))


def _try_load_site(run_context: RunContext, name: str) -> bool:
    """Return whether the site's files are valid. If not, put the error in its report."""
    try:
        run_context.load_site(name)
    except CrawlError as error:
        run_context.get_report(name).error = str(error)
        return False
    return True


def _may_have_shards(run_context: RunContext, name: str) -> bool:
    if name not in run_context.sites or run_context.sites[name].settings.shards > 1:
        return True
    with suppress(CrawlError, OSError):  # The run reports it.
        return run_context.project.crawlbase.get_site_store(name).read_manifest().shard_count > 1
    return False


def _execute_in_thread(
    run_context: RunContext, run: PlannedRun, task: SiteTask, show_progress: Callable[[], None]
) -> float:
    """Return the duration. On the main thread Dagster would replace the signal handlers."""
    started_at = time.monotonic()
    if not _try_load_site(run_context, run.name):
        return time.monotonic() - started_at
    with ThreadPoolExecutor(1, "site") as thread_pool:
        future = thread_pool.submit(task, run_context, run)
        while wait([future], _PROGRESS_SECONDS).not_done:
            show_progress()
        future.result()
    return time.monotonic() - started_at


def _execute_in_processes(
    run_context: RunContext, names: list[str], task: SiteTask, display: ProgressDisplay, interrupted: threading.Event
) -> None:
    from crawl_assets.pipeline.process_pool import RunProcessPool
    from crawl_assets.pipeline.run_report import RunReport, StopReason
    from crawl_assets.pipeline.shard_planning import SiteRunSequence

    project, queued_names = run_context.project, deque(names)
    versions = project.get_site_versions()
    sequences: dict[str, SiteRunSequence] = {}
    started_at: dict[str, float] = {}
    queued_runs: deque[PlannedRun] = deque()
    polled_at = time.monotonic()

    def advance_site(name: str) -> None:
        queued_runs.extend(() if interrupted.is_set() else sequences[name].take_ready_runs())
        if not sequences[name].is_running:
            del sequences[name]
            display.finish(name, time.monotonic() - started_at[name])

    def update_site(run: PlannedRun, report: RunReport, *, is_finished: bool) -> None:
        name = parse_store_name(run.name)[0]
        sequences[name].update_report(run.name, report, is_finished=is_finished)
        run_context.reports[name] = site_report = sequences[name].build_report()
        display.set_report(name, site_report)
        if is_finished:
            advance_site(name)

    with closing(RunProcessPool(partial(_open_site_executor, run_context, task))) as pool:
        while queued_names or sequences:
            if interrupted.is_set():
                pool.send_signal(signal.SIGUSR1)
                while queued_names:
                    run_context.get_report(name := queued_names.popleft()).headline = "not started"
                    display.finish(name, 0)
                while queued_runs:
                    report = RunReport(headline="not started", stop_reason=StopReason.INTERRUPTED)
                    update_site(queued_runs.popleft(), report, is_finished=True)
            while (queued_names or queued_runs) and pool.has_capacity():
                if queued_names:  # Before the shards of other sites, of which there may be many.
                    name = queued_names.popleft()
                    store, started_at[name] = project.crawlbase.get_site_store(name), time.monotonic()
                    sequences[name] = SiteRunSequence(store, versions.get(name))
                    first_run, *other_runs = sequences[name].take_ready_runs()
                    queued_runs.extend(other_runs)
                else:
                    first_run = queued_runs.popleft()
                pool.start_task(first_run)
            for run, report, is_finished, crash_message in pool.poll_events():
                update_site(run, report or RunReport(error=crash_message), is_finished=is_finished)
            if time.monotonic() > polled_at + _SHARD_POLL_SECONDS:  # A running shard may have handed over links.
                polled_at = time.monotonic()
                for name in list(sequences):
                    advance_site(name)
            display.update_if_due()


@contextmanager
def _open_site_executor(
    parent_context: RunContext, task: SiteTask, worker_pool: WorkerPool, send_progress: SendProgress
) -> Iterator[Callable[[PlannedRun], RunReport]]:
    """Runs in a forked process. Only the parent decides when to stop, and tells it with SIGUSR1."""
    from crawl_assets.config.project import Project
    from crawl_assets.defs.project_resource import open_crawlbase

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)

    parent_context.reports.clear()  # They may be of earlier runs.

    def send_report(name: str) -> None:
        try:
            send_progress(run_context.get_report(name))
        except OSError:  # The command was killed.
            os._exit(1)

    def execute_site(run: PlannedRun) -> RunReport:
        _execute_in_thread(run_context, run, task, partial(send_report, run.name))
        return run_context.reports.pop(run.name)  # This process may get the next run of the same name.

    # A new project, because the connections of the parent's S3 client cannot be shared.
    with replace(
        parent_context, project=Project.from_environment(open_crawlbase), worker_pool=worker_pool
    ) as run_context:
        yield execute_site


@contextmanager
def _stop_on_signals(run_context: RunContext) -> Iterator[threading.Event]:
    from crawl_assets.pipeline.run_report import StopReason

    interrupted = threading.Event()

    def request_stop(signal_number: int, _: object) -> None:
        if signal_number != signal.SIGUSR1:
            signal.signal(signal_number, signal.SIG_DFL)  # A second signal ends the command at once.
        interrupted.set()
        for report in run_context.reports.values():
            report.stop_reason = StopReason.INTERRUPTED

    signal_numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    previous_handlers = {number: signal.signal(number, request_stop) for number in signal_numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
