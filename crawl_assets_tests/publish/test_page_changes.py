from crawl_assets.publish.page_changes import MAX_DIFF_CHARACTERS, diff_text
from crawl_assets_tests.catalog_site import get_changes
from crawl_assets_tests.web_server import build_page

TERMS_PAGE = "<title>Terms</title><script>token={}</script><p>One<p>Returns within {} days<p>Three<p class=clock>{}"


def test_pages_are_added_changed_and_removed(workspace, serve_site):
    site = serve_site(
        {"/": build_page("/terms", "/old", "/new"), "/terms": TERMS_PAGE.format(1, 30, ""), "/old": "old"}
    )
    workspace.write_site(site.url + "/")
    workspace.run_site()
    site.pages.update({"/terms": TERMS_PAGE.format(2, 14, ""), "/old": 404, "/new": "new"})
    workspace.run_site(refetch=True)
    assert sorted(get_changes(workspace, 3)) == [
        ("added", "/new", "site"),
        ("changed", "/terms", "site"),
        ("removed", "/old", "site"),
    ]
    [change] = (row for row in workspace.read_table("changes") if row["diff"])
    assert change["diff"] == " One\n-Returns within 30 days\n+Returns within 14 days\n Three"
    assert change["fields"] == ["text"]


def test_scripts_and_ignored_elements_produce_no_change(workspace, serve_site):
    site = serve_site({"/": [TERMS_PAGE.format(n, 30, f"9:0{n}") for n in range(3)]})
    for settings in ("", "ignore: .clock", "ignore: .clock"):
        workspace.write_site(site.url + "/", settings)
        workspace.run_site()
    assert get_changes(workspace) == [("added", "/", "site")]
    assert "9:0" not in workspace.read_pages()["/"]["text"]


def test_diff_covers_long_page_and_is_truncated():
    lines = "\n".join(map(str, range(10_000)))
    assert diff_text(lines, lines + "\nnew") == " 9999\n+new"
    assert len(diff_text("", "x" * 100_000)) < MAX_DIFF_CHARACTERS + 20


def test_diff_omits_lines_between_distant_changes():
    lines = "\n".join(map(str, range(10_000)))
    assert diff_text(lines, f"first\n{lines}\nlast") == "+first\n+last"
