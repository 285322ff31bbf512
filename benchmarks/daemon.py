"""Crawls under a running `crawl ui`, measured until the last site has published its tables."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import psutil
from contenders import create_project, write_seed_files
from measure import CRAWL_COMMAND, measure_command
from servers import find_free_port, wait_for_port

from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets_tests.s3_server import TcpRelay, create_bucket, run_s3_server

_STARTUP_SECONDS = 25
_SETTLING_SECONDS = 30
_RUNS_QUERY = "{runsOrError(limit: 25) {... on Runs {results {id status tags {key value}}}}}"
# The shipped definitions, with the schedule moved to a coming minute and without the sensor that would come first.
_SCHEDULED_DEFINITIONS = """
from crawl_assets.pipeline import run_planning
run_planning.DAILY_SCHEDULE = ("{start:%M %H} * * *", "UTC")
from crawl_assets.definitions import defs
from dagster_shared.record import replace
defs = replace(defs, sensors=[sensor for sensor in defs.sensors if sensor.name != "recrawl"])
"""


class DaemonUsage(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the proportional set size of all processes, so that shared pages count once."""
    slowest_query_seconds: float
    """The slowest response to the UI's query for its list of runs."""


def measure_sensor_crawl(sites, **project_options):
    """Start the clock when the seed files are written. Return the usage and the project directory."""
    directory = create_project({}, **project_options)
    with _run_ui(directory) as (ui, url):
        time.sleep(_STARTUP_SECONDS)
        write_seed_files(directory, sites)
        return _wait_for_sites(directory, sites, ui, url), directory


def measure_scheduled_crawl(sites):
    """Start the clock at the daily schedule's tick."""
    directory = create_project(sites)
    start_at = (time.time() + _STARTUP_SECONDS) // 60 * 60 + 60
    (directory / "scheduled.py").write_text(_SCHEDULED_DEFINITIONS.format(start=datetime.fromtimestamp(start_at, UTC)))
    (directory / "workspace.yaml").write_text(
        "load_from: [{python_file: {relative_path: scheduled.py, attribute: defs}}]"
    )
    with _run_ui(directory) as (ui, url):
        time.sleep(max(0, start_at - time.time()))
        return _wait_for_sites(directory, sites, ui, url), directory


class S3Usage(NamedTuple):
    run_request_count: int
    """From the seed file's creation until `_SETTLING_SECONDS` after its first run."""
    idle_requests: Counter[str]
    kick_seconds: float
    """From the end of `crawl kick` to the start of the run."""


def measure_idle_s3_requests(sites, idle_seconds):
    """Count every request that the daemon sends to S3 while its one site is idle."""
    [name], directory = sites, create_project({})
    with run_s3_server() as endpoint, closing(TcpRelay(endpoint)) as relay:
        crawlbase, environ = create_bucket(endpoint)
        store = crawlbase.get_site_store(name)

        def wait_for_run(after):
            deadline = time.monotonic() + 300
            while (last_run := store.read_manifest().summary.get("last_run", {})).get("at", 0) <= after:
                if time.monotonic() > deadline:
                    sys.exit(f"the daemon did not crawl {name}; see {directory / 'ui.log'}")
                time.sleep(1)
            return last_run

        with _run_ui(directory, environ | {"AWS_ENDPOINT_URL": relay.endpoint}):
            time.sleep(_STARTUP_SECONDS)
            relay.requests.clear()
            write_seed_files(directory, sites)
            first_run = wait_for_run(0)
            time.sleep(_SETTLING_SECONDS)
            run_request_count = len(relay.requests)
            time.sleep(idle_seconds)
            idle_requests = Counter(
                request.decode().partition("?")[0] for request in relay.requests[run_request_count:]
            )
            measure_command([*CRAWL_COMMAND, "kick", name, "."], directory, environ)
            kicked_at = time.time()
            return S3Usage(run_request_count, idle_requests, wait_for_run(first_run["at"])["started"] - kicked_at)


@contextmanager
def _run_ui(directory, environ=None):
    port = find_free_port()
    command = [*CRAWL_COMMAND, "ui", "--port", str(port)]
    environ = os.environ | (environ or {})
    with (directory / "ui.log").open("w") as log, psutil.Popen(command, cwd=directory, env=environ, stderr=log) as ui:
        try:
            wait_for_port(ui, port)
            yield ui, f"http://127.0.0.1:{port}/graphql"
        finally:
            ui.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                ui.wait(60)


def _wait_for_sites(directory, sites, ui, url):
    crawlbase = Crawlbase(str(directory / "crawlbase"))
    pending_stores = [crawlbase.get_site_store(name) for name in sites]
    started_at = sampled_at = time.perf_counter()
    peak_bytes = slowest_query_seconds = 0
    with httpx.Client(trust_env=False, timeout=60) as client:
        while pending_stores:
            if "succeeded_at" in pending_stores[-1].read_manifest().summary:
                pending_stores.pop()
                continue
            if time.perf_counter() > started_at + 300 + len(sites):
                sys.exit(f"the daemon did not crawl {pending_stores[-1].name}; see {directory / 'ui.log'}")
            if time.perf_counter() > sampled_at + 5:
                sampled_at = time.perf_counter()
                response = client.post(url, json={"query": _RUNS_QUERY}).raise_for_status()
                slowest_query_seconds = max(slowest_query_seconds, response.elapsed.total_seconds())
                peak_bytes = max(peak_bytes, sum(map(_get_memory_bytes, [ui, *ui.children(recursive=True)])))
            time.sleep(0.1)
    return DaemonUsage(time.perf_counter() - started_at, peak_bytes / 1e6, slowest_query_seconds)


def _get_memory_bytes(process):
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0
