import pyarrow.parquet as pq
import pytest

from crawl_assets.core.request import Request
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.request_headers import build_referrer_headers
from crawl_assets_tests.web_server import build_page, build_redirect

HOOKS = """
from crawl_assets import Request

API_KEY = "hook-literal-9f3k2"

def links(page):
    if page.url.endswith("/list"):
        yield Request("/placeholder", headers={"X-Token": "${HOOK_TOKEN}"})
        yield Request(page.html.css("a")[-1].attributes["href"] + "/hook", headers={"X-Token": API_KEY})
        yield Request("/literal", headers={"X-Token": API_KEY})
"""


@pytest.mark.parametrize(
    ("role", "request_", "expected"),
    [
        ("page", Request("https://a.test/b"), {"referer": "https://a.test/list?q=1"}),
        ("page", Request("https://a.test:444/b"), {"referer": "https://a.test/"}),
        ("page", Request("https://b.test/", "POST"), {"referer": "https://a.test/", "origin": "https://a.test"}),
        ("page", Request("http://a.test/b"), {}),
        ("sitemap", Request("https://a.test/b"), {}),
    ],
)
def test_referrer_policy_applies_after_a_redirect(role, request_, expected):
    redirect = UrlRecord("https://a.test/old", parent=UrlRecord("https://a.test/list?q=1#/route", role))
    redirect.redirect_target = UrlRecord(request_.identity, parent=redirect)
    assert build_referrer_headers(redirect.redirect_target, request_) == expected


def test_header_secrets_reach_only_their_host_and_are_not_stored(workspace, serve_site):
    other = serve_site({"*": "other"}, "127.0.0.2")
    server = serve_site({"/": build_redirect("/list"), "/away": build_redirect(f"{other.url}/redirected")})
    server.pages["/list"] = build_page("/item", "/away", f"{other.url}/linked")
    server.pages["*"] = lambda request: f"<p>{request.headers['X-Token']}"
    workspace.environ |= {"RULE_TOKEN": "rule-7c1d9e", "HOOK_TOKEN": "hook-5b2a8f"}
    workspace.write_file("site.py", HOOKS)
    workspace.write_file(
        "site.yaml",
        f"""
        urls:
          - url: {server.url}/
            headers:
              Authorization: Bearer seed-4d8c2b
              Cookie: shop=2; session=s-9a7e1c
          - {other.url}
        headers: {{X-Token: none}}
        follow: {{css: a, headers: {{X-Token: '${{RULE_TOKEN}}'}}}}
        """,
    )
    assert workspace.run_site().stats.failed_count == 0

    headers = {request.path: request.headers for request in server.log}
    assert headers["/list"]["Authorization"] == "Bearer seed-4d8c2b"
    assert headers["/list"]["Cookie"] == "shop=2; session=s-9a7e1c"
    assert (headers["/item"]["Referer"], headers["/item"]["Authorization"]) == (f"{server.url}/list", None)
    tokens = [headers[path]["X-Token"] for path in ("/item", "/placeholder", "/literal")]
    assert tokens == ["rule-7c1d9e", "hook-5b2a8f", "hook-literal-9f3k2"]
    assert sorted(other.paths) == ["/", "/linked", "/linked/hook", "/redirected"]
    assert {request.headers["X-Token"] for request in other.log} == {"none"}
    stored = str([pq.read_table(path).to_pylist() for path in workspace.path.rglob("*.parquet")])
    assert [secret for secret in (*tokens, "seed-4d8c2b", "s-9a7e1c") if secret in stored] == []
