"""`crawl sql`, and `*` in `crawl export` and `read`."""

import json
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import crawl_assets
from crawl_assets.cli.export import export_query, export_table
from crawl_assets.core.errors import CrawlError
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

HOSTILE_NAME = "'); DROP VIEW products; --"
ITEMS = [{"name": "kettle", "price": 5, "spec": {"watts": 900}}, {"name": HOSTILE_NAME, "price": 7}]
SITE_FIELDS = {
    "a": {"products": "price: {json: price, type: number}, spec: {json: spec, type: json}, size: {json: x}"},
    "b": {
        "products": "Price: {json: price, type: number}, 'a\"b': {value: x}, size: {json: price, type: integer}",
        "stores": "code: {json: price, type: integer}",
    },
    "c": {"stores": "code: {json: price}"},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, worker_pool):
    workspace = Workspace(tmp_path_factory.mktemp("sql"), worker_pool)
    with closing(MockSite({"/": {"items": ITEMS}})) as server:
        for site, tables in SITE_FIELDS.items():
            rules = "".join(
                f"  {table}: {{each: {{json: items}}, key: name, fields: {{name: {{json: name}}, {fields}}}}}\n"
                for table, fields in tables.items()
            )
            workspace.write_site(server.url, f"records:\n{rules}", site)
            workspace.run_site(site)
    return workspace


@pytest.fixture(autouse=True)
def _change_to_project_directory(project, monkeypatch):
    monkeypatch.chdir(project.path)


def query_rows(query):
    export_query(query, None, output := Path("out.json"))
    return json.loads(output.read_bytes())


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT site, sum(price) AS total FROM Products GROUP BY 1 ORDER BY 1 DESC", [["b", 12], ["a", 12]]),
        ("SELECT DISTINCT name FROM products WHERE price = 7", [[HOSTILE_NAME]]),
        ("SELECT count(*) FROM products a JOIN products b USING (name)", [[8]]),
        ("SELECT spec, spec.watts FROM products WHERE spec IS NOT NULL", [[{"watts": 900}, 900]]),
        ('SELECT sum(size), max("a""b") FROM products', [[12, "x"]]),
        ("SELECT count(DISTINCT site), max(after.name::JSON ->> '$') FROM changes", [[3, "kettle"]]),
        ("SELECT count(*) FROM urls JOIN pages USING (site, url)", [[3]]),
        ("SELECT 'stores' AS stores", [["stores"]]),
        ("CREATE TABLE t AS FROM products; SELECT count(*) FROM t;", [[4]]),
        ("SHOW TABLES", [["changes"], ["links"], ["pages"], ["products"], ["urls"]]),
        (
            "SELECT 1 AS n, 2 AS n, 1.50, {a: [1]}, [[1]], INTERVAL 2 DAY, TIMESTAMPTZ '2027-01-01 01:00+01'",
            [[1, 2, 1.5, {"a": [1]}, [[1]], "2 days", "2027-01-01T00:00:00Z"]],
        ),
    ],
)
def test_query(query, expected):
    assert [list(row.values()) for row in query_rows(query)] == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM stores", "'code' of table stores is integer in site b and text in site c"),
        ("FROM product", "no site has published a table 'product'; the tables are products, stores, urls"),
        ("SELECT prize FROM products", "prize"),
        ("SELEC 1", "syntax error"),
        ("SELECT name::INTEGER FROM products", "Could not convert"),
        (" ", "the query is empty"),
    ],
)
def test_failed_query_names_the_cause_and_keeps_the_output_file(query, message):
    Path("out.json").write_text("previous")
    with pytest.raises(CrawlError, match=message):
        query_rows(query)
    assert Path("out.json").read_text() == "previous"


def test_command_reads_stdin_and_guards_formulas(project):
    assert project.run_command("sql", "-", input="SELECT '=1' AS \"@a\"").stdout == '"\'@a"\n"\'=1"\n'


def test_export_and_read_unite_all_sites():
    export_table("*", "products", None, output := Path("out.parquet"), history=False, since=None)
    table = pq.read_table(output)
    assert table.column_names[:7] == ["site", "name", "price", "spec", "size", 'a"b', "url"]
    assert sorted(table["price"].to_pylist()) == [5, 5, 7, 7]
    assert list(crawl_assets.read("*", "products", history=True)["site"]) == ["a", "a", "b", "b"]
    assert len(crawl_assets.read("*", "changes", since="2020-01-01")) == 8
    with pytest.raises(CrawlError, match="the tables are products, stores"):
        crawl_assets.read("*", "product")
