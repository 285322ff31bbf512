import json
import shutil

import pytest

from crawl_assets.cli.site_tests import check_saved_pages
from crawl_assets.tools.site_tests.output import list_differences
from crawl_assets_tests.web_server import build_page

TOKEN = "k9Xq2LmZ7pTw4RvB8nYc"
RULES = """
headers: {Authorization: 'Bearer ${SHOP_TOKEN}'}
follow: [a]
records:
  products:
    match: /p/
    fields: {name: h1, price: {css: .price, type: number}, sale: .sale, added: {css: time, type: date}}
"""


@pytest.fixture
def run_tests(workspace, monkeypatch, capfd):
    """Return a function that runs `crawl test`, checks its exit code and returns its output."""
    monkeypatch.chdir(workspace.path)

    def run_command(*names, update=False, code=0):
        exit_code, output = check_saved_pages(list(names), update=update), capfd.readouterr().out
        assert exit_code == code, output
        return output

    return run_command


def read_saved_files(workspace):
    return {path.name: path.read_text() for path in (workspace.path / "seeds/_tests/site").iterdir()}


def test_saved_pages_detect_rule_edit_without_crawlbase_or_secrets(workspace, serve_site, run_tests):
    product = f"<h1>Tea {{0}}</h1><p class=price>{{0}}.50<p>{TOKEN}</p><time>yesterday</time>"
    pages = {f"/p/{number}": product.format(number) for number in range(30)}
    pages["/p/17"] += "<p class=sale>Half price"
    pages["/"] = "".join(f"<a href={path}>x</a>" for path in pages)
    workspace.write_site(serve_site(pages).url, RULES)
    workspace.environ["SHOP_TOKEN"] = TOKEN
    workspace.clock_offset = -40 * 86400
    assert "no saved pages" in run_tests(code=1)
    workspace.run_site()

    assert "site: 3 pages saved" in run_tests(update=True)
    saved_files = read_saved_files(workspace)
    assert TOKEN not in str(saved_files)
    [expected] = [json.loads(text) for name, text in saved_files.items() if "p-17" in name and "expected" in name]
    [record] = expected["expected"]["records"]["products"].values()
    assert (record["price"], record["sale"]) == (17.5, "Half price")
    assert record["added"] < expected["fetched_at"]
    run_tests(update=True)
    assert read_saved_files(workspace) == saved_files

    shutil.rmtree(workspace.path / "crawlbase")
    assert "1 site passed" in run_tests()
    site_file = workspace.path / "seeds/site.yaml"
    site_file.write_text(site_file.read_text().replace(".sale", ".offer") + "exclude: /p/3$")
    output = run_tests("site", code=1)
    assert '/p/17].sale: expected "Half price", got null' in output
    assert '/p/3: missing, expected "follow"' in output

    run_tests(update=True)
    run_tests()
    assert not (workspace.path / "crawlbase").exists()


def test_dated_seed_has_date_of_saved_pages(workspace, serve_site, run_tests):
    workspace.clock_offset = -40 * 86400
    day = workspace.project.get_current_day()
    url = serve_site({f"/{day}/": "<a href=item>x</a>", f"/{day}/item": build_page()}).url
    workspace.write_site(url + "/{today}/", "scope: prefix")
    workspace.run_site()

    run_tests(update=True)

    assert f'/{day}/item": "follow"' in "".join(read_saved_files(workspace).values())
    run_tests()


def test_broken_site_fails_alone(workspace, serve_site, run_tests):
    url = serve_site({"/": build_page()}).url
    for name in ("crashing", "damaged", "raising", "working"):
        workspace.write_site(url, name=name)
    workspace.run_site("working")
    run_tests("working", update=True)
    tests_directory = workspace.path / "seeds/_tests"
    for name in ("crashing", "damaged", "raising"):
        shutil.copytree(tests_directory / "working", tests_directory / name)
    workspace.write_file("crashing.py", "import os\ndef links(page): os._exit(3)")
    workspace.write_file("raising.py", "def links(page): return 1 / 0")
    next((tests_directory / "damaged").glob("*.expected.json")).write_text("{\n<<<<<<< HEAD")

    output = run_tests(code=1)

    for expected in ["crashing: FAILED: a hook", ".json:2: not valid JSON", "ZeroDivisionError", "working: ok, 1 page"]:
        assert expected in output
    assert "ZeroDivisionError" in run_tests("raising", update=True, code=1)


@pytest.mark.parametrize(
    ("expected", "actual", "differences"),
    [
        ({"a": {"n": 1}, "b": {"n": 2}}, {"b": {"n": 2}, "a": {"n": 1}}, []),
        ({"a": {"n": 1}}, {"a": {"n": True}}, ["t[a].n: expected 1, got true"]),
        ({"a": {"n": None}}, {"a": {}}, ["t[a].n: missing, expected null"]),
        ({}, {"a": {"n": 1}}, ['t[a]: unexpected, got {"n":1}']),
        ({"a": "x" * 200 + "1"}, {"a": "x" * 200 + "2"}, [f't[a]: expected …{"x" * 30}1", got …{"x" * 30}2"']),
    ],
)
def test_differences_name_record_and_field(expected, actual, differences):
    assert list_differences({"records": {"t": expected}}, {"records": {"t": actual}}) == differences
