import json

import pytest
import yaml

from crawl_assets.config.settings import Settings
from crawl_assets.core.request import Request
from crawl_assets.learning.repair.page_history import PageHistory, SiteSample
from crawl_assets.learning.repair.proposal import propose_repairs
from crawl_assets.learning.stored_pages import StoredPage
from crawl_assets.parse.page import Page

NAMES = ["Harbour Lamp", "Alpine Kettle", "Meadow Backpack", "Ember Teapot", "Nordic Notebook", "Canyon Lantern"]
BRANDS = ["Fernwick", "Oakhollow", "Brightmoor"]


def build_page(content, index):
    is_json = not isinstance(content, str)
    body = json.dumps(content) if is_json else content
    headers = {"content-type": "application/json" if is_json else "text/csv" if body[0] != "<" else "text/html"}
    return Page(Request(f"https://shop.example/{index}"), body.encode(), headers)


def propose(rules, old_bodies, new_bodies, published=(), requests=()):
    """Return the new source of each broken rule. A new body of None was not fetched again."""
    histories = []
    for index, (old, new) in enumerate(zip(old_bodies, new_bodies, strict=True)):
        earlier = StoredPage(index, build_page(old, index), 0)
        histories.append(
            PageHistory(StoredPage(100 + index, build_page(new, index), 0), [earlier])
            if new
            else PageHistory(earlier, [])
        )
        for name, values in dict(published).items():
            histories[-1].published["t", name].update(values)
    settings = Settings.model_validate(yaml.safe_load(rules))
    return {
        rule.name: rule.new_source for rule in propose_repairs(settings, SiteSample(histories, frozenset(requests)))
    }


def render_products(template, count):
    layout = "<title>{name}</title><nav><a href=/>Home</a></nav><h1>{name}</h1>%s<footer>Call 555 0100</footer>"
    return [
        (layout % template).format(
            name=NAMES[index], brand=BRANDS[index % 3], price=20.5 + index * 7, low=13.25 + index * 5, index=index
        )
        for index in range(count)
    ]


PRICE = "{css: .price, type: number}"
OLD_PRICE = "<p class=price>${price}</p>"
# The rule, the old and new markup, and the expected new source.
FIELD_CASES = {
    "renamed class": (PRICE, OLD_PRICE, "<i>$4.99</i><b class=amount>{price} USD</b>", {"css": ".amount"}),
    "reduced price": (
        PRICE,
        OLD_PRICE,
        "<del class=before>${price}</del><b class=price-now>${low}</b>",
        {"css": ".price-now"},
    ),
    "label": (
        ".brand",
        "<p>Brand: <b class=brand>{brand}</b>",
        "<table><tr><th>Colour<td>Red<tr><th>Brand<td>{brand}</table>",
        {"xpath": '//th[.="Brand"]/following-sibling::td[1]'},
    ),
    "kept regex": (
        r"{css: .stock, regex: '(\d+) left', type: integer}",
        "<p class=stock>1{index} left</p>",
        "<p>Ships in 3 days<p class=availability>Only 1{index} left</p>",
        {"css": ".availability", "regex": r"(\d+) left"},
    ),
    "renamed attribute": (
        "{css: '[data-sku]', attr: data-sku}",
        "<p data-sku=SKU-7{index}>Buy",
        "<p data-item=SKU-7{index}>Buy",
        {"css": "[data-item]", "attr": "data-item"},
    ),
    "image": (
        "{css: .photo, type: url}",
        "<img src=/logo.png><img class=photo src=/img/{index}.jpg>",
        "<img src=/logo.png><img class=hero src=/img/{index}.jpg>",
        {"css": ".hero"},
    ),
    "into structured data": (
        ".brand",
        "<p class=brand>{brand}",
        '<script type=application/ld+json>{{"@type": "Product", "brand": "{brand}"}}</script>',
        {"structured": "Product.brand"},
    ),
    "out of structured data": (
        "{structured: Product.brand}",
        '<script type=application/ld+json>{{"@type": "Product", "brand": "{brand}"}}</script>',
        "<p class=maker>{brand}",
        {"css": ".maker"},
    ),
    "list": (
        "{css: .tag, many: true}",
        "<i class=tag>{brand}</i> <i class=tag>gift</i>",
        "<ul class=links><li>Help<li>Jobs</ul><ul class=topics><li>{brand}<li>gift</ul>",
        {"css": ".topics li"},
    ),
    "date in another format": (
        "{css: .day, type: date}",
        "<p class=day>2024-03-1{index}</p>",
        "<p>Since 2001-05-01</p><p class=published>March 1{index}, 2024</p>",
        {"css": ".published"},
    ),
    "generated class": (PRICE, OLD_PRICE, "<p>{brand}<p class=css-9a8b7c>${price}", {"css": ".css-9a8b7c"}),
    "removed value": (".brand", "<p class=brand>{brand}</p>", "<p class=note>Free delivery</p>", None),
    "ended sale": (
        "{css: .sale-price, type: number}",
        "<del>${price}</del> <b class=sale-price>${low}</b>",
        "<b class=price>${price}</b>",
        None,
    ),
}


@pytest.mark.parametrize("page_count", [1, 6])
@pytest.mark.parametrize(("rule", "old", "new", "expected"), FIELD_CASES.values(), ids=FIELD_CASES)
def test_broken_field(rule, old, new, expected, page_count):
    rules = f"records: {{t: {{fields: {{name: h1, value: {rule}}}}}}}"
    assert propose(rules, render_products(old, page_count), render_products(new, page_count)) == {"t.value": expected}


@pytest.mark.parametrize("page_count", [1, 6])
def test_a_field_that_gives_another_kind_of_value_is_repaired_if_its_old_value_was_published(page_count):
    rules = "records: {t: {fields: {brand: .info}}}"
    old = render_products("<p class=info>{brand}</p>", page_count)
    new = render_products("<p class=info>Ships in 3 to 5 days.</p><p class=maker>{brand}</p>", page_count)
    assert propose(rules, old, new, {"brand": BRANDS}) == {"t.brand": {"css": ".maker"}}
    assert propose(rules, old, new) == {}


@pytest.mark.parametrize("page_count", [1, 6])
def test_a_changed_value_leaves_its_rule_alone(page_count):
    old = render_products(OLD_PRICE, page_count)
    new = render_products("<p class='price reduced'>${low}</p><p class=regular-price>${price}</p>", page_count)
    published = {"price": [str(20.5 + index * 7) for index in range(6)]}
    assert propose(f"records: {{t: {{fields: {{price: {PRICE}}}}}}}", old, new, published) == {}


@pytest.mark.parametrize("page_count", [1, 6])
def test_a_positional_rule_that_now_reads_another_row_is_repaired(page_count):
    rules = "records: {t: {fields: {brand: 'tr:first-child td'}}}"
    old = render_products("<table><tr><th>Brand<td>{brand}</table>", page_count)
    new = render_products("<table><tr><th>Colour<td>Crimson<tr><th>Brand<td>{brand}</table>", page_count)
    expected = {"xpath": '//th[.="Brand"]/following-sibling::td[1]'}
    assert propose(rules, old, new, {"brand": BRANDS}) == {"t.brand": expected}


def test_an_optional_field_that_one_page_loses_is_not_broken():
    old, new = render_products(OLD_PRICE, 6), render_products(OLD_PRICE + "<p>New!", 6)
    new[0] = render_products("<p class=sold-out>Sold out</p><meta itemprop=price content={price}>", 1)[0]
    assert propose(f"records: {{t: {{fields: {{price: {PRICE}}}}}}}", old, new) == {}


def test_the_new_rule_also_reads_pages_that_still_have_the_old_design():
    new = [*render_products("<p class=amount>${price}</p>", 3), None, None, None]
    sources = propose(f"records: {{t: {{fields: {{price: {PRICE}}}}}}}", render_products(OLD_PRICE, 6), new)
    assert sources == {"t.price": {"css": ".amount, .price"}}


@pytest.mark.parametrize("page_count", [1, 6])
def test_nothing_is_learned_from_a_block_page(page_count):
    old = render_products("<h2 class=name>{name}</h2><p>" + "A fine product. " * 20, page_count)
    new = ["<title>Access Denied</title><h2>Access Denied</h2>"] * page_count
    assert propose("records: {t: {expect: .name, fields: {name: .name}}}", old, new) == {
        "t.expect": None,
        "t.name": None,
    }


def render_list(item_template, next_link, names=NAMES):
    items = (item_template.format(name=name, price=len(name) + 0.5, slug=name.replace(" ", "-")) for name in names)
    menu = "".join(f"<li><a href=/{name}>{name}</a>" for name in ("help", "jobs", "about", "press", "terms", "shops"))
    return f"<ul class=menu>{menu}</ul><h1>All</h1><main>{''.join(items)}</main><p><a href=?page=2>2</a> {next_link}"


OLD_LIST = render_list(
    "<div class=card><h2><a href=/p/{slug}>{name}</a></h2><p class=price>${price}</div>",
    "<a class=next href=?page=2>Next</a>",
)
NEW_ITEM = "<article class=tile><a class=title href=/p/{slug}>{name}</a> <b class=tile-price>${price}</b></article>"
LIST_RULES = """
records: {t: {each: .card, key: name, fields: {name: h2, price: {css: .price, type: number}}}}
follow: [a.next, {each: .card, css: h2 a, carry: {name: h2}}]
"""


@pytest.mark.parametrize("names", [NAMES[::-1], ["Willow Hammock", "Oak Bookend", "Steel Skillet", "Gold Pen"]])
def test_each_follow_and_carry_rules_of_a_list(names):
    new = render_list(NEW_ITEM, "<a class=forward href=?page=2>Next</a>", names)
    assert propose(LIST_RULES, [OLD_LIST], [new]) == {
        "t.each": {"css": ".tile"},
        "t.name": {"css": ".title"},
        "t.price": {"css": ".tile-price"},
        "follow[1]": {"css": ".forward"},
        "follow[2].each": {"css": ".tile"},
        "follow[2]": {"css": ".title"},
        "follow[2].carry.name": {"css": ".title"},
    }


def test_the_next_link_is_not_confused_with_the_number_of_the_next_page():
    new = OLD_LIST.replace("<a href=?page=2>2", "<a class=number href=?page=2>2")
    new = new.replace("class=next href=?page=2>Next", "aria-label='Go forward' href=?page=2>›")
    assert propose("follow: a.next", [OLD_LIST], [new]) == {"follow[1]": {"css": 'a[aria-label="Go forward"]'}}


def test_a_list_that_lost_its_next_page_gets_no_other_link():
    new = OLD_LIST.replace("<a href=?page=2>2</a> <a class=next href=?page=2>Next</a>", "<a href=?page=1>1</a>")
    assert propose("follow: a.next", [OLD_LIST], [new]) == {"follow[1]": None}


def test_each_and_follow_rules_that_now_match_something_else():
    new = "<div class=card><a href=/newsletter>Subscribe</a></div>" + render_list(NEW_ITEM, "")
    rules = "{records: {t: {each: .card, key: name, fields: {name: a}}}, follow: .card a}"
    requests = [f"https://shop.example/p/{name.replace(' ', '-')}" for name in NAMES]
    assert propose(rules, [OLD_LIST], [new], {"name": NAMES}, requests) == {
        "t.each": {"css": ".tile"},
        "follow[1]": {"css": ".title"},
    }


def test_a_url_pattern_that_no_link_matches_is_replaced_by_a_selector():
    new = render_list(NEW_ITEM.replace("/p/", "/item/"), "")
    assert propose("follow: [{to: /p/}]", [OLD_LIST], [new]) == {"follow[1]": {"css": ".title"}}


def test_a_json_api_with_new_paths():
    rules = """
    records: {t: {each: {json: items}, key: id, fields: {id: {json: id}, price: {json: price, type: number}}}}
    follow: [{json: next, set: cursor}]
    """
    old = {"next": "c2Vjb25k", "items": [{"id": name, "price": len(name) + 0.5} for name in NAMES]}
    results = [{"id": name, "cost": {"net": len(name) - 3, "gross": len(name) + 0.5}} for name in NAMES]
    new = {
        "data": {"filters": [{"id": "red"}, {"id": "blue"}], "results": results},
        "paging": {"nextCursor": "dGhpcmQ"},
    }
    assert propose(rules, [old], [new]) == {
        "t.each": {"json": "data.results"},
        "t.price": {"json": "cost.gross"},
        "follow[1]": {"json": "paging.nextCursor"},
    }


def test_nested_steps_and_values_of_the_parent():
    rules = """
    records:
      t:
        each: [{json: products}, {json: variants}]
        key: sku
        fields: {sku: {json: sku}, name: {json: title, from: parent}}
    """
    old, new = (
        {"products": [{name_key: name, list_key: [{"sku": f"{name[:3]}-{size}"} for size in "SM"]} for name in NAMES]}
        for name_key, list_key in (("title", "variants"), ("name", "options"))
    )
    assert propose(rules, [old], [new]) == {"t.each[2]": {"json": "options"}, "t.name": {"json": "name"}}


def test_html_inside_json():
    old = {"html": "".join(f"<div class=card><h2>{name}</h2>New</div>" for name in NAMES)}
    new = {"markup": old["html"].replace("card", "tile").replace("h2", "h3")}
    rules = "records: {t: {each: [{json: html}, .card], key: name, fields: {name: h2}}}"
    assert propose(rules, [old], [new]) == {
        "t.each": {"json": "markup"},
        "t.each[2]": {"css": ".tile"},
        "t.name": {"css": "h3"},
    }


def test_a_number_is_read_from_its_own_element():
    old = "<ul>" + "".join(f"<li><h2>{name}</h2><b>{len(name)}.50</b>" for name in NAMES)
    rules = "records: {t: {each: li, key: name, fields: {name: h2, price: {css: b, type: number}}}}"
    assert propose(rules, [old], [old.replace("b>", "i>")]) == {"t.price": {"css": "i"}}


def test_renamed_columns_of_a_table_and_of_csv():
    fields = "key: name, fields: {name: {column: Name}, size: {column: Size}}"
    rows = "".join(f"<tr><td>{name}<td>{len(name)} cm" for name in NAMES)
    old, new = f"<table id=a><tr><th>Name<th>Size{rows}</table>", f"<table id=b><tr><th>Name<th>Height{rows}</table>"
    assert propose(f"records: {{t: {{each: {{table: '#a'}}, {fields}}}}}", [old], [new]) == {
        "t.each": {"table": "#b"},
        "t.size": {"column": "Height"},
    }
    old, new = (f"Name,{name}\nLamp,10\nKettle,20\n" for name in ("Size", "Height"))
    assert propose(f"records: {{t: {{each: {{csv: true}}, {fields}}}}}", [old], [new]) == {
        "t.size": {"column": "Height"}
    }
