import pytest

from crawl_assets.cli.why import explain_url
from crawl_assets.core.errors import CrawlError
from crawl_assets_tests.web_server import build_page, build_redirect


@pytest.fixture
def run_why(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace.path)
    return lambda url, site=None: explain_url(url, site) or capsys.readouterr().out


def test_why_explains_known_and_unknown_urls(workspace, serve_site, run_why):
    server = serve_site(
        {
            "/robots.txt": "User-agent: *\nDisallow: /private",
            "/": build_page("/list", "/old", "/private", "/cart", "/denied", "/shy"),
            "/list": build_page("/item"),
            "/item": "item",
            "/old": build_redirect("/list", 301),
            "/denied": 403,
            "/shy": '<meta name="robots" content="nofollow">' + build_page("/hidden"),
        }
    )
    workspace.write_site(server.url, "exclude: /cart")
    assert "It is a seed, and the next run fetches it" in run_why(server.url)
    assert "once a page links to it" in run_why(f"{server.url}/item")
    workspace.run_site()
    expected_fragments = {
        "/": ["found: in the site's seed files", "next: every run fetches it"],
        "/item#top": [
            f"at depth 2, on {server.url}/list\n    from {server.url}/\n",
            "[new] HTTP 200, new",
            "next: due",
        ],
        "/old": ["state: redirected (HTTP 301)", f"to {server.url}/list"],
        "/private": ["state: skipped (robots)", "reads robots.txt again"],
        "/cart": ["state: skipped (scope)", "'/cart' in `exclude`", "next: nothing"],
        "/denied": ["HTTP 403, failed", "next: due"],
        "/cart/2": ["is not known", "'/cart' in `exclude`"],
        "/private/2": ["is not known", "robots.txt disallows it"],
        "/logo.png": ["is not known", "`download`"],
        "/hidden": [f"{server.url}/shy links to it, but that page asks robots not to follow"],
        "/unlinked": ["is not known", "once a page links to it"],
    }
    for path, fragments in expected_fragments.items():
        output = run_why(server.url + path)
        assert [fragment for fragment in fragments if fragment not in output] == [], output
    assert "outside `scope: host`" in run_why("elsewhere.test/page")
    assert "there is no site named 'sit'" in run_why(server.url, "sit")


def test_invalid_url_or_missing_site_raises(run_why):
    with pytest.raises(CrawlError, match="not a URL"):
        run_why("nonsense")
    with pytest.raises(CrawlError, match="no site here"):
        run_why("http://site.test/")
