import json

import pytest

from crawl_assets.core.request import Request
from crawl_assets.learning.induction.json_pagination import learn_json_next_rule
from crawl_assets.learning.induction.next_page import learn_next_rule
from crawl_assets.parse.page import Page


def build_page(path, body, content_type="text/html; charset=utf-8", **headers):
    return Page(Request(f"http://site.test{path}"), body.encode(), {"content-type": content_type, **headers})


@pytest.mark.parametrize(
    ("body", "expected_rule"),
    [
        ('<a rel="prev" href="?page=1">1</a><a rel="next" href="?page=3">3</a>', {"css": "a[rel=next]"}),
        ('<li class="pager-next"><a href="?page=3">»</a>', {"css": ".pager-next a"}),
        (
            '<a href="?page=1">Zurück</a><a href="?page=3">Weiter</a>',
            {"xpath": '//a[normalize-space()="Weiter"]', "paginate": True},
        ),
        ('<a href="?page=3">›</a><a href="?page=9">»</a>', {"xpath": '//a[normalize-space()="›"]', "paginate": True}),
        (
            '<p class="pages"><a href="?page=1">1</a><b>2</b><a href="?page=3">3</a><a href="?page=4">4</a>',
            {"css": ".pages b + a", "paginate": True},
        ),
        ('<p><a href="?page=1">1</a> 2 <a href="?page=3">3</a>', {"count": "page"}),
        ('<p class="pages"><a href="?page=1">1</a><b>2</b><a class="next" href="#">Next</a>', None),
        ('<div class="carousel"><a class="next" href="/slide">›</a></div>', None),
        ('<a href="/brands/next-level">Next Level Apparel</a><a href="http://other.test/2">Next</a>', None),
    ],
)
def test_html_next_page(body, expected_rule):
    assert learn_next_rule(build_page("/list?page=2", body)) == expected_rule


@pytest.mark.parametrize(
    ("query", "data", "expected_rule"),
    [
        ("", {"links": {"prev": "/api?p=0", "next": "/api?p=2"}}, {"json": "links.next"}),
        ("", {"next_cursor": "ab", "has_more": True}, {"json": "next_cursor", "set": "cursor", "while": "has_more"}),
        ("", {"nextPageToken": "ab"}, {"json": "nextPageToken", "set": "pageToken"}),
        ("?page=1", {}, {"count": "page"}),
        ("?offset=0&limit=20", {}, {"count": "offset", "step": 20}),
        ("", {"page": 0}, {"count": "page", "first": 0}),
        ("", {"total": 20}, None),
    ],
)
def test_json_next_page(query, data, expected_rule):
    assert learn_json_next_rule(build_page(f"/api{query}", json.dumps(data), "application/json"), 20) == expected_rule


def test_link_header():
    page = build_page("/api", "[]", "application/json", link='</api?p=2>; rel="next"')
    assert learn_json_next_rule(page, 20)["header"] == "link"
