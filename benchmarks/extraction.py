"""Extraction speed: ten CSS fields against Parsel, JSON records end to end, and structured data on a plain page.

Run with `pip install parsel && python benchmarks/extraction.py`.
"""

import json
import time
import timeit
from collections.abc import Callable

import pyarrow as pa
from parsel import Selector

from crawl_assets.config.settings import Settings
from crawl_assets.config.site import Site
from crawl_assets.core.request import Request
from crawl_assets.extract.columns import build_typed_table, get_declared_columns
from crawl_assets.extract.extractor import PageExtractor
from crawl_assets.extract.record_processing import RecordProcessor
from crawl_assets.parse.page import Page
from crawl_assets.parse.structured_data import extract_structured_data
from crawl_assets.storage.schemas import EXTRACTIONS

URL = "http://shop.test/"
SELECTORS = {
    "name": "h1",
    "brand": ".product .brand",
    "price": "p.price",
    "stock": "#stock",
    "sku": "[data-sku]",
    "category": "ol.crumbs li:last-child",
    "summary": ".product > .summary",
    "weight": "table.facts tr:nth-child(1) td",
    "colour": "table.facts tr:nth-child(2) td",
    "seller": "footer .seller",
}
PRODUCT = """<ol class="crumbs"><li>Home</li><li>Cups</li></ol><main class="product"><h1>Blue cup</h1>
<span class="brand">Acme</span><p class="price">$12.50</p><p id="stock">In stock</p><span data-sku="1">A-1</span>
<div class="summary">A <b>large</b> cup.</div><table class="facts"><tr><th>Weight</th><td>300 g</td></tr>
<tr><th>Colour</th><td>Blue</td></tr></table></main>"""
CARD = """<div class="card"><a href="/item/{0}"><img src="/{0}.png" alt="Item {0}"></a><h3>Item {0}</h3>
<p class="about">Another thing that shoppers who saw this cup went on to look at.</p></div>"""


def build_page(body: bytes) -> Page:
    return Page(Request(URL), body, {"content-type": "text/html; charset=utf-8"})


def render_shop_page(card_count: int) -> bytes:
    half = "".join(map(CARD.format, range(card_count // 2)))
    manifest = '<meta charset="utf-8"><title>Cup</title><script src="/app.js"></script>'
    return f'<!doctype html>{manifest}{half}{PRODUCT}{half}<footer><p class="seller">Acme Ltd</p></footer>'.encode()


def measure_microseconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=50, repeat=15, timer=time.process_time)) / 50 * 1e6


def benchmark_css_fields(card_count: int) -> None:
    body = render_shop_page(card_count)
    extractor = PageExtractor(Site("shop", Settings.model_validate({"records": {"products": {"fields": SELECTORS}}})))

    def extract_with_rules() -> dict[str, str]:
        return extractor.extract_records(build_page(body))[0].values

    def extract_with_parsel() -> dict[str, str]:
        page = Selector(body.decode())
        return {name: "".join(page.css(f"{css} ::text").getall()) for name, css in SELECTORS.items()}

    assert extract_with_rules() == extract_with_parsel()
    our_us, parsel_us = measure_microseconds(extract_with_rules), measure_microseconds(extract_with_parsel)
    label = f"ten CSS fields, {len(body) / 1000:.0f} kB"
    print(f"{label}: {our_us:.0f} µs; Parsel {parsel_us:.0f} µs; {parsel_us / our_us:.1f}x")
    page = build_page(body)
    print(f"  looking for structured data: {measure_microseconds(lambda: extract_structured_data(page)):.1f} µs")


def benchmark_json_records(pages: int = 200, per_page: int = 1000) -> None:
    types = {"id": "integer", "name": "text", "price": "number", "listed": "boolean", "updated": "datetime"}
    fields = {name: {"json": name, "type": kind} for name, kind in types.items()}
    rule = {"each": {"json": "items"}, "key": "id", "fields": fields}
    site = Site("api", Settings.model_validate({"records": {"items": rule}}))
    item = {"name": "Blue cup", "price": "12.50", "listed": True, "updated": "2024-01-02T03:04:05Z"}
    body = json.dumps({"items": [{"id": number, **item} for number in range(per_page)]}).encode()
    extractor, processor = PageExtractor(site), RecordProcessor(site)
    seconds = dict.fromkeys(("extract", "process", "typed table"), 0.0)
    output = []
    for body_id in range(pages):
        page = Page(Request(URL), body, {"content-type": "application/json"})
        start = time.process_time()
        records = extractor.extract_records(page)
        seconds["extract"] += time.process_time() - start
        shared = {"body_id": body_id, "url": URL, "request": URL, "fetched_at": page.fetched_at, "table": "items"}
        table = pa.Table.from_pylist(
            [{**shared, "values": json.dumps(record.values)} for record in records], EXTRACTIONS
        )
        start = time.process_time()
        output.append(processor.process_extractions(table))
        seconds["process"] += time.process_time() - start
    start = time.process_time()
    record_count = build_typed_table(get_declared_columns(site)["items"], pa.concat_tables(output)["record"]).num_rows
    seconds["typed table"] = time.process_time() - start
    print(
        "JSON records of five fields:",
        ", ".join(f"{step} {duration / record_count * 1e6:.1f} µs" for step, duration in seconds.items()),
    )


if __name__ == "__main__":
    benchmark_css_fields(80)
    benchmark_css_fields(550)
    benchmark_json_records()
