from itertools import pairwise

import pytest
import turbohtml

from crawl_assets.cli.report import write_report
from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.report.history import SECONDS_PER_DAY
from crawl_assets.tools.report.recent_changes import MAX_CHANGES, MAX_FIELDS, MAX_VALUE_LENGTH
from crawl_assets.tools.report.site_report import build_site_report
from crawl_assets_tests.web_server import build_page

RULES = "records: {items: {match: /item, fields: {name: h1, brand: b, tags: {css: i, many: true}}}}"


@pytest.fixture
def crawled_project(workspace, serve_site):
    """Crawl on four days: the first crawl, a change, an error and a removal, and an addition."""
    server = serve_site({"/": build_page("/item1", "/item2", "/item3"), "*": "<h1>A</h1><b>x</b>"})
    workspace.write_site(server.url, RULES)
    noon = SECONDS_PER_DAY / 2 - workspace.project.clock() % SECONDS_PER_DAY
    edits = [{}, {"/item1": "<h1>A</h1><i>new</i>"}, {"/item2": 403, "/item3": 404}, {"/": build_page("/item4")}]
    for day, edit in enumerate(edits):
        workspace.clock_offset = noon + 2 * day * SECONDS_PER_DAY
        server.pages |= edit
        workspace.run_site(refetch=True)
    return workspace


def build_report(workspace, days):
    now = workspace.project.clock()
    return build_site_report(
        workspace.project,
        workspace.get_store(),
        workspace.project.get_site_version("site"),
        now - days * SECONDS_PER_DAY,
        now,
    )


def render_report(workspace, exit_code=0):
    assert write_report(workspace.project, [], workspace.path / "report.html", 90) == exit_code
    return turbohtml.parse((workspace.path / "report.html").read_text(encoding="utf-8"))


def test_history_matches_published_tables(crawled_project):
    report = build_report(crawled_project, 90)
    history = report.history
    bucket_indexes = [
        history.timeline.get_bucket_index(crawled_project.project.clock() - days * SECONDS_PER_DAY + 600)
        for days in (6, 4, 2, 0)
    ]
    assert [history.row_counts["items"][index] for index in bucket_indexes] == [3, 3, 2, 3]
    assert [history.fill_rates["items", "brand"][index] for index in bucket_indexes] == [1, 2 / 3, 1 / 2, 2 / 3]
    assert [history.fill_rates["items", "tags"][index] for index in bucket_indexes] == [0, 1 / 3, 1 / 2, 1 / 3]
    assert {kind: [counts[index] for index in bucket_indexes] for kind, counts in history.changes.items()} == {
        "changed": [0, 1, 0, 0],
        "removed": [0, 0, 1, 0],
        "added": [0, 0, 0, 1],
    }
    assert {kind: sum(counts) for kind, counts in history.errors.items()} == {"4xx": 2}
    pages = [
        row
        for day in crawled_project.get_store().list_days("fetched_pages")
        for row in crawled_project.read_partition("fetched_pages", day=day)
    ]
    assert sum(map(sum, history.fetches.values())) == sum(row["role"] == "page" for row in pages)
    assert {kind: sum(counts) for kind, counts in report.rate_histogram.items()} == {
        "seen to change": 2,
        "not revisited": 1,
    }

    recent = build_report(crawled_project, 1).history
    assert (recent.row_counts["items"][0], recent.row_counts["items"][-1], list(recent.changes)) == (2, 3, ["added"])

    tradeoff = report.tradeoff
    assert (tradeoff.planned[0].fetches_per_day, tradeoff.planned[-1].fetches_per_day) == (3, 3 * 24)
    assert all(lower.freshness <= higher.freshness for lower, higher in pairwise(tradeoff.planned))
    assert tradeoff.current.freshness == pytest.approx(report.status["freshness"])
    assert len(render_report(crawled_project).select("section svg")) == 7


def test_report_escapes_page_text_and_loads_no_resources(workspace, serve_site):
    payload = '</svg></style><img src=x onerror="alert(1)"><script>alert(1)</script>'
    workspace.write_site(serve_site({"/": build_page("/a"), "/a": f"!{payload}"}).url)
    hook = """
        from crawl_assets import BadBody

        def extract(page):
            if page.text.startswith("!"):
                raise BadBody(page.text)
            yield "items", {"<img src=x>": 1}
    """
    workspace.write_file("site.py", hook)
    workspace.run_site()
    page = render_report(workspace)
    assert payload in page.select_one("table").text
    assert "<img src=x>" in [label.text for label in page.select("text")]
    assert not page.select("script, img, iframe, [src], [onerror]")
    assert [element.attr("href") for element in page.select("[href]")] == ["data:,"]


def test_failed_removed_and_damaged_sites_each_get_a_section(workspace, serve_site):
    server = serve_site({"/": "<title>Up</title>", "/down": 403})
    for name, path in (("damaged", "/"), ("down", "/down"), ("removed", "/")):
        workspace.write_site(server.url + path, name=name)
        workspace.run_site(name)
    workspace.run_site("removed")
    (workspace.project.seeds_directory / "removed.yaml").unlink()
    (workspace.path / "crawlbase/damaged/head.json").write_text("{")
    sections = {section.attr("id"): section.text for section in render_report(workspace, exit_code=1).select("section")}
    assert "head.json is damaged" in sections["damaged"]
    assert "no seed could be read" in sections["down"]
    assert "needs the site's recrawl settings" in sections["removed"]


def test_empty_crawlbase_raises(workspace):
    with pytest.raises(CrawlError, match="nothing has been crawled"):
        render_report(workspace)


def test_site_with_invalid_file_is_failing_with_file_and_line(workspace, serve_site):
    url = serve_site({"/": build_page()}).url
    workspace.write_site(url, name="edited")
    workspace.run_site("edited")
    for name in ("edited", "uncrawled"):
        workspace.write_site(url, "max_depth: deep", name)

    page = render_report(workspace)

    for name in ("edited", "uncrawled"):
        assert page.select_one(f"#{name} h2 .chip").text == "failing"
        assert f"{name}.yaml:2" in page.select_one(f"#{name} .note").text
    assert write_report(workspace.project, ["uncrawled"], workspace.path / "one.html", 90) == 0


def read_change_cells(page):
    return [[cell.text for cell in record.select("td")][2:] for record in page.select(".changes tbody")]


def test_changed_records_show_fields_and_cause(crawled_project):
    changes = read_change_cells(render_report(crawled_project))
    assert [(cells[0].rpartition("/")[2], *cells[1:3]) for cells in changes] == [
        ("item4", "added", "the site changed"),
        ("item3", "removed", "the site changed"),
        ("item1", "changed", "the site changed"),
    ]
    assert changes[2][3:] == ["brand", "x", "–", "tags", "[]", '["new"]']
    assert len(build_report(crawled_project, 1).recent_changes.latest) == 1

    site_path = crawled_project.project.seeds_directory / "site.yaml"
    site_path.write_text(site_path.read_text().replace("name: h1", "name: h1, heading: h1"))
    crawled_project.run_site()
    assert read_change_cells(render_report(crawled_project))[0][2:] == ["the rules changed", "heading", "–", "A"]


def test_changed_records_are_bounded_and_escaped(workspace, serve_site):
    def build_items(suffix):
        fields = {f"field{index}": "a" * 5000 + suffix + "z" * 5000 for index in range(MAX_FIELDS + 2)}
        return {"items": [{"id": f"<img src=x>{index}", **fields} for index in range(MAX_CHANGES + 5)]}

    server = serve_site({"/": build_items("old")})
    fields = ", ".join(f"field{index}: {{json: field{index}}}" for index in range(MAX_FIELDS + 2))
    workspace.write_site(
        server.url, f"records: {{items: {{each: {{json: items}}, key: id, fields: {{id: {{json: id}}, {fields}}}}}}}"
    )
    workspace.run_site()
    server.pages["/"] = build_items("<script>alert(1)</script>")
    workspace.run_site(refetch=True, accept=True)

    page = render_report(workspace)

    assert f"The latest {MAX_CHANGES} of {MAX_CHANGES + 5} changes" in page.select_one(".changes figcaption").text
    values = [element.text for element in page.select(".changes ins")]
    assert len(values) == MAX_CHANGES * MAX_FIELDS
    assert all("<script>alert(1)" in value and len(value) <= MAX_VALUE_LENGTH + 2 for value in values)
    assert read_change_cells(page)[0][-1] == "and 2 more fields"
    assert not page.select("script, img")


def test_changed_page_shows_its_text_difference(workspace, serve_site):
    server = serve_site({"/": "<title>Hours</title><p>Welcome</p><p>Open on Monday</p>"})
    workspace.write_site(server.url)
    workspace.run_site()
    server.pages["/"] = "<title>Hours</title><p>Welcome</p><p>Closed on Monday</p>"
    workspace.run_site(refetch=True)

    assert read_change_cells(render_report(workspace))[0][3:] == ["text", "Open on Monday", "Closed on Monday"]
