import gzip
import json
from itertools import pairwise

import pytest

from crawl_assets.cli.preview import format_preview
from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets_tests.web_server import MockResponse, build_page, build_redirect

RULES = """
    follow: [{each: li, css: a, carry: {shelf: b}}]
    records: {items: {match: /item, fields: {name: h1, shelf: {carried: shelf}, price: {css: i, type: number}}}}
"""
SHOP_PAGES = {
    "/": "<li><a href=/old>x</a><b>Top</b><u>Left</u>",
    "/old": build_redirect("/item", 301),
    "/item": "<h1>Cup</h1><i>$5",
}


def run_preview(workspace, url=None, **options):
    return preview_page(workspace.project, "site", url, **options)


def get_record_values(preview, table="items"):
    return [record.values for record in preview.tables[table].records]


def render_text(preview):
    lines = "\n".join(format_preview(preview, show_all=False)).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def snapshot_files(workspace):
    return {
        path: path.read_bytes() for path in workspace.path.rglob("*") if path.is_file() and ".work" not in path.parts
    }


def test_stored_page_is_read_through_its_redirect_with_its_carried_values(workspace, serve_site):
    server = serve_site(dict(SHOP_PAGES))
    workspace.write_site(server.url, RULES)
    workspace.run_site()
    server.log.clear()
    server.pages["/item"], before = "<h1>Mug</h1>", snapshot_files(workspace)
    for url in ("/old", f"{server.url}/item?utm_source=mail#top"):
        assert get_record_values(run_preview(workspace, url)) == [{"name": "Cup", "shelf": "Top", "price": 5}]
    assert server.log == []
    assert get_record_values(run_preview(workspace, "/old", live=True)) == [
        {"name": "Mug", "shelf": "Top", "price": None}
    ]
    assert snapshot_files(workspace) == before


def test_edited_carry_applies_before_the_next_run(workspace, serve_site):
    server = serve_site(SHOP_PAGES)
    workspace.write_site(server.url, RULES)
    workspace.run_site()
    workspace.write_site(server.url, RULES.replace("shelf: b", "shelf: u"))
    assert get_record_values(run_preview(workspace, "/item"))[0]["shelf"] == "Left"


def test_preview_shows_rejected_body(workspace, serve_site):
    server = serve_site({"/": [{"items": [{"id": 1}]}, {"error": "busy"}]})
    workspace.write_site(server.url, "records: {items: {each: {json: items}, key: id, fields: {id: {json: id}}}}")
    workspace.run_site()
    workspace.run_site()
    assert "FAILED: the JSON has no list at items" in render_text(run_preview(workspace))


@pytest.mark.parametrize(("encoding", "second_body"), [("json", '{"page": 2, "q": "a b"}'), ("form", "q=a+b&page=2")])
def test_body_option_selects_post_request(workspace, serve_site, encoding, second_body):
    server = serve_site(
        {"/s": lambda request: {"items": [{"id": page} for page in "12" if page in request.body.decode()]}}
    )
    workspace.write_file(
        "site.yaml",
        f"""
        urls: [{{url: {server.url}/s, {encoding}: {{q: a b, page: 1}}}}]
        follow: [{{count: page}}]
        records: {{items: {{each: {{json: items}}, key: id, fields: {{id: {{json: id}}}}}}}}
        """,
    )
    for crawled in (False, True):
        server.log.clear()
        first = run_preview(workspace, "/s")
        assert (get_record_values(first), first.links[0].verdict) == ([{"id": "1"}], "next page")
        assert get_record_values(run_preview(workspace, "/s", body=second_body)) == [{"id": "2"}]
        assert ("2 other requests" in render_text(first), len(server.paths)) == (crawled, 0 if crawled else 2)
        workspace.run_site()


def test_conversion_issue_refers_to_crawl_try(workspace, serve_site):
    server = serve_site(SHOP_PAGES | {"/item": "<h1>Cup</h1><i>1.299 €"})
    workspace.write_site(server.url, RULES)
    [issue] = [issue for issue in workspace.run_site().health_issues if issue.check == "conversions"]
    assert str(issue).endswith(f"; run `crawl try` for details; see {server.url}/item")
    assert "ambiguous number" in render_text(run_preview(workspace, issue.urls[0]))


def test_failed_records_are_shown_beyond_record_limit(workspace, tmp_path):
    workspace.write_site(
        "https://shop.example/",
        "records: {items: {each: li, key: id, fields: {id: b, price: {css: i, type: number}, note: u}}}",
    )
    rows = [f"<li><b>{number}</b><i>$5</i><u>ok</u>" for number in range(9)]
    rows += ["<li><b>9</b><i>1.299 €</i>", "<li><i>1</i><u>ok</u>", "<li><b>1</b><i>2</i><u>ok</u>"]
    (saved_path := tmp_path / "saved.php").write_text("".join(rows))
    output = render_text(run_preview(workspace, str(saved_path)))
    for line in (
        "items: 10 records, 2 dropped",
        'price number 5.0 "$5"',
        'price number FAILED: ambiguous number; set `locale`, such as de_DE or en_US "1.299 €"',
        "note text EMPTY",
        "11. DROPPED, since key field id is empty",
        "12. DROPPED, since an earlier record has the same key",
        "… and 6 more; --all shows them",
        "failed: price in 1 of 12",
        "empty: note in 1 of 12",
    ):
        assert line in output.splitlines()
    assert not (tmp_path / "crawlbase").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("page.html", "<meta charset=windows-1252><h1>Café".encode("cp1252")),
        ("page.htm", "<h1>Café".encode("utf-16")),
        ("page", "\ufeff\r\n<h1>Café".encode()),
        ("page.txt", "<h1>Café".encode()),
        ("page.html.gz", gzip.compress("<h1>Café".encode(), mtime=0)),
    ],
)
def test_saved_file_is_decoded(workspace, name, content):
    workspace.write_site("https://shop.example/", RULES)
    (workspace.path / name).write_bytes(content)
    assert get_record_values(run_preview(workspace, "/item/1", file=workspace.path / name))[0]["name"] == "Café"


def test_link_verdicts_match_crawl(workspace, serve_site):
    server = serve_site(
        {"/": build_page("/a", "/private", "/a.png", "mailto:me@shop.example"), "/a": build_page("/deep", "/")}
    )
    workspace.write_site(server.url, "exclude: [private]\nmax_depth: 1")
    workspace.run_site()
    verdicts = {
        link.request.removeprefix(server.url): link.verdict
        for url in ["/", "/a"]
        for link in run_preview(workspace, url).links
    }
    assert verdicts == {
        "/": "follow",
        "/a": "follow",
        "/private": "exclude",
        "/a.png": "type",
        "/deep": "depth",
        "mailto:me@shop.example": "scheme",
    }
    assert sorted(server.paths) == [path for path, verdict in sorted(verdicts.items()) if verdict == "follow"]


def test_hook_tables_and_failures(workspace, serve_site):
    workspace.write_site(serve_site({"/": "<h1>1</h1>", "/bad": "<h1>x</h1>"}).url)
    workspace.write_file("site.py", "def extract(page):\n    yield 'items', {'n': int(page.html.text())}\n")
    assert run_preview(workspace).tables["items"].columns == {"n": "integer"}
    assert 'site.py", line 2, in extract' in run_preview(workspace, "/bad").error


def test_live_fetch_obeys_robots_and_the_delay_at_every_hop(workspace, serve_site):
    robots = MockResponse("User-agent: *\nDisallow: /private", type="text/plain")
    server = serve_site({"/robots.txt": robots, "/": build_redirect("/b"), "/b": build_redirect("/private")})
    workspace.write_site(server.url, "delay: 0.2s")
    with pytest.raises(CrawlError, match=r"/private: robots\.txt disallows it"):
        run_preview(workspace)
    assert [request.path for request in server.log] == ["/robots.txt", "/", "/b"]
    assert server.log[-1].started_at - server.log[0].started_at > 0.2
    assert all(first.ended_at <= second.started_at for first, second in pairwise(server.log))


def test_retry_after_persists_across_previews(workspace, serve_site):
    server = serve_site({"/": [MockResponse("up"), MockResponse(status=429, headers={"Retry-After": "3600"})]})
    workspace.write_site(server.url)
    workspace.run_site()
    for message in ("HTTP 429", "paused for another"):
        with pytest.raises(CrawlError, match=message):
            run_preview(workspace, live=True)
    assert server.paths == ["/", "/"]


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ({"/robots.txt": 501}, "robots.txt could not be read"),
        ({"/": 404}, "HTTP 404"),
        ({"/": 500}, "HTTP 500"),
        ({"/": build_redirect("/")}, "redirect loop"),
    ],
)
def test_live_fetch_failure_raises(workspace, serve_site, pages, message):
    workspace.write_site(serve_site(pages).url)
    with pytest.raises(CrawlError, match=message):
        run_preview(workspace)


@pytest.mark.parametrize("settings", ["", "scope: any", "scope: any\nrobots: ignore"])
def test_unlisted_private_address_is_not_reached(workspace, serve_site, settings):
    other_server = serve_site({"/": "inside"}, "127.0.0.2")
    workspace.write_site(serve_site({"/": build_redirect(other_server.url)}).url, settings)
    for url in (None, other_server.url):
        with pytest.raises(CrawlError, match=r"address|outside `scope"):
            run_preview(workspace, url)
    assert other_server.log == []


def test_secrets_are_sent_and_redacted(workspace, serve_site):
    server = serve_site(
        {"*": lambda request: f"<h1>{request.path} {request.headers['X-Key']}</h1>" if "item" in request.path else 404}
    )
    workspace.environ["KEY"] = "hunter2hunter2"
    workspace.write_site(
        f"{server.url}/item?key=${{KEY}}", "headers: {X-Key: '${KEY}'}\nrecords: {items: {fields: {name: h1}}}"
    )
    preview = run_preview(workspace, "/item?key=hunter2hunter2")
    assert server.paths == ["/item?key=hunter2hunter2"]
    assert get_record_values(preview) == [{"name": "/item?key=${KEY} ${KEY}"}]
    assert "hunter2" not in render_text(preview)


def test_command_escapes_control_characters_and_imports_no_dagster(workspace, serve_site):
    control_text = "\x1b]0;title\x07\x9b2J\u202e\nlinks: 9 followed"
    workspace.write_site(
        serve_site({"/": {"items": [{"id": control_text}]}}).url,
        "records: {t: {each: {json: items}, key: id, fields: {id: {json: id}}}}",
    )
    workspace.write_file("site.py", "def links(page):\n    print('debugging')\n")
    workspace.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    with workspace.start_command("try", "site") as process:
        stdout, stderr = process.communicate(timeout=100)
    assert "t: 1 record" in stdout
    assert not {"\x1b", "\x07", "\x9b", "\u202e"} & set(stdout)
    assert "\nlinks: 9" not in stdout
    assert ("pyarrow" in stderr, "dagster" in stderr) == (True, False)
    assert json.loads(workspace.run_command("try", "site", "--json").stdout)["tables"]["t"]["records"][0]["values"] == {
        "id": control_text.replace("\u202e", "")  # Invisible characters are removed from values.
    }


def test_json_output_has_public_keys(workspace, serve_site):
    workspace.write_site(serve_site(SHOP_PAGES | {"/item": "<h1>Cup</h1><a href=/>Home</a>"}).url, RULES)
    output = json.loads(workspace.run_command("try", "site", "/item", "--json").stdout)
    assert list(output) == ["request", "notes", "carried", "problem", "tables", "links", "idle_rules", "hints"]
    assert list(output["tables"]["items"]) == ["columns", "records", "why_none"]
    assert list(output["tables"]["items"]["records"][0]) == ["key", "values", "raw", "failures", "dropped"]
    assert list(output["links"][0]) == ["request", "text", "verdict", "why", "carry"]


def test_unknown_carried_name_is_reported(workspace, serve_site):
    workspace.write_site(serve_site(SHOP_PAGES).url, RULES)
    assert "nothing carries" not in render_text(run_preview(workspace, "/item"))
    workspace.write_site(serve_site(SHOP_PAGES).url, RULES.replace("carried: shelf", "carried: shlf"))
    assert "items.shelf: nothing carries 'shlf'; did you mean 'shelf'?" in render_text(run_preview(workspace, "/item"))
    workspace.write_file("site.txt", "http://127.0.0.1:1/ region=north")
    workspace.write_site(serve_site(SHOP_PAGES).url, RULES.replace("carried: shelf", "carried: regon"))
    assert "did you mean 'region'?" in render_text(run_preview(workspace, "/item"))


def test_unmatched_follow_rule_is_reported(workspace, serve_site):
    workspace.write_site(
        serve_site({"/": "<a class=next href=/2>2</a>"}).url, "follow: [a.nxt, a.next, {match: /other, css: a.none}]"
    )
    assert run_preview(workspace).unmatched_rules == ["1 (css: a.nxt)"]
    assert "`follow` rule 1 (css: a.nxt) matched nothing on this page" in render_text(run_preview(workspace))
