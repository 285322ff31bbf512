"""Crawl a generated web with 8 shards on the cluster of cluster/local.py, and verify the result.

    python -m benchmarks.shards --pages 2000000 --kill   # memory and pace; one worker is killed and replaced
    python -m benchmarks.shards --pages 200000 --compare # the tables must equal those of an unsharded crawl
    python -m benchmarks.shards --scaling                # a slow web, with one worker and then with two

It has the requirements of cluster/local.py, and needs SeaweedFS's `weed` on the PATH. `--pages` must be 10, 100 or
1,000 times `--hosts`.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
import numpy as np
import psutil
import pyarrow.compute as pc

from benchmarks.failover import wait_until
from benchmarks.generated_web import run_generated_web
from benchmarks.measure import CRAWL_COMMAND, measure_command
from benchmarks.servers import find_free_port
from cluster.local import run_local_cluster, run_service
from crawl_assets.query.tables import stream_table
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.shard_progress import has_unmerged_runs, is_settled

SHARD_COUNT = 8
DELAY_SECONDS = 0.05
# The server reads a request late when it waits for a CPU, so the pace is verified over several requests.
PACE_WINDOW = 10
SETTINGS = f"""
scope: any
delay: {DELAY_SECONDS}s
concurrency: 1
max_pages: 100000000
schedule: none
recrawl: 30d
records:
  items: {{key: id, fields: {{id: h1, number: {{css: b, type: integer}}}}}}
"""
COMPARED_COLUMNS = {
    "items": ["id", "number", "url"],
    "urls": ["url", "state", "reason", "depth", "live"],
    "pages": ["url", "title", "text"],
    "links": ["source", "url", "verdict"],
    "changes": ["table", "key", "change", "cause", "after"],
}


@contextmanager
def run_seaweedfs(directory):
    """Set $CRAWL_TEST_S3, which cluster/local.py uses. Its default, moto, keeps every file in memory."""
    if not shutil.which("weed"):
        sys.exit("weed is not on the PATH")
    credentials = [{"accessKey": "testing", "secretKey": "testing"}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    ports = {f"{service}.port{suffix}": find_free_port() for service in services for suffix in ("", ".grpc")}
    command = [
        "weed",
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=100",
        "-s3",
        "-s3.port.iceberg=0",
        "-s3.config=s3.json",
    ]
    command += (f"-{name}={port}" for name, port in ports.items())
    with run_service(command, directory / "weed.log", ports["s3.port"], cwd=directory):
        os.environ["CRAWL_TEST_S3"] = f"http://127.0.0.1:{ports['s3.port']}"
        yield


def write_project(directory, web, shard_count):
    """Every host is a seed, since a link may lead to a loopback address only on a listed host."""
    (directory / "seeds").mkdir(parents=True)
    (directory / "seeds/web.txt").write_text("".join(f"{web.get_url(host)}\n" for host in range(web.host_count)))
    (directory / "seeds/web.yaml").write_text(f"shards: {shard_count}{SETTINGS}")
    return directory


def measure_megabytes(worker):
    """Return the proportional set size of the worker with its run and parser processes."""
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root := psutil.Process(worker.pid), *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_full_info().pss
    return total_bytes / 1e6


def crawl_on_cluster(cluster, web, *, kill):
    """Return the seconds from the first request until the shards are merged."""
    store, workers = cluster.crawlbase.get_site_store("web"), list(cluster.workers)
    peak_megabytes, printed_at = 0, time.monotonic()

    def is_complete():
        nonlocal kill, peak_megabytes, printed_at
        time.sleep(0.5)
        peak_megabytes = max(peak_megabytes, *map(measure_megabytes, workers))
        site, fetched_count = store.read_site_manifest(), np.count_nonzero(web.request_counts)
        if time.monotonic() > printed_at + 30:
            printed_at = time.monotonic()
            print(f"  {fetched_count:,} pages requested; peak of {peak_megabytes:.0f} MB", flush=True)
        if kill and fetched_count > 0.4 * web.request_counts.size:
            fetching_pids = {shard.lease["pid"] for shard in site.shards if shard.lease and shard.wal_token}
            for worker in workers:
                if fetching_pids & {child.pid for child in psutil.Process(worker.pid).children()}:
                    os.killpg(worker.pid, signal.SIGKILL)
                    workers.remove(worker)
                    workers.append(cluster.start_worker("replacement"))
                    kill = False
                    print(f"  killed a worker after {fetched_count:,} pages", flush=True)
                    break
        return site.shards and not site.lease and is_settled(site) and not has_unmerged_runs(site)

    wait_until(is_complete, cluster.log_directory, timeout=7200)
    assert not kill, "the crawl ended before a worker could be killed"
    seconds = time.time() - web.request_times[web.request_times > 0].min()
    os.environ.update(cluster.environ)
    with dg.DagsterInstance.get() as instance:
        run_counts = Counter(run.status.value.lower() for run in instance.get_runs())
    print(
        f"{len(workers)} workers: {seconds:.0f} s; peak of {peak_megabytes:.0f} MB per worker; runs: {dict(run_counts)}"
    )
    return seconds


def verify_crawl(store, web):
    page_count = web.request_counts.size
    # The home pages share one key.
    expected_counts = {"urls": page_count} | dict.fromkeys(("items", "changes"), page_count - web.host_count + 1)
    row_counts = {table: sum(map(len, stream_table(store, table))) for table in expected_counts}
    fast_host_count = 0
    for host_times in web.request_times:
        times = np.sort(host_times[host_times > 0])
        fast_host_count += bool(np.any(times[PACE_WINDOW:] - times[:-PACE_WINDOW] < (PACE_WINDOW - 1) * DELAY_SECONDS))
    print(f"rows: {row_counts}; pages fetched twice: {np.count_nonzero(web.request_counts > 1):,}")
    print(f"hosts whose pace was broken: {fast_host_count}")
    assert row_counts == expected_counts, expected_counts
    assert web.request_counts.all()
    assert not fast_host_count


def compare_with_unsharded_crawl(store, web, directory):
    usage = measure_command([*CRAWL_COMMAND, "run"], write_project(directory, web, 1))
    print(f"unsharded `crawl run`: {usage.seconds:.0f} s, {usage.cpu:.0f} CPU s, {usage.megabytes:.0f} MB")
    reference_store = Crawlbase(str(directory / "crawlbase")).get_site_store("web")
    for table, columns in COMPARED_COLUMNS.items():
        tables = [stream_table(source, table).read_all().select(columns) for source in (store, reference_store)]
        sharded, unsharded = (
            rows.take(pc.sort_indices(rows, [(name, "ascending") for name in columns])) for rows in tables
        )
        assert sharded.equals(unsharded), f"`{table}` differs"
        print(f"{table}: {len(sharded):,} rows, equal")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=2000)
    parser.add_argument("--pages", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=2, help="unless --scaling")
    parser.add_argument("--latency", type=float, help="seconds per response; default: 0, or 2 with --scaling")
    for flag in ("--kill", "--compare", "--scaling"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    if options.pages / options.hosts not in (10, 100, 1000):
        parser.error("--pages must be 10, 100 or 1,000 times --hosts")
    latency = 2 * options.scaling if options.latency is None else options.latency
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as exit_stack:
        web = exit_stack.enter_context(run_generated_web(options.hosts, options.pages // options.hosts, latency))
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        exit_stack.enter_context(run_seaweedfs(directory))
        project, durations = write_project(directory / "sharded", web, SHARD_COUNT), []
        for worker_count in (1, 2) if options.scaling else (options.workers,):
            web.request_counts[:] = web.request_times[:] = 0
            with run_local_cluster(project, worker_count, runs_per_worker=1) as cluster:
                durations.append(crawl_on_cluster(cluster, web, kill=options.kill))
            store = cluster.crawlbase.get_site_store("web")
            verify_crawl(store, web)
        if options.scaling:
            print(f"two workers are {durations[0] / durations[1]:.2f} times as fast as one")
        if options.compare:
            compare_with_unsharded_crawl(store, web, directory / "unsharded")


if __name__ == "__main__":
    main()
