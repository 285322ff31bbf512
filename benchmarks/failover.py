"""Crawl ten sites on two Celery workers, stop one worker in mid-crawl, and verify that all ten complete.

    python benchmarks/failover.py            # SIGKILL
    python benchmarks/failover.py --freeze   # SIGSTOP, like a network partition; resumed after the others finish

It has the same requirements as cluster/local.py.
"""

import argparse
import os
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import dagster as dg
import psutil

from cluster.local import run_local_cluster
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

SITE_COUNT, ITEM_COUNT = 10, 100


def wait_until(condition, log_directory, timeout=900):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                "\n".join(f"{log.name}:\n{log.read_text()[-3000:]}" for log in log_directory.glob("*.log"))
            )
        time.sleep(0.5)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--freeze", action="store_true")
    freeze = parser.parse_args().freeze
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        seeds = Workspace(directory, None)
        shops = {
            f"shop-{number}": InventorySite(
                lambda pages: exit_stack.enter_context(closing(MockSite(pages))), ITEM_COUNT, 0.25
            )
            for number in range(SITE_COUNT)
        }
        for name, shop in shops.items():
            seeds.write_site(shop.url, RULES, name)
        cluster = exit_stack.enter_context(run_local_cluster(directory))
        os.environ.update(cluster.environ)
        instance, workspace = (
            exit_stack.enter_context(dg.DagsterInstance.get()),
            Workspace(directory, None, cluster.crawlbase),
        )
        target_worker = psutil.Process(cluster.workers[0].pid)

        def read_manifests():
            return {name: workspace.get_store(name).read_manifest() for name in shops}

        def get_worker_sites():
            children = {child.pid for child in target_worker.children()}
            return [
                name
                for name, manifest in read_manifests().items()
                if manifest.wal_token and manifest.lease and manifest.lease["pid"] in children
            ]

        interrupted = wait_until(get_worker_sites, cluster.log_directory)
        os.killpg(target_worker.pid, signal.SIGSTOP if freeze else signal.SIGKILL)
        lost_at = time.monotonic()
        print(f"lost a worker while it crawled {' and '.join(interrupted)}", flush=True)
        wait_until(
            lambda: all(manifest.summary.get("succeeded_at") for manifest in read_manifests().values()),
            cluster.log_directory,
        )
        seconds = time.monotonic() - lost_at
        if freeze:
            suspended_processes = target_worker.children()
            os.killpg(target_worker.pid, signal.SIGCONT)
            psutil.wait_procs(suspended_processes, 60)
        wait_until(lambda: all(run.is_finished for run in instance.get_runs()), cluster.log_directory)

        for name, shop in shops.items():
            assert read_prices(workspace, name) == replay_journal_prices(workspace, name) == shop.prices
            assert SiteInspection(workspace.get_store(name)).faults == []
        for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])):
            [first, *_] = instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)
            print(f"a run of {run.tags['dagster/partition/site']} failed: {first.dagster_event.message}")
        runs = Counter(run.status.value.lower() for run in instance.get_runs())
        items = [[path for path in shop.server.paths if path != "/"] for shop in shops.values()]
        repeated = sum(len(paths) - len(set(paths)) for paths in items)
        print(
            f"all {SITE_COUNT} sites complete {seconds:.0f} s later; runs: {dict(runs)}; {repeated} pages fetched twice"
        )


if __name__ == "__main__":
    main()
