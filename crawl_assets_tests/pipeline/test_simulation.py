"""A small run of `benchmarks.simulation`, and a failing input for each of its checks."""

import pytest

from benchmarks import simulation as simulation_module
from benchmarks.simulation import SiteSimulation
from benchmarks.simulation_checks import classify_table
from benchmarks.simulation_runs import Faults, RunResult
from benchmarks.simulation_sites import SHAPES, Rules, SiteModel


@pytest.fixture
def simulation(tmp_path, worker_pool):
    return SiteSimulation(SHAPES.index("lists"), 1, tmp_path, worker_pool)


def test_tables_converge_after_each_kind_of_fault(simulation):
    for faults in (
        Faults(latency_seconds=8),
        Faults(kill_at_write=12),
        Faults(failing_path="/", failing_status=403),
    ):
        simulation.run_day(faults)
        simulation.model.change_catalog()
    simulation.run_days(1, fault_rate=0)
    assert simulation.violations == []
    assert (simulation.counts["runs cut by max_time"], simulation.counts["runs killed"]) == (1, 1)
    assert simulation.counts["incomplete days"] >= 2


def test_incomplete_table_without_report_is_violation(simulation, monkeypatch):
    simulation.run_day(Faults())
    simulation.model.change_catalog()
    monkeypatch.setattr(simulation_module, "execute_run", lambda *_: RunResult(is_successful=True, is_cut=True))
    simulation.run_day(Faults())
    assert simulation.counts["unreported incomplete days"] == simulation.counts["unfinished runs with health ok"] == 1


def test_difference_from_fresh_crawl_is_violation(simulation):
    simulation.run_day(Faults())
    del simulation.model.products[1]
    simulation.check_final_tables()
    assert simulation.counts["sites with a final difference"] == 1
    assert "offers: only the incremental crawl has" in simulation.violations[0]


def test_removal_of_existing_record_is_violation(simulation, monkeypatch):
    model = simulation.model
    simulation.run_day(Faults())
    # The responses lose S1, and the model keeps it.
    pages = {path: (kind, body.replace(">S1<", ">S0<")) for path, (kind, body) in model.build_list_pages().items()}
    monkeypatch.setattr(model, "build_list_pages", lambda: pages)
    for _ in range(2):
        simulation.run_day(Faults())
    simulation.check_removals()
    assert "S1 was removed" in simulation.violations[-1]


@pytest.mark.parametrize(
    ("table", "edit", "age_days", "is_complete"),
    [
        ("products", "price", 2, True),
        ("products", "price", 3, False),
        ("products", "removal", 2, True),
        ("products", "removal", 3, False),
        ("products", "addition", 1, False),
        ("offers", "price", 1, False),
        ("offers", "removal", 1, True),
        ("offers", "removal", 2, False),
    ],
)
def test_difference_is_stale_only_within_allowed_lag(table, edit, age_days, is_complete):
    model = SiteModel(SHAPES.index("details"), 1)
    product = model.products[1]
    catalog = {"price": {1: product._replace(price=0)}, "removal": {}, "addition": {1: product, 2: product}}[edit]
    rows = list(model.build_expected_rows(table, {1: product}).values())
    state = classify_table(model, table, [{1: product}, *[catalog] * age_days], rows)
    assert (len(state.errors), state.stale_row_count) == ((0, 1) if is_complete else (1, 0))


def test_buried_list_page_causes_no_removal(simulation):
    simulation.run_day(Faults())
    for _ in range(7):
        simulation.model.change_catalog()
        simulation.run_day(Faults(failing_path="/list/0?page=2", failing_status=403))
    simulation.check_removals()
    assert simulation.violations == []


def test_rule_edit_keeps_deferred_records(simulation):
    model, faults = simulation.model, Faults(failing_path="/list/0?page=2", failing_status=403)
    simulation.run_day(Faults())
    # The new product shifts the last one of page 1 to the failing page.
    model.products[1000] = model.products[1]._replace(category=0)
    simulation.run_day(faults)
    model.rules = Rules(has_brand=True)
    model.write_site_files(simulation.project.seeds_directory)
    simulation.run_day(faults)
    simulation.check_removals()
    assert simulation.violations == []
