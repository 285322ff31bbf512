import gzip
import json
import re
from collections import Counter
from pathlib import Path
from statistics import harmonic_mean, mean

import pytest

from crawl_assets.core.request import Request
from crawl_assets.extract.article import extract_article
from crawl_assets.parse.page import BadBody

ARTICLES_DIRECTORY = Path(__file__).parents[3] / "shared/data/articles"
PAGE_HTML = """<base href=/shop/><meta name=description content="A  cup"><meta property=og:title content=Cup>
<h1> Blue<br>cup <script>track()</script><b>X</b>L </h1><ul><li>a<li><li>b</ul><p class=empty></p><p class=empty>late
<div id=link><a href=cup?a=1 data-id=7>Cup</a></div><img src=cup.png><time datetime=2024-01-02>Tuesday</time>
<table><tr><th>Price<td>3 for $5</table><script id=data>{"a": {"b": [1, 2]}}</script><i data-x='{"n": 4}'></i>
<script type=application/ld+json>{"@graph": [{"@type": "Brand", "@id": "#b", "name": "Acme"},
 {"@type": ["Thing", "https://schema.org/Product"], "brand": {"@id": "#b"}, "offers": [{"price": 1}, {"price": 2}]}]}
</script><p itemscope itemtype=https://schema.org/Person><span itemprop=name> Ann </span>"""
FEED_XML = """<?xml version="1.0"?><feed xmlns="urn:atom" xmlns:g="urn:g"><entry><Id>1</Id><g:price>2</g:price>
<link>/a</link><body><![CDATA[<p>Hi <b>you</b></p>]]></body></entry></feed>"""


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("h1", "Blue cup XL"),
        ("ul", "a b"),
        ("tr", "Price 3 for $5"),
        ("h2", None),
        (".empty", None),
        ("'meta[name=description]'", "A cup"),
        ("{css: li, many: true}", ["a", "b"]),
        ("{css: h2, many: true}", []),
        ("{css: h2, default: none}", "none"),
        ("{css: a, attr: data-id, type: integer}", 7),
        ("{css: '#link', type: url}", "http://shop.test/shop/cup?a=1"),
        ("{css: img, type: url}", "http://shop.test/shop/cup.png"),
        ("{css: time, type: date}", "2024-01-02"),
        ("{css: h1 b, type: html}", "<b>X</b>"),
        ("""{xpath: '//th[.="Price"]/following-sibling::td', regex: '\\$(\\d+)', type: number}""", 5),
        ("{xpath: //a/@href}", "cup?a=1"),
        ("{xpath: count(//li)}", "3"),
        ("{xpath: boolean(//h2), type: boolean}", False),
        ("{css: td, regex: '\\d', many: true, type: integer}", [3, 5]),
        ("{regex: 'data-id=(\\d+)'}", "7"),
        ("{from: url, regex: '\\w+$'}", "list"),
        ("{css: '#data', json: a.b, many: true, type: integer}", [1, 2]),
        ("{css: '#data', json: a.b, type: json}", [1, 2]),
        ("{css: '#data', type: json}", {"a": {"b": [1, 2]}}),
        ("{css: script, json: 'length(a.b)'}", "2"),
        ("{css: '#data', json: 'length(missing)'}", None),
        ("{css: i, attr: data-x, json: n}", "4"),
        ("{structured: 'og:title'}", "Cup"),
        ("{structured: Product.brand.name}", "Acme"),
        ("{structured: Product.offers.price, many: true, type: number}", [1, 2]),
        ("{structured: Product, json: 'max(offers[].price)', type: number}", 2),
        ("{structured: Place|Person.name}", "Ann"),
        ("{structured: name}", "Acme"),
        ("{carried: region}", "north"),
        ("{carried: other}", None),
        ("{header: Content-Type, regex: '^\\w+'}", "text"),
        ("{value: 2024-05-06, type: date}", "2024-05-06"),
        ("{value: false, type: boolean}", False),
        ("{css: h1, template: '/s?q={value}', type: url}", "http://shop.test/s?q=Blue%20cup%20XL"),
        ("{css: li, many: true, template: '<{}>'}", ["<a>", "<b>"]),
        ("{template: '{url}/reviews', type: url}", "http://shop.test/list/reviews"),
        ("{css: h2, template: 'x{value}'}", None),
    ],
)
def test_field_extraction(make_scraper, field, expected):
    scraper = make_scraper(f"records: {{t: {{fields: {{f: {field}}}}}}}")
    assert scraper.extract_typed(PAGE_HTML, carried={"region": "north"}) == [{"f": expected}]


def test_xml_extraction(make_scraper):
    scraper = make_scraper("""
        records:
          t:
            each: {xpath: //entry}
            key: id
            fields:
              id: Id
              price: {xpath: "g:price", type: integer}
              same: 'g\\:price'
              absent: {xpath: "other:price"}
              link: {css: link, type: url}
              body: {css: body, type: markdown}
    """)
    assert scraper.extract_typed(FEED_XML, content_type="application/atom+xml") == [
        {"id": "1", "price": 2, "same": "2", "absent": None, "link": "http://shop.test/a", "body": "Hi **you**"}
    ]


def test_fields_read_match_children_and_parent(make_scraper):
    scraper = make_scraper("""
        records:
          t:
            each: a
            key: to
            fields: {to: {attr: href}, all: {}, child: "> b", group: {css: h2, from: parent}}
    """)
    body = "<div><h2>A</h2><a href=1><i><b>x</b></i> <b>y</b></a></div><div><h2>B</h2><a href=2>z</a></div>"
    assert scraper.extract_raw(body) == [
        {"to": "1", "all": "x y", "child": "y", "group": "A"},
        {"to": "2", "all": "z", "child": None, "group": "B"},
    ]


def test_previous_each_step_is_parent(make_scraper):
    scraper = make_scraper("""
        records:
          t:
            each: [{json: items}, {json: stock.sizes}]
            key: [id, size]
            fields: {id: {json: id, from: parent}, size: {}}
    """)
    data = {"items": [{"id": 1, "stock": {"sizes": ["S", "M"]}}, {"id": 2}]}
    assert scraper.extract_raw(data) == [{"id": 1, "size": "S"}, {"id": 1, "size": "M"}]


def test_parent_in_embedded_json(make_scraper):
    scraper = make_scraper("""
        records:
          t: {each: {css: script, json: "[].v[]"}, key: v, fields: {v: {json: n}, p: {json: n, from: parent}}}
    """)
    assert scraper.extract_raw('<script>[{"n": 1, "v": [{"n": 2}]}]</script>') == [{"v": 2, "p": 1}]


def test_html_inside_json(make_scraper):
    scraper = make_scraper("records: {t: {each: [{json: html}, tr], key: a, fields: {a: td}}}")
    assert scraper.extract_raw({"html": "<tr><td>1</td></tr><tr><td>2</td></tr>"}) == [{"a": "1"}, {"a": "2"}]


def test_each_structured_item(make_scraper):
    scraper = make_scraper("""
        records:
          t: {each: {structured: Offer}, key: p, fields: {p: {structured: price}, n: {json: name, from: parent}}}
    """)
    data = {"name": "Cup", "offers": [{"@type": "Offer", "price": 1}, {"@type": "Offer", "price": 2}]}
    body = f"<script type=application/ld+json>{json.dumps(data)}</script>"
    assert scraper.extract_raw(body) == [{"p": 1, "n": "Cup"}, {"p": 2, "n": "Cup"}]


API_RULES = "records: {t: {%s each: {json: items}, key: id, fields: {id: {json: id}}}}"


@pytest.mark.parametrize("match", ["", "match: /list,"])
@pytest.mark.parametrize("body", [{"error": "slow down"}, {"items": None}, {"items": "denied"}, []])
def test_missing_list_raises_bad_body(make_scraper, match, body):
    with pytest.raises(BadBody, match="no list at items"):
        make_scraper(API_RULES % match).extract_raw(body)


def test_empty_list_is_valid(make_scraper):
    assert make_scraper(API_RULES % "").extract_raw({"items": []}) == []


def test_json_rule_rejects_html_only_with_explicit_match(make_scraper):
    assert make_scraper(API_RULES % "").extract_raw("<h1>Home</h1>") == []
    assert make_scraper(API_RULES % "match: /api,").extract_raw("<h1>Home</h1>") == []
    with pytest.raises(BadBody, match="not JSON"):
        make_scraper(API_RULES % "match: /list,").extract_raw("<h1>Are you a robot?</h1>")


def test_json_with_wrong_content_type(make_scraper):
    assert make_scraper(API_RULES % "").extract_raw({"items": [{"id": 1}]}, content_type="text/html") == [{"id": 1}]


def test_failed_expect_raises_bad_body(make_scraper):
    scraper = make_scraper("records: {t: {expect: main, fields: {a: h1}}}")
    assert scraper.extract_raw("<main></main>") == [{"a": None}]
    assert scraper.extract_raw({"another": "kind"}) == []
    with pytest.raises(BadBody, match="table t did not match: main"):
        scraper.extract_raw("<h1>Are you a robot?</h1>")
    with pytest.raises(BadBody, match="did not match: ok"):
        make_scraper(API_RULES % "expect: {json: ok},").extract_raw({"ok": False, "items": []})


def test_match_body_selects_post_request(make_scraper):
    scraper = make_scraper(API_RULES % """match_body: '"op":"Jobs"',""")
    assert scraper.extract_raw({"items": [{"id": 1}]}, Request("http://shop.test/q", "POST", {"op": "Jobs"})) == [
        {"id": 1}
    ]
    assert scraper.extract_raw({}, Request("http://shop.test/q", "POST", {"op": "Offices"})) == []
    assert scraper.extract_raw({}) == []


def test_raw_keys(make_scraper, make_page):
    records = make_scraper(API_RULES % "").extractor.extract_records(make_page({"items": [{"id": 0}, {"id": "a"}, {}]}))
    assert [record.key for record in records] == ["0", "a", None]


def test_article_parts(make_scraper):
    scraper = make_scraper("""
        records:
          t:
            fields:
              text: {article: true}
              rich: {article: text, type: markdown}
              title: {article: title}
              day: {article: date, type: date}
    """)
    prose = "The council met on Tuesday and talked about <a href=/tea>tea</a> at great length. " * 8
    [record] = scraper.extract_typed(
        "<html><head><title>Tea</title><meta property=article:published_time content=2024-03-01></head><body>"
        f"<nav><a href=/>Menu</a></nav><article><h1>Tea</h1><p>{prose}</p></article></body></html>"
    )
    assert "talked about tea" in record["text"]
    assert "[tea](http://shop.test/tea)" in record["rich"]
    assert "Menu" not in record["text"] + record["rich"]
    assert (record["title"], record["day"]) == ("Tea", "2024-03-01")


def count_shingles(text):
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(max(1, len(words) - 3)))


@pytest.mark.skipif(not ARTICLES_DIRECTORY.exists(), reason="the article benchmark data is missing")
def test_article_benchmark(make_page):
    precisions, recalls = [], []
    for name, truth in json.loads((ARTICLES_DIRECTORY / "ground-truth.json").read_text()).items():
        body = gzip.decompress((ARTICLES_DIRECTORY / "html" / f"{name}.html.gz").read_bytes()).decode()
        actual, expected = (
            count_shingles(extract_article(make_page(body), "text") or ""),
            count_shingles(truth["articleBody"]),
        )
        precisions.append((actual & expected).total() / actual.total())
        recalls.append((actual & expected).total() / expected.total())
    score = harmonic_mean([mean(precisions), mean(recalls)])
    print(f"F1 {score:.3f} on {len(recalls)} pages")
    assert score >= 0.95
