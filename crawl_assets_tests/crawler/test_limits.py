import gzip
import itertools
import tracemalloc
import zlib
from compression import zstd

import brotli
import pytest

from crawl_assets.parse.compression import BodyTooLarge, decompress_body
from crawl_assets.storage.schemas import URLS
from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page

COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=2),
    "zstd": zstd.compress,
}


def test_size_limit_skips_only_oversized_url(workspace, serve_site, short_backoff):
    def make_infinite_response(start):
        return lambda request: RawResponse(itertools.chain([start], itertools.repeat(b"a" * 65536)))

    large = {
        f"/{name}": MockResponse(compress(bytes(200_000)), headers={"Content-Encoding": name})
        for name, compress in COMPRESSORS.items()
    }
    large["/declared"] = RawResponse(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n")
    large["/endless"] = make_infinite_response(b"HTTP/1.1 200 OK\r\n\r\n")
    others = {"/head": make_infinite_response(b"HTTP/1.1 200 OK\r\nX: "), "/full": "a" * 100_000}
    workspace.write_site(
        serve_site({"/": build_page(*large, *others, "/" + "x" * 8000), **large, **others}).url, "max_size: 100kB"
    )
    workspace.run_site()
    urls = workspace.read_urls()
    assert {(urls[path]["reason"], "`max_size`" in urls[path]["detail"]) for path in large} == {("size", True)}
    assert "headers are too large" in urls["/head"]["reason"]
    assert set(workspace.read_pages()) == {"/", "/full"}
    assert [link["verdict"] for link in workspace.read_table("links") if "xxx" in link["url"]] == ["invalid"]


@pytest.mark.parametrize("coding", COMPRESSORS)
def test_decompression_bomb_is_rejected(coding):
    bomb = COMPRESSORS[coding](bytes(150_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLarge):
            decompress_body(bomb, coding, 1_000_000)
        assert tracemalloc.get_traced_memory()[1] < 80_000_000
    finally:
        tracemalloc.stop()


def test_links_over_limit_are_dropped_with_detail(workspace, serve_site):
    workspace.write_site(
        serve_site({"/": "".join(f"<a href=/{index}></a>" for index in range(100_002))}).url, "max_depth: 0"
    )
    workspace.run_site()
    urls = workspace.get_store().read_table("current/urls.parquet", URLS)
    assert len(urls) == 100_001
    assert urls["detail"][0].as_py() == "only its first 100,000 links are followed"


def test_pathological_pages_are_parsed(workspace, serve_site):
    entities = "".join(f'<!ENTITY e{index} "{f"&e{index - 1};" * 10}">' for index in range(1, 10))
    pages = {
        "/deep": "<div>" * 50_000 + build_page("/a"),
        "/tables": "<table><tr><td>" * 10_000 + build_page("/b"),
        "/refresh": f'<meta http-equiv=refresh content="0{" " * 200_000}">',
        "/entities": MockResponse(f'<!DOCTYPE x [<!ENTITY e0 "ha">{entities}]><x>&e9;</x>', type="text/xml"),
        "/tags": MockResponse("<x>" + "<a " * 100_000, type="text/xml"),
    }
    workspace.write_site(serve_site({"/": build_page(*pages), **pages, "*": build_page()}).url)
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/", "/a", "/b", *pages}
