"""Reading tables with `crawl export`, `crawl_assets.read` and the examples in docs/tables.md."""

import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

import crawl_assets
from crawl_assets.cli.export import export_table
from crawl_assets.core.errors import CrawlError
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/tables.md").read_text(), re.DOTALL)
FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "＝1", "\x01=1"]
PLAIN_TEXTS = ["-5", 'Grüße, "x"', "a=b", "\x1b]0;title\x07"]


@pytest.fixture(autouse=True)
def _change_to_project_directory(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)


@pytest.fixture
def published_table(workspace, serve_site):
    items = [
        {"id": n, "text": text, "n": -1.5, "tags": ["=a"], "raw": [{"a": 1}]}
        for n, text in enumerate(FORMULAS + PLAIN_TEXTS)
    ]
    items[0]["count"] = 2**60 + 1
    workspace.write_site(
        serve_site({"/": {"items": items}}).url + "/",
        """
        records:
          things:
            each: {json: items}
            key: id
            fields:
              id: {json: id, type: integer}
              text: {json: text}
              n: {json: n, type: number}
              count: {json: count, type: integer}
              tags: {json: tags, many: true}
              raw: {json: raw, type: json, many: true}
        """,
    )
    workspace.run_site()


def export_to_file(name, table="things", *, history=False, since=None):
    export_table("site", table, None, Path(name), history=history, since=since)
    return Path(name)


def export_json_lines(table, **options):
    return [json.loads(line) for line in export_to_file("out.jsonl", table, **options).read_bytes().splitlines()]


def test_csv_escapes_formulas_but_not_numbers(published_table):
    content = export_to_file("out.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert [row["text"] for row in rows] == [f"'{text}" for text in FORMULAS] + PLAIN_TEXTS
    assert (rows[0]["n"], rows[0]["count"], rows[1]["count"], rows[0]["tags"]) == ("-1.5", str(2**60 + 1), "", '["=a"]')
    assert re.fullmatch(r"[\d-]{10} [\d:]{8}", rows[0]["first_seen"])


def test_raw_csv_keeps_text_and_offsets(published_table):
    export_table("site", "things", None, output := Path("out.csv"), history=False, since=None, raw=True)
    rows = list(csv.DictReader(io.StringIO(output.read_bytes().decode())))
    assert [row["text"] for row in rows] == FORMULAS + PLAIN_TEXTS
    assert (rows[0]["id"], rows[0]["raw"]) == ("0", '[{"a":1}]')
    assert datetime.fromisoformat(rows[0]["first_seen"]) == crawl_assets.read("site", "things")["first_seen"][0]


def test_xlsx_has_typed_cells_and_no_formula(published_table):
    header, *rows = openpyxl.load_workbook(export_to_file("out.xlsx"))["things"].iter_rows()
    rows = [dict(zip((cell.value for cell in header), row, strict=True)) for row in rows]
    assert [unescape(row["text"].value) for row in rows] == FORMULAS + PLAIN_TEXTS
    assert {row["text"].data_type for row in rows} == {"s"}
    values = [rows[0][name].value for name in ("id", "n", "count", "tags")]
    assert values == [0, -1.5, str(2**60 + 1), '["=a"]']
    assert isinstance(rows[0]["first_seen"].value, datetime)


def test_json_is_one_array(published_table):
    assert json.loads(export_to_file("out.json").read_bytes()) == export_json_lines("things")
    assert json.loads(export_to_file("out.json", since=datetime(2999, 1, 1, tzinfo=UTC)).read_bytes()) == []


def test_jsonl_parquet_and_read_preserve_values(published_table):
    rows, frame = export_json_lines("things"), crawl_assets.read("site", "things")
    assert (rows[0]["tags"], rows[0]["raw"]) == (["=a"], [{"a": 1}])
    for texts in (
        [row["text"] for row in rows],
        pq.read_table(export_to_file("out.parquet"))["text"].to_pylist(),
        frame["text"],
    ):
        assert list(texts) == FORMULAS + PLAIN_TEXTS
    assert frame["count"][0] == 2**60 + 1
    assert export_json_lines("changes")[0]["after"]["id"] == 0


def test_terminal_output_is_sanitized_and_pipe_gets_csv(published_table, workspace):
    master_fd, slave_fd = pty.openpty()
    with (
        workspace.start_command("export", "site", "things", stdout=slave_fd) as process,
        os.fdopen(master_fd, "rb", 0) as terminal,
    ):
        assert process.wait(100) == 0
        output = terminal.read(65536)
    os.close(slave_fd)
    assert b"title" in output
    assert b"\x1b" not in output
    assert workspace.run_command("export", "site", "things").stdout.startswith('"id",')


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet"])
def test_every_built_in_table_is_exported(workspace, serve_site, suffix):
    crawl_catalog(workspace, serve_site, 2)
    for table in ("urls", "pages", "links", "changes"):
        path = export_to_file(f"out.{suffix}", table)
        assert "/p/1" in (str(pq.read_table(path)["url"]) if suffix == "parquet" else path.read_text())


def test_history_and_since(workspace, serve_site, capsys):
    catalog = crawl_catalog(workspace, serve_site, 2)
    workspace.clock_offset = 5 * 86400
    cutoff = datetime.fromtimestamp(workspace.project.clock(), UTC)
    for price in (5, 11):
        catalog.set_product(1, price)
        workspace.run_site(refetch=True)
    assert [row["price"] for row in export_json_lines("products", history=True) if row["name"] == "Product 1"] == [
        11,
        5,
        11,
    ]
    assert [row["price"] for row in export_json_lines("products", history=True, since=cutoff)] == [5, 11]
    assert [row["name"] for row in export_json_lines("products", since=cutoff)] == ["Product 1"]
    assert [row["change"] for row in export_json_lines("changes", since=cutoff)] == ["changed"] * 2
    assert len(export_json_lines("changes", since=datetime(1970, 1, 1, tzinfo=UTC))) == 4
    assert capsys.readouterr().err == ""

    workspace.write_site(catalog.url + "/", CatalogSite.RULES + "      colour: i")
    workspace.run_site()
    export_json_lines("products", history=True)
    assert "1 day of this history had other rules" in capsys.readouterr().err


def test_unknown_name_lists_alternatives_and_preserves_output_file(published_table):
    Path("out.csv").write_text("mine")
    with pytest.raises(CrawlError, match="no table 'thing'; it has things, urls"):
        export_to_file("out.csv", "thing")
    with pytest.raises(CrawlError, match="has no site 'shop'"):
        crawl_assets.read("shop", "things")
    assert Path("out.csv").read_text() == "mine"


def test_documented_read_examples(workspace, serve_site):
    workspace.write_site(CatalogSite(serve_site(), 3).url + "/", CatalogSite.RULES, name="shop")
    workspace.run_site("shop")
    namespace = {}
    exec(EXAMPLES[0] + EXAMPLES[1], namespace)
    assert list(namespace["products"]["price"]) == list(namespace["same"]["price"]) == [10, 11, 12]
    assert len(namespace["versions"]) == 3
    assert namespace["cheapest"][0] == ("Product 0", 10)
    assert namespace["daily"] == [(workspace.project.get_current_day(), "added", 3)]


def test_documented_downstream_asset(workspace, serve_site):
    workspace.write_site(CatalogSite(serve_site(), 3).url + "/", CatalogSite.RULES, name="shop")
    workspace.run_site("shop")
    Path("my_assets.py").write_text(EXAMPLES[2])
    script = f"""
import dagster as dg, my_assets
instance = dg.DagsterInstance.ephemeral()
instance.add_dynamic_partitions("site", ["shop", "never-crawled"])
everything = my_assets.defs.resolve_implicit_global_asset_job_def()
job = everything.get_subset(asset_selection={{dg.AssetKey("change_counts")}})
for site in ("shop", "never-crawled"):
    job.execute_in_process(instance=instance, partition_key=f"{workspace.project.get_current_day()}|{{site}}")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, result.stderr
    assert workspace.read_partition("change_counts", "shop") == [{"table": "products", "change": "added", "size": 3}]


@pytest.mark.parametrize("name", ["out.xls", "out.TSV", "out.csv.gz"])
def test_unsupported_suffix_requires_format_option(published_table, name):
    with pytest.raises(CrawlError, match="--format"):
        export_to_file(name)
    assert not Path(name).exists()

    export_table("site", "things", "jsonl", Path(name), history=False, since=None)
    assert Path(name).read_text().startswith("{")


def test_unknown_suffix_defaults_to_csv(published_table):
    assert export_to_file("out.2027-01-01").read_text("utf-8-sig").startswith('"id",')


def test_read_accepts_since_as_string_or_date(published_table):
    for since in ("2020-01-01", "2020-01-01 10:00:00", "2020-01-01T10:00:00Z", date(2020, 1, 1)):
        assert len(crawl_assets.read("site", "changes", since=since)) == len(FORMULAS + PLAIN_TEXTS)
    assert crawl_assets.read("site", "things", since="2999-01-01").empty
    with pytest.raises(CrawlError, match="such as 2027-01-31"):
        crawl_assets.read("site", "changes", since="yesterday")
