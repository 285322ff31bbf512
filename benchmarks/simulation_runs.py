"""One run of `benchmarks.simulation`: the real pipeline on a simulated clock and transport, with that day's faults."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

import httpx

from benchmarks.simulation_sites import MAX_TIME_SECONDS, START_TIME, build_response
from crawl_assets.config.project import Project
from crawl_assets.core.process_tuning import tune_process
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.schemas import ASSET_SCHEMAS

_RUN_HOUR = 3
_FAILURE_LATENCY_SECONDS = 2
# Longer than the interval, in real time, at which the crawl loop checks `max_time`.
_DEADLINE_POLL_SECONDS = 0.06
_BLOCK_PAGE = "<title>Just a moment...</title><h1>Checking your browser</h1>"


@dataclass(frozen=True)
class Faults:
    latency_seconds: float = 0
    """Simulated time per response. At a few seconds, `max_time` cuts the run."""
    host_outage_after: int | None = None
    """The number of requests that succeed before the host refuses connections."""
    failing_path: str | None = None
    failing_status: int = 500
    """The status of `failing_path`. With 200, the body is a block page."""
    kill_at_request: int | None = None
    kill_at_write: int | None = None


class RunResult(NamedTuple):
    is_successful: bool = False
    is_cut: bool = False
    is_held: bool = False
    is_killed: bool = False


class SimulatedClock:
    """Real time plus an offset. It keeps running, so that the crawler's backoff and throttling still end."""

    def __init__(self):
        self._get_real_time, self._get_real_monotonic, self._offset_seconds = time.time, time.monotonic, 0.0

    def get_time(self):
        return self._get_real_time() + self._offset_seconds

    def advance_time(self, seconds):
        self._offset_seconds += seconds

    @contextmanager
    def patch_time(self, day, hour=_RUN_HOUR):
        """Set `time.time` to `hour` of `day`. `advance_time` also advances `time.monotonic`."""
        start_offset = self._offset_seconds = START_TIME + day * 86400 + hour * 3600 - self._get_real_time()
        with (
            patch("time.time", self.get_time),
            patch("time.monotonic", lambda: self._get_real_monotonic() + self._offset_seconds - start_offset),
        ):
            yield


class FaultyServer:
    def __init__(self, model, faults, clock):
        self._model, self._faults, self._clock = model, faults, clock
        self._list_pages = model.build_list_pages()
        self._request_count, self._deadline = 0, clock.get_time() + MAX_TIME_SECONDS

    async def __call__(self, request):
        faults, path = self._faults, request.url.raw_path.decode()
        self._request_count += 1
        if self._request_count == faults.kill_at_request:
            os.kill(os.getpid(), signal.SIGKILL)
        is_host_down = faults.host_outage_after is not None and self._request_count > faults.host_outage_after
        has_failed = is_host_down or path == faults.failing_path
        self._clock.advance_time(_FAILURE_LATENCY_SECONDS if has_failed else faults.latency_seconds)
        if self._clock.get_time() > self._deadline:
            await asyncio.sleep(_DEADLINE_POLL_SECONDS)
        if is_host_down:
            raise httpx.ConnectError("connection refused")
        if has_failed:
            return build_response(faults.failing_status, text=_BLOCK_PAGE)
        page = None if path == "/robots.txt" else self._list_pages.get(path) or self._model.render_page(path)
        return build_response(200, *page) if page else build_response(404)


def open_project(directory, crawlbase_name="crawlbase"):
    return Project(directory / "seeds", Crawlbase(str(directory / crawlbase_name)), {}, lambda: time.time())


def execute_run(model, project, faults, worker_pool, *, accept=False):
    """Run all assets at 03:00 on `model.day`. With `accept`, publish a held site an hour later."""
    clock = SimulatedClock()
    with clock.patch_time(model.day, _RUN_HOUR + accept):
        server = FaultyServer(model, faults, clock)
        with (
            RunContext(project, worker_pool, lambda listed: httpx.MockTransport(server)) as run_context,
            closing(
                SiteContext(run_context, model.name, [project.get_current_day()], RunOptions(accept=accept))
            ) as context,
        ):
            materialize_assets(context, ["changes"] if accept else list(ASSET_SCHEMAS))
    report = context.report
    return RunResult(report.is_successful, bool(report.stats.stop_reason), report.is_held)


def execute_killable_run(model, directory, faults):
    """Run in a forked process, which sends itself SIGKILL if it reaches the request or write that `faults` names."""
    # A fork server, since this process has threads.
    process_context = multiprocessing.get_context("forkserver")
    process_context.set_forkserver_preload(
        [__name__, "crawl_assets.config.loader", "crawl_assets.processing.body_parser"]
    )
    receiver, sender = process_context.Pipe(duplex=False)
    with receiver, sender:
        process = process_context.Process(target=_run_until_killed, args=(model, directory, faults, sender))
        process.start()
        process.join()
        if process.exitcode not in (0, -signal.SIGKILL):
            raise RuntimeError(f"the run of {model.name} on day {model.day} ended with exit code {process.exitcode}")
        return receiver.recv() if process.exitcode == 0 else RunResult(is_killed=True)


def _run_until_killed(model, directory, faults, sender):
    tune_process()
    project, write_counter = open_project(directory), itertools.count(1)
    file_store = project.crawlbase.file_store
    # Every write of the local store ends in this rename, including each step of a commit.
    rename_file = file_store._rename_file

    def rename_or_kill(source, path):
        if next(write_counter) == faults.kill_at_write:
            os.kill(os.getpid(), signal.SIGKILL)
        rename_file(source, path)

    file_store._rename_file = rename_or_kill
    with closing(WorkerPool()) as worker_pool:
        worker_pool.warm_up(by_fork=True)
        sender.send(execute_run(model, project, faults, worker_pool))
