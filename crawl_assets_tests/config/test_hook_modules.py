import pytest

from crawl_assets.core.errors import SiteFileError
from crawl_assets_tests.web_server import build_page

LAZY_IMPORT = """
def extract(page):
    from _units.rates import RATE
    yield "items", {"rate": RATE}
"""


def test_edit_of_indirectly_imported_module_updates_table_and_version(workspace, serve_site):
    workspace.write_site(serve_site({"/": build_page()}).url)
    workspace.write_file("site.py", LAZY_IMPORT)
    (workspace.project.seeds_directory / "_units").mkdir()
    workspace.write_file("_units/rates.py", "from _base import RATE")
    versions = set()
    for rate in (1, 2):
        workspace.write_file("_base.py", f"RATE = {rate}")
        versions.add(workspace.project.get_site_version("site"))
        workspace.run_site()
        assert [row["rate"] for row in workspace.read_table("items")] == [rate]
    assert len(versions) == 2

    fingerprints = workspace.project.load_site("site").fingerprints
    workspace.write_file("_unused.py", "RATE = 3")
    assert workspace.project.get_site_version("site") in versions
    assert workspace.project.load_site("site").fingerprints == fingerprints


def test_modules_outside_seeds_are_fingerprinted_and_private_to_each_site(workspace, serve_site):
    url = serve_site({"/": build_page()}).url
    for name, label in [("first", "a"), ("second", "b"), ("first", "c")]:
        (directory := workspace.path / name).mkdir(exist_ok=True)
        (directory / "labels.py").write_text(f"def extract(page): yield 'items', {{'label': {label!r}}}")
        workspace.write_site(url, name=name)
        workspace.write_file(
            f"{name}.py", f"import sys\nsys.path.append({str(directory)!r})\nfrom labels import extract"
        )
        workspace.run_site(name)
        assert [row["label"] for row in workspace.read_table("items", name)] == [label]


def test_error_in_module_names_its_line(workspace):
    workspace.write_site("http://shop.test/")
    workspace.write_file("site.py", "import _prices")
    workspace.write_file("_prices.py", "\n\ndef parse(")

    with pytest.raises(SiteFileError, match=r"_prices\.py:3: SyntaxError"):
        workspace.project.load_site("site")


@pytest.mark.parametrize(
    ("source", "has_records"),
    [
        ('"""Does not extract."""\ndef links(page): return page.html.extract', False),
        ("from _text import extract\ndef links(page): return extract(page.text, 1)", False),
        ("globals()['ex' + 'tract'] = lambda page: []", True),
    ],
)
def test_has_records_follows_loaded_module(workspace, source, has_records):
    workspace.write_site("http://shop.test/")
    workspace.write_file("_text.py", "def extract(text, count): return []")
    workspace.write_file("site.py", source)

    assert workspace.project.load_site("site").has_records == has_records


@pytest.mark.parametrize(
    ("module", "is_held"),
    [('"""No more reviews."""\nold_reviews = TABLES = []', False), ("TABLES = ['reviews'][1:]", True)],
)
def test_emptied_table_is_held_only_if_code_still_names_it(workspace, serve_site, module, is_held):
    workspace.write_site(serve_site({"/": build_page()}).url)
    hooks = "from _tables import TABLES\ndef extract(page): return [(t, {'n': 1}) for t in ['shops', *TABLES] * 10]"
    workspace.write_file("site.py", hooks)
    workspace.write_file("_tables.py", "TABLES = ['reviews']")
    workspace.run_site()
    workspace.write_file("_tables.py", module)

    assert workspace.run_site().is_held == is_held
