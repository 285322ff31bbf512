from pathlib import Path

import pytest

from crawl_assets.config.seed_writer import AddResult, add_urls
from crawl_assets.core.errors import SiteFileError

URL_A, URL_B = "https://shop.example/a", "https://shop.example/b"


def test_sites_are_named_after_hosts(tmp_path):
    directory = tmp_path / "seeds"
    assert add_urls(directory, ["www.shop.example", URL_A, f"{URL_A}#again", "http://127.0.0.1:8000/"], None) == [
        AddResult("shop-example", directory / "shop-example.txt", 2, 0),
        AddResult("127-0-0-1-8000", directory / "127-0-0-1-8000.txt", 1, 0),
    ]
    assert (directory / "shop-example.txt").read_text() == f"https://www.shop.example/\n{URL_A}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_append_preserves_encoding_and_line_endings(write_seed_files, encoding, ending):
    original_text = f"# Café crème\r\n{URL_A}"
    directory = write_seed_files({"Shop": (original_text + ending).encode(encoding)})
    assert add_urls(directory, [URL_A, f"{URL_B}/日"], "shop") == [AddResult("shop", directory / "Shop", 1, 1)]
    assert (directory / "Shop").read_bytes() == f"{original_text}\r\n{URL_B}/%E6%97%A5\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("name", "text"),
    [("shop.yaml", f"urls: {URL_A}"), ("shop.csv", f"url\n{URL_A}"), ("shop.txt", f"n\turl\n1\t{URL_A}")],
)
def test_yaml_or_table_site_gets_new_list_file(write_seed_files, load_shop_site, name, text):
    directory = write_seed_files({name: text})
    assert add_urls(directory, [URL_A], "shop") == [AddResult("shop", directory / name, 0, 1)]
    assert add_urls(directory, [URL_A, URL_B], "shop")[0].new_count == 1
    assert (directory / name).read_text() == text
    assert [seed.request for seed in load_shop_site({}).seeds] == [URL_A, URL_B]


def test_ranges_placeholders_and_logins_are_written_verbatim(write_seed_files, load_shop_site):
    assert (
        add_urls(write_seed_files({}), ["https://me:${PW}@shop.example/a b/{1..3}?k=${KEY}"], "shop")[0].new_count == 3
    )
    site = load_shop_site({}, PW="password", KEY="key")
    assert site.seeds[2].request == "https://shop.example/a%20b/3?k=${KEY}"
    assert site.secrets.logins == {"shop.example": "me:password"}


@pytest.mark.parametrize(
    ("urls", "site", "message"),
    [([URL_A, "nope"], None, "URL 2: not a URL"), ([URL_A, "broken.example"], None, "not plain text")],
)
def test_error_prevents_all_writes(write_seed_files, urls, site, message):
    directory = write_seed_files({"broken.example": b"\0"})
    with pytest.raises(SiteFileError, match=message):
        add_urls(directory, urls, site)
    assert list(directory.iterdir()) == [directory / "broken.example"]


@pytest.mark.parametrize(("site", "file"), [("../My Shop", "my-shop.txt"), ("readme", "readme.urls")])
def test_new_file_name_is_slugified_and_not_ignored(write_seed_files, site, file):
    assert add_urls(write_seed_files({}), [URL_A], site)[0].path == Path("seeds", file)
