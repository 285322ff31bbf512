"""Months of unattended crawling, with faults: python -m benchmarks.simulation --days 90 --sites 20 --seed 1

Exits with 1 if the site's health was ok despite an incomplete table or an unfinished run, if a record was removed while
the site still had it, or if a final table differs from a fresh crawl's. docs/benchmarks.md has the method.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random

import psutil

from benchmarks.simulation_checks import classify_table, find_differences
from benchmarks.simulation_runs import Faults, SimulatedClock, execute_killable_run, execute_run, open_project
from benchmarks.simulation_sites import HOST, REVISIT_DAYS, START_TIME, SiteModel
from crawl_assets.core.machine_limits import get_cpu_count
from crawl_assets.core.process_tuning import tune_process
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.query.tables import stream_table
from crawl_assets.tools.status import get_site_status

CONVERGENCE_DAYS = REVISIT_DAYS
"""Days without changes or faults before the final comparison, so that every page has had its revisit."""
_ACCEPT_AFTER_HELD_DAYS = 3
_MAX_LISTED_ERRORS = 3
_VIOLATION_KINDS = (
    "unreported incomplete days",
    "unfinished runs with health ok",
    "sites with false removals",
    "sites with a final difference",
)


class FaultSchedule:
    """Draws each day's faults. The kinds are independent, so they overlap."""

    def __init__(self, random, fault_rate):
        self._random, self._fault_rate = random, fault_rate
        self._periods = {}

    def draw_faults(self, model):
        random = self._random
        self._periods = {kind: period for kind, period in self._periods.items() if period[0] > model.day}
        candidates = {
            "slow host": (8, {"latency_seconds": random.uniform(3, 8)}),
            "host outage": (3, {"host_outage_after": random.choice([0, random.randint(2, 10)])}),
            "list page outage": (
                8,
                {
                    "failing_path": random.choice(list(model.build_list_pages())),
                    "failing_status": random.choice([500, 502, 403, 200]),
                },
            ),
            "kill": (
                1,
                random.choice([{"kill_at_request": random.randint(2, 12)}, {"kill_at_write": random.randint(1, 36)}]),
            ),
        }
        for kind, (max_days, settings) in candidates.items():
            if kind not in self._periods and random.random() < self._fault_rate:
                self._periods[kind] = (model.day + random.randint(1, max_days), settings)
        faults = Faults()
        for _, settings in self._periods.values():
            faults = replace(faults, **settings)
        return faults


class SiteSimulation:
    def __init__(self, index, seed, directory, worker_pool, *, is_verbose=False):
        self.model, self.project = SiteModel(index, seed), open_project(directory)
        self.counts, self.violations = Counter(), []
        self._random = Random(f"faults {index} {seed}")
        self._directory, self._worker_pool, self._is_verbose = directory, worker_pool, is_verbose
        self._catalog_history, self._held_day_count = [], 0
        self._expected_keys = {table: set() for table in self.model.tables}
        self._first_removal_days = {}
        self.model.write_site_files(self.project.seeds_directory)

    def run_days(self, day_count, fault_rate):
        schedule = FaultSchedule(self._random, fault_rate)
        for day in range(day_count):
            if day:
                self.model.change_catalog()
            if day and self._random.random() < 2 * fault_rate:
                self._log_event(f"edit of {self.model.toggle_rule(self._random)}")
                self.model.write_site_files(self.project.seeds_directory)
                self.counts["rule edits"] += 1
            self.run_day(schedule.draw_faults(self.model))
        for _ in range(CONVERGENCE_DAYS):
            self.run_day(Faults())
        self.check_removals()
        self.check_final_tables()

    def run_day(self, faults):
        """Run once, check that an incomplete table was reported, and advance `model.day`."""
        model = self.model
        self._record_catalog()
        previous_manifest = self._read_manifest()
        if faults.kill_at_request or faults.kill_at_write:
            result = execute_killable_run(model, self._directory, faults)
        else:
            result = execute_run(model, self.project, faults, self._worker_pool)
        status = self._get_status()
        states = [classify_table(model, table, self._catalog_history, self.read_rows(table)) for table in model.tables]
        errors = [error for state in states for error in state.errors]
        is_reported = status["health"] != "ok"
        # A run that is killed before it takes the lease leaves nothing that the status could show.
        has_started = not result.is_killed or self._read_manifest() != previous_manifest
        if errors and has_started and not is_reported:
            self._add_violation("unreported incomplete days", errors)
        if (result.is_cut or not result.is_successful) and has_started and not is_reported:
            self._add_violation("unfinished runs with health ok", [str(result)])
        is_stale = any(state.stale_row_count for state in states)
        state_name = "incomplete" if errors else "stale" if is_stale else "current"
        events = {
            "runs": True,
            "runs cut by max_time": result.is_cut,
            "runs killed": result.is_killed,
            "runs held": result.is_held,
            "days of host outage": faults.host_outage_after is not None,
            "days of list page outage": faults.failing_path is not None,
            f"{state_name} days": True,
            "runs killed before their lease": not has_started,
            "complete days without a fault": not errors and faults == Faults(),
            "complete days without a fault, reported": not errors and faults == Faults() and is_reported,
        }
        self.counts.update({name: int(has_occurred) for name, has_occurred in events.items()})
        self._log_event(
            f"{state_name} {errors[:_MAX_LISTED_ERRORS]} {faults} {result} {status['health']} {status['notes']}"
        )
        if result.is_held and not self._is_verbose:
            print(f"{model.name}, day {model.day}: {status['notes'][0]}", flush=True)
        self._held_day_count = self._held_day_count + 1 if result.is_held else 0
        if self._held_day_count == _ACCEPT_AFTER_HELD_DAYS:
            execute_run(model, self.project, Faults(), self._worker_pool, accept=True)
            self.counts["holds accepted"] += 1
            self._held_day_count = 0
        model.day += 1

    def check_removals(self):
        """A key may be journaled as removed only after it was absent from the site or out of scope."""
        errors = []
        for change in self.read_rows("changes"):
            day = int((change["at"].timestamp() - START_TIME) // 86400)
            first_removal_day = self._first_removal_days.get((change["table"], change["key"]), day + 1)
            if change["change"] == "removed" and day < first_removal_day:
                errors.append(f"{change['table']}: {change['key']} was removed on day {day}, while the site had it")
        if errors:
            self._add_violation("sites with false removals", errors)

    def check_final_tables(self):
        """Compare with a crawl into an empty crawlbase, and with the model in case both crawls have the same fault."""
        model, fresh_project = self.model, open_project(self._directory, "fresh")
        execute_run(model, fresh_project, Faults(), self._worker_pool)
        # A page that is unlinked but returns 200 stays live by design, and a fresh crawl cannot discover it.
        unlinked_urls = {f"{HOST}/item/{number}" for number in model.delisted_products if model.keeps_delisted_pages}
        errors = []
        for table in (*model.tables, "pages", "links"):
            rows = [row for row in self.read_rows(table) if table != "pages" or row["url"] not in unlinked_urls]
            errors += find_differences(table, rows, self.read_rows(table, fresh_project))
            if table in model.tables:
                errors += classify_table(model, table, [model.products], rows).errors
            self.counts.update({"final tables": 1, "final rows": len(rows)})
        if errors:
            self._add_violation("sites with a final difference", errors)

    def read_rows(self, table, project=None):
        store = (project or self.project).crawlbase.get_site_store(self.model.name)
        if table in self.model.tables and table not in store.read_manifest().tables:
            return []
        return stream_table(store, table).read_all().to_pylist()

    def _record_catalog(self):
        model = self.model
        self._catalog_history.append(dict(model.products))
        for table in model.tables:
            keys = set(model.build_expected_rows(table, model.products))
            for key in self._expected_keys[table] - keys:
                self._first_removal_days.setdefault((table, key), model.day)
            self._expected_keys[table] = keys

    def _read_manifest(self):
        return self.project.crawlbase.get_site_store(self.model.name).read_manifest()

    def _get_status(self):
        name, manifest = self.model.name, self._read_manifest()
        with SimulatedClock().patch_time(self.model.day, hour=4):
            return get_site_status(name, manifest, self.project.get_site_version(name), time.time())

    def _add_violation(self, kind, errors):
        self.counts[kind] += 1
        examples = "; ".join(errors[:_MAX_LISTED_ERRORS])
        self.violations.append(
            f"{self.model.name}, day {self.model.day}, {kind}, error count {len(errors)}: {examples}"
        )

    def _log_event(self, text):
        if self._is_verbose:
            print(f"{self.model.name}, day {self.model.day}: {text}", flush=True)


@cache
def _get_worker_pool():
    """One per process. Its parser process exits when this process does."""
    return WorkerPool()


def simulate_site(options, index):
    with tempfile.TemporaryDirectory() as directory:
        simulation = SiteSimulation(
            index, options.seed, Path(directory), _get_worker_pool(), is_verbose=options.verbose
        )
        try:
            simulation.run_days(options.days, options.fault_rate)
        except Exception as error:
            error.add_note(f"site {simulation.model.name}, day {simulation.model.day}, seed {options.seed}")
            raise
    return simulation.counts, simulation.violations


def measure_cpu_seconds():
    """Return the CPU time of this process and its descendants, running or reaped."""
    process = psutil.Process()
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fault-rate", type=float, default=0.03, help="daily probability that each kind starts")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="simulate only these sites")
    parser.add_argument("--verbose", action="store_true", help="print each day's faults, result and health")
    options = parser.parse_args()
    tune_process()
    indexes = options.only or range(options.sites)
    counts = Counter(dict.fromkeys(_VIOLATION_KINDS, 0))
    violation_count, started_at = 0, time.monotonic()
    # Two processes per CPU, since retry backoff sleeps in real time.
    with ProcessPoolExecutor(min(2 * get_cpu_count(), len(indexes)), multiprocessing.get_context("fork")) as executor:
        for site_counts, violations in executor.map(partial(simulate_site, options), indexes):
            counts.update(site_counts)
            violation_count += len(violations)
            for violation in violations:
                print(f"seed {options.seed}, {violation}", flush=True)
        cpu_seconds = measure_cpu_seconds()
    print("\n| measure | count |\n|---|---|")
    for name, count in sorted(counts.items()):
        print(f"| {name} | {count:,} |")
    print(f"\n{time.monotonic() - started_at:.0f} s elapsed, {cpu_seconds:.0f} s of CPU")
    sys.exit(1 if violation_count else 0)


if __name__ == "__main__":
    main()
