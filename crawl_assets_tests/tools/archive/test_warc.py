import gzip
import io
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from warcio.archiveiterator import ArchiveIterator

from crawl_assets.core.errors import CrawlError
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.tools.archive.warc_import import import_archives
from crawl_assets.tools.archive.warc_writer import write_warc
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page, build_redirect

RULES = "records: {items: {match: /item/, fields: {name: h1, shelf: {carried: shelf}}}}\n"
CARRY_RULES = "follow: [{css: a, carry: {shelf: {css: title, from: page}}}]\n"


def build_shop_pages():
    chunked = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    return {
        "/robots.txt": MockResponse("User-agent: *\nDisallow: /private", type="text/plain"),
        "/": build_page("/item/1", "/item/2", "/old", "/item/4", "/missing", "/logo.png", text="Tea"),
        "/item/1": MockResponse(
            "<h1>Thé</h1>".encode("latin-1"), type="text/html; charset=latin1", headers={"X-Note": "é"}
        ),
        "/item/2": RawResponse(chunked + b"4\r\n<h1>\r\n6\r\nSencha\r\n0\r\n\r\n"),
        "/old": build_redirect("/item/3", 301),
        "/item/3": MockResponse(
            gzip.compress(b"<h1>Assam"), headers={"Content-Encoding": "gzip", "Set-Cookie": "a=private"}
        ),
        "/item/4": "<h1>Mate",
        "/logo.png": MockResponse(b"\x89PNG", type="image/png"),
    }


def read_items(workspace, site):
    return sorted((row["url"], row["name"], row["shelf"]) for row in workspace.read_table("items", site))


def export_warc(workspace, site="site", **options):
    with (path := workspace.path / f"{site}.warc").open("wb") as file:
        write_warc(workspace.get_store(site), file, gzip=False, **options)
    return path


@pytest.fixture
def import_warc(workspace, worker_pool):
    def run_import(site, *paths):
        with (
            RunContext(workspace.project, worker_pool) as run_context,
            closing(SiteContext(run_context, site, [workspace.project.get_current_day()], RunOptions())) as run,
        ):
            imported = import_archives(run, worker_pool, paths, workspace.project.clock())
        workspace.run_site(site, assets=[*DERIVED_SCHEMAS, "changes", "crawl_db"])
        return imported

    return run_import


@pytest.mark.skipif(not shutil.which("wget"), reason="apt-get install wget")
def test_wget_import_matches_live_crawl_and_export_is_valid(workspace, serve_site):
    server = serve_site(build_shop_pages())
    wget = ["wget", "--no-config", "-q", "-r", "--delete-after", "--warc-file=wget", server.url]
    subprocess.run(wget, cwd=workspace.path, timeout=60, check=False)
    (
        workspace.write_site(server.url, RULES + CARRY_RULES),
        workspace.write_site(server.url, RULES + CARRY_RULES, "imported"),
    )
    workspace.run_site()
    request_count = len(server.log)
    stderr = workspace.run_command("import", "imported", "wget.warc.gz").stderr
    assert len(server.log) == request_count and "skipped: 1 of a type not listed in `download`" in stderr
    assert (
        read_items(workspace, "imported") == read_items(workspace, "site") and len(read_items(workspace, "site")) == 4
    )
    assert {row[2] for row in read_items(workspace, "site")} == {"Tea"}
    assert (
        workspace.read_pages("imported").keys() == workspace.read_pages().keys()
        and not SiteInspection(workspace.get_store("imported")).faults
    )
    assert b"private" not in export_warc(workspace, "imported", history=True).read_bytes().replace(b": /private", b"")

    workspace.run_command("export", "site", "warc", "-o", "ours.warc.gz")
    check = [sys.executable, "-m", "warcio.cli", "check", "-v", "ours.warc.gz"]
    check_output = subprocess.run(
        check, cwd=workspace.path, capture_output=True, text=True, timeout=60, check=True
    ).stdout
    assert check_output.count("digest pass") == 13


def test_round_trip_preserves_posts_and_large_files(workspace, serve_site, import_warc):
    large_body = bytes(5_000_000)
    server = serve_site(
        build_shop_pages()
        | {"/item/api": lambda request: f"<h1>{request.body.decode()}", "/a.iso": MockResponse(large_body, type="a/b")}
    )
    seeds = f"['{server.url}', {{url: '{server.url}/item/api', form: {{q: tea}}}}, '{server.url}/a.iso']"
    for site in ("site", "copy"):
        workspace.write_file(f"{site}.yaml", f"urls: {seeds}\ndownload: iso\n{RULES}")
    workspace.run_site()
    assert import_warc("copy", export_warc(workspace)).response_count == 8
    assert read_items(workspace, "copy") == read_items(workspace, "site") and len(read_items(workspace, "copy")) == 5
    records = ArchiveIterator(io.BytesIO(export_warc(workspace, "copy").read_bytes()), check_digests="raise")
    assert large_body in [record.content_stream().read() for record in records]


def test_import_keeps_unlinked_pages_and_skips_stale_responses(workspace, serve_site, worker_pool, import_warc):
    server = serve_site(build_shop_pages())
    workspace.write_site(server.url + "/item/{1..4}", RULES), workspace.write_site(server.url, RULES, "copy")
    workspace.run_site()
    archive = export_warc(workspace)
    import_warc("copy", archive)
    assert read_items(workspace, "copy") == read_items(workspace, "site")
    with RunContext(workspace.project, worker_pool) as run_context:
        repair_site(run_context, "copy")
    assert read_items(workspace, "copy") == read_items(workspace, "site") and len(workspace.read_pages("copy")) == 4

    server.pages["/item/4"] = "<h1>Rooibos"
    workspace.run_site("copy", refetch=True)
    second_result = import_warc("copy", archive)
    assert (second_result.response_count, second_result.skip_counts) == (0, {"no newer than the URL's last fetch": 4})
    assert read_items(workspace, "copy")[3][1] == "Rooibos"


@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzipped whole"])
def test_truncated_archive_imports_complete_records(workspace, serve_site, import_warc, compress):
    server = serve_site(build_shop_pages())
    for site in ("site", "copy"):
        workspace.write_site(server.url + "/item/{1..4}", RULES + "concurrency: 1", site)
    workspace.run_site()
    archive_bytes = compress(export_warc(workspace).read_bytes())
    (truncated_path := workspace.path / "cut.warc").write_bytes(archive_bytes[: archive_bytes.index(b"<h1>Mate") + 6])
    assert import_warc("copy", truncated_path).skip_counts == {"failed or truncated": 1}
    # Pages are logged as their workers finish, which need not be the order of fetching.
    complete_items = [
        item
        for item in read_items(workspace, "site")
        if item[1] != "Mate" and item[0].encode() in truncated_path.read_bytes()
    ]
    assert read_items(workspace, "copy") == complete_items != []


@pytest.mark.parametrize("content", [b"", b"<html>no archive</html>\n", b"\x1f\x8b" + b"junk" * 9])
def test_invalid_archive_is_rejected_before_any_write(workspace, import_warc, content):
    workspace.write_site("https://shop.example/")
    (path := workspace.path / "bad.warc").write_bytes(content)
    with pytest.raises(CrawlError, match=r"bad\.warc (is not a WARC file|contains no WARC record)"):
        import_warc("site", path)
    assert not workspace.get_store().list_files("")
