import json

from crawl_assets_tests.inventory_site import RULES, InventorySite


def test_every_command_works_on_s3(s3_workspace, serve_site):
    shop, crawl = InventorySite(serve_site), s3_workspace.run_command
    s3_workspace.write_site(shop.url, RULES)
    crawl("run")
    assert len(crawl("export", "site", "items", "--format", "jsonl").stdout.splitlines()) == 6
    assert "item/2" in crawl("why", f"{shop.url}item/2").stdout
    crawl("kick", "site", "item/2")
    assert "item/2" in crawl("run", "--dry-run").stdout
    crawl("pause", "site")
    assert json.loads(crawl("status", "--json").stdout)[0]["paused"]
    crawl("resume", "site")
    crawl("backfill", "site")

    s3_workspace.get_store().delete_files(["current/items.parquet"])
    assert "s3://" in crawl("check", code=1).stdout
    assert "current/items.parquet is missing" in crawl("check", "--repair").stdout
    assert len(s3_workspace.read_table("items")) == 6
    crawl("clean", "site", "--yes")
    assert not s3_workspace.get_store().list_files("")
    assert not (s3_workspace.path / "crawlbase").exists()
