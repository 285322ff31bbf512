import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from crawl_assets.core.request import Request
from crawl_assets.extract.columns import build_typed_table, get_declared_columns, merge_types
from crawl_assets.extract.record_processing import RecordProcessor
from crawl_assets.storage.schemas import EXTRACTIONS, PROCESSED_OUTPUT

RULES = """
    records:
      t:
        each: {json: "@"}
        key: id
        fields:
          id: {json: id, type: integer}
          name: {json: name, required: true}
          sizes: {json: sizes, type: number, many: true}
          stock: {json: stock, type: integer, default: 0}
"""


def test_dropped_record_has_reason(make_scraper, make_page):
    rows = make_scraper(RULES).process_pages(
        make_page([{"id": "01", "name": "a"}, {"id": 2, "name": " "}, {"name": "c"}, {"id": "x", "name": "d"}])
    )
    assert [(row["key"], row["dropped"]) for row in rows] == [
        ("1", None),
        (None, "required field name is empty"),
        (None, "key field id is empty"),
        (None, "key field id could not be read as integer"),
    ]
    assert rows[0]["record"] == '{"id":1,"name":"a","sizes":[],"stock":0}'


def test_conversion_failure_is_null_not_default(make_scraper, make_page):
    [row] = make_scraper(RULES).process_pages(make_page([{"id": 1, "name": "a", "sizes": ["1", "L"], "stock": "lots"}]))
    assert row["record"] == '{"id":1,"name":"a","sizes":[1.0,null],"stock":null}'
    assert json.loads(row["failures"]) == {"sizes": ["1", "L"], "stock": "lots"}


def test_list_item_of_only_invisible_characters_is_omitted(make_scraper):
    [record] = make_scraper(RULES).extract_typed([{"id": 1, "name": "a", "sizes": ["1", "\u200b"]}])
    assert record["sizes"] == [1]


def test_default_key_is_request_identity(make_scraper, make_page):
    request = Request("http://shop.test/q", "POST", {"id": 1})
    assert (
        make_scraper("records: {t: {fields: {a: h1}}}").process_pages(make_page("", request))[0]["key"]
        == request.identity
    )


def test_error_rows_keep_their_order(make_scraper, make_page):
    scraper = make_scraper(RULES)
    record_rows = scraper.build_extractions(make_page([{"id": 1, "name": "a"}]))
    error_rows = pa.Table.from_pylist([{"body_id": 9, "url": "http://shop.test/9", "problem": "not JSON"}], EXTRACTIONS)
    output = RecordProcessor(scraper.site).process_extractions(pa.concat_tables([error_rows, record_rows]))
    assert output.select(["body_id", "key", "problem"]).to_pydict() == {
        "body_id": [9, 0],
        "key": [None, "1"],
        "problem": ["not JSON", None],
    }


def test_empty_input_returns_empty_table(make_scraper):
    assert (
        RecordProcessor(make_scraper(RULES).site).process_extractions(EXTRACTIONS.empty_table())
        == PROCESSED_OUTPUT.empty_table()
    )


def test_declared_columns(make_scraper):
    assert get_declared_columns(make_scraper(RULES).site) == {
        "t": {"id": "integer", "name": "text", "sizes": "list[number]", "stock": "integer"}
    }


@pytest.mark.parametrize(
    ("declared", "observed", "expected"),
    [
        ("date", [], "date"),
        ("date", ["null"], "date"),
        ("text", ["number", "null"], "number"),
        (None, ["null"], "text"),
        (None, ["integer", "number"], "number"),
        (None, ["integer", "text"], "text"),
        (None, ["list[null]", "list[integer]"], "list[integer]"),
        (None, ["list[text]", "text"], "json"),
        ("list[url]", ["list[null]"], "list[url]"),
    ],
)
def test_merge_types(declared, observed, expected):
    assert merge_types({"a": declared} if declared else {}, [{"a": type_name} for type_name in observed]) == {
        "a": expected
    }


@pytest.mark.parametrize(
    ("type_name", "value", "expected"),
    [
        ("text", 'a"é', 'a"é'),
        ("text", 5, "5"),
        ("text", None, None),
        ("integer", 2**63 - 1, 2**63 - 1),
        ("integer", 3.0, 3),
        ("integer", 1.5, None),
        ("integer", "x", None),
        ("integer", True, None),
        ("number", 0.1, 0.1),
        ("number", "nan", None),
        ("boolean", False, False),
        ("boolean", 2, None),
        ("date", "2024-01-02", date(2024, 1, 2)),
        ("date", "infinity", None),
        ("datetime", "2024-01-02T03:04:05.500000Z", datetime(2024, 1, 2, 3, 4, 5, 500000, UTC)),
        ("json", {"a": [1]}, '{"a":[1]}'),
        ("json", None, None),
        ("list[number]", [1, None, "x"], [1, None, None]),
        ("list[text]", [], []),
        ("list[text]", "a", None),
    ],
)
def test_typed_table(type_name, value, expected):
    name = "it's a/b~.\"c"
    records = pa.chunked_array([[json.dumps({name: value}), "{}", None]])
    assert build_typed_table({name: type_name}, records)[name].to_pylist() == [expected, None, None]


def test_schema_is_independent_of_values():
    type_names = ["text", "url", "integer", "number", "boolean", "date", "datetime", "json"]
    columns = {type_name: type_name for type_name in type_names} | {
        f"list[{type_name}]": f"list[{type_name}]" for type_name in type_names
    }
    values = [None, True, -1, 1e300, 2**64 - 1, "", "\x00", "2024-99-99", "0001-01-01", {"a": 1}, [[1]], ["a", 1.5, {}]]
    rng = random.Random(2)
    records = [json.dumps({name: rng.choice(values) for name in columns}) for _ in range(200)]
    table = build_typed_table(columns, pa.chunked_array([records]))
    assert table.num_rows == 200
    assert table.schema == build_typed_table(columns, pa.chunked_array([], pa.string())).schema


def test_unused_features_are_not_imported(make_scraper, make_page, tmp_path):
    scraper = make_scraper("records: {t: {fields: {price: {css: b, type: number}}}}")
    extractions = scraper.build_extractions(make_page("<b>$1.50</b>"))
    with pa.ipc.new_file(tmp_path / "extractions", EXTRACTIONS) as writer:
        writer.write(extractions)
    script = """
import sys, pyarrow as pa
from crawl_assets.extract.extractor import PageExtractor
from crawl_assets.extract.record_processing import RecordProcessor
from crawl_assets.config.settings import Settings
from crawl_assets.config.site import Site
site = Site("shop", Settings(records={"t": {"fields": {"price": {"css": "b", "type": "number"}}}}))
PageExtractor(site)
print(RecordProcessor(site).process_extractions(pa.ipc.open_file(sys.argv[1]).read_all())["record"].to_pylist())
print({"pandas", "duckdb", "babel", "dateparser", "trafilatura", "jmespath", "selectolax"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "extractions"], text=True)
    assert output.splitlines() == ["""['{"price":1.5}']""", "set()"]
