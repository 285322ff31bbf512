import time

import pytest

from crawl_assets.tools.status import get_site_status
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog, render_cards
from crawl_assets_tests.web_server import build_page


def get_health(workspace):
    manifest = workspace.get_store().read_manifest()
    return get_site_status("site", manifest, manifest.summary["version"], time.time())["health"]


def test_failed_category_page_is_incomplete_until_read_and_notifies_once(workspace, serve_site):
    site = serve_site(
        {"/": build_page("/c/1", "/c/2"), "/c/1": build_page("/p/1"), "/c/2": 403, "*": "<p class=name>A"}
    )
    workspace.write_site(site.url + "/", f"{CatalogSite.RULES}notify: {site.url}/notify")
    for _ in range(2):
        report = workspace.run_site(refetch=True)
        assert (report.is_published, report.is_successful, get_health(workspace)) == (True, False, "incomplete")
    assert report.format_incomplete_tables() == f"products: 1 list page failed: HTTP 403; see {site.url}/c/2"
    assert site.paths.count("/notify") == 1
    site.pages["/c/2"] = build_page("/p/2")
    assert workspace.run_site(refetch=True).is_successful
    assert (get_health(workspace), workspace.get_store().read_manifest().notified_conditions) == ("ok", [])


def test_failed_detail_page_and_unrelated_page_are_not_incomplete(workspace, serve_site):
    site = serve_site({"/": build_page("/shop", "/login"), "/shop": build_page("/p/1", "/p/2"), "*": 403})
    site.pages["/p/1"] = "<p class=name>A"
    workspace.write_site(site.url + "/", CatalogSite.RULES)
    assert workspace.run_site().is_successful


def test_expect_failing_on_refetched_pages_stays_incomplete_during_retries(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 20, CatalogSite.RULES + "    expect: .name")
    catalog.set_links(*range(26))
    catalog.pages.update({f"/p/{number}": "<h2>Redesigned" for number in range(20, 26)})
    assert "6 of its 26 pages failed: `expect`" in workspace.run_site().format_incomplete_tables()
    assert workspace.run_site().is_incomplete
    assert workspace.run_site(refetch=True).is_successful


def test_hook_error_on_list_page_is_incomplete(workspace, serve_site):
    site = serve_site({"/": [render_cards("a", "b"), "<p>Redesigned"]})
    hook = "def extract(page):\n    page.html.css_first('h1').text()\n    return [('t', {'n': 1}), ('t', {'n': 2})]"
    workspace.write_file("site.py", hook)
    workspace.write_site(site.url + "/")
    assert [workspace.run_site().is_incomplete for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("remaining_count", "is_held"), [(130, True), (155, False)])
def test_partial_drop_holds_or_warns(workspace, serve_site, remaining_count, is_held):
    site = serve_site({"/": [render_cards(*range(row_count)) for row_count in (200, remaining_count)]})
    workspace.write_site(site.url + "/", "records: {cards: {each: .card, key: name, fields: {name: b}}}")
    workspace.run_site()
    [issue] = workspace.run_site().health_issues
    assert (issue.message, issue.is_blocking) == (f"cards: rows fell from 200 to {remaining_count}", is_held)


@pytest.mark.parametrize(("suffix", "is_held"), [("<p class=tile>c<p class=tile>d", True), ("", False)])
def test_drop_in_small_list_is_held_if_records_are_still_displayed(workspace, serve_site, suffix, is_held):
    site = serve_site({"/": [render_cards(*"abcd"), render_cards(*"ab", suffix=suffix)]})
    workspace.write_site(site.url + "/", "records: {cards: {each: .card, key: name, fields: {name: b}}}")
    workspace.run_site()
    assert workspace.run_site().is_held is is_held
