import sqlite3
import time
from contextlib import closing

import pytest

from crawl_assets.core.shards import get_shard_number
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.lease import Lease
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets.tools.status import get_site_status
from crawl_assets_tests.pipeline.sharded_web import RULES, ShardedWeb
from crawl_assets_tests.web_server import MockResponse, build_redirect


@pytest.fixture
def web(workspace, serve_site):
    return ShardedWeb(workspace, serve_site)


def get_status(workspace):
    manifest, project = workspace.get_store().read_site_manifest(), workspace.project
    return get_site_status("site", manifest, project.get_site_version("site"), project.clock())


def test_a_shard_owns_whole_registered_domains():
    urls = ("https://shop.co.uk/", "http://www.shop.co.uk:8080/a", "https://a.b.shop.co.uk./ POST json {}")
    assert len({get_shard_number(url, 256) for url in urls}) == 1
    assert {get_shard_number(f"https://shop-{number}.co.uk/", 4) for number in range(40)} == {1, 2, 3, 4}


def test_shards_equal_an_unsharded_crawl_while_links_and_records_change(web):
    web.set_page("a/", "a/1", "c/short", "b/moved")
    web.set_page("a/1", "a/2")
    web.set_page("a/2", "a/3")
    web.set_page("a/3", "a/4", "b/loop", items={"shared": 1, "moving": 5})
    web.set_page("a/4", "c/deep")  # Within `max_depth` only by the path through c/short.
    web.set_page("c/short", "a/3", items={"shared": 2})
    web.set_page("c/deep", "b/too-deep")
    web.set_response("b/moved", build_redirect(web.get_url("c/target"), 301))
    web.set_page("c/target", "b/cycle")
    web.set_page("b/cycle", "c/cycle")
    web.set_page("c/cycle", "b/cycle")
    web.set_page("b/loop", "a/")
    web.write_sites(RULES + "max_depth: 4\ndeliver: sqlite:///items.db")
    assert web.crawl_and_compare().is_successful
    assert set(web.request_counts.values()) == {1}
    assert get_status(web.workspace)["health"] == "ok"

    web.set_page("c/target", items={"c/target": 1, "moving": 5})  # The cycle loses its path from the seeds.
    web.set_page("a/3", "a/4", "b/loop", items={"shared": 3})
    web.set_page("c/short", items={"shared": 2})  # a/3 and its descendants become deeper.
    web.crawl("reference", refetch=True)
    web.crawl(refetch=True)
    assert web.read_rows("items") == web.read_rows("items", "reference")
    # An unsharded site also lists the links of pages that have left the scope, without a depth.
    assert web.read_rows("urls") == [row for row in web.read_rows("urls", "reference") if row[3] is not None]
    assert web.read_changes() == web.read_changes("reference")
    with closing(sqlite3.connect(web.workspace.path / "items.db")) as database:
        delivered_rows = database.execute("SELECT id, price FROM items WHERE site = 'site'").fetchall()
    assert sorted(delivered_rows) == sorted(row[:2] for row in web.read_rows("items"))
    ids = [row["id"] for row in web.workspace.read_table("changes")]
    assert ids == list(range(ids[0], ids[0] + len(ids)))


def test_a_linked_page_has_precedence_over_an_unlinked_one_in_another_shard(web):
    first, second = sorted(("b/item", "c/item"), key=web.get_url)
    web.set_page("a/", first, second)
    web.set_page(first, items={"shared": 1})
    web.set_page(second, items={"shared": 2})
    web.write_sites()
    web.crawl()
    web.set_page("a/", second)
    web.crawl()
    assert [row[1] for row in web.read_rows("items") if row[0] == "shared"] == [2]


def test_sitemaps_and_a_removed_seed_cross_shards_in_a_site_without_rules(web):
    web.set_response("a/robots.txt", MockResponse(f"Sitemap: {web.get_url('b/map.xml')}", type="text/plain"))
    sitemap = f"<urlset><url><loc>{web.get_url('c/mapped')}</loc></url></urlset>"
    web.set_response("b/map.xml", MockResponse(sitemap, type="application/xml"))
    for page, links in {"a/": ["b/1"], "b/1": ["c/1"], "c/1": ["b/1"], "c/mapped": []}.items():
        web.set_page(page, *links)
    web.write_sites("")
    web.crawl_and_compare()
    web.write_sites("", seeds=())
    web.crawl_and_compare()
    assert len(web.read_rows("pages")) == 4


def test_pagination_and_carried_values_cross_shards(web):
    follow = "follow: [{css: a.next, paginate: true}, {css: a.detail, carry: {origin: h1}}, {css: 'a:not([class])'}]"
    detail = f'<h1>list</h1><a class="detail" href="{web.get_url("a/detail")}">detail</a>'
    web.set_page("a/", "a/detail", markup=f'<a class="next" href="{web.get_url("b/page-2")}">next</a>')
    web.set_page("b/page-2", markup=f'{detail}<a class="next" href="/page-3">next</a>')
    web.set_page("b/page-3")
    web.set_page("a/detail", "c/child")
    web.set_page("c/child")
    web.write_sites(RULES + follow)
    web.crawl_and_compare()
    assert ("c/child", 1, "list", web.get_url("c/child")) in web.read_rows("items")


def test_max_pages_is_for_all_shards_and_idle_shards_give_up_their_share(web):
    web.set_page("a/", "b/0", *(f"c/{number}" for number in range(30)))
    web.hosts["b"].pages["*"] = web.hosts["c"].pages["*"] = "page"
    web.write_sites("max_pages: 21")
    web.crawl()
    assert len(web.read_rows("pages")) == len(web.request_counts) == 21
    assert "b/0" in web.request_counts
    assert [row[2] for row in web.read_rows("urls")].count("budget") == 14


def test_a_running_shard_hands_links_over_and_takes_new_ones(web, monkeypatch):
    monkeypatch.setattr("crawl_assets.crawler.shard_sync._MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("crawl_assets.crawler.shard_sync._INTERVAL_PER_CPU_SECOND", 0)
    web.set_page("a/", "b/1", "a/slow")
    web.set_page("b/1", "a/from-b")
    web.set_page("a/from-b")
    web.write_sites("")
    web.workspace.run_site()

    def run_other_shard(request):
        store, deadline = web.workspace.get_store("site.1-of-3"), time.monotonic() + 30
        while not store.read_manifest().shard_state.get("sent") and time.monotonic() < deadline:
            time.sleep(0.01)
        web.workspace.run_site("site.2-of-3")
        return "slow"

    web.set_response("a/slow", run_other_shard)
    web.workspace.run_site("site.1-of-3")
    assert "/from-b" in web.hosts["a"].paths


def test_one_held_shard_holds_the_site_and_postpones_a_change_of_shards(web):
    web.set_page("a/", "b/list", items={"a": 1})
    web.set_page("b/list", items=dict.fromkeys(range(40), 1))
    web.write_sites(shards=2)
    web.crawl()
    published_rows = web.read_rows("items")
    web.set_page("a/", "b/list", items={"a": 2})
    web.set_page("b/list", items={})
    assert web.crawl(refetch=True).is_held
    web.write_sites(shards=1)
    assert "the change of `shards` waits until the hold is released" in web.crawl().notes
    assert (web.read_rows("items"), get_status(web.workspace)["health"]) == (published_rows, "held")
    assert web.crawl(assets=["changes"], accept=True).is_successful
    assert [row[:2] for row in web.read_rows("items")] == [("a", 2)]


def test_the_site_fails_only_if_no_shard_can_read_a_seed(web):
    for name in "abc":
        web.set_response(f"{name}/listed", 403)
    web.write_sites(seeds=())
    assert web.crawl().seed_error.startswith("no seed could be read")
    web.set_page("b/listed")
    assert web.crawl().seed_error is None


@pytest.mark.parametrize("settings", [RULES, ""], ids=["records", "pages"])
def test_a_change_of_shards_survives_a_crash_and_changes_nothing(web, monkeypatch, settings):
    web.set_page("a/", "b/1", "b/moved", items={"shared": 1})
    web.set_page("b/1", "c/1", "b/2", items={"shared": 2, "b": 1})
    web.set_response("b/moved", build_redirect(web.get_url("c/1"), 301))
    web.set_page("b/2")
    web.set_page("c/1", "b/1")
    web.write_sites(settings, shards=1)
    web.crawl()
    tables = ["urls", "pages", "links", *["items"] * bool(settings)]
    expected_rows, expected_changes = list(map(web.read_rows, tables)), web.workspace.read_table("changes")
    commit = Lease.commit

    def fail_at_switch(lease, transaction):
        if "shard_count" in transaction.manifest_update:
            raise OSError("killed")
        commit(lease, transaction)

    for shard_count in (3, 2, 1):
        web.write_sites(settings, shards=shard_count)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):  # noqa: PT012
            patch.setattr(Lease, "commit", fail_at_switch)
            web.crawl()
        assert list(map(web.read_rows, tables)) == expected_rows
        web.crawl()
        assert web.request_counts == dict.fromkeys(["a/", "a/listed", "b/listed", "c/listed"], 1)
        assert list(map(web.read_rows, tables)) == expected_rows
        assert web.workspace.read_table("changes") == expected_changes
        store = web.workspace.get_store()
        assert not any(SiteInspection(checked).faults for checked in (store, *store.list_crawl_stores()))
    assert not store.list_files("shards")


def test_repair_rebuilds_the_site_and_its_shards(web):
    web.set_page("a/", "b/1")
    web.set_page("b/1", "c/1")
    web.set_page("c/1")
    web.write_sites("")
    web.crawl()
    expected_urls, expected_changes = web.read_rows("urls"), web.read_changes()
    store = web.workspace.get_store()
    store.delete_files(["head.json", "shards/1-of-3/handover/to-2.parquet", "shards/2-of-3/head.json"])
    with RunContext(web.workspace.project, web.workspace.worker_pool) as run_context:
        faults = repair_site(run_context, "site").faults
    assert {"head.json", "shards/2-of-3/head.json"} < {fault.path for fault in faults}
    web.crawl()
    assert (web.read_rows("urls"), web.read_changes()) == (expected_urls, expected_changes)


def test_commands_cover_all_shards(web):
    web.set_page("a/", "b/1")
    web.set_page("b/1", "c/1")
    web.set_page("c/1")
    web.write_sites()
    web.crawl()
    workspace, run_command = web.workspace, web.workspace.run_command
    assert f"on {web.get_url('b/1')}\n    from {web.get_url('a/')}" in run_command("why", web.get_url("c/1")).stdout
    assert "the body stored" in run_command("try", "site", web.get_url("c/1")).stdout
    assert "6 responses written" in run_command("export", "site", "warc", "-o", "site.warc").stderr
    assert "6 files written" in run_command("export", "site", "files", "-o", "files").stderr
    assert "2 URLs made ready" in run_command("kick", "site", "/1$").stderr
    run_command("report", "site")
    run_command("pause", "site")
    assert web.crawl().stats.stop_reason == "paused"
    assert not web.request_counts
    run_command("resume", "site")
    run_command("rename", "site", "renamed")
    web.crawl("renamed")
    assert web.request_counts["b/1"] == web.request_counts["c/1"] == 1
    assert len(workspace.read_table("changes", "renamed")) == 3
    run_command("clean", "renamed", "--yes")
    assert workspace.project.crawlbase.list_site_names() == []
