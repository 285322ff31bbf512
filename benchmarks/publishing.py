"""What publishing costs, and what an added field costs beside the first crawl: python -m benchmarks.publishing"""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import orjson

from benchmarks.measure import CRAWL_COMMAND, measure_command
from benchmarks.servers import get_site_root, run_nginx
from crawl_assets.config.project import Project
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.schemas import ASSET_SCHEMAS

_API_SETTINGS = """
urls: ['http://127.0.0.1:1/{1..%d}']
delay: 0
records:
  products:
    each: {json: items}
    key: sku
    fields: {sku: {json: sku}, name: {json: name}, price: {json: price, type: number}, brand: {json: brand}}
"""
_HOST_COUNT = 18


def measure_publishing(pages, per_page, directory, worker_pool):
    """Yield the CPU seconds of `changes` for a first run, an unchanged run, and new prices on 1% of the pages."""
    (directory / "seeds").mkdir()
    (directory / "seeds/api.yaml").write_text(_API_SETTINGS % pages)
    project = Project(directory / "seeds", Crawlbase(str(directory / "crawlbase")))
    for price_increase in (0, 0, 1):

        def handle_request(request, price_increase=price_increase):
            if request.url.path == "/robots.txt":
                return httpx.Response(404, stream=httpx.ByteStream(b""))
            page = int(request.url.path[1:])
            numbers = range(page * per_page, (page + 1) * per_page)
            extra = price_increase * (page % 100 == 1)
            items = [{"sku": f"S{n}", "name": f"Product {n}", "price": n + extra, "brand": n % 97} for n in numbers]
            body = httpx.ByteStream(orjson.dumps({"items": items}))
            return httpx.Response(200, headers={"content-type": "application/json"}, stream=body)

        with (
            RunContext(project, worker_pool, lambda listed: httpx.MockTransport(handle_request)) as run_context,
            closing(SiteContext(run_context, "api", [project.get_current_day()], RunOptions())) as context,
        ):
            for asset in ASSET_SCHEMAS:
                started = time.process_time()
                materialize_assets(context, [asset])
                if asset == "changes":
                    yield time.process_time() - started


def measure_added_field(urls, directory):
    """Yield the cost of `crawl run` for the first crawl, then for a run after adding a field."""
    (directory / "seeds").mkdir()
    for fields in ("title: title, heading: 'h1, h2'", "title: title, heading: 'h1, h2', opening: p"):
        settings = f"urls: {urls}\ndelay: 0\nconcurrency: 8\nrecords: {{docs: {{fields: {{{fields}}}}}}}"
        (directory / "seeds/docs.yaml").write_text(settings)
        yield measure_command([*CRAWL_COMMAND, "run"], directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["records", "field"])
    parser.add_argument("--urls", nargs="+", help="start pages that are served already, in place of a new nginx")
    options = parser.parse_args()
    with closing(WorkerPool()) as worker_pool:
        # The first size runs twice, as a warm-up for imports.
        for pages, per_page in [(2, 10), (2, 10), (1000, 1000)] * (options.part != "field"):
            with tempfile.TemporaryDirectory() as directory:
                first, unchanged, changed = measure_publishing(pages, per_page, Path(directory), worker_pool)
            print(
                f"{pages * per_page:,} rows: first {first:.3f}, unchanged {unchanged:.3f}, changed {changed:.3f} CPU s"
            )
    if options.part != "records":
        with tempfile.TemporaryDirectory() as name, ExitStack() as exit_stack:
            urls = options.urls or exit_stack.enter_context(
                run_nginx([get_site_root("postgresql")] * _HOST_COUNT, Path(name))
            )
            for label, cost in zip(("first crawl", "added field"), measure_added_field(urls, Path(name)), strict=True):
                print(f"{label}: {cost.seconds:.1f} s, {cost.cpu:.1f} CPU s, {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
