import subprocess
import sys


def test_crawl_does_not_import_extras():
    code = "import sys, crawl_assets.pipeline.site_context, crawl_assets.processing.body_parser; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "crawl_assets.crawler.http_client" in module_names
    optional_modules = {"playwright", "pypdfium2", "warcio", "crawl_assets.browser", "crawl_assets.tools.archive"}
    assert not optional_modules.intersection(module_names)
