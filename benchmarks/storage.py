"""What history and S3 add to the cost of `crawl run`.

    python benchmarks/storage.py history   # a run after 3 days against one after 365, on disk and on S3
    python benchmarks/storage.py s3        # a first crawl to S3 against one to disk

S3 is moto on loopback, or the server at $CRAWL_TEST_S3. Its CPU time is not counted.
"""

import argparse
import random
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from measure import CRAWL_COMMAND, measure_command
from servers import get_site_root, run_nginx

from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets_tests.inventory_site import RULES, InventorySite
from crawl_assets_tests.s3_server import TcpRelay, create_bucket, run_s3_server
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

ITEM_COUNT, CHANGES_PER_DAY, REPEATS, DAY = 100, 5, 5, 86400


def benchmark_history(directory, endpoint, rules):
    with closing(WorkerPool()) as worker_pool, closing(TcpRelay(endpoint)) as relay, closing(server := MockSite()):
        shop, rng = InventorySite(lambda pages: server.pages.update(pages) or server, ITEM_COUNT), random.Random(0)

        def change_prices():
            for sku in rng.sample(sorted(shop.prices), CHANGES_PER_DAY):
                shop.prices[sku] += 1

        projects_by_days = {days: Workspace(directory / f"{days}-days", worker_pool) for days in (3, 365)}
        for days_ago in range(max(projects_by_days), 0, -1):
            change_prices()
            for workspace in (workspace for days, workspace in projects_by_days.items() if days_ago <= days):
                workspace.write_site(shop.url, rules)
                workspace.clock_offset = -days_ago * DAY
                workspace.run_site(refetch=True)
        change_prices()
        command, costs = [*CRAWL_COMMAND, "run", "--refetch"], {days: [] for days in projects_by_days}
        for repeat in range(REPEATS):
            for days, workspace in projects_by_days.items():
                costs[days].append(
                    measure_command(command, shutil.copytree(workspace.path, directory / f"{days}-{repeat}"))
                )
        for days, workspace in projects_by_days.items():
            crawlbase, environ = create_bucket(endpoint)
            for path in (files := workspace.project.crawlbase.file_store).list_files(""):
                if not path.startswith("."):
                    crawlbase.file_store.put(Path(files.location, path), path)
            relay.requests.clear()
            measure_command(command, workspace.path, environ | {"AWS_ENDPOINT_URL": relay.endpoint})
            seconds, cpu = min(cost.seconds for cost in costs[days]), min(cost.cpu for cost in costs[days])
            print(f"after {days} days: {seconds:.2f} s, {cpu:.2f} CPU s on disk; {len(relay.requests)} requests on S3")


def benchmark_s3(directory, endpoint):
    with run_nginx([get_site_root("postgresql")] * 4, directory) as urls:
        costs = {"disk": [], "S3": []}
        for repeat in range(REPEATS):
            for storage, cpu_seconds in costs.items():
                workspace = Workspace(directory / f"{storage}-{repeat}", None)
                workspace.write_file("site.yaml", f"urls: {urls}\nconcurrency: 16")
                cpu_seconds.append(
                    measure_command(
                        [*CRAWL_COMMAND, "run"], workspace.path, create_bucket(endpoint)[1] if storage == "S3" else {}
                    ).cpu
                )
    pages = len(Workspace(directory / "disk-0", None).read_table("pages"))
    disk, s3 = (sorted(cpu_seconds)[REPEATS // 2] for cpu_seconds in costs.values())
    print(f"{pages:,} pages: {disk:.2f} CPU s to disk, {s3:.2f} to S3, {s3 / disk:.2f} times as much")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["history", "s3"])
    parser.add_argument("--without-rules", action="store_true", help="for history: journal pages instead of records")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, run_s3_server() as endpoint:
        if options.job == "history":
            benchmark_history(Path(directory), endpoint, "" if options.without_rules else RULES)
        else:
            benchmark_s3(Path(directory), endpoint)


if __name__ == "__main__":
    main()
