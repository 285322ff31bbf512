import pytest

from crawl_assets_tests.web_server import build_page

HOOKS = """
def links(page):
    number = int(page.url.rpartition("/")[2])
    if number < 5:
        yield f"/{number + 1}"

def extract(page):
    yield "items", {"name": page.url.rpartition("/")[2]}
"""


@pytest.mark.parametrize("follow", ["", "follow: none"])
@pytest.mark.parametrize("typo", [('yield "items"', 'yield oops, "items"'), ("number + 1", "numbr + 1")])
def test_hook_error_keeps_pages_found_by_links_hook(workspace, serve_site, follow, typo):
    workspace.write_site(serve_site({f"/{number}": build_page() for number in range(6)}).url.rstrip("/") + "/0", follow)
    workspace.write_file("site.py", HOOKS)
    workspace.run_site()

    workspace.write_file("site.py", HOOKS.replace(*typo))
    workspace.run_site()

    assert [row["name"] for row in workspace.read_table("items")] == list("012345")
    assert {row["change"] for row in workspace.read_table("changes")} == {"added"}


def test_extract_hook_error_does_not_stop_link_following(workspace, serve_site):
    workspace.write_site(serve_site({f"/{number}": build_page() for number in range(6)}).url.rstrip("/") + "/0")
    workspace.write_file(
        "site.py", HOOKS.replace('    yield "items"', '    assert "/2" not in page.url\n    yield "items"')
    )

    workspace.run_site()

    assert [row["name"] for row in workspace.read_table("items")] == list("01345")


@pytest.mark.parametrize("failing", [(2, 3), (7, 8), (10, 11)])
def test_pagination_continues_after_hook_error(workspace, serve_site, failing):
    def build_listing_page(number, extra=""):
        return f'<a class=nav href="/about">About</a><div class=card><b>{min(number, 10)}</b></div>{extra}'

    server = serve_site(
        {
            "/about": build_page(),
            "*": build_listing_page(10),
            **{f"/list?page={n}": build_listing_page(n) for n in range(1, 11)},
        }
    )
    rules = """
        follow: [a.nav, {match: /list, count: page}]
        records: {items: {each: .card, key: id, fields: {id: b}}}
    """
    workspace.write_site(server.url + "/list?page=1", rules)
    workspace.write_file("site.py", "def extract(page):\n    assert b'broken' not in page.body\n    return []")
    workspace.run_site()

    server.pages.update({f"/list?page={number}": build_listing_page(number, "broken") for number in failing})
    for _ in range(2):
        assert workspace.run_site().is_incomplete
        assert len(workspace.read_table("items")) == 10
        assert "/list?page=12" not in server.paths
