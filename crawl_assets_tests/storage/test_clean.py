from datetime import timedelta

import pytest

from crawl_assets.core.errors import SiteBusy
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.lease import Lease
from crawl_assets.tools.clean import delete_old_bodies, delete_site
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.web_server import build_redirect


@pytest.fixture
def shop(any_workspace, serve_site):
    shop = InventorySite(serve_site)
    any_workspace.write_site(shop.url, RULES)
    any_workspace.run_site()
    shop.change_inventory()
    any_workspace.clock_offset += 86400
    any_workspace.run_site(refetch=True)
    return shop


def test_clean_deletes_site_and_resets_state(any_workspace, shop):
    any_workspace.write_site(shop.url, RULES, name="site-2")
    any_workspace.run_site("site-2")
    with Lease(any_workspace.get_store(), "a run"), pytest.raises(SiteBusy):
        delete_site(any_workspace.get_store())
    delete_site(any_workspace.get_store())
    assert not any_workspace.get_store().list_files("")
    assert len(any_workspace.read_table("items", "site-2")) == len(shop.prices)
    assert any_workspace.run_site().change_counts == {"added": len(shop.prices)}


def test_next_run_completes_interrupted_clean(any_workspace, shop, intercept_storage):
    file_store = intercept_storage(store := any_workspace.get_store())
    file_store.simulate_full_disk_after(2)
    with pytest.raises(OSError, match="No space"):
        delete_site(store)
    any_workspace.get_store().update_manifest(lambda manifest: setattr(manifest, "lease", None))
    any_workspace.run_site()
    assert [change["change"] for change in any_workspace.read_table("changes")] == ["added"] * len(shop.prices)
    assert SiteInspection(any_workspace.get_store()).faults == []


def test_clean_deletes_only_unreferenced_old_bodies(any_workspace, shop):
    today, pages = any_workspace.project.get_current_day(), any_workspace.read_table("pages")
    log = any_workspace.read_partition("fetched_pages", day=today - timedelta(days=1))
    assert delete_old_bodies(any_workspace.get_store(), today)[0] == 3
    cleaned_log = any_workspace.read_partition("fetched_pages", day=today - timedelta(days=1))
    assert [row | {"body": None} for row in cleaned_log] == [row | {"body": None} for row in log]
    assert {row["url"] for row, original in zip(cleaned_log, log, strict=True) if row != original} == {
        shop.url,
        f"{shop.url}item/0",
        f"{shop.url}item/1",
    }
    assert any_workspace.read_table("pages") == pages
    assert delete_old_bodies(any_workspace.get_store(), today) == (0, 0)

    any_workspace.write_site(shop.url, RULES.replace("sku: h1", "sku: h1, title: title"))
    any_workspace.run_site()
    assert read_prices(any_workspace) == replay_journal_prices(any_workspace) == shop.prices
    assert all(row["title"] for row in any_workspace.read_table("items"))
    assert SiteInspection(any_workspace.get_store()).faults == []


def run_next_day(workspace, **options):
    workspace.clock_offset += 86400
    workspace.run_site(refetch=True, **options)


def clean_before_today(workspace):
    return delete_old_bodies(workspace.get_store(), workspace.project.get_current_day())[0]


@pytest.mark.parametrize("should_repair", [False, True])
@pytest.mark.parametrize("response", [410, build_redirect("/item/1", 301)], ids=["gone", "moved"])
def test_removed_page_is_restored_after_its_body_was_deleted(workspace, serve_site, response, should_repair):
    shop = InventorySite(serve_site)
    workspace.write_site(shop.url, RULES)
    workspace.run_site()
    shop.server.pages["/item/4"] = response
    run_next_day(workspace)
    assert clean_before_today(workspace) == 1
    if should_repair:
        with RunContext(workspace.project, workspace.worker_pool) as run_context:
            repair_site(run_context, "site")
    assert "4" not in read_prices(workspace)

    del shop.server.pages["/item/4"]
    run_next_day(workspace)
    assert read_prices(workspace) == replay_journal_prices(workspace) == shop.prices
    assert SiteInspection(workspace.get_store()).faults == []


def test_clean_keeps_body_of_page_whose_removal_is_unpublished(workspace, serve_site):
    shop = InventorySite(serve_site)
    workspace.write_site(shop.url, RULES)
    workspace.run_site()
    shop.server.pages["/item/4"] = 404
    run_next_day(workspace, assets=["fetched_pages"])
    assert clean_before_today(workspace) == 0
