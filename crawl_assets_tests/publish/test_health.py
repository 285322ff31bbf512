import json

import pytest

from benchmarks.health import HealthSimulation
from benchmarks.health_sites import SimulatedShop
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog, get_changes, render_cards

BLOCK_PAGE = "<title>Just a moment...</title><h1 class=name>Checking your browser</h1>"
CARD_RULES = "records: {cards: {each: .card, key: name, fields: {name: b}}}"


def get_hold_reasons(report):
    return "\n".join(str(issue) for issue in report.health_issues if issue.is_blocking)


@pytest.mark.parametrize(("shape", "size"), [("details", 12), ("lists", 30), ("api", 40), ("no rules", 8)])
def test_normal_days_publish_and_faults_are_held(shape, size, tmp_path, worker_pool):
    simulation = HealthSimulation(SimulatedShop(shape, size, seed=1), tmp_path, worker_pool)
    assert simulation.run_normal_days(2) == []
    outcomes = dict(simulation.run_fault_days())
    assert outcomes["block page"] == "held"
    assert [fault for fault, outcome in outcomes.items() if outcome == "missed"] == []


@pytest.mark.parametrize(
    ("suffix", "expected_reason"),
    [("<a class=more href=/list?page=2>Next</a>", "1 record lost, since a list's link to its next page"), ("", None)],
)
def test_loss_of_short_next_page_is_held_only_if_its_link_remains(workspace, serve_site, suffix, expected_reason):
    suffixes = ("<a class=next href=/list?page=2>Next</a>", suffix)
    site = serve_site({"/list": [render_cards(*"abcdef", suffix=text) for text in suffixes], "*": render_cards("g")})
    workspace.write_site(site.url + "/list", "follow: [a.next]\n" + CARD_RULES)
    workspace.run_site()
    report = workspace.run_site()
    assert expected_reason in get_hold_reasons(report) if expected_reason else report.change_counts == {"removed": 1}


def test_fixed_rules_release_hold_with_accumulated_changes(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site)
    before = workspace.read_table("products")
    catalog.set_product(3, 99)
    catalog.replace("class=price", "class=cost")
    reason = get_hold_reasons(workspace.run_site(refetch=True))
    assert reason.startswith(f"products.price: filled fell from 100% to 0% of 10 records; see {catalog.url}/p/0")
    assert (workspace.read_table("products"), get_changes(workspace, 10)) == (before, [])
    workspace.write_site(catalog.url + "/", CatalogSite.RULES.replace(".price", ".cost"))
    catalog.site.log.clear()
    assert workspace.run_site().is_published
    assert catalog.site.paths == ["/"]
    assert get_changes(workspace, 10) == [("changed", "/p/3", "site")]


def test_hold_clears_when_block_ends(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, settings="")
    catalog.pages["/p/4"] = BLOCK_PAGE
    assert "1 page changed to a challenge or denial message" in get_hold_reasons(workspace.run_site(refetch=True))
    assert "Product 4" in workspace.read_pages()["/p/4"]["text"]
    catalog.set_product(4, 14)
    assert workspace.run_site().is_published
    assert get_changes(workspace, 11) == []


def test_persistent_block_is_rechecked_with_backoff(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 2, "")
    catalog.pages["/p/1"] = BLOCK_PAGE
    workspace.run_site(refetch=True)
    catalog.site.log.clear()
    for workspace.clock_offset in (100, 150, 300, 450):
        workspace.run_site()
    assert catalog.site.paths.count("/p/1") == 2


@pytest.mark.parametrize(
    ("size", "old", "new", "reason"),
    [
        (1, "class=name", "class=x", "rows fell from 1 to 0 (required field name"),
        (1, "class=price", "class=x", "products.price: filled fell"),
        (12, "class=price>", "class=price>ask us</b><b>", "products.price: filled fell"),
        (12, "class=price>", "class=price>0</b><b>", "12 different values all became 0.0"),
    ],
)
def test_broken_field_is_held(workspace, serve_site, size, old, new, reason):
    crawl_catalog(workspace, serve_site, size).replace(old, new)
    assert reason in get_hold_reasons(workspace.run_site(refetch=True))


def test_small_table_tolerates_lost_page_and_value(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 3)
    catalog.pages["/p/0"] = 404
    catalog.pages["/p/2"] = "<h1 class=name>Product 2</h1>sold out"
    assert workspace.run_site(refetch=True).change_counts == {"removed": 1, "changed": 1}


def test_redesign_is_detected_from_new_pages_only(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 20)
    catalog.set_links(*range(25))
    for number in range(20, 25):
        catalog.set_product(number, 1)
    catalog.replace("class=price", "class=cost", range(25))
    assert "from 100% to 0% of 5 records" in get_hold_reasons(workspace.run_site())


def test_failing_list_page_does_not_mask_redesign(workspace, serve_site):
    site = serve_site({"/": render_cards(*"abcdefghij", suffix='<a href="/2">'), "/2": render_cards("k")})
    workspace.write_site(site.url + "/", "records: {cards: {each: .card, key: name, fields: {name: b}}}")
    workspace.run_site()
    site.pages.update({"/": site.pages["/"].replace("class=card", ""), "/2": 403})
    assert "rows fell from 11 to 1" in get_hold_reasons(workspace.run_site())


def test_block_page_at_new_api_cursor_is_held(workspace, serve_site):
    site = serve_site(
        {"/": [{"items": [{"id": 1}], "next": f"/{cursor}"} for cursor in "ab"], "/a": {"items": [{"id": 2}]}}
    )
    site.pages["/b"] = "<h1>Pääsy estetty"
    workspace.write_site(
        site.url + "/", "follow: {json: next}\nrecords: {a: {each: {json: items}, key: id, fields: {id: {json: id}}}}"
    )
    workspace.run_site()
    assert "1 page that returned JSON returned non-JSON content" in get_hold_reasons(workspace.run_site())


def test_loss_threshold_scales_with_check_interval(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 40)
    catalog.pages.update({f"/p/{number}": "<h1>Loppuunmyyty" for number in range(0, 30, 2)})
    workspace.clock_offset = 7 * 86400
    assert workspace.run_site().change_counts == {"removed": 15}


def test_narrower_scope_is_held_only_if_table_is_empty(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 20)
    workspace.write_site(catalog.url + "/", CatalogSite.RULES + "include: /p/0")
    assert workspace.run_site().change_counts == {"removed": 19}
    workspace.write_site(catalog.url + "/", CatalogSite.RULES + "include: /typo")
    assert "rows fell from 1 to 0" in get_hold_reasons(workspace.run_site())


def test_page_count_drop_holds_site_without_rules(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 12, "")
    catalog.pages.update({f"/p/{number}": 404 for number in catalog.numbers})
    assert "pages: rows fell from 13 to 1" in get_hold_reasons(workspace.run_site(refetch=True))
    assert len(workspace.read_pages()) == 13


def test_fetch_errors_warn_without_hold(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site)
    catalog.pages.update({f"/p/{number}": 403 for number in catalog.numbers})
    for _ in range(2):
        report = workspace.run_site(refetch=True)
        assert report.is_published
        assert str(report.health_issues[0]).startswith("10 of 11 pages failed, up from 0%")
    assert len(workspace.read_table("products")) == 10


def test_first_run_warns_about_unmatched_rules(workspace, serve_site):
    site = serve_site({"/": render_cards("a", "b")})
    workspace.write_site(
        site.url + "/",
        """
        records:
          nowhere: {match: /nowhere, fields: {name: b}}
          nameless: {fields: {name: {css: u, required: true}, other: b}}
          priced: {fields: {name: b, price: {css: b, type: number}}}
        """,
    )
    report = workspace.run_site()
    assert report.is_published
    assert [(issue.check, issue.message[:42]) for issue in report.health_issues] == [
        ("row_count", "nowhere: the rule finds no record on any p"),
        ("row_count", "nameless: 1 record dropped, since required"),
        ("conversions", "priced: 1 record could not convert price, "),
        ("fill_rate", "priced.price is empty in every record"),
    ]


def test_cli_reports_hold_and_accept_publishes_without_fetching(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site)
    catalog.replace("class=price", "class=cost")
    assert "HELD: products.price" in workspace.run_command("run", "--refetch", code=1).stderr
    assert json.loads(workspace.run_command("status", "--json").stdout)[0]["health"] == "held"
    catalog.site.log.clear()
    workspace.run_command("accept", "site")
    assert catalog.site.log == []
    assert {row["price"] for row in workspace.read_table("products")} == {None}
    assert workspace.run_site(refetch=True).is_published
    assert len(workspace.read_table("changes")) == 20


@pytest.mark.parametrize(("markup", "is_held"), [("<b class=cost>95</b>", True), ("<b class=note>Sold out</b>", False)])
def test_one_page_that_still_displays_lost_value_is_held(workspace, serve_site, markup, is_held):
    catalog = CatalogSite(serve_site(), 1)
    catalog.replace("<i>", " <i>")
    workspace.write_site(catalog.url + "/p/0", CatalogSite.RULES)
    workspace.run_site()
    catalog.replace("<b class=price>10</b>", markup, [0])
    assert workspace.run_site().is_held is is_held


@pytest.mark.parametrize(("markup", "is_held"), [("<b class=cost>7</b>", True), ("<b>Coming soon</b>", False)])
def test_two_new_pages_that_display_missing_field_are_held(workspace, serve_site, markup, is_held):
    catalog = crawl_catalog(workspace, serve_site, 3)
    catalog.set_links(*range(5))
    catalog.pages.update({f"/p/{n}": f"<h1 class=name>Product {n}</h1>{markup}<i>red</i>" for n in (3, 4)})
    assert workspace.run_site().is_held is is_held
