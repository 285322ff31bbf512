"""Kill runs and crash PostgreSQL at random during delivery: python -m benchmarks.delivery_soak --runs 20

Each run crawls two changed shops at once, in two processes, into one table in each of PostgreSQL, SQLite and DuckDB.
After some runs, and after the last, an undisturbed run must make every database equal to the current tables.
"""

import argparse
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets_tests.database_servers import execute_sql, run_database_server, substitute_password
from crawl_assets_tests.delivery.api_shop import ApiShop
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

KEY_COUNT = 3000
COMPARED_COLUMNS = ("id", "price", "url")


class DeliverySoak:
    def __init__(self, workspace, shops, server, urls, seed):
        self._workspace, self._shops, self._server, self._urls = workspace, shops, server, urls
        self._random = random.Random(seed)
        self._delivery_seconds = 1.0
        """An estimate of the time from publication to the last delivery."""
        self.counts = Counter()

    def run_with_fault(self):
        for shop in self._shops:
            self._change_shop(shop)
        fault = self._random.choice(["kill", "kill", "crash", "outage"])
        if fault == "outage":
            self._server.stop()
        store = self._workspace.get_store(self._shops[0].name)
        last_change_id = store.read_manifest().last_change_id
        processes = [
            self._workspace.start_command("run", shop.name, "--refetch", stdout=subprocess.DEVNULL)
            for shop in self._shops
        ]
        while store.read_manifest().last_change_id == last_change_id and processes[0].poll() is None:
            time.sleep(0.01)
        published_at = time.monotonic()
        if fault != "outage":
            time.sleep(self._random.uniform(0, self._delivery_seconds))
        if fault == "kill":
            for process in processes:
                process.kill()
            manifest = store.read_manifest()
            positions = [cursor.get("change_id") for cursor in manifest.delivery_cursors.values()]
            is_delivered = positions.count(manifest.last_change_id) == len(self._urls)
            self.counts["kills after delivery" if is_delivered else "kills during delivery"] += 1
            self._delivery_seconds *= 0.7 if is_delivered else 1.3
        else:
            self.counts[f"PostgreSQL {fault}"] += 1
            self._server.stop()
        for process in processes:
            _, errors = process.communicate(timeout=300)
            assert fault == "kill" or process.returncode == 0, errors
        if fault == "outage":
            self._delivery_seconds = time.monotonic() - published_at
        if fault != "kill":
            self._server.start()

    def check_databases(self):
        for shop in self._shops:
            assert not [note for note in shop.crawl() if "wait for delivery" in note]
        expected = Counter(
            (shop.name, row["id"], *(row[name] for name in COMPARED_COLUMNS))
            for shop in self._shops
            for row in self._workspace.read_table("products", shop.name)
        )
        for url in self._urls:
            rows = execute_sql(url, f"SELECT site, key, {', '.join(COMPARED_COLUMNS)} FROM products")
            actual = Counter(tuple(row.values()) for row in rows)
            assert actual == expected, f"{url.partition(':')[0]} differs in {(actual - expected) + (expected - actual)}"
        self.counts["comparisons"] += 1

    def _change_shop(self, shop):
        """With few keys and prices, a record often returns to the value that it had before an interrupted delivery."""
        keys = self._random.sample(range(KEY_COUNT), KEY_COUNT * 9 // 10)
        shop.products = [{"id": f"P{key}", "price": self._random.choice([10, 10, 12.5]), "stock": 1} for key in keys]
        if self._random.random() < 0.2:
            shop.fields[f"extra{len(shop.fields)}"] = "text"
        if self._random.random() < 0.3:
            shop.fields["stock"] = self._random.choice(["integer", "text"])
        shop.write_site()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(directory, exit_stack.enter_context(closing(WorkerPool())))
        workspace.environ |= {"CRAWLBASE": "crawlbase", "DAGSTER_HOME": str(directory / "dagster")}
        server = exit_stack.enter_context(run_database_server("postgresql", is_durable=True))
        urls = [
            substitute_password(server.create_database()),
            *(f"{kind}:///{directory}/warehouse.{kind}" for kind in ("sqlite", "duckdb")),
        ]
        shops = [
            ApiShop(
                workspace, lambda pages: exit_stack.enter_context(closing(MockSite(pages))), f"deliver: {urls}", name
            )
            for name in ("first", "second")
        ]
        for shop in shops:
            shop.crawl()
        soak = DeliverySoak(workspace, shops, server, urls, options.seed)
        for number in range(1, options.runs + 1):
            soak.run_with_fault()
            if number % 4 == 0 or number == options.runs:
                soak.check_databases()
            print(f"run {number}: {dict(soak.counts)}", flush=True)
    print("every database equals the current tables")


if __name__ == "__main__":
    main()
