import gzip
import random
import time

import pytest

from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.tools.archive.file_tree import export_files
from crawl_assets.tools.clean import delete_old_bodies
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page

LARGE_BODY = random.Random(1).randbytes(4_500_000)


def read_exported_files(workspace):
    export_files(workspace.get_store(), workspace.path / "out")
    return {path.name: path.read_bytes() for path in (workspace.path / "out").glob("*/**/*") if path.is_file()}


def list_stored_files(workspace):
    return list(workspace.get_store().list_files("files"))


def test_downloads_round_trip_for_any_size_and_encoding(any_workspace, serve_site):
    workspace, table, archive = any_workspace, b"a,b\n" * 2_000_000, gzip.compress(b"tar")
    pages = {
        "/": build_page(
            "/get/small.png", "/get/large.zip", "/get/table.csv", "/get/a.tar.gz", "/get/long.txt", "/no.zip"
        ),
        "/get/small.png": MockResponse(b"\x89PNG\0", type="image/png"),
        "/get/large.zip": MockResponse(LARGE_BODY, type="application/zip"),
        "/get/table.csv": MockResponse(gzip.compress(table), type="text/csv", headers={"Content-Encoding": "gzip"}),
        "/get/a.tar.gz": MockResponse(archive, type="application/x-tar", headers={"Content-Encoding": "gzip"}),
        "/get/long.txt": RawResponse([b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n", table]),
    }
    workspace.write_site(serve_site(pages).url, "download: /get/\nmax_size: 5MB")
    workspace.run_site()
    assert workspace.run_site(refetch=True).stats.outcome_counts == {"unchanged": 6}
    files = read_exported_files(workspace)
    del files["index.html"]
    expected = {
        "small.png": b"\x89PNG\0",
        "large.zip": LARGE_BODY,
        "table.csv": table,
        "a.tar.gz": archive,
        "long.txt": table,
    }
    assert files.keys() == expected.keys() and all(files[name] == expected[name] for name in expected)
    assert (
        len(list_stored_files(workspace)) == 3
        and list(workspace.read_pages()) == ["/"]
        and not SiteInspection(workspace.get_store()).faults
    )


def test_seed_list_download_uses_max_download(workspace, serve_site):
    server = serve_site(
        {
            "/data": MockResponse(LARGE_BODY, type="application/json"),
            "/huge.iso": MockResponse(LARGE_BODY * 2, type="a/b"),
        }
    )
    workspace.write_file("site.txt", f"{server.url}/data\n{server.url}/huge.iso")
    workspace.write_file("site.yaml", "max_depth: 0\nmax_size: 1MB\nmax_download: 5MB")
    workspace.run_site()
    assert read_exported_files(workspace) == {"data.json": LARGE_BODY}
    assert workspace.read_urls()["/huge.iso"]["detail"] == "larger than 5 MB; increase `max_download` to allow it"


def test_seed_list_fetches_unfetched_urls_first(workspace, serve_site):
    server = serve_site({"*": "file"})
    workspace.write_site(server.url + "/{1..3}", "max_depth: 0\nconcurrency: 1")
    workspace.run_site()
    workspace.write_site(server.url + "/{1..5}", "max_depth: 0\nconcurrency: 1")
    workspace.run_site()
    assert server.paths[3:] == ["/4", "/5", "/1", "/2", "/3"]


@pytest.mark.usefixtures("short_backoff")
def test_slow_download_succeeds_and_stalled_or_truncated_fails(workspace, serve_site):
    def stream_slowly(pauses, length):
        yield b"HTTP/1.1 200 OK\r\nContent-Type: a/b\r\nContent-Length: %d\r\n\r\n" % length
        for pause in pauses:
            time.sleep(pause)
            yield b"x"

    pages = {
        "/slow": lambda request: RawResponse(stream_slowly([0.1] * 30, 30)),
        "/stalled": lambda request: RawResponse(stream_slowly([0, 30], 2)),
        "/short": lambda request: RawResponse([*stream_slowly([], len(LARGE_BODY) + 1), LARGE_BODY]),
    }
    server = serve_site(pages)
    workspace.write_file("site.txt", "\n".join(server.url + path for path in pages))
    workspace.write_file("site.yaml", "timeout: 2s\nconcurrency: 3")
    workspace.run_site()
    assert read_exported_files(workspace) == {"slow": b"x" * 30} and not list_stored_files(workspace)


def test_secret_is_redacted_in_large_file(workspace, serve_site):
    content = LARGE_BODY[: 2**20 - 3] + b"s3cret-token" + LARGE_BODY
    workspace.environ["TOKEN"] = "s3cret-token"
    workspace.write_site(
        serve_site({"/a.bin": MockResponse(content, type="a/b")}).url + "/a.bin", "headers: {X-Key: '${TOKEN}'}"
    )
    workspace.run_site()
    assert read_exported_files(workspace) == {"a.bin": content.replace(b"s3cret-token", b"${TOKEN}")}


def test_clean_deletes_orphan_files_and_repair_refetches_corrupt_file(workspace, serve_site, worker_pool):
    server = serve_site(
        {
            "/a.bin": [
                MockResponse(LARGE_BODY[1:], type="a/b"),
                MockResponse(LARGE_BODY, type="a/b", headers={"ETag": "2"}),
            ]
        }
    )
    workspace.write_site(server.url + "/a.bin")
    workspace.run_site(), workspace.run_site()
    directory = workspace.path / "crawlbase/site"
    (directory / list_stored_files(workspace)[0]).with_name("stray").write_bytes(b"left by a crashed run")
    workspace.clock_offset = 86400
    assert delete_old_bodies(workspace.get_store(), workspace.project.get_current_day())[1] > len(LARGE_BODY) - 1000
    [path] = list_stored_files(workspace)
    assert not SiteInspection(workspace.get_store()).faults

    (directory / path).write_bytes(LARGE_BODY[::-1])
    assert SiteInspection(workspace.get_store()).faults == [(path, "does not match its body_hash in the fetch log")]
    with RunContext(workspace.project, worker_pool) as run_context:
        assert list(repair_site(run_context, "site").lost_ranges) == ["files"]
    workspace.run_site()
    assert read_exported_files(workspace) == {"a.bin": LARGE_BODY} and not SiteInspection(workspace.get_store()).faults
