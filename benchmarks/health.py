"""False positive and false negative rates of the health checks: python -m benchmarks.health

The real pipeline crawls each shop for 30 normal days. The next day is then run once without a fault, and once with each
fault. A fault is missed if its run publishes a change that the fault-free run does not. A fault that
only hides data is missed unless the run reports it.
"""

import argparse
import shutil
import tempfile
import textwrap
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import httpx

from benchmarks.health_sites import SETTINGS, Fault, SimulatedShop
from crawl_assets.config.project import Project
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.schemas import ASSET_SCHEMAS

SIZES = {
    "details": (5, 20, 200, 2000),
    "lists": (5, 12, 50, 500, 5000, 50_000),
    "api": (5, 50, 5000),
    "search": (12, 50, 500),
    "no rules": (5, 50, 500),
}
_OUTCOMES = ("held", "reported", "harmless", "missed")
_START_TIME = 1_800_000_000 // 86400 * 86400 + 3 * 3600


class HealthSimulation:
    def __init__(self, shop, directory, worker_pool):
        self.shop, self._directory, self._worker_pool = shop, directory, worker_pool
        (directory / "seeds").mkdir()
        self._write_site_file()

    def _write_site_file(self, *, with_expect=False):
        settings = textwrap.dedent(SETTINGS[self.shop.shape])
        settings = settings.replace("key: sku", "expect: h1, key: sku") if with_expect else settings
        (self._directory / "seeds/shop.yaml").write_text(f"urls: ['{self.shop.start_url}']\ndelay: 0\n{settings}")

    def run(self, crawlbase="crawlbase", *, accept=False):
        """Return the run report and the published changes."""
        shop, assets = self.shop, ["changes"] if accept else list(ASSET_SCHEMAS)
        shop.request_count = shop.request_count if accept else 0

        def get_time():
            return _START_TIME + shop.day * 86400 + shop.request_count / 100

        project = Project(self._directory / "seeds", Crawlbase(str(self._directory / crawlbase)), {}, get_time)
        store = project.crawlbase.get_site_store("shop")
        last_change_id = store.read_manifest().last_change_id
        with (
            RunContext(project, self._worker_pool, lambda listed: httpx.MockTransport(shop)) as run_context,
            closing(
                SiteContext(run_context, "shop", [project.get_current_day()], RunOptions(accept=accept))
            ) as context,
        ):
            materialize_assets(context, assets)
        return context.report, read_rows_after(
            store, "changes", last_change_id, ["id", "key", "change", "after", "diff"]
        )

    def run_normal_days(self, days):
        """Return the health issues of each day that was held."""
        self.run()
        held = []
        for _ in range(days):
            self.shop.advance_day()
            if (report := self.run()[0]).is_held:
                held.append([str(issue) for issue in report.health_issues if issue.is_blocking])
                self.run(accept=True)
        return held

    def run_fault_days(self):
        """Yield each fault's name and outcome: held, reported, missed, or harmless if it changed nothing."""
        self.shop.advance_day()
        expected_report, expected_changes = self._run_with_fault(None, accept=True)
        for name, fault in build_faults(
            self.shop.shape, Random(self.shop.last_sku).randint(1, self.shop.request_count)
        ).items():
            report, changes = self._run_with_fault(fault)
            if fault.kind == "empty search result":  # A valid response, which must not hold or defer anything.
                is_unaffected = changes == expected_changes and report.is_successful == expected_report.is_successful
                yield name, "harmless" if is_unaffected else "missed"
            elif report.is_held:
                yield name, "held"
            elif fault.kind in ("failed list page", "failed expect") and self.shop.affected_urls:
                # An unrelated page fails on many days, so the issue must name one with the fault.
                urls = {url for issue in report.health_issues if issue.incomplete_table for url in issue.urls}
                yield name, "reported" if urls & self.shop.affected_urls else "missed"
            elif fault.kind == "delisted product" and self.shop.affected_urls:
                before, after = (run.tables["products"].get("unlinked", 0) for run in (expected_report, report))
                is_marked = (
                    after > before or report.tables["products"]["rows"] < expected_report.tables["products"]["rows"]
                )
                yield name, "reported" if is_marked else "missed"
            else:
                yield name, "missed" if changes - expected_changes else "harmless"

    def _run_with_fault(self, fault, *, accept=False):
        self.shop.fault, self.shop.affected_urls = fault, set()
        self._write_site_file(with_expect=bool(fault and fault.kind == "failed expect"))
        shutil.copytree(self._directory / "crawlbase", self._directory / "copy")
        report, batches = self.run("copy")
        if report.is_held and accept:
            report, batches = self.run("copy", accept=True)
        changes = {tuple(row.values()) for batch in batches for row in batch.drop_columns("id").to_pylist()}
        shutil.rmtree(self._directory / "copy")
        return report, changes


def build_faults(shape, start_request):
    kinds = ["block page", "foreign block page", *["renamed field", "renamed key"] * (shape != "no rules")]
    faults = {kind: Fault(kind) for kind in kinds} | {
        f"{kind}, mid-crawl": Fault(kind, start_request) for kind in kinds
    }
    if shape in ("details", "no rules"):
        faults |= {f"{kind}, refetched items only": Fault(kind, path_prefix="/item/") for kind in kinds[:2]}
    else:
        faults["emptied list"] = Fault("emptied list")
    list_path = {"api": "/api?page=2", "search": "/search/0"}.get(shape, "/shelf/0")
    if shape in ("lists", "search"):
        faults["emptied list, one of many"] = Fault("emptied list", path_prefix=list_path)
    if shape == "search":
        faults["empty search result"] = Fault("empty search result")
    if shape == "lists":
        faults["renamed next link"] = Fault("renamed next link")
        faults |= {kind: Fault(kind) for kind in ("renamed class, 2 cards in 5", "moved record")}
    if shape == "details":
        faults["failed expect"] = Fault("failed expect", path_prefix="/item/")
        faults["delisted product"] = Fault("delisted product", path_prefix="/shelf/0")
    if shape != "no rules":
        faults["failed list page"] = Fault("failed list page", path_prefix=list_path)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5309])
    parser.add_argument("--smallest", type=int, default=0)
    parser.add_argument("--largest", type=int, default=50_000)
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args()
    size_range = range(options.smallest, options.largest + 1)
    shops = [(shape, size) for shape, sizes in SIZES.items() for size in sizes if size in size_range]
    false_holds, outcomes = 0, {}
    with closing(WorkerPool()) as worker_pool:
        for seed in options.seeds:
            for shape, size in shops:
                with tempfile.TemporaryDirectory() as directory:
                    simulation = HealthSimulation(SimulatedShop(shape, size, seed), Path(directory), worker_pool)
                    held, results = simulation.run_normal_days(options.days), dict(simulation.run_fault_days())
                false_holds += len(held)
                for name, outcome in results.items():
                    outcomes.setdefault(name, Counter())[outcome] += 1
                missed = [name for name, outcome in results.items() if outcome == "missed"]
                print(f"seed {seed}, {shape}, {size:,} rows: false holds {held}, missed {missed}", flush=True)
    print(f"\n{false_holds} false holds in {options.days * len(shops) * len(options.seeds):,} normal days\n")
    print("| fault | held | reported | nothing wrong to publish | missed |\n|---|---|---|---|---|")
    for name, counts in [*sorted(outcomes.items()), ("all", sum(outcomes.values(), Counter()))]:
        print(f"| {name} | {' | '.join(str(counts[outcome]) for outcome in _OUTCOMES)} |")


if __name__ == "__main__":
    main()
