import csv
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.archive.file_names import reserve_path
from crawl_assets.tools.archive.file_tree import export_files
from crawl_assets_tests.web_server import MockResponse

EDGE_CASE_SEGMENTS = [
    "",
    ".",
    "..",
    "%2e%2e",
    "..%2f..",
    "%5c",
    "%00",
    "a",
    "A",
    "a.txt",
    "con",
    "index.csv",
    "é" * 300,
    "a?b=/c",
]
_URL_PATHS = st.lists(
    st.sampled_from(EDGE_CASE_SEGMENTS) | st.text(max_size=5).map(quote), min_size=1, max_size=40
).map("/".join)


@settings(max_examples=40, deadline=None)
@given(st.lists(_URL_PATHS, max_size=8, unique=True), st.sampled_from(["", "text/html"]))
def test_each_url_gets_unique_path_inside_output_directory(paths, media_type):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve()
        reserved_paths = {reserve_path(root, f"http://shop.example/{path}", media_type).resolve() for path in paths}
        assert len(reserved_paths) == len(paths) and all(
            path.is_relative_to(root) and path.is_file() for path in reserved_paths
        )


def read_index(directory):
    with (directory / "index.csv").open(newline="") as file:
        return {"/" + row["url"].split("/", 3)[3]: row for row in csv.DictReader(file)}


def test_second_export_updates_only_indexed_files(workspace, serve_site):
    paths = ["/", "/docs", "/docs/a.txt", "/docs/a.txt?v=2", "/docs/a.txt/b", "/linked/c", "/mine.txt"]
    server = serve_site(
        {"*": lambda request: MockResponse(request.path, type="text/plain" if "txt" in request.path else "text/html")}
    )
    workspace.write_file("site.txt", "\n".join(server.url + path for path in paths))
    workspace.run_site()
    output_directory, other_directory = workspace.path / "out", workspace.path / "elsewhere"
    (host_directory := output_directory / f"127.0.0.1_{server.port}").mkdir(parents=True), other_directory.mkdir()
    (host_directory / "linked").symlink_to(other_directory)
    (host_directory / "mine.txt").write_text("the user's")
    assert export_files(workspace.get_store(), output_directory) == (7, 0)
    before = read_index(output_directory)
    assert {path: (output_directory / row["path"]).read_text() for path, row in before.items()} == dict(
        zip(paths, paths, strict=True)
    )
    assert before["/docs"]["path"] == f"{host_directory.name}/docs.html"
    assert (host_directory / "mine.txt").read_text() == "the user's" and not list(other_directory.iterdir())

    server.pages |= {"/docs": "changed", "/linked/c": 404}
    workspace.run_site()
    assert export_files(workspace.get_store(), output_directory) == (1, 5)
    assert (host_directory / "docs.html").read_text() == "changed" and read_index(output_directory)["/linked/c"][
        "live"
    ] == "false"

    (other_directory / "index.csv").write_text("my,own")
    with pytest.raises(CrawlError, match="not the index of an earlier export"):
        export_files(workspace.get_store(), other_directory)
