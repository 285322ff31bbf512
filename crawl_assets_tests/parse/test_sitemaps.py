import gzip
from datetime import UTC, datetime
from pathlib import Path

import pytest

from crawl_assets.config.settings import Settings
from crawl_assets.config.site import Site
from crawl_assets.processing.parse_results import PARSED_ASSETS, ParseInput
from crawl_assets_tests.web_server import MockResponse, build_page, build_redirect

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data/sitemaps"
# Distinct URLs, counted in the files.
EXPECTED_URL_COUNTS = {
    "feed.rss": 3,
    "xmlRss_pubDate.xml": 7,
    "atom.xml": 2,
    "hebdenbridgetimes-articles-sitemap.xml": 74,
    "pagemaps-sitemap.xml": 2,
    "shinpaideshou-news-sitemap.xml": 3,
    "sitemap-images.xml": 1,
    "sitemap-links.xml": 3,
    "sitemap-mobile.xml": 3,
    "sitemap-news.xml": 2,
    "sitemap-videos-tvshow.xml": 1,
    "sitemap-videos.xml": 3,
    "sitemap-with-bom.txt": 2,
    "sitemap.badns.xml": 2,
    "sitemap.index.xml": 15,
    "sitemap.ns.xml": 2,
    "sitemap.txt": 2,
    "sitemap.txt.gz": 5,
    "xmlSitemap.gz": 5,
}


def build_urlset(*paths, extra_elements=""):
    entries = "".join(f"<url><loc>{path}</loc>{extra_elements}</url>" for path in paths)
    return f'<?xml version="1.0"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'


def build_sitemap_index(path):
    return f"<sitemapindex><sitemap><loc>{path}</loc></sitemap></sitemapindex>"


@pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the shared data sets")
def test_crawler_commons_files(worker_pool):
    files = sorted(DATA_DIRECTORY.glob("*/**/*.*"))
    bodies = [ParseInput(0, "http://site.test/map", "sitemap", {}, file.read_bytes(), 0, None, True) for file in files]
    site = Site("site", Settings())
    parse_results = (
        worker_pool.submit(lambda worker: worker.call_method(site, "parse_bodies", bodies, PARSED_ASSETS))
        .result()
        .results
    )
    assert {
        file.name: len(parse_result.links) for file, parse_result in zip(files, parse_results, strict=True)
    } == EXPECTED_URL_COUNTS


def test_robots_txt_sitemaps_are_crawled_in_any_format(workspace, serve_site):
    server = serve_site(
        {"/": "home", "/nested": build_urlset("/indexed"), "/target": build_urlset("/moved"), "*": "page"}
    )

    def build_gzip_response(path, layers, **response):
        body = build_urlset(path).encode()
        for _ in range(layers):
            body = gzip.compress(body)
        return MockResponse(body, **response)

    gzip_headers = {"Content-Encoding": "gzip"}
    sitemaps_by_target = {
        "/file": build_gzip_response("/file", 1, type="application/octet-stream"),
        "/transport": build_gzip_response("/transport", 1, headers=gzip_headers, type="text/plain"),
        "/both": build_gzip_response("/both", 2, headers=gzip_headers, type="application/x-gzip"),
        "/plain": build_gzip_response("/plain", 0, type="application/gzip"),
        "/indexed": build_sitemap_index("/nested"),
        "/moved": build_redirect("/target"),
        "/text": MockResponse(f"\ufeff{server.url}/text\r\n\r\n", type="text/plain"),
        "/wide": MockResponse(build_urlset("/wide").encode("utf-16"), type="text/xml"),
        "/amp?a=1&region=2&copy=3": build_urlset("/amp?a=1&region=2&copy=3"),
        "/cdata?a&b": "\n\n" + build_urlset("\n <![CDATA[/cdata?a&b]]> "),
        "/warned": "<br />\n<b>Warning</b>: no cache<br />" + build_urlset("/warned"),
        "/cut": build_urlset("/cut")[:-9],
        "/rss": "<rss><channel><link>/no</link><item><title>&nbsp;<br></title><link>/rss</link></item></channel></rss>",
        "/guid": f"<rss><channel><item><guid>{server.url}/guid</guid></item></channel></rss>",
        "/b/atom": '<feed xml:base="/b/"><entry><link rel="edit" href="/no"/><link href="atom"/></entry></feed>',
    }
    sitemaps_by_path = {f"/map{number}.xml.gz": response for number, response in enumerate(sitemaps_by_target.values())}
    server.pages |= sitemaps_by_path | {
        "/robots.txt": "\n".join(f"Sitemap: {server.url}{path}" for path in [*sitemaps_by_path, "/html"])
    }
    workspace.write_site(server.url)
    assert workspace.run_site().is_successful
    assert set(workspace.read_pages()) == {"/", *sitemaps_by_target}
    assert workspace.read_urls()["/html"]["role"] == "sitemap"


@pytest.mark.parametrize("setting", ["max_depth: 3", "follow: {css: a}", "sitemaps: none"])
def test_settings_disable_sitemap_discovery(workspace, serve_site, setting):
    server = serve_site({"/robots.txt": "Sitemap: /map", "/": "home"})
    workspace.write_site(server.url, setting)
    workspace.run_site()
    assert server.paths == ["/"]


def test_sitemaps_and_feeds_work_as_seeds_and_links(workspace, serve_site):
    feed = '<link rel="alternate" type="application/rss+xml" href="/feed">'
    server = serve_site({"/": feed + build_page("/sitemap.xml.gz"), "/seed": build_urlset("/a"), "*": "page"})
    server.pages["/feed"] = MockResponse(
        "<rss><channel><item><link>/b</link></item></channel></rss>", type="text/plain"
    )
    server.pages["/sitemap.xml.gz"] = MockResponse(gzip.compress(build_urlset("/c").encode()), type="application/gzip")
    workspace.write_file("site.txt", f"{server.url}\n{server.url}/seed")
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/", "/a", "/b", "/c"}


def test_sitemap_nesting_is_limited(workspace, serve_site):
    server = serve_site(
        {
            "/": "home",
            "/loop": build_sitemap_index("/loop"),
            "*": lambda request: build_sitemap_index(f"/{int(request.path[1:]) + 1}"),
        }
    )
    workspace.write_site(server.url, "sitemaps: [/0, /loop]")
    workspace.run_site()
    assert workspace.read_urls()["/6"]["detail"] == "sitemaps are nested more than 5 deep"
    assert len(server.paths) == 8


def test_lastmod_advances_but_never_delays_revisit(workspace, serve_site):
    def build_sitemap(lastmod):
        return build_urlset("/a", extra_elements=f"<lastmod>{lastmod}</lastmod>")

    server = serve_site({"/map": build_sitemap("2001-01-01"), "*": "page"})
    workspace.write_site(server.url, "sitemaps: /map\nrecrawl: 1d")
    workspace.run_site()
    workspace.run_site()
    assert server.paths.count("/a") == 1
    server.pages["/map"] = build_sitemap(datetime.now(UTC).isoformat())
    workspace.run_site()
    assert server.paths.count("/a") == 2
    server.pages["/map"] = build_sitemap("2001-01-01")
    workspace.clock_offset += 86400
    workspace.run_site()
    assert server.paths.count("/a") == 3


def test_date_only_lastmod_covers_its_whole_day(workspace, serve_site):
    server = serve_site({"/map": build_urlset("/a"), "*": "page"})
    workspace.write_site(server.url, "sitemaps: /map\nrecrawl: 30d")
    today = workspace.project.get_current_day()
    workspace.run_site()
    for day_offset, lastmod in [(0, today), (2, f"{today:%Y%m%d}"), (3, today)]:
        workspace.clock_offset = day_offset * 86400
        server.pages["/map"] = build_urlset("/a", extra_elements=f"<lastmod>{lastmod}</lastmod>")
        workspace.run_site()
    assert server.paths.count("/a") == 3
