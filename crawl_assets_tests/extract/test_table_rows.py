import json
from dataclasses import replace

import pytest
import yaml
from pydantic import ValidationError

from crawl_assets.config.rules import FollowRule, RecordRule
from crawl_assets.parse.page import BadBody

CITIES = [("Köln", "1"), ("Görlitz", "2")]
HEADER, ROWS = "<tr><th>City<th>Price", "<tr><td>Köln<td>1<tr><td>Görlitz<td>2"


@pytest.fixture
def read_rows(make_scraper, make_page):
    def read(body, each, columns=("City", "Price"), content_type="text/html; charset=utf-8", **rule):
        fields = {f"f{index}": {"column": name} for index, name in enumerate(columns)}
        scraper = make_scraper(json.dumps({"records": {"t": {"each": each, "key": "f0", "fields": fields, **rule}}}))
        page = replace(make_page("", content_type=content_type), body=body.encode() if isinstance(body, str) else body)
        return [tuple(record.values.values()) for record in scraper.extractor.extract_records(page)]

    return read


@pytest.mark.parametrize(
    "markup",
    [
        HEADER + ROWS,
        f"<tr><td><b>CITY:</b><td>Price<sup>[1]</sup> ▲{ROWS}",
        f"<tr><th colspan=2>Price<tr><td>Updated<td>today{HEADER}{ROWS}",
        f"<thead>{HEADER}<tr><td><td>in euros</thead>{ROWS}<tfoot><tr><td>Total<td>3",
        f"{HEADER}<tr><th colspan=100%>West<tr><td>Köln<td>1<tr><td> <td>{HEADER}<tr><th>Görlitz<td>2",
        "<tr><th colspan=2>City<th>Price<tr><td><img src=a><td>Köln<td>1<tr><td colspan=2>Görlitz<td>2",
        f"<tr><td><table><tr><th>City<tr><td>Oslo</table><td><table>{HEADER}{ROWS}</table>",
        f"{HEADER}<tr><td>Köln<td>1</table><table><tr><th>Price<th>City<tr><td>2<td>Görlitz",
        f"{HEADER}<tr><td>Köln<td style='display: none'>0001<td>1<tr><td>Görlitz<td>2",
        "<tr><th>City<th hidden>Price<tr><td>Köln<td hidden>1<tr><td>Görlitz<td hidden>2",
    ],
    ids=[
        "plain",
        "td header",
        "title",
        "units and footer",
        "sections",
        "spanning header",
        "layout",
        "two tables",
        "hidden cell",
        "hidden column",
    ],
)
def test_html_table_layouts(read_rows, markup):
    assert read_rows(f"<div><table>{markup}</table></div>", {"table": "div"}) == CITIES


def test_spans_are_expanded_within_their_row_group(read_rows):
    body = """<table><tr><th>A<th>B<th>C<tbody><tr><td>1<td rowspan=2 colspan=2>2<tr><td rowspan=0>3<tr><td>4
        <td rowspan=9>5<tbody><tr><td colspan=x>6<td colspan=0>7</table>"""
    expected = [("1", "2", "2"), ("3", "2", "2"), ("3", "4", "5"), ("6", "7", None)]
    assert read_rows(body, {"table": "table"}, "ABC") == expected


@pytest.mark.parametrize(
    ("body", "each"),
    [
        (
            "<table><tr><th rowspan=2>City<th colspan=2>Price<th colspan=2>Rent<tr><th>Min<th>Max<th>Min<th>2024"
            "<tr><td>Köln<td>1<td>2<td>3<td>4",
            {"table": "table"},
        ),
        ("Report\nCity,Price,,Rent,\n,Min,Max,Min,2024\nKöln,1,2,3,4", {"csv": True}),
    ],
    ids=["html", "csv"],
)
def test_multi_row_header(read_rows, body, each):
    columns = ["City", "Price Min", "Max", "rent / min", 2024, "Min", "Price", "Absent"]
    assert read_rows(body, each, columns) == [("Köln", "1", "2", "3", "4", None, None, None)]


def test_similar_and_repeated_names_are_distinct(read_rows):
    columns = ["Change", "Change %", "Note", "Note 2", "Note 3", "A-", "A"]
    rows = read_rows("Change %,Note,Change,Note,A-,A\n1,2,3,4,5,6", {"csv": True}, columns)
    assert rows == [("3", "1", "2", "4", None, "5", "6")]


@pytest.mark.parametrize(
    "cells", ["<td colspan=1000 rowspan=0>a<td>b" + "<tr>" * 3000, "<td colspan=1000>a" * 20], ids=["cells", "columns"]
)
def test_oversized_table_is_a_bad_body(read_rows, cells):
    with pytest.raises(BadBody, match="more than"):
        read_rows(f"<table>{HEADER}<tr>{cells}", {"table": "table"})


def test_table_in_json_feeds_other_sources_and_follow_rules(make_scraper):
    scraper = make_scraper("""
        follow: [{each: [{json: html}, {table: table}], column: City, carry: {price: {column: Price}}}]
        records:
          t:
            each: [{json: html}, {table: table}]
            key: id
            fields: {id: {attr: id}, exact: {column: Price, attr: title}, link: {css: a, attr: href}}
    """)
    body = {"html": f"<table>{HEADER}<tr id=7><td><a href=/k>Köln</a><td title=1.4>1</table>"}
    assert scraper.extract_raw(body) == [{"id": "7", "exact": "1.4", "link": "/k"}]
    assert [(link.request, link.carry) for link in scraper.extract_links(body)] == [
        ("http://shop.test/k", {"price": "1"})
    ]


@pytest.mark.parametrize(
    "body",
    [
        "City,Price\nKöln,1\nGörlitz,2",
        "\ufeffcity ; PRICE;\r\nKöln ; 1;\r\n;;\r\nGörlitz;2;\r\n\x1a",
        'sep=|\r"City"|"Price"\r"Köln"|"1"\r"Görlitz"|"2"\r',
        "City\tPrice\nKöln\t1\nGörlitz\t2\n".encode("utf-16"),
        "City,Price\nKöln,1\nGörlitz,2\n".encode("cp1252"),
        "Prices, by city\nCity;all\n\nCity;Price\nKöln;1\n# West\nCity;Price\nGörlitz;2\n\nSource: survey;\n",
        'Note,City,Price\n"a, ""b""\nc",Köln,1\n5" nail,Görlitz,2',
        f"Note,City,Price\n{'a' * 140_000},Köln,1\n,Görlitz,2",
    ],
    ids=["plain", "semicolons", "pipes", "utf-16", "cp1252", "title and notes", "quotes", "long cell"],
)
def test_csv_dialects(read_rows, body):
    assert read_rows(body, {"csv": True}, content_type="text/csv") == CITIES


def test_single_csv_column_keeps_its_commas(read_rows):
    assert read_rows("Price\n1,5\n2", {"csv": True}, ["Price"]) == [("1,5",), ("2",)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "it is empty"),
        ("Town,Cost\nKöln,1", "none of the columns City, Price; its header is 'Town, Cost'"),
        ("<h1>Are you a robot?</h1>", "none of the columns"),
        ('City,Price\n\n"Köln,1\nGörlitz,2\n', "line 3 of the CSV opens a quote"),
        ("City,Price\nKöln,1,5", "line 2 of the CSV has 3 cells"),
    ],
)
def test_unreadable_csv_is_a_bad_body(read_rows, body, message):
    with pytest.raises(BadBody, match=message):
        read_rows(body, {"csv": True}, match="/list")


@pytest.mark.parametrize("body", ["<p>City,Price\n1,2", "Just a text file"])
def test_csv_rule_without_match_skips_other_pages(read_rows, body):
    assert read_rows(body, {"csv": True}) == []


@pytest.mark.parametrize(
    ("rule", "hint"),
    [
        ("fields: {a: {column: A}}", "it needs each"),
        ("fields: {a: {table: table}}", "belongs in each"),
        ("each: {column: A}, fields: {a: b}", "belongs in a field"),
        ("each: {table: table}, fields: {a: td}", "add a field such as"),
        ("each: {table: table, attr: id}, fields: {a: {column: A}}", "whole rows"),
        ("each: [{table: table}, td], fields: {a: {column: A}}", "last step"),
        ("each: {csv: true}, fields: {a: {column: A}, b: Price}", "only text cells"),
        ("each: {csv: true}, fields: {a: {column: A, from: page}}", "no from"),
        ("each: {csv: true}, fields: {a: {column: ' '}}", "header's text"),
        ("each: {csv: true}, fields: {a: {column: true}}", "header's text"),
        ("each: {csv: true}, expect: h1, fields: {a: {column: A}}", "reads CSV"),
    ],
)
def test_invalid_row_rule_is_rejected(rule, hint):
    with pytest.raises(ValidationError, match=hint):
        RecordRule.model_validate(yaml.safe_load(f"{{key: a, {rule}}}"))


@pytest.mark.parametrize(
    ("rule", "hint"),
    [
        ("column: A, while: {column: A}", "while reads the whole page"),
        ("template: '/{a}', carry: {a: {column: A}}", "only text cells"),
    ],
)
def test_invalid_follow_rule_on_rows_is_rejected(rule, hint):
    with pytest.raises(ValidationError, match=hint):
        FollowRule.model_validate(yaml.safe_load(f"{{each: {{csv: true}}, {rule}}}"))
