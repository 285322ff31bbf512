"""Removals and holds when `max_time` spreads a pass over the lists across several runs."""

import pyarrow as pa
import pytest

from benchmarks.simulation import SiteSimulation
from benchmarks.simulation_runs import Faults
from benchmarks.simulation_sites import SHAPES, Rules
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.publish.deferred_removals import RemovalConfirmation
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.tools.kick import kick_urls
from crawl_assets_tests.catalog_site import get_changes, render_cards

LIST_RULES = "records: {cards: {match: /list, each: .card, key: name, fields: {name: b}}}"


@pytest.mark.parametrize(
    ("pages_by_run", "expected_run_count"),
    [
        (["abc"], 1),
        (["bc", "abc"], 2),
        (["bc", "a", "bc", "a"], 4),
        (["b", "c", "a", "b", "c", "a"], 6),
        (["a", "a", "a", "ab", "bc", "c", "ab"], 7),
    ],
)
def test_removal_needs_one_pass_within_a_run_or_two_passes(workspace, pages_by_run, expected_run_count):
    workspace.write_site("http://127.0.0.1:1/list/a", LIST_RULES)
    site, summary = workspace.project.load_site("site"), {}
    pages = {
        name: UrlRecord(f"http://127.0.0.1:1/list/{name}", outcome="new", body_id=1, is_linked=True, skip_reason=None)
        for name in "abc"
    }
    missing_since, results = pa.chunked_array([build_timestamp_array([102])]), []
    for run_index, fetched_names in enumerate(["abc", *pages_by_run], 1):
        summary["fetch_started_at"] = started_at = 100 * run_index
        for name in fetched_names:
            pages[name].last_fetched = pages[name].last_checked = started_at + 1
        confirmation = RemovalConfirmation(site, CrawlDb(pages.values()), summary)
        results += confirmation.find_unconfirmed("cards", missing_since, started_at + 2).tolist()
        summary["deferred_removals"] = {"cards": confirmation.get_read_history("cards")}
    assert results[1:] == [True] * (expected_run_count - 1) + [False]


def test_record_that_moves_back_while_list_page_fails_is_kept(workspace, serve_site):
    site = serve_site({"/": "<a href=/list1>1</a><a href=/list2>2</a>", "/list2": render_cards("c")})
    site.pages["/list1"] = render_cards("a", "b")
    workspace.write_site(site.url + "/", LIST_RULES)
    workspace.run_site()
    site.pages.update({"/list1": render_cards("a"), "/list2": 403})
    workspace.run_site(refetch=True)
    site.pages.update({"/list1": render_cards("a", "b"), "/list2": render_cards("c")})
    kick_urls(workspace.get_store(), None, workspace.project.clock())
    assert workspace.run_site().health_issues == []
    assert get_changes(workspace, 3) == []


def test_field_deleted_from_hook_is_dropped_despite_deferred_record(tmp_path, worker_pool):
    simulation = SiteSimulation(SHAPES.index("hook"), 1, tmp_path, worker_pool)
    model, faults = simulation.model, Faults(failing_path="/list/0", failing_status=403)
    for has_brand, day_faults in ((True, Faults()), (True, faults), (False, faults), (False, faults)):
        model.rules = Rules(has_brand=has_brand)
        model.write_site_files(simulation.project.seeds_directory)
        simulation.run_day(day_faults)
        if model.day == 1:
            deleted_number = next(number for number, product in model.products.items() if product.category)
            del model.products[deleted_number]
    rows = {row["sku"]: row for row in simulation.read_rows("offers")}
    assert simulation.counts["runs held"] == 0
    assert "brand" not in rows[f"S{deleted_number}"]


def test_end_of_resumed_cursor_chain_is_not_held(tmp_path, worker_pool):
    simulation = SiteSimulation(len(SHAPES) + SHAPES.index("api"), 1, tmp_path, worker_pool)
    model, product = simulation.model, simulation.model.products[1]
    model.page_size, model.products = 5, dict.fromkeys(range(1, 81), product)
    simulation.run_day(Faults())
    # A new product shifts every cursor. The deleted ones stay on the old cursors until the new pass ends.
    model.products = dict.fromkeys([number for number in range(1, 82) if number % 4], product)
    for _ in range(4):
        simulation.run_day(Faults(latency_seconds=7))
    assert simulation.counts["runs held"] == 0
    simulation.run_day(Faults())
    assert len(simulation.read_rows("offers")) == 61
