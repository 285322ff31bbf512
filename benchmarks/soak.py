"""Kill `crawl run` at random times, and compare the recovered tables with those of an uninterrupted crawl.

    python benchmarks/soak.py disk --kills 100
    python benchmarks/soak.py s3 --kills 100
    CRAWL_TEST_S3=http://127.0.0.1:8333 python benchmarks/soak.py s3 --kills 100 --outages

Each round changes a shop, makes all its pages due and kills one or two runs. Half of the rounds fetch for longer than
MAX_REPEATED_SECONDS; the others mostly parse and publish. A concurrent reader checks the tables throughout.
With --outages, the killed runs also lose their S3 connections, for up to MAX_OUTAGE_SECONDS at a time.
"""

import argparse
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from crawl_assets.crawldb.action_log import log_action
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.temporary_parts import TemporaryParts
from crawl_assets.tools.clean import delete_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.s3_server import TcpRelay, create_bucket, run_s3_server
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

ITEM_COUNT = 40
SLOW_RESPONSE_SECONDS = 0.35
MAX_REPEATED_SECONDS = 5
MAX_OUTAGE_SECONDS = 2
ROUNDS_PER_CRAWLBASE = 8
COMPARED_COLUMNS = {
    "items": ("sku", "price", "url"),
    "changes": ("table", "key", "change", "cause", "before", "after"),
    "pages": ("url", "title", "text"),
    "links": ("source", "url", "verdict"),
    "urls": ("url", "state", "depth", "live"),
}


class SoakTest:
    def __init__(self, interrupted, control, shop, seed, max_repeated_seconds):
        self._max_repeated_seconds = max_repeated_seconds
        self._interrupted, self._control, self._shop, self._random = interrupted, control, shop, random.Random(seed)
        self._published = {}
        self.kills, self.read_count, self.repeated_seconds = Counter(), 0, 0.0
        # Estimated seconds from first request to exit, by response delay. Updated by runs that exit before the kill.
        self._estimated_seconds = {0: 2.0, SLOW_RESPONSE_SECONDS: 2.0 + ITEM_COUNT * SLOW_RESPONSE_SECONDS / 2}

    def run_round(self, number):
        shop, interrupted = self._shop, self._interrupted
        for workspace in (interrupted, self._control):
            if number % ROUNDS_PER_CRAWLBASE:
                make_all_due(workspace)
            else:
                delete_site(workspace.get_store())
                self._published = {}
        shop.change_inventory()
        with self._read_concurrently():
            request_ages = self._kill_run()
            if self._random.random() < 0.25:
                previous_request_ages, request_ages = request_ages, self._kill_run()
                self._check_repeated_fetches(previous_request_ages)
            shop.delay = 0
            shop.server.log.clear()
            assert interrupted.run_site().is_successful
            self._check_repeated_fetches(request_ages)
        self._control.run_site()
        for table, columns in COMPARED_COLUMNS.items():
            actual, expected = (count_rows(workspace, table, columns) for workspace in (interrupted, self._control))
            assert actual == expected, f"{table} differs: {actual - expected} against {expected - actual}"
        assert read_prices(interrupted) == replay_journal_prices(interrupted) == shop.prices
        assert SiteInspection(interrupted.get_store()).faults == []
        self._published = dict(shop.prices)

    def _kill_run(self):
        """Return, by item path, the seconds between its request and the kill."""
        shop = self._shop
        shop.delay = delay = self._random.choice(list(self._estimated_seconds))
        shop.server.log.clear()
        kill_delay = self._random.uniform(0, self._estimated_seconds[delay])
        with self._interrupted.start_command("run") as process:
            while not shop.server.log and process.poll() is None:
                time.sleep(0.005)
            started = time.time()
            try:
                _, errors = process.communicate(timeout=kill_delay)
                assert process.returncode == 0, errors
                self._estimated_seconds[delay] = (self._estimated_seconds[delay] + time.time() - started) / 2
            except subprocess.TimeoutExpired:
                process.kill()
                self._estimated_seconds[delay] *= 1.02
            ended = time.time()
            process.communicate(timeout=60)  # The workers keep stderr open until they exit.
        if process.returncode:
            self.kills[get_run_phase(self._interrupted.get_store().read_manifest())] += 1
        return {
            request.path: ended - request.started_at for request in shop.server.log if request.path.startswith("/item/")
        }

    def _check_repeated_fetches(self, request_ages):
        self.repeated_seconds = max(
            [self.repeated_seconds, *(request_ages.get(path, 0) for path in self._shop.server.paths)]
        )
        assert self.repeated_seconds <= self._max_repeated_seconds, (
            f"{self.repeated_seconds:.1f} s of fetching were repeated"
        )

    @contextmanager
    def _read_concurrently(self):
        def read_tables():
            while not done:
                if self._published or "items" in interrupted.get_store().read_manifest().tables:
                    assert read_prices(interrupted) in versions
                    assert replay_journal_prices(interrupted) in versions
                if self._published:
                    assert len(interrupted.read_table("pages")) == ITEM_COUNT + 1
                    # Read as pandas or DuckDB would, without the manifest.
                    with interrupted.project.crawlbase.file_store.open(
                        "site/current/items.parquet", snapshot=True
                    ) as file:
                        assert pq.ParquetFile(file).read().num_rows == ITEM_COUNT
                    self.read_count += 1
                time.sleep(0.25)

        done, interrupted, versions = False, self._interrupted, (self._published, self._shop.prices)
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read_tables)
            try:
                yield
            finally:
                done = True
            reader.result()


@contextmanager
def inject_outages(relay, seed):
    def toggle_relay():
        while not stopped.wait(generator.uniform(1, 5)):
            relay.is_down = True
            stopped.wait(generator.uniform(0, MAX_OUTAGE_SECONDS))
            relay.is_down = False

    stopped, generator = threading.Event(), random.Random(seed)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(toggle_relay)
        try:
            yield
        finally:
            stopped.set()


def get_run_phase(manifest):
    if manifest.lease is None:
        return "after the last commit"
    if manifest.wal_token or manifest.kick_count > manifest.checkpoint_kick_count or not manifest.checkpoint_fetch_id:
        return "fetching"
    return "deriving and publishing" if manifest.unparsed_days else "finishing"


def count_rows(workspace, table, columns):
    return Counter(tuple(row[name] for name in columns) for row in workspace.read_table(table))


def make_all_due(workspace):
    with Lease(workspace.get_store(), "the soak") as lease, closing(TemporaryParts(workspace.path)) as temporary_parts:
        log_action(lease, transaction := Transaction(), temporary_parts, "kick", ".")
        lease.commit(transaction)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("storage", choices=["disk", "s3"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outages", action="store_true")
    options = parser.parse_args()
    if options.outages and options.storage != "s3":
        parser.error("--outages requires s3")
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        worker_pool = exit_stack.enter_context(closing(WorkerPool()))
        crawlbase, environ = (
            create_bucket(exit_stack.enter_context(run_s3_server())) if options.storage == "s3" else (None, {})
        )
        if options.outages:
            relay = exit_stack.enter_context(closing(TcpRelay(environ["AWS_ENDPOINT_URL"])))
            exit_stack.enter_context(inject_outages(relay, options.seed))
            environ["AWS_ENDPOINT_URL"] = relay.endpoint
        shop = InventorySite(lambda pages: exit_stack.enter_context(closing(MockSite(pages))), ITEM_COUNT)
        interrupted, control = (
            Workspace(directory / "interrupted", worker_pool, crawlbase),
            Workspace(directory / "control", worker_pool),
        )
        interrupted.environ.update({"CRAWLBASE": "crawlbase", "DAGSTER_HOME": str(directory / "dagster"), **environ})
        for workspace in (interrupted, control):
            workspace.write_site(shop.url, RULES)
        # A commit waits for the end of an outage, and then for a retry backoff that can be as long.
        max_repeated_seconds = MAX_REPEATED_SECONDS + 2 * MAX_OUTAGE_SECONDS * options.outages
        soak, rounds = SoakTest(interrupted, control, shop, options.seed, max_repeated_seconds), 0
        while soak.kills.total() < options.kills:
            soak.run_round(rounds)
            rounds += 1
            print(f"round {rounds}: {dict(soak.kills)}", flush=True)
    print(
        f"{options.storage}: {soak.kills.total()} kills in {rounds} rounds, all equal to an uninterrupted crawl; "
        f"{soak.read_count} concurrent reads; at most {soak.repeated_seconds:.1f} s of fetching repeated"
    )


if __name__ == "__main__":
    main()
