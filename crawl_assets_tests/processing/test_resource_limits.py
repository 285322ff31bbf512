import sys

import pytest

from crawl_assets.config import hook_inspection
from crawl_assets.config.patterns import compile_match_finder
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.resource_limits import format_user_location, list_error_frames
from crawl_assets_tests.web_server import build_page

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("sum(range(10**15))", "timed out"),
        ("import ctypes; ctypes.string_at(0)", r"crashed \(exit code -11\)"),
        pytest.param("table = bytes(3 * 10**9)", "exceeded the memory limit", marks=requires_linux),
    ],
)
def test_import_over_limit_fails_site_with_location(workspace, monkeypatch, statement, cause):
    if cause == "timed out":
        monkeypatch.setattr(hook_inspection, "IMPORT_TIMEOUT_SECONDS", 0.5)
    workspace.write_site("http://shop.test/")
    workspace.write_file("site.py", "import _größen")
    workspace.write_file("_größen.py", f"\n{statement}")

    with pytest.raises(SiteFileError, match=rf"site\.py: the import {cause} at .*_größen\.py:2"):
        workspace.project.load_site("site")


@requires_linux
def test_hook_over_memory_limit_fails_one_page(workspace, serve_site):
    workspace.write_site(serve_site({"/": build_page("/large"), "/large": build_page()}).url)
    workspace.write_file(
        "site.py", "def extract(page):\n    yield 'items', {'size': len(bytes(3 * 10**9 * ('large' in page.url)))}"
    )

    workspace.run_site()

    assert [row["size"] for row in workspace.read_table("items")] == [0]
    reason = workspace.read_urls()["/large"]["reason"]
    assert "exceeded the memory limit at" in reason and reason.endswith("site.py:2")


def test_stack_of_field_pattern_names_its_location(workspace):
    workspace.write_site("http://shop.test/", "records:\n  items: {fields: {name: {css: h1, regex: '(?:a+)+b'}}}")
    pattern = workspace.project.load_site("site").settings.records["items"].fields["name"].regex

    with pytest.raises(TypeError) as exc_info:
        compile_match_finder(pattern, 0)(None)

    assert format_user_location(list_error_frames(exc_info.value), ()).endswith("site.yaml:3")
