import json

import pytest

PRICE = "{structured: Product.offers.price}"


def build_product(name, price=None, **properties):
    offers = {"offers": {"@type": "Offer", "price": price}} if price else {}
    return {"@type": "Product", "name": name, **offers, **properties}


def build_carousel(*items):
    return {"@type": "ItemList", "itemListElement": [{"@type": "ListItem", "item": item} for item in items]}


def build_script(data):
    return f"<script type=application/ld+json>{json.dumps(data)}</script>"


FILTER, KETTLE = build_product("Filter", 5), build_product("Kettle", 50)
GROUP = {"@type": "ProductGroup", "name": "Cup", "brand": "Acme", "hasVariant": [build_product("S", 3), FILTER]}
AGGREGATE_OFFER = {"@type": "AggregateOffer", "offers": [{"@type": "Offer", "price": 7}]}


@pytest.mark.parametrize(
    ("data", "field", "expected"),
    [
        ([build_carousel(FILTER), {"about": {"about": {"about": KETTLE}}}], PRICE, 50),
        ([FILTER, {**KETTLE, "url": "/list/#top"}], PRICE, 50),
        ({"@graph": [FILTER, {**KETTLE, "@id": "#k"}, {"mainEntity": {"@id": "#k"}}]}, PRICE, 50),
        ({"@graph": [{**FILTER, "@id": "#f"}, {**KETTLE, "isSimilarTo": {"@id": "#f"}}]}, PRICE, 50),
        ([build_product("Kettle"), FILTER], PRICE, None),
        ([build_product("Kettle"), build_carousel(FILTER)], PRICE, None),
        (build_product("Kettle", isSimilarTo=[FILTER]), "{structured: Offer.price}", None),
        (build_product("Kettle", isSimilarTo=[FILTER]), "{structured: Product.isSimilarTo.name}", "Filter"),
        ([build_product("kettle "), FILTER, KETTLE], PRICE, 50),
        (build_carousel(FILTER, KETTLE), "{structured: Product.name, many: true}", ["Filter", "Kettle"]),
        ({**KETTLE, "isRelatedTo": FILTER}, "{structured: Product.name, many: true}", ["Kettle"]),
        ([FILTER, KETTLE], """{structured: Product, json: "name == 'Kettle' && offers.price || null"}""", 50),
        (GROUP, PRICE, 3),
        (GROUP, "{structured: Product.brand}", "Acme"),
        (AGGREGATE_OFFER, "{structured: Offer.price}", 7),
        ({"@type": "http://schema.org/Bakery", "name": "Rye"}, "{structured: Place.name}", "Rye"),
        ({"@type": "Place", "name": "Rye"}, "{structured: Bakery.name}", None),
        ({"@type": "Festival", "subEvent": {"@type": "Event", "name": "Gig"}}, "{structured: Event.name}", None),
        ([{"@type": "Store", "name": "A"}, {"@type": "Place", "name": "B"}], "{structured: Place.name}", "B"),
        (build_product("Tom&#39;s &quot;A&B&quot; &notes;"), "{structured: name}", 'Tom\'s "A&B" &notes;'),
        (build_product("/a?b=1&copy=2&amp;c=3"), "{structured: name}", "/a?b=1&copy=2&c=3"),
        (build_product("<p>1 &lt; 2</p>"), "{structured: name, type: html}", "<p>1 &lt; 2</p>"),
        (build_product("Cup", color=["red"]), "{structured: Product.color, type: json}", ["red"]),
        (build_product("Cup", color="red"), "{structured: Product.color, type: json}", "red"),
        (GROUP, "{structured: ProductGroup.hasVariant.name, type: json}", ["S", "Filter"]),
    ],
)
def test_structured_field(make_scraper, data, field, expected):
    scraper = make_scraper(f"records: {{t: {{fields: {{f: {field}}}}}}}")
    assert scraper.extract_raw(build_script(data)) == [{"f": expected}]


@pytest.mark.parametrize(("name", "expected"), [("Kettle", "50"), ("Filter", None)])
def test_microdata_completes_only_the_same_item(make_scraper, name, expected):
    microdata = f"""<div itemscope itemtype=https://schema.org/Product><b itemprop=name>{name}</b>
        <p itemprop=offers itemscope><meta itemprop=price content=50>"""
    scraper = make_scraper(f"records: {{t: {{fields: {{f: {PRICE}}}}}}}")
    assert scraper.extract_raw(build_script(build_product("Kettle")) + microdata) == [{"f": expected}]


def test_references_are_resolved_within_each_page(make_scraper):
    scraper = make_scraper(
        "records: {t: {each: {structured: Product}, key: f, fields: {f: {structured: offers.price}}}}"
    )
    for price in (5, 6):
        graph = [{"@type": "Product", "offers": {"@id": "#offer"}}, {"@id": "#offer", "price": price}]
        assert scraper.extract_raw(build_script({"@graph": graph})) == [{"f": price}]


def test_each_reads_related_items_and_variants_but_not_their_group(make_scraper):
    scraper = make_scraper("records: {t: {each: {structured: Product}, key: f, fields: {f: {json: name}}}}")
    rows = scraper.extract_raw(build_script({**GROUP, "isRelatedTo": KETTLE}))
    assert [row["f"] for row in rows] == ["S", "Filter", "Kettle"]
