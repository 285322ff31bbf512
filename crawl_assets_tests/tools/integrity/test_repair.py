import json
import shutil
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from crawl_assets.core.errors import CrawlbaseError, DamagedFile
from crawl_assets.crawldb.action_log import log_action
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.temporary_parts import TemporaryParts
from crawl_assets.tools.clean import delete_old_bodies
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.web_server import build_page

DERIVED_DIRECTORIES = ("state", "current", "parsed_docs", "outlinks", "extractions", "processed_output")


@pytest.fixture
def run_repair(worker_pool):
    def run_repair(workspace):
        with RunContext(workspace.project, worker_pool) as run_context:
            return repair_site(run_context, "site")

    return run_repair


def crawl_three_days(workspace, serve_site, rules=RULES):
    shop = InventorySite(serve_site)
    workspace.write_site(shop.url, rules)
    workspace.run_site()
    for _ in range(2):
        shop.change_inventory()
        workspace.clock_offset += 86400
        workspace.run_site(refetch=True)
    shop.server.log.clear()
    return shop


def delete_derived_data(workspace):
    store = workspace.get_store()
    store.delete_files(
        ["head.json", *(path for directory in DERIVED_DIRECTORIES for path in store.list_files(directory))]
    )


def get_faults(workspace):
    return dict(SiteInspection(workspace.get_store()).faults)


def read_tables(workspace, *names):
    columns = ("state", "reason", "depth", "status", "last_fetched", "live", "body_id", "found_on")
    urls = {path: [row[name] for name in columns] for path, row in workspace.read_urls().items()}
    return urls, [workspace.read_table(name) for name in ("pages", "links", "changes", *names)]


def corrupt_byte(path):
    """Change the last byte of the first column's data. Page headers have no checksum."""
    content, column = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0).column(0)
    content[column.data_page_offset + column.total_compressed_size - 1] ^= 0xFF
    path.write_bytes(content)


def test_check_reports_each_damaged_or_missing_file(workspace, serve_site):
    crawl_three_days(workspace, serve_site)
    assert get_faults(workspace) == {}
    for path in workspace.get_store().list_files(""):
        file = workspace.path / "crawlbase/site" / path
        content = file.read_bytes()
        if content:
            file.write_bytes(content[: len(content) // 2])
            assert "is damaged" in get_faults(workspace)[path]
        file.unlink()
        # No other file depends on these, so their absence is not detected.
        if not path.startswith(("seeds/", "crawl_db/", "marks/")):
            assert "is missing" in get_faults(workspace)[path]
        file.write_bytes(content)


def test_check_reports_corrupted_and_replaced_files(workspace, serve_site):
    crawl_three_days(workspace, serve_site)
    directory, part = workspace.path / "crawlbase/site", next(iter(workspace.get_store().list_files("fetched_pages")))
    corrupt_byte(directory / part)
    shutil.copy(directory / "current/urls.parquet", directory / "current/items.parquet")
    shutil.copy(directory / "current/urls.parquet", (directory / part).with_name("copy.parquet"))
    assert sorted(get_faults(workspace)) == ["current/items.parquet", part, part.rpartition("/")[0] + "/copy.parquet"]


def test_stale_manifest_is_detected_and_repaired(workspace, serve_site, run_repair):
    shop, manifest_path = crawl_three_days(workspace, serve_site), workspace.path / "crawlbase/site/head.json"
    old_manifest = manifest_path.read_bytes()
    shop.change_inventory()
    workspace.run_site(refetch=True)
    manifest_path.write_bytes(old_manifest)
    assert any("goes past id" in message for message in get_faults(workspace).values())
    with pytest.raises(DamagedFile, match="does not match its committed digest"):
        workspace.run_site()
    run_repair(workspace)
    assert not workspace.run_site(refetch=True).change_counts
    assert read_prices(workspace) == replay_journal_prices(workspace) == shop.prices


@pytest.mark.parametrize("rules", [RULES, ""], ids=["records", "pages"])
def test_repair_rebuilds_derived_data_from_logs(any_workspace, serve_site, run_repair, rules):
    shop, names = crawl_three_days(any_workspace, serve_site, rules), ["items"] * bool(rules)
    before = read_tables(any_workspace, *names)
    delete_derived_data(any_workspace)
    with pytest.raises(DamagedFile, match="crawl check --repair"):
        any_workspace.run_site()
    assert not run_repair(any_workspace).lost_ranges
    assert (read_tables(any_workspace, *names), get_faults(any_workspace), shop.server.log) == (before, {}, [])
    assert not any_workspace.run_site(refetch=True).change_counts
    shop.change_inventory()
    assert any_workspace.run_site(refetch=True).change_counts == {"added": 1, "changed": 1, "removed": 1}


@pytest.mark.parametrize("rules", [RULES, ""], ids=["records", "pages"])
def test_repair_leaves_unpublished_fetches_to_next_run(workspace, serve_site, run_repair, rules):
    shop = crawl_three_days(workspace, serve_site, rules)
    changes = workspace.read_table("changes")
    shop.change_inventory()
    workspace.run_site(refetch=True, assets=["fetched_pages"])
    delete_derived_data(workspace)
    run_repair(workspace)
    assert workspace.read_table("changes") == changes
    assert workspace.run_site().change_counts == {"added": 1, "changed": 1, "removed": 1}


@pytest.mark.parametrize("rules", [RULES, ""], ids=["records", "pages"])
def test_repair_succeeds_after_old_bodies_are_deleted(workspace, serve_site, run_repair, rules):
    crawl_three_days(workspace, serve_site, rules)
    delete_old_bodies(workspace.get_store(), workspace.project.get_current_day())
    before = read_tables(workspace)
    delete_derived_data(workspace)
    run_repair(workspace)
    assert read_tables(workspace) == before
    assert not workspace.run_site().change_counts


def test_repair_restores_last_published_table_of_held_site(workspace, serve_site, run_repair):
    shop = InventorySite(serve_site, items=30)
    workspace.write_site(shop.url, RULES)
    workspace.run_site()
    expected_prices = read_prices(workspace)
    shop.prices = dict.fromkeys(shop.prices, "ask us")
    assert workspace.run_site(refetch=True).is_held
    delete_derived_data(workspace)
    run_repair(workspace)
    assert workspace.get_store().read_manifest().hold_issues
    assert read_prices(workspace) == expected_prices
    assert workspace.run_site().is_held


def test_repair_restores_retained_and_hook_records(workspace, serve_site, run_repair):
    hook = "def extract(page):\n    yield 'visits', {'page': page.url, 'length': len(page.url)}\n"
    workspace.write_file("site.py", hook)
    shop = crawl_three_days(workspace, serve_site, RULES + "    keep: forever\n")
    before = [[row | {"last_checked": None} for row in workspace.read_table(name)] for name in ("items", "visits")]
    delete_derived_data(workspace)
    run_repair(workspace)
    assert [
        [row | {"last_checked": None} for row in workspace.read_table(name)] for name in ("items", "visits")
    ] == before
    assert not workspace.run_site().change_counts
    workspace.write_site(shop.url, RULES.replace("sku: h1", "sku: h1, title: title") + "    keep: forever\n")
    workspace.run_site()
    assert [row["title"] for row in workspace.read_table("items")] == [row["sku"] for row in before[0]]


def test_run_replaces_overwritten_current_table(workspace, serve_site):
    shop, path = crawl_three_days(workspace, serve_site), workspace.path / "crawlbase/site/current/items.parquet"
    pq.write_table(pq.ParquetFile(path).read().sort_by([("price", "descending")]).slice(1), path)
    workspace.run_site()
    assert (read_prices(workspace), get_faults(workspace)) == (shop.prices, {})


def test_repair_replays_kicks(workspace, serve_site, run_repair):
    shop = crawl_three_days(workspace, serve_site)
    with Lease(workspace.get_store(), "a kick") as lease, closing(TemporaryParts(workspace.path)) as temporary_parts:
        log_action(lease, transaction := Transaction(), temporary_parts, "kick", "item/4")
        lease.commit(transaction)
    delete_derived_data(workspace)
    run_repair(workspace)
    workspace.run_site()
    assert "/item/4" in shop.server.paths
    assert "/item/3" not in shop.server.paths


def test_repair_drops_out_of_scope_page_and_keeps_orphan(workspace, serve_site, run_repair):
    server = serve_site({"/": build_page("/a", "/orphan"), "/a": build_page("/deep"), "*": build_page(text="leaf")})
    workspace.write_site(server.url + "/")
    workspace.run_site()
    server.pages["/"] = build_page("/a")
    workspace.run_site()
    workspace.write_site(server.url + "/", "exclude: ['/a$']")
    workspace.run_site()
    before = set(workspace.read_pages())
    delete_derived_data(workspace)
    run_repair(workspace)
    assert set(workspace.read_pages()) == before == {"/", "/orphan"}
    assert not workspace.run_site().change_counts


def test_repair_tolerates_lost_fetch_log_part(workspace, serve_site, run_repair):
    shop = crawl_three_days(workspace, serve_site)
    corrupt_byte(workspace.path / "crawlbase/site" / min(workspace.get_store().list_files("fetched_pages")))
    assert list(run_repair(workspace).lost_ranges) == ["fetched_pages"]
    assert (get_faults(workspace), len(workspace.get_store().list_files("damaged")), read_prices(workspace)) == (
        {},
        1,
        shop.prices,
    )
    assert not workspace.run_site().change_counts
    assert len(workspace.read_pages()) == len(shop.prices) + 1


def test_lost_journal_part_is_not_journaled_again(workspace, serve_site, run_repair):
    shop = crawl_three_days(workspace, serve_site)
    workspace.get_store().delete_files(list(workspace.get_store().list_files("changes"))[:1])
    assert list(run_repair(workspace).lost_ranges) == ["changes"]
    assert not workspace.run_site(refetch=True).change_counts
    assert (read_prices(workspace), get_faults(workspace)) == (shop.prices, {})


def test_interrupted_repair_blocks_runs(workspace, serve_site, run_repair):
    shop = crawl_three_days(workspace, serve_site)
    delete_derived_data(workspace)
    (workspace.path / "crawlbase/site/current").rmdir()
    (workspace.path / "crawlbase/site/current").touch()
    with pytest.raises(FileExistsError):
        run_repair(workspace)
    with pytest.raises(DamagedFile, match="repair that has not finished"):
        workspace.run_site()
    (workspace.path / "crawlbase/site/current").unlink()
    run_repair(workspace)
    assert not workspace.run_site().change_counts
    assert read_prices(workspace) == shop.prices


def test_repair_rejects_newer_format(workspace, serve_site, run_repair):
    crawl_three_days(workspace, serve_site)
    (manifest_path := workspace.path / "crawlbase/site/head.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(CrawlbaseError, match="upgrade"):
        run_repair(workspace)
    assert json.loads(manifest_path.read_text()) == {"format": 2}


def test_check_command_reports_faults_per_site(workspace, serve_site):
    shop = crawl_three_days(workspace, serve_site)
    workspace.write_site(shop.url, name="other")
    workspace.run_site("other")
    (workspace.path / "crawlbase/site/head.json").write_text("{")
    output = workspace.run_command("check", code=1)
    assert "other: valid" in output.stdout
    assert "site/head.json is damaged" in output.stdout
    assert "crawl check --repair site" in output.stderr
