import json

from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog, get_changes, render_cards
from crawl_assets_tests.web_server import MockResponse, build_page

LIST_RULES = "records: {cards: {match: /list, each: .card, key: name, fields: {name: b}%s}}"


def get_names(workspace, table="cards"):
    return [row["name"] for row in workspace.read_table(table)]


def test_change_has_before_after_and_changed_fields(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 3)
    catalog.set_product(1, 5)
    workspace.run_site(refetch=True)
    change = workspace.read_table("changes")[3]
    assert get_changes(workspace, 3) == [("changed", "/p/1", "site")]
    assert (json.loads(change["before"])["price"], json.loads(change["after"])["price"]) == (11, 5)
    assert change["fields"] == ["price"]
    same, changed, _ = workspace.read_table("products")
    assert same["first_seen"] == same["last_changed"] < same["last_checked"]
    assert changed["first_seen"] < changed["last_changed"] == change["at"]


def test_edited_rules_apply_without_refetch(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 2)
    workspace.write_site(catalog.url + "/", CatalogSite.RULES + "      colour: i\n      absent: u")
    catalog.site.log.clear()
    report = workspace.run_site()
    assert catalog.site.paths == ["/"]
    assert [row["colour"] for row in workspace.read_table("products")] == ["red", "red"]
    assert get_changes(workspace, 2) == [("changed", "/p/0", "rules"), ("changed", "/p/1", "rules")]
    assert [str(issue) for issue in report.health_issues] == ["products.absent is empty in every record"]


def test_wider_scope_follows_links_of_304_page(workspace, serve_site):
    site = serve_site({"/": MockResponse(build_page("/p/1", "/p/2"), headers={"ETag": "x"}), "*": "<p class=name>A"})
    for exclude in ("exclude: /p/2", "", "exclude: /p/1"):
        workspace.write_site(site.url + "/", CatalogSite.RULES + exclude)
        workspace.run_site()
    assert get_changes(workspace) == [
        ("added", "/p/1", "site"),
        ("added", "/p/2", "scope"),
        ("removed", "/p/1", "scope"),
    ]
    assert workspace.read_urls()["/"]["status"] == 304


def test_seed_metadata_edit_has_cause_rules(workspace, serve_site):
    site = serve_site({"/": "<h1>A"})
    workspace.write_file("site.yaml", "records: {things: {fields: {name: h1, group: {carried: group}}}}")
    for group in "ab":
        workspace.write_file("site.txt", f"{site.url}/ group={group}")
        workspace.run_site()
    assert workspace.read_table("things")[0]["group"] == "b"
    assert get_changes(workspace, 1) == [("changed", "/", "rules")]


def test_deleted_table_is_removed_without_hold(workspace, serve_site):
    workspace.write_file("site.py", "def process(table, frame):\n    return frame")
    catalog = crawl_catalog(workspace, serve_site, 3, CatalogSite.RULES + "  titles: {fields: {title: title}}")
    workspace.write_site(catalog.url + "/", "records: {titles: {fields: {title: title}}}")
    assert not workspace.run_site().is_held
    assert list(workspace.get_store().read_manifest().tables) == ["titles"]
    assert get_changes(workspace)[-3:] == [("removed", f"/p/{number}", "rules") for number in range(3)]


def test_record_moved_to_empty_list_produces_no_change(workspace, serve_site):
    site = serve_site({"/list": render_cards("a", "b", suffix=build_page("/list2")), "/list2": render_cards()})
    workspace.write_site(site.url + "/list", LIST_RULES % "")
    workspace.run_site()
    site.pages.update({"/list": render_cards("a", suffix=build_page("/list2")), "/list2": render_cards("b")})
    workspace.run_site()
    assert get_changes(workspace, 2) == []
    assert workspace.read_table("cards")[1]["url"] == site.url + "/list2"


def test_removal_is_deferred_while_list_page_fails(workspace, serve_site):
    site = serve_site({"/list": render_cards("a", "b", suffix=build_page("/list2")), "/list2": render_cards("c")})
    workspace.write_site(site.url + "/list", LIST_RULES % "")
    workspace.run_site()
    site.pages.update({"/list": render_cards("a", suffix=build_page("/list2")), "/list2": 403})
    assert "1 missing record kept until every list page has been read" in str(workspace.run_site().health_issues[0])
    assert get_names(workspace) == ["a", "b", "c"]
    site.pages["/list2"] = render_cards("c")
    workspace.run_site()
    assert get_changes(workspace, 3) == [("removed", "b", "site")]


def test_removal_proceeds_when_failing_list_page_alternates(workspace, serve_site):
    list_links = build_page("/list2", "/list3")
    site = serve_site({"/list": [render_cards(*names, suffix=list_links) for names in ("abc", "ab", "a")]})
    site.pages.update(
        {
            "/list2": [render_cards("x"), 403, render_cards("x"), 403],
            "/list3": [render_cards("y"), render_cards("y"), 403, render_cards("y")],
        }
    )
    workspace.write_site(site.url + "/list", LIST_RULES % "")
    for _ in range(3):
        workspace.run_site()
    assert get_changes(workspace, 5) == []
    site.pages["/list"] = render_cards(suffix=list_links)
    workspace.run_site()
    assert get_changes(workspace, 5) == [("removed", "c", "site")]


def test_unlinked_item_is_removed_and_moved_item_is_kept(workspace, serve_site):
    item = "<p class=name>A"
    site = serve_site({"/a": build_page("/b", "/p/1", "/p/2", "/p/3"), "/b": build_page("/p/4"), "*": item})
    workspace.write_site(site.url + "/a", CatalogSite.RULES + "    remove_when: unlinked")
    workspace.run_site()
    last_linked = workspace.read_table("products")[0]["last_linked"]
    site.pages.update({"/a": build_page("/b", "/p/1"), "/b": build_page("/p/2", "/p/4")})
    workspace.run_site()
    assert get_changes(workspace, 4) == [("removed", "/p/3", "site")]
    assert workspace.read_table("products")[0]["last_linked"] > last_linked
    workspace.run_site(refetch=True)
    assert get_changes(workspace, 5) == []
    site.pages["/a"] = build_page("/b", "/p/1", "/p/3")
    workspace.run_site()
    assert get_changes(workspace, 5) == [("added", "/p/3", "site")]


def test_keep_forever_includes_records_of_unpublished_run(workspace, serve_site):
    site = serve_site({"/list": [render_cards("a", "b"), render_cards("c"), render_cards("d")]})
    workspace.write_site(site.url + "/list", LIST_RULES % ", keep: forever")
    workspace.run_site()
    workspace.run_site(assets=["seeds", "fetched_pages"])
    workspace.run_site()
    assert get_names(workspace) == ["a", "b", "c", "d"]
    assert {change for change, _, _ in get_changes(workspace)} == {"added"}


def test_retained_records_adopt_new_rules_without_losing_values(workspace, serve_site):
    site = serve_site({"/list": [render_cards("a"), render_cards("b").replace("b>", "u>")]})
    rules = "records: {cards: {each: .card, keep: forever, key: shout, fields: {shout: %s}}}"
    workspace.write_site(site.url + "/list", rules % "i, name: b")
    workspace.run_site()
    workspace.write_site(site.url + "/list", rules % "i, name: u, all: {regex: '.+'}")
    workspace.run_site()
    assert [(row["name"], bool(row["all"])) for row in workspace.read_table("cards")] == [("a", True), ("b", True)]
    workspace.write_site(site.url + "/list", rules % "{css: i, regex: '\\w'}")
    workspace.run_site()
    assert [row["shout"] for row in workspace.read_table("cards")] == ["a", "b"]


def write_paginated_site(workspace, serve_site, first_pages, second_pages):
    """Each argument has the names on that page, for successive requests."""
    next_link = "<a class=next href=/list?page=2>Next</a>"
    site = serve_site({"/list": [render_cards(*names, suffix=next_link) for names in first_pages]})
    site.pages["/list?page=2"] = [render_cards(*names) for names in second_pages]
    workspace.write_site(site.url + "/list", "follow: [a.next]\n" + LIST_RULES % "")
    workspace.run_site()
    return site


def test_record_shifted_to_previous_page_during_crawl_is_kept(workspace, serve_site):
    write_paginated_site(workspace, serve_site, ["abc", "abc", "abcd"], ["def", "ef"])
    workspace.run_site()
    assert get_changes(workspace, 6) == []


def test_removal_waits_for_next_run_if_second_read_loses_further_keys(workspace, serve_site):
    write_paginated_site(workspace, serve_site, ["abc", "abc", "bcd", "bcde"], ["defg", "efg", "fg"])
    workspace.run_site()
    assert get_changes(workspace, 7) == []
    workspace.run_site()
    assert get_changes(workspace, 7) == [("removed", "a", "site")]


def test_removal_from_large_table_waits_for_scheduled_fetches(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.crawldb.missing_keys.MAX_REREAD_PAGES", 1)
    site = write_paginated_site(workspace, serve_site, ["abc", "abc", "abcd"], ["defg", "ef"])
    assert (workspace.run_site().health_issues, get_changes(workspace, 7)) == ([], [])
    workspace.run_site()
    assert get_changes(workspace, 7) == [("removed", "g", "site")]
    assert site.paths.count("/list") == 3


def test_search_that_never_had_list_does_not_defer_removal(workspace, serve_site):
    site = serve_site({"/api/1": [{"hits": [{"id": 1}, {"id": 2}]}, {"hits": [{"id": 1}]}], "/api/2": {"took": 3}})
    rules = "records: {hits: {match: /api, each: {json: %s}, key: id, fields: {id: {json: id}}}}"
    workspace.write_site(site.url + "/api/{1..2}", rules % "hits")
    workspace.run_site()
    assert workspace.run_site().change_counts == {"removed": 1}
    workspace.write_site(site.url + "/api/{1..2}", rules % "'hits || `[]`'")
    assert workspace.run_site().is_successful


def test_unlinked_record_is_marked_and_column_stays(workspace, serve_site):
    catalog = crawl_catalog(workspace, serve_site, 2)
    catalog.set_links(1)
    assert workspace.run_site().tables["products"]["unlinked"] == 1
    unlinked, linked = workspace.read_table("products")
    assert unlinked["last_linked"] < linked["last_linked"]
    catalog.set_links(0, 1)
    assert workspace.run_site().tables["products"]["unlinked"] == 0
    assert len({row["last_linked"] for row in workspace.read_table("products")}) == 1
