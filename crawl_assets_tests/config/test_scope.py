import pytest

from crawl_assets.config.scope import Scope

SHOP_URL = "https://shop.example"


@pytest.fixture
def build_scope(load_shop_site):
    return lambda text, **files: Scope(load_shop_site({"shop.yaml": text, **files}))


@pytest.mark.parametrize(
    ("seed", "url", "is_in_scope", "is_listed", "is_trusted"),
    [
        (SHOP_URL, f"{SHOP_URL}/a", True, True, True),
        (SHOP_URL, "http://shop.example/", True, True, False),
        (SHOP_URL, "https://www.shop.example/", True, False, False),
        ("https://www.shop.example", f"{SHOP_URL}/", True, False, False),
        (SHOP_URL, f"{SHOP_URL}:8443/", False, False, False),
        (SHOP_URL, "https://blog.shop.example/", False, False, False),
        (SHOP_URL, "https://shop.example.other.example/", False, False, False),
        ("http://shop.example:8080", "http://shop.example:8080/", True, True, True),
        ("http://shop.example:8080", f"{SHOP_URL}:8443/", True, True, True),
        ("http://shop.example:8080", "https://www.shop.example/", True, False, False),
        ("http://shop.example:8080", "http://shop.example/", False, False, False),
        ("http://[::1]:8080", "http://[::1]:8081/", False, False, False),
    ],
)
def test_host_is_in_scope_listed_or_trusted(build_scope, seed, url, is_in_scope, is_listed, is_trusted):
    scope = build_scope(f"urls: {seed}")
    assert (scope.is_host_in_scope(url), scope.is_listed(url), scope.is_trusted(url)) == (
        is_in_scope,
        is_listed,
        is_trusted,
    )
    assert scope.get_rejection_rule(url) == (None if is_in_scope else "scope")


@pytest.mark.parametrize(
    ("mode", "seed", "accepted_url", "rejected_url"),
    [
        ("prefix", f"{SHOP_URL}/docs/intro?from=/a/b", "http://www.shop.example/docs/a/b", f"{SHOP_URL}/docs-old/"),
        ("prefix", f"{SHOP_URL}/docs/", f"{SHOP_URL}/docs", f"{SHOP_URL}/?next=/docs/"),
        ("prefix", f"[{SHOP_URL}/a/, https://b.example/b/]", "https://b.example/b/1", "https://b.example/a/1"),
        ("prefix", f"{SHOP_URL}/docs/\nsitemaps: /sitemap.xml", f"{SHOP_URL}/docs/1", f"{SHOP_URL}/blog/1"),
        ("prefix", f"\nsitemaps: {SHOP_URL}/docs/sitemap.xml", f"{SHOP_URL}/docs/1", f"{SHOP_URL}/blog/1"),
        ("domain", "https://www.shop.co.uk", "http://a.b.shop.co.uk:81/", "https://other.co.uk/"),
        ("domain", "https://me.github.io", "https://a.me.github.io/", "https://you.github.io/"),
        ("domain", "http://127.0.0.1", "http://127.0.0.1/a", "http://127.1.0.1/"),
    ],
)
def test_prefix_and_domain_scopes_limit_urls(build_scope, mode, seed, accepted_url, rejected_url):
    scope = build_scope(f"scope: {mode}\nurls: {seed}")
    assert (scope.get_rejection_rule(accepted_url), scope.get_rejection_rule(rejected_url)) == (None, "scope")
    assert scope.is_host_in_scope(rejected_url) == (mode == "prefix")
    assert "`scope" in scope.explain_rejection(rejected_url)


def test_scope_any_accepts_but_does_not_trust_other_hosts(build_scope):
    scope, url = build_scope(f"scope: any\nurls: {SHOP_URL}"), "https://other.example/"
    assert (scope.get_rejection_rule(url), scope.is_listed(url), scope.is_trusted(url)) == (None, False, False)


@pytest.mark.parametrize(
    ("path", "expected_rule", "expected_explanation"),
    [
        ("/p/1", None, "passes"),
        ("/caf%C3%A9/1", None, "passes"),
        ("/about", "include", "`include`"),
        ("/p/1?sort=up", "exclude", "'(?i)SORT=' in `exclude`"),
        ("/p/old", "filter_file", "Line 1 of the `filter_file` rules refuses it."),
        ("/p/1.png", "type", "an image; to store it, add a pattern to `download`"),
        ("/p/1.pdf", None, "passes"),
    ],
)
def test_filter_rejection_is_explained(build_scope, path, expected_rule, expected_explanation):
    text = f"urls: {SHOP_URL}\ninclude: [/p/, /café/]\nexclude: (?i)SORT=\ndownload: \\.pdf$\nfilter_file: rules"
    scope = build_scope(text, rules="-old\n+.")
    assert scope.get_rejection_rule(SHOP_URL + path) == expected_rule
    assert expected_explanation in scope.explain_rejection(SHOP_URL + path)
    assert scope.is_download(SHOP_URL + path) == path.endswith(".pdf")


def test_file_urls_are_distinguished_from_pages(build_scope):
    files = "/a.JPG /a.png?w=2 /a.tar.gz /app.js /js/Chart.js /a.css /a.woff2 /r.xlsx /wiki/images/a.png /10:30.png"
    pages = (
        "/ /pdf /a.html /a.json /feed.xml /v1.2 /a.png/ /get?file=a.pdf /wiki/Node.js /File:X.png /Datei%3AX.png"
        " /tags/backbone.js /learn-node.js /blob/main/img/logo.png /sitemap-1.xml.gz /site/example.com"
    )
    scope = build_scope(f"urls: {SHOP_URL}")
    assert [path for path in f"{files} {pages}".split() if scope.get_rejection_rule(SHOP_URL + path)] == files.split()
