"""Requests that differ between runs for the same content: tokens, dates, list parameters and page numbers."""

from datetime import timedelta
from urllib.parse import parse_qs

from crawl_assets_tests.web_server import MockResponse, build_page

LIST_RULES = "records: {items: {each: li, key: name, fields: {name: b}}}\n"


def build_list(names):
    return "".join(f"<li><b>{name}</b>" for name in names)


def read_changes(workspace):
    return [(row["change"], row["cause"]) for row in workspace.read_table("changes")]


def read_values(workspace, column):
    return sorted(row[column] for row in workspace.read_table("items"))


def test_request_with_session_token_follows_its_page_and_replaces_the_earlier_one(workspace, serve_site):
    state = {"token": 0, "price": 10}

    def get_form(_):
        state["token"] += 1
        return MockResponse(f"<input value=t{state['token']}>", headers={"Set-Cookie": f"form=t{state['token']}"})

    def get_price(request):
        is_valid = request.headers["Cookie"] == f"form={parse_qs(request.body.decode())['_token'][0]}"
        return {"price": state["price"]} if is_valid and state["price"] else 403

    server = serve_site({"/": get_form, "/price": get_price})
    workspace.write_site(
        server.url,
        """
        follow: {css: input, attr: value, template: /price, send: {form: {sku: A, _token: '{value}'}}}
        records: {items: {match: /price, fields: {price: {json: price, type: integer}}}}
        """,
    )
    for price, expected_price in ((10, 10), (None, 10), (12, 12)):
        state["price"] = price
        workspace.run_site(refetch=True)
        assert read_values(workspace, "price") == [expected_price]
    assert read_changes(workspace) == [("added", "site"), ("changed", "site")]
    assert (server.paths, len(workspace.read_table("urls"))) == (["/", "/price"] * 3, 2)


def test_yesterdays_seed_is_replaced_once_todays_is_read(workspace, serve_site):
    days = [f"/{workspace.project.get_current_day() + timedelta(days=count)}" for count in range(3)]
    server = serve_site({days[0]: build_list("abc"), days[2]: build_list("bcd")})
    workspace.write_site(f"{server.url}/{{today}}", LIST_RULES + "recrawl: 7d")
    workspace.run_site()
    assert workspace.get_store().read_manifest().summary["run_at"] == (workspace.project.clock() // 86400 + 1) * 86400
    workspace.clock_offset = 86400
    workspace.run_site(refetch=True)
    assert read_values(workspace, "name") == list("abc")
    workspace.clock_offset = 2 * 86400
    workspace.run_site()
    assert read_values(workspace, "name") == list("bcd")
    assert read_changes(workspace)[3:] == [("removed", "site"), ("added", "site")]
    assert server.paths == [*days, days[2]]  # A second read confirms the removal.
    assert list(workspace.read_urls()) == days[2:]


def test_failing_dated_seed_keeps_only_its_own_predecessor(workspace, serve_site):
    days = [workspace.project.get_current_day() + timedelta(days=count) for count in range(2)]
    pages = {f"/1/{days[0]}": "a", f"/2/{days[0]}": "b", f"/1/{days[1]}": "a"}
    server = serve_site({path: build_list(names) for path, names in pages.items()} | {"*": 403})
    workspace.write_site(f"{server.url}/{{1,2}}/{{today}}", LIST_RULES)
    workspace.run_site()
    workspace.clock_offset = 86400
    workspace.run_site()
    assert {path for path, row in workspace.read_urls().items() if row["live"]} == {f"/2/{days[0]}", f"/1/{days[1]}"}


def test_client_error_ends_numbered_list_but_not_in_its_middle(workspace, serve_site):
    server = serve_site({f"/?page={number}": build_list(names) for number, names in enumerate(["ab", "cd", "e"], 1)})
    server.pages["*"] = 422
    workspace.write_site(f"{server.url}/?page=1", LIST_RULES + "follow: {count: page}")
    assert workspace.run_site().is_successful
    second_page = server.pages.pop("/?page=2")
    assert workspace.run_site().is_incomplete
    assert read_values(workspace, "name") == list("abcde")
    server.pages["/?page=2"] = second_page
    del server.pages["/?page=3"]
    assert workspace.run_site().is_successful
    assert read_values(workspace, "name") == list("abcd")


def test_pages_with_one_canonical_url_have_one_record_unless_they_differ(workspace, serve_site):
    def build_item(name, canonical):
        return f"<link rel=canonical href={canonical}><h1>{name}</h1>"

    variants = {"/item/2?color=red": "red", "/item/2?color=blue": "blue", "/sale/item/2?color=red": "red"}
    server = serve_site({path: build_item(name, "/item/2") for path, name in variants.items()})
    workspace.write_site(server.url, "follow: [a]\nrecords: {items: {match: /item/, fields: {name: h1}}}")
    for position, name in ((5, "old"), (3, "new")):
        server.pages[f"/item/1?position={position}"] = build_item(name, "/item/1")
        server.pages["/"] = build_page(f"/item/1?position={position}", *variants)
        assert workspace.run_site().health_issues == []
        assert read_values(workspace, "name") == sorted([name, "blue", "red"])
    assert read_changes(workspace)[3:] == [("changed", "site")]


def test_merging_published_duplicates_causes_no_hold(workspace, serve_site):
    server = serve_site({"/": build_page(*(f"/item?list={number}" for number in range(20))), "*": "<h1>Cup</h1>"})
    workspace.write_site(server.url, "follow: [a]\nrecords: {items: {match: /item, fields: {name: h1}}}")
    workspace.run_site()
    server.pages["*"] += "<link rel=canonical href=/item>"
    assert workspace.run_site(refetch=True).is_successful
    assert read_values(workspace, "name") == ["Cup"]
