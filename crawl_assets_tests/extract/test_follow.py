import random
from urllib.parse import parse_qs, urlsplit

import pytest

from crawl_assets.config.rules import FollowRule
from crawl_assets.core.request import Request
from crawl_assets.extract.pagination import get_parameter, set_parameter
from crawl_assets.parse.page import BadBody

HOST = "http://shop.test"
LINKS_HTML = """<ul><li class=next><a href="?p=2#top">Next</a></ul><a href=/item/1><img></a><a href=/item/1>One</a>
<a href=mailto:a@shop.test>Mail</a><a href="http://[">Bad</a><span class=off>Next</span><b data-id="a/b?c">x</b>"""
ITEMS_RULES = "records: {t: {each: {json: items}, key: id, fields: {id: {json: id}}}}"


@pytest.mark.parametrize(
    ("rule", "body", "expected"),
    [
        ("a", LINKS_HTML, ["/list?p=2", "/item/1"]),
        ("li.next", LINKS_HTML, ["/list?p=2"]),
        (".off", LINKS_HTML, []),
        ("{to: /item/}", LINKS_HTML, ["/item/1"]),
        ("{css: a, match: /other}", LINKS_HTML, []),
        ("{xpath: //li/a/@href}", LINKS_HTML, ["/list?p=2"]),
        ("{css: b, attr: data-id, template: '/api/{value}'}", LINKS_HTML, ["/api/a%2Fb%3Fc"]),
        ("{css: b, attr: data-id, template: '/api/{+value}'}", LINKS_HTML, ["/api/a/b%3Fc"]),
        ("{json: next}", LINKS_HTML, []),
        ("a", {"next": "/2"}, []),
        ("{json: next}", {"next": "/2"}, ["/2"]),
        ("{json: next}", {"next": None}, []),
        ("{json: 'items[].to'}", {"items": [{"to": "/a"}, {}, {"to": 3}]}, ["/a"]),
        ("{json: items, template: '/i/{a.id}'}", {"items": [{"a": {"id": 0}}, {}, {"a": {"id": ".."}}]}, ["/i/0"]),
        ("{each: {json: ids}, template: '{url}/{}'}", {"ids": [1, 2]}, ["/list/1", "/list/2"]),
        ("{json: p, template: '/{+value}'}", {"p": "/other.test/a"}, ["/other.test/a"]),
        ("{json: q, template: '/s?key=${KEY}&q={}'}", {"q": "${KEY}&"}, ["/s?key=${KEY}&q=%24%7BKEY%7D%26"]),
        ("{json: cursor, set: c, while: more}", {"cursor": "a+b=", "more": True}, ["/list?c=a%2Bb%3D"]),
        ("{json: cursor, set: c, while: more}", {"cursor": "a", "more": False}, []),
        ("{json: cursor, set: c}", {"cursor": ""}, []),
        ("{count: p, while: {css: .next}}", LINKS_HTML, ["/list?p=2"]),
        ("{count: p, each: .card}", LINKS_HTML, []),
        ("{count: o, step: 20, each: li}", LINKS_HTML, ["/list?o=20"]),
        ("{count: p, first: 0, each: li}", LINKS_HTML, ["/list?p=1"]),
    ],
)
def test_rule_extracts_requests(make_scraper, rule, body, expected):
    assert make_scraper(f"follow: [{rule}]").extract_requests(body) == [HOST + path for path in expected]


@pytest.mark.parametrize(
    ("rule", "paginates"),
    [
        ({"css": "a[rel=next]"}, True),
        ({"json": "meta.nextPage"}, True),
        ({"json": "links.next_url"}, True),
        ({"count": "page"}, True),
        ({"css": ".pager a", "paginate": True}, True),
        ({"css": "a.next", "paginate": False}, False),
        ({"css": "a.nextdoor"}, False),
        ({"css": "#__next a:not(.next)"}, False),
        ({"css": "#__NEXT_DATA__", "json": "props.items[].url"}, False),
    ],
)
def test_pagination_detection(rule, paginates):
    assert FollowRule.model_validate(rule).is_pagination is paginates


def test_link_header(make_scraper):
    scraper = make_scraper("""follow: [{header: link, regex: '<([^>]+)>; rel="next"'}]""")
    links = scraper.extract_links([], headers={"link": '</1>; rel="prev", </3>; rel="next"'})
    assert links == [(f"{HOST}/3", "", None, True, None, False)]


def test_repeated_cursor_ends_pagination(make_scraper):
    assert make_scraper("follow: [{json: cursor, set: c}]").extract_links({"cursor": "a"}, f"{HOST}/list?c=a") == []


def test_carry_resolves_urls_and_defaults(make_scraper):
    scraper = make_scraper("""
        follow:
          - each: .card
            carry: {photo: {css: img, type: url}, list: {css: h1, from: page}, size: {css: b, default: M}}
    """)
    [link] = scraper.extract_links("<h1>Cups</h1><p class=card><a href=/1><img src=1.png></a>")
    assert link.carry == {"photo": f"{HOST}/1.png", "list": "Cups", "size": "M"}


def test_count_preserves_other_query_parameters(make_scraper):
    scraper = make_scraper(f"{{follow: [{{count: 'page[n]'}}], {ITEMS_RULES}}}")
    url = HOST + "/list?q=a+b%2c&page%5Bn%5D={}&key=${{KEY}}&flag"
    assert scraper.extract_requests({"items": [{"id": 1}]}, url.format(7)) == [url.format(8)]
    assert scraper.extract_requests({"items": [{"id": 1}]}, url.format("last")) == []


def test_count_increments_path_segment(make_scraper):
    scraper = make_scraper("follow: [{count: n, template: '/blog/page/{n}/', each: article}]")
    assert scraper.extract_requests("<article>", f"{HOST}/blog/") == [f"{HOST}/blog/page/2/"]
    assert scraper.extract_requests("<article>", f"{HOST}/blog/page/9/") == [f"{HOST}/blog/page/10/"]


def test_count_uses_links_as_items_only_on_list_pages(make_scraper):
    scraper = make_scraper("{follow: [.item, {count: p}], records: {t: {fields: {name: h1}}}}")
    body = "<h1>Name</h1><a class=item href=/1></a>"
    assert scraper.extract_requests(body) == [f"{HOST}/1", f"{HOST}/list?p=2"]
    assert scraper.extract_requests("<h1>Nothing found</h1>", f"{HOST}/list?p=2") == []
    assert scraper.extract_requests(body, f"{HOST}/2") == [f"{HOST}/1"]


def test_matched_json_follow_rule_raises_bad_body(make_scraper):
    scraper = make_scraper("follow: [{match: /list, each: {json: items}, json: link}]")
    for body in ("<h1>Blocked</h1>", {"error": 1}):
        with pytest.raises(BadBody):
            scraper.extract_raw(body)


@pytest.mark.parametrize(
    ("before", "name", "after"),
    [
        ({"form": {"q": "a", "p": "1"}}, "p", {"form": {"q": "a", "p": "2"}}),
        ({"json": {"requests": [{"p": 1}]}}, "requests.0.p", {"json": {"requests": [{"p": 2}]}}),
        ({"json": {"variables": None}}, "variables.p", {"json": {"variables": {"p": 2}}}),
        ({"form": {"variables": '{"p": 1}'}}, "variables.p", {"form": {"variables": '{"p":2}'}}),
        ({"url": "/?p=1", "json": {"q": 1}}, "p", {"url": "/?p=2", "json": {"q": 1}}),
        (
            {"url": "/?variables={%22k%22:%22${KEY}%22}", "method": "GET"},
            "variables.p",
            {"url": "/?variables=%7B%22k%22%3A%22${KEY}%22%2C%22p%22%3A2%7D", "method": "GET"},
        ),
    ],
)
def test_set_parameter(before, name, after):
    request = Request("/", "POST")._replace(**before)
    original = request.identity
    assert set_parameter(request, name, 2) == Request("/", "POST")._replace(**after)
    assert request.identity == original


def test_random_value_is_escaped_as_one_parameter(make_scraper):
    rng = random.Random(4)
    scraper = make_scraper("follow: [{json: v, template: '/s?a=1&q={}'}, {json: v, set: q}]")
    for _ in range(300):
        value = "x" + "".join(rng.choices("&=#?/%+ ${}.é\n\\@:;", k=6))
        for url in scraper.extract_requests({"v": value}, f"{HOST}/list?a=1"):
            assert parse_qs(urlsplit(url).query) == {"a": ["1"], "q": [value]}
            assert get_parameter(Request(url), "q") == value
