"""Benchmarks the daemon: adaptive recrawl, a schedule, a new seed file, recovery from SIGKILL, and 500 sites."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil
from dagster._core.definitions.partitions.context import partition_loading_context
from measure import CRAWL_COMMAND, measure_command
from servers import find_free_port

sys.path.insert(0, str(Path(__file__).parents[1]))
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets_tests.web_server import MockResponse, MockSite, build_page

WATCH_SECONDS = 240


@contextmanager
def run_ui(directory):
    """Run `crawl ui`, and SIGKILL its process tree on exit to simulate a power failure."""
    ui = psutil.Popen([*CRAWL_COMMAND, "ui", "--port", str(find_free_port())], cwd=directory, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        for process in [ui, *ui.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        ui.wait()


def wait_until(condition, description, timeout=300):
    started = time.time()
    while not condition():
        if time.time() > started + timeout:
            sys.exit(f"timed out after {timeout} s waiting for {description}")
        time.sleep(0.2)
    return time.time() - started


def benchmark_daemon(directory):
    seeds, crawlbase = directory / "seeds", Crawlbase(str(directory / "crawlbase"))
    seeds.mkdir()
    (seeds / "_defaults.yaml").write_text("delay: 0")
    adaptive_site = MockSite(
        {"/": build_page("/fast", "/still"), "/fast": lambda _: f"<p>{time.time() // 2}", "/still": build_page()}
    )
    scheduled_site = MockSite({"/": build_page()})
    slow_site = MockSite({"/": build_page(*(f"/{n}" for n in range(200))), "*": MockResponse(delay=0.2)})
    (seeds / "rates.yaml").write_text(f"urls: {adaptive_site.url}\nrecrawl: {{min: 2s, max: 120s}}\nschedule: none")
    (seeds / "timed.yaml").write_text(f"urls: {scheduled_site.url}\nrecrawl: 30d\nschedule: '* * * * *'")
    with closing(adaptive_site), closing(scheduled_site), closing(slow_site):
        with run_ui(directory):
            wait_until(lambda: adaptive_site.paths, "the first crawl")
            time.sleep(WATCH_SECONDS)
            counts = Counter(adaptive_site.paths)
            print(f"fetches in {WATCH_SECONDS} s: changing page {counts['/fast']}, static page {counts['/still']}")
            print(f"a schedule of every minute ran {len(scheduled_site.paths) - 1} times")
            (seeds / "slow.txt").write_text(slow_site.url)
            print(f"a new seed file was crawled after {wait_until(lambda: slow_site.paths, 'the new site'):.1f} s")
            wait_until(lambda: len(slow_site.paths) > 80, "half of the new site")
        with run_ui(directory):
            read_manifest = crawlbase.get_site_store("slow").read_manifest
            seconds = wait_until(lambda: read_manifest().summary.get("live") == 201, "the end of the killed crawl")
            print(
                f"killed and restarted, it was done in {seconds:.0f} s; {len(slow_site.paths) - 201} fetches repeated"
            )


def benchmark_sensor(directory, sites=500):
    (directory / "seeds").mkdir()
    with closing(MockSite({"/": build_page()})) as site:
        (directory / "seeds/s0.yaml").write_text(f"urls: {site.url}\nrecrawl: 30d")
        measure_command([*CRAWL_COMMAND, "run"], directory)
    for number in range(1, sites):
        shutil.copy(directory / "seeds/s0.yaml", directory / f"seeds/s{number}.yaml")
        shutil.copytree(directory / "crawlbase/s0", directory / f"crawlbase/s{number}")
    with chdir(directory), dg.DagsterInstance.from_config(str(directory / ".dagster")) as instance:
        from crawl_assets.definitions import defs
        from crawl_assets.defs.automation import recrawl

        instance.add_dynamic_partitions("site", [f"s{number}" for number in range(sites)])
        started = time.perf_counter()
        with partition_loading_context(dynamic_partitions_store=instance):  # As in the daemon.
            tick = recrawl.evaluate_tick(
                dg.build_sensor_context(
                    instance,
                    json.dumps({}),
                    definitions=defs,
                    resources={"crawl_project": defs.resources["crawl_project"]},
                )
            )
        print(f"a sensor tick over {sites} sites: {time.perf_counter() - started:.2f} s, {len(tick.run_requests)} runs")


if __name__ == "__main__":
    for name in ("CRAWLBASE", "DAGSTER_HOME"):
        os.environ.pop(name, None)
    for benchmark in (benchmark_sensor, benchmark_daemon):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            benchmark(Path(temporary))
