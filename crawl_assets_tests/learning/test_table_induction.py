import json

import pytest

from crawl_assets.config.settings import Settings
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import Request
from crawl_assets.learning.induction.examples import parse_examples
from crawl_assets.learning.induction.table_induction import extract_rows, learn_table
from crawl_assets.learning.induction.url_patterns import learn_match_pattern
from crawl_assets.parse.page import Page

PRODUCTS = [
    ("Harbour Lamp", "53.99", "A-101"),
    ("Canyon Lantern", "7.50", "B-202"),
    ("Oak Desk", "1,299.00", "C-303"),
    ("Wool Rug", "120.00", "D-404"),
]


def build_page(path, body):
    content_type = "text/html; charset=utf-8" if isinstance(body, str) else "application/json"
    text = body if isinstance(body, str) else json.dumps(body)
    return Page(Request(f"http://site.test{path}"), text.encode(), {"content-type": content_type})


def build_detail_pages(bodies):
    return [build_page(f"/product/{index}", body) for index, body in enumerate(bodies)]


def learn(pages, *arguments, base_rule=None):
    return learn_table(pages[0], pages[1:], parse_examples(list(arguments)), Settings(), base_rule)


def list_values(table, name):
    return [row[name] for rows in table.rows_by_page for row in rows]


@pytest.mark.parametrize(
    ("template", "expected_rule"),
    [
        ('<p class="css-1x8k2m9 sku">{}</p>', {"css": ".sku"}),
        ('<p>x</p><p class="Product_code__a8X2k">{}</p>', {"css": '[class*="Product_code__"]'}),
        ('<p>x</p><p class="sc-bdVaJa mt-2" data-testid="code">{}</p>', {"css": "[data-testid=code]"}),
        ("<dl><dt>Size<dd>L<dt>Code<dd>{}</dl>", {"xpath": '//dt[.="Code"]/following-sibling::dd[1]'}),
        ('<p class="meta">Code: {} (new)</p>', {"css": ".meta", "regex": r"^Code: (.+?) \("}),
        ('<meta name="code" content="{}">', {"css": "meta[name=code]", "attr": "content"}),
        (
            '<script type="application/ld+json">{{"@type": "Product", "sku": "{}"}}</script>',
            {"structured": "Product.sku"},
        ),
        (
            '<script id="data" type="application/json">{{"item": {{"sku": "{}"}}}}</script>',
            {"css": "#data", "json": "item.sku"},
        ),
        (
            '<script>window.STATE = {{"sku": "{}"}}; run()</script>',
            {"css": "script", "regex": r"STATE\s*=\s*(.*)", "json": "sku"},
        ),
    ],
)
def test_rule_is_short_and_stable(template, expected_rule):
    table = learn(build_detail_pages(template.format(sku) for *_, sku in PRODUCTS), "code=A-101")
    assert table.rule == {"match": "/product/", "fields": {"code": expected_rule}}
    assert list_values(table, "code") == [sku for *_, sku in PRODUCTS]


def test_menu_item_loses_to_the_element_that_varies():
    genres = ["Drama", "Comedy", "Horror", "Western"]
    pages = build_detail_pages(f'<a id="menu">Drama</a><div><p><i>{genre}</i></div>' for genre in genres)
    assert list_values(learn(pages, "genre=Drama"), "genre") == genres


def test_first_of_two_fields_that_are_equal_in_the_example():
    prices = [(10, 10), (20, 18), (30, 27), (40, 36)]
    pages = build_detail_pages(f"<p class=price>${price}</p><p id=member>${reduced}</p>" for price, reduced in prices)
    assert list_values(learn(pages, "price=$10"), "price") == ["$10", "$20", "$30", "$40"]


def test_missing_row_gives_null_instead_of_the_next_row():
    rows = [
        f"<tr><th>Colour<td class=value>{colour}" if colour else "" for colour in ("Red", "Blue", None, "Tan", "Teal")
    ]
    pages = build_detail_pages(
        f"<h1>{i}</h1><table>{row}<tr><th>Wood<td class=value>Oak</table>" for i, row in enumerate(rows)
    )
    assert list_values(learn(pages, "colour=Red"), "colour") == ["Red", "Blue", None, "Tan", "Teal"]


@pytest.mark.parametrize(
    ("texts", "value", "options", "expected"),
    [
        (["$53.99", "$1,299.00"], "53.99", {"type": "number"}, [53.99, 1299.0]),
        (["$53.99", "$7"], "$53.99", {}, ["$53.99", "$7"]),
        (["$53<sup>99</sup>", "$7<sup>50</sup>"], "53.99", {"type": "number"}, [53.99, 7.5]),
        (["$54", "$7"], "54", {"type": "number"}, [54.0, 7.0]),
        (["1.299 €", "12,50 €"], "1299", {"type": "number", "locale": "de_DE"}, [1299.0, 12.5]),
        (["22 left", "3 left"], "22", {"type": "integer"}, [22, 3]),
        (["10115", "01067"], "10115", {}, ["10115", "01067"]),
        (["10", "A12"], "10", {}, ["10", "A12"]),
        (["9780441017775", "9780441017776"], "9780441017775", {}, ["9780441017775", "9780441017776"]),
        (["05/06/2026", "07/08/2026"], "2026-06-05", {"type": "date", "locale": "en_GB"}, ["2026-06-05", "2026-08-07"]),
        (["05/26/2026", "07/08/2026"], "2026-05-26", {"type": "date", "locale": "en_US"}, ["2026-05-26", "2026-07-08"]),
    ],
)
def test_type_follows_the_notation_of_the_value(texts, value, options, expected):
    table = learn(build_detail_pages(f'<p class="value">{text}</p>' for text in texts), f"value={value}")
    assert table.rule["fields"]["value"] == {"css": ".value", **options}
    assert list_values(table, "value") == expected


def test_url_and_list_fields():
    pages = build_detail_pages(
        f'<img class="photo" src="../{name}.jpg"><p><a class="tag">{name}</a> <a class="tag">new</a></p><a>Home</a>'
        for name in ("lamp", "desk")
    )
    table = learn(pages, "image=http://site.test/lamp.jpg", "tags=lamp", "tags=new")
    assert table.rule["fields"] == {"image": {"css": ".photo", "type": "url"}, "tags": {"css": ".tag", "many": True}}
    assert table.rows_by_page[1] == [{"image": "http://site.test/desk.jpg", "tags": ["desk", "new"]}]


@pytest.mark.parametrize(("skus", "key"), [("ABCD", "sku"), ("ABBD", None), ("AB", None)])
def test_key_is_an_identifier_that_is_unique(skus, key):
    pages = build_detail_pages(f"<h1>Lamp {index}</h1><b>{sku}-1</b>" for index, sku in enumerate(skus))
    assert learn(pages, "name=Lamp 0", "sku=A-1").rule.get("key") == key


def test_field_is_required_where_urls_do_not_identify_the_page_type():
    pages = [
        build_page(f"/{sku}", f"<h1>{name}</h1><p class=price>${price}<p class=sku>{sku}")
        for name, price, sku in PRODUCTS
    ]
    table = learn(
        [*pages, build_page("/about", "<h1>About</h1><div class=story>Since 1990</div>")],
        "name=Harbour Lamp",
        "price=53.99",
        "code=A-101",
    )
    assert list_values(table, "name") == [name for name, *_ in PRODUCTS]


def render_cards(products):
    return "".join(
        f'<div class="card"><a href="/cart">Buy</a><h2><a href="/product/{sku}">{name}</a></h2>'
        f'<p class="price">${price}</p></div>'
        for name, price, sku in products
    )


def test_list_page():
    page = build_page(
        "/shop", f'<h1>All</h1><div>{render_cards(PRODUCTS)}</div><a class="next" href="?page=2">Next</a>'
    )
    table = learn([page], "name=Canyon Lantern", "price=7.5")
    assert table.rule == {
        "match": "/shop",
        "each": {"css": ".card"},
        "key": "link",
        "fields": {
            "name": {"css": "h2"},
            "price": {"css": ".price", "type": "number"},
            "link": {"css": 'a[href*="/product"]', "type": "url"},
        },
    }
    assert table.follow_rules == [
        {"match": "/shop", "css": ".next"},
        {"match": "/shop", "each": {"css": ".card"}, "css": 'a[href*="/product"]'},
    ]
    assert list_values(table, "price") == [53.99, 7.5, 1299.0, 120.0]


def test_value_outside_the_items_is_read_from_the_page():
    page = build_page("/shop", f"<h1>Home</h1>{render_cards(PRODUCTS)}")
    table = learn([page], "name=Oak Desk", "section=Home", base_rule={"each": {"css": ".card"}})
    assert list_values(table, "section") == ["Home"] * 4


def test_detail_page_with_related_items_is_not_a_list():
    page = build_page("/product/1", f"<h1>Harbour Lamp</h1><p class=price>$53.99</p>{render_cards(PRODUCTS)}")
    assert "each" not in learn([page], "name=Harbour Lamp", "price=53.99").rule


def test_one_value_tells_a_list_from_labelled_rows():
    assert learn([build_page("/shop", render_cards(PRODUCTS))], "name=Oak Desk").rule["each"] == {"css": ".card"}
    rows = "".join(
        f'<li><b class="name">{name}:</b> <a class="value" href="/{sku}">{sku}</a>' for name, _, sku in PRODUCTS
    )
    assert "each" not in learn([build_page("/product/1", f"<ul>{rows}</ul>")], "code=B-202").rule


def test_proposal_takes_the_cells_of_a_grid():
    lines = (render_cards((name, price, f"{sku}-{index}") for name, price, sku in PRODUCTS) for index in range(3))
    grid = "".join(f'<div class="line">{cards}</div>' for cards in lines)
    assert learn([build_page("/shop", grid)]).rule["each"] == {"css": ".card"}


def test_table_cells_are_read_by_header():
    rows = "".join(f"<tr><td>{sku}<td>{name}<td>{price}" for name, price, sku in PRODUCTS)
    table = learn(
        [build_page("/stock", f"<table id=stock><tr><th>Code<th>Item<th>Price{rows}</table>")],
        "name=Oak Desk",
        "price=1299",
    )
    assert table.rule["each"] == {"table": "#stock"}
    assert table.rule["fields"] == {"name": {"column": "Item"}, "price": {"column": "Price", "type": "number"}}
    assert list_values(table, "price") == [53.99, 7.5, 1299.0, 120.0]


ITEMS = [{"id": index, "title": name, "offer": {"price": 2.5 + index}} for index, (name, *_) in enumerate(PRODUCTS)]


@pytest.mark.parametrize(
    ("body", "each"),
    [
        (ITEMS, {"json": "@"}),
        ({"data": {"items": ITEMS}, "facets": [{"id": 1}, {"id": 2}]}, {"json": "data.items"}),
        ({"groups": [{"items": ITEMS[:2]}, {"items": ITEMS[2:]}]}, {"json": "groups[].items[]"}),
        ({"items": {str(1000 + item["id"]): item for item in ITEMS}}, {"json": "items.*"}),
        (
            f'<script id="data" type="application/json">{json.dumps({"items": ITEMS})}</script>',
            {"css": "#data", "json": "items"},
        ),
    ],
)
def test_json_list(body, each):
    table = learn([build_page("/api/items", body)], "name=Harbour Lamp", "price=2.5")
    assert (table.rule["each"], table.rule["key"]) == (each, "id")
    assert list_values(table, "price") == [2.5, 3.5, 4.5, 5.5]


def test_feed():
    items = "".join(f"<item><title>Story {n}</title><link>http://site.test/{n}</link></item>" for n in range(4))
    page = Page(Request("http://site.test/feed"), f"<rss><channel>{items}</channel></rss>".encode())
    for table in (learn([page], "title=Story 2"), learn([page])):
        assert table.rule["fields"] == {"title": {"css": "title"}, "link": {"css": "link", "type": "url"}}


def test_example_far_down_a_json_list():
    page = build_page("/api/items", [{"id": index, "title": f"Lamp {index}"} for index in range(100)])
    assert len(list_values(learn([page], "name=Lamp 90"), "name")) == 100


def test_match_includes_the_same_template_in_other_sections():
    paths = [f"/lamps/{letter}" for letter in "abcdefghijklmnopqrstuv"] + ["/desks/a", "/rugs/a"]
    pages = [build_page(path, f"<h1>{path}</h1><p class=price>$1.50<p class=stock>") for path in paths]
    table = learn(
        [*pages, build_page("/lamps", f"<h1>Lamps</h1>{render_cards(PRODUCTS)}")], "name=/lamps/a", "price=1.5"
    )
    assert len(table.rows_by_page) == len(paths) == len(set(list_values(table, "name")))


def test_json_detail_with_variants_is_not_a_list():
    body = {"name": "Lamp", "variants": [{"name": "Lamp"}, {"name": "Lamp XL"}]}
    assert learn([build_page("/api/item/1", body)], "name=Lamp").rule["fields"] == {"name": {"json": "name"}}


def test_proposal_from_structured_data():
    product = {"@type": "Product", "name": "Lamp", "brand": {"name": "Oak"}, "url": "/1", "offers": {"price": "53.99"}}
    blocks = [{"@type": "WebSite", "name": "Shop", "url": "/"}, product]
    table = learn([build_page("/product/1", f'<script type="application/ld+json">{json.dumps(blocks)}</script>')])
    assert table.rows_by_page == [[{"name": "Lamp", "link": "http://site.test/1", "brand": "Oak", "price": 53.99}]]


def test_proposal_from_repeated_elements():
    menu = "".join(f'<li><a href="/{name}"><b>{name}</b></a>' for name in ("Home", "Sale", "Help"))
    table = learn([build_page("/shop", f"<nav><ul>{menu}</ul></nav><div>{render_cards(PRODUCTS)}</div>")])
    assert table.rows_by_page[0][1] == {
        "title": "Canyon Lantern",
        "price": 7.5,
        "link": "http://site.test/product/B-202",
    }


def test_proposal_from_labels_and_json():
    pages = build_detail_pages(
        f"<h1>{name}</h1><dl><dt>Item code<dd>{sku}<dt>Seller<dd>Us</dl>" for name, _, sku in PRODUCTS
    )
    assert learn(pages).rows_by_page[1] == [{"title": "Canyon Lantern", "item_code": "B-202"}]
    table = learn([build_page("/api/items", {"total": 4, "items": ITEMS})])
    assert table.rows_by_page[0][1] == {"id": 1, "title": "Canyon Lantern", "price": 3.5}


def test_rule_reads_a_page_outside_the_sample():
    pages = build_detail_pages(f"<p><b>Code:</b>\n  {sku}\n  new <b>Size:</b> L" for *_, sku in PRODUCTS)
    rule = learn(pages[:3], "code=A-101 new").rule
    assert extract_rows(rule, pages[3], Settings()) == [{"code": "D-404 new"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["name=Harbor lamp"], "name: 'Harbor lamp' is not on the page; the nearest text is 'Harbour Lamp'"),
        (["price=53.98"], r"price: '53.98' is not on the page; the nearest text is '\$53.99'"),
        (["a=zzz", "b=qqq"], "a: 'zzz' is not on the page, and no text resembles it\nb: "),
        (["a=Harbour Lamp", "a=$53.99"], "a: no rule selects just"),
        (["name=Harbour", "Lamp"], "'Lamp' is not FIELD=VALUE"),
        (["price="], "price= has no value"),
        (["url=x"], "built-in column url"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(CrawlError, match=message):
        learn([build_page("/product/1", "<h1>Harbour Lamp</h1><p>$53.99</p>")], *arguments)


@pytest.mark.parametrize(
    ("included", "excluded", "pattern"),
    [
        ("/product/1 /product/2", "/ /about", "/product/"),
        ("/product/1 /product/2", "/product/1/reviews", r"/product/\d+/?(\?|$)"),
        ("/en/p/lamp /de/p/lampe", "/en/c/lamps", "/p/"),
        ("/index.php?id=1 /index.php?id=2", "/index.php?page=2", "[?&]id="),
        ("/lamp-p12.html /desk-p13.html", "/lamps-c1.html", r"-p\d+\.html/?(\?|$)"),
        ("/shop /shop?page=2", "/product/1", "/shop"),
        ("/ /?page=2", "/product/1", r"//[^/]+/?(\?|$)"),
        ("/lamp /desk", "", None),
    ],
)
def test_match_pattern(included, excluded, pattern):
    urls = ([f"http://site.test{path}" for path in paths.split()] for paths in (included, excluded))
    assert learn_match_pattern(*urls) == pattern
