import pickle
import re

import pytest

from crawl_assets.config import patterns
from crawl_assets.config.patterns import UrlPattern
from crawl_assets.config.scope import Scope
from crawl_assets.core.errors import SiteFileError
from crawl_assets_tests.web_server import build_page

BACKTRACKING_PATTERN = "/(a|aa|a?a)+(b|c)$"
PATH = "/" + "a" * 90 + "xb"


@pytest.fixture(autouse=True)
def shorten_timeout(monkeypatch):
    monkeypatch.setattr(patterns, "SEARCH_TIMEOUT_SECONDS", 0.05)


@pytest.mark.parametrize(
    "settings",
    [
        "exclude:\n  - '%s'",
        "max_depth: 3\ndownload: '%s'",
        "recrawl:\n  pages: [{match: '%s', max: 2d}]",
    ],
)
def test_backtracking_url_pattern_fails_site_with_location(workspace, serve_site, settings):
    workspace.write_site(serve_site({"/": build_page(PATH), PATH: build_page()}).url, settings % BACKTRACKING_PATTERN)

    with pytest.raises(SiteFileError, match=r"site\.yaml:3: the pattern timed out"):
        workspace.run_site()


def test_backtracking_filter_rule_names_its_line(workspace):
    workspace.write_site("http://shop.test/", "filter_file: shop.rules")
    workspace.write_file("shop.rules", f"# comment\n-{BACKTRACKING_PATTERN}\n+.")
    site = pickle.loads(pickle.dumps(workspace.project.load_site("site")))

    with pytest.raises(SiteFileError, match=r"shop\.rules:2: the pattern timed out"):
        Scope(site).get_rejection_rule(f"http://shop.test{PATH}")


@pytest.mark.parametrize(
    "pattern", [r"/\w+/x{d}\d*", r"(?i)/P/\d{2,}.*", r"/(\w+)/\1+$", r"\N{DIGIT ONE}+\d{,2}$", r"[{]\w+}?", "/p/1"]
)
@pytest.mark.parametrize("url", ["/p/x{d}", "/p/12", "/p/p", "/p/", "/é/é"])
def test_url_pattern_agrees_with_re(pattern, url):
    assert bool(UrlPattern(pattern).search(url)) == bool(re.search(pattern, url))
