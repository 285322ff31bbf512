import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_assets.config.site_files import hash_site_files, list_site_files, slugify

IGNORED_FILE_NAMES = [
    *(".DS_Store", "._shop.txt", ".shop.yaml.swp", "shop.yaml~", "#shop.yaml#", "shop.yaml.bak", "shop.yaml.disabled"),
    *("~$shop.csv", ".~lock.shop.csv#", "README", "README.md", "Readme.txt", "Thumbs.db", "desktop.ini", "Icon\r"),
    *("_defaults.yaml", "_helpers.py", "site.schema.json", "schema.json", "regex-urlfilter.txt", "ca.pem", "page.html"),
    "shop.csv:Zone.Identifier",
]


def test_missing_directory_has_no_sites(tmp_path):
    assert list_site_files(tmp_path / "seeds") == {}


def test_ignored_files_are_not_sites(write_seed_files):
    directory = write_seed_files(dict.fromkeys(IGNORED_FILE_NAMES, ""))
    (directory / "__pycache__").mkdir()
    (directory / "archive").mkdir()
    assert list_site_files(directory) == {}


@pytest.mark.parametrize(
    ("name", "site"),
    [
        ("shop", "shop"),
        ("shop.YML", "shop"),
        ("SHOP.CSV", "shop"),
        ("shop.yaml.txt", "shop"),
        ("shop.xlsx", "shop"),
        ("My Shop.txt", "my-shop"),
        ("my_shop.txt", "my_shop"),
        ("example.com", "example-com"),
        ("example.com.yaml", "example-com"),
        ("a|b.txt", "a-b"),
        ("Cafe\u0301.txt", "cafe"),
        ("магазин.txt", "x-80aairftm"),
    ],
)
def test_site_name_is_slug_of_file_name(write_seed_files, name, site):
    directory = write_seed_files({name: ""})
    assert list_site_files(directory) == {site: [directory / name]}


@settings(derandomize=True, database=None)
@given(st.text(max_size=90))
def test_slugs_are_safe_and_stable(stem):
    assert re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", slugify(stem))
    assert slugify(slugify(stem)) == slugify(stem)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_referenced_files_are_not_sites(write_seed_files, encoding):
    yaml = "filter_file: 'my rules.txt'  # ours\r\n# ca_file: other.txt\r\n".encode(encoding)
    files = {"shop.yaml": yaml, "_defaults.yaml": "ca_file: trust", "my rules.txt": "", "trust": "", "other.txt": ""}
    assert list(list_site_files(write_seed_files(files))) == ["other", "shop"]


def test_version_depends_only_on_files_of_site(write_seed_files):
    def get_version(files):
        directory = write_seed_files(files)
        return hash_site_files(directory, list_site_files(directory)["shop"])

    initial_version = get_version({"shop.yaml": "filter_file: f.txt", "f.txt": "+."})
    assert get_version({"other.txt": "x", "shop.yaml": "filter_file: f.txt"}) == initial_version
    edits = [{"f.txt": "+a"}, {"_defaults.yaml": "delay: 1s"}, {"shop.txt": "a"}, {"shop.txt": "b" * 2_000_000}]
    assert len({initial_version, *map(get_version, edits)}) == 5


def test_listing_sites_imports_no_library():
    libraries = {"pydantic", "yaml", "pyarrow", "pandas"}
    code = f"import sys, crawl_assets.config.site_files; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
