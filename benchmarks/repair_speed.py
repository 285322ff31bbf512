"""The time of `crawl learn`, and of `crawl repair` after a redesign: python -m benchmarks.repair_speed [PAGES...]"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import httpx

from benchmarks.measure import CRAWL_COMMAND, measure_command
from crawl_assets.config.project import Project
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.schemas import ASSET_SCHEMAS

_SETTINGS = """
urls: ['http://127.0.0.1:1/{1..%d}']
delay: 0
follow: none
max_pages: 1000000
records:
  products:
    fields: {name: h1, brand: .brand, price: {css: .price, type: number}, tags: {css: .tag, many: true}}
"""
_FOOTER = f"<footer>{'Delivery is free, and returns are accepted for thirty days. ' * 100}</footer>"


def crawl_shop(project, worker_pool, class_names):
    def handle_request(request):
        if request.url.path == "/robots.txt":
            return httpx.Response(404, stream=httpx.ByteStream(b""))
        number = int(request.url.path[1:])
        values = (f"Maker {number % 97}", f"${number % 500}.99", f"Series {number % 13}")
        elements = "".join(f"<p class={name}>{value}</p>" for name, value in zip(class_names, values, strict=True))
        body = httpx.ByteStream(f"<h1>Product {number}</h1>{elements}{_FOOTER}".encode())
        return httpx.Response(200, headers={"content-type": "text/html"}, stream=body)

    with (
        RunContext(project, worker_pool, lambda listed: httpx.MockTransport(handle_request)) as run_context,
        closing(SiteContext(run_context, "shop", [project.get_current_day()], RunOptions(refetch=True))) as context,
    ):
        materialize_assets(context, ASSET_SCHEMAS)


def measure_commands(page_count, directory, worker_pool):
    site_file = directory / "seeds/shop.yaml"
    site_file.parent.mkdir()
    site_file.write_text(_SETTINGS % page_count)
    project = Project(site_file.parent, Crawlbase(str(directory / "crawlbase")))
    crawl_shop(project, worker_pool, ("brand", "price", "tag"))
    examples = ["name=Product 5", "brand=Maker 5", "price=5.99"]
    learn_usage = measure_command([*CRAWL_COMMAND, "learn", "shop", "items", "/5", *examples, "--dry-run"], directory)
    crawl_shop(project, worker_pool, ("maker", "amount", "badge"))
    usage = measure_command([*CRAWL_COMMAND, "repair", "shop", "--apply"], directory)
    if not all(name in site_file.read_text() for name in (".maker", ".amount", ".badge")):
        raise SystemExit(f"the rules were not repaired:\n{site_file.read_text()}")
    return {"learn": learn_usage, "repair": usage}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page_counts", type=int, nargs="*", default=[20, 100_000], metavar="PAGES")
    with closing(WorkerPool()) as worker_pool:
        for page_count in parser.parse_args().page_counts:
            with tempfile.TemporaryDirectory() as directory:
                usages = measure_commands(page_count, Path(directory), worker_pool)
            for name, usage in usages.items():
                cost = f"{usage.seconds:.1f} s, {usage.cpu:.1f} CPU s, {usage.megabytes:.0f} MB"
                print(f"{name}, {page_count:,} pages: {cost}")


if __name__ == "__main__":
    main()
