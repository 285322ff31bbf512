"""The sites that the crawlbase fixtures were crawled from, and the script that writes a fixture.

Usage: python -m crawl_assets_tests.formats.fixture_sites CRAWL_EXECUTABLE ARCHIVE

The executable is that of the release whose format is recorded. The script needs Debian's faketime.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from crawl_assets_tests.web_server import MockResponse, MockSite, build_redirect

API_KEY = "k9Fq3Zr7Xw2Lp5Tb8Nc4"
CATALOG_PDF = random.Random(1).randbytes(30_000)
LAST_DAY_INDEX = 3
_DAYS = ["2026-12-28", "2026-12-29", "2026-12-30", "2026-12-31"]

SEED_FILES = {
    "_defaults.yaml": "delay: 0\nproxy: ${PROXY_URL}\n",
    "shop.yaml": r"""
urls: [{url: 'http://shop.test/list/1?key=${SHOP_API_KEY}', metadata: {market: UK}}]
follow:
  - {css: a.next}
  - {each: li, css: a, carry: {badge: .badge}}
  - {to: '\.pdf$'}
download: '\.pdf$'
max_size: 20kB
deliver: ${DELIVER_URL}
records:
  products:
    match: /product/
    key: sku
    fields:
      sku: {css: h1, attr: data-sku}
      name: h1
      price: {css: .price, type: number}
      released: {css: time, type: date}
      tags: {css: .tag, many: true}
      badge: {carried: badge}
      market: {carried: market}
""",
    "jobs.yaml": """
urls: [http://jobs.test/]
records:
  jobs: {match: /job/, fields: {title: h1, salary: {css: .salary, type: integer}}}
""",
    "manual.txt": "http://manual.test/\n",
}
EXPORTS = [
    *((site, table) for site in ("shop", "jobs", "manual") for table in ("pages", "links", "changes", "urls")),
    *((site, "pages", "--history") for site in ("shop", "jobs", "manual")),
    ("shop", "products"),
    ("shop", "products", "--history"),
    ("jobs", "jobs"),
    ("jobs", "jobs", "--history"),
]


def build_pages(day_index):
    """Return the responses of all three sites by absolute URL, as a proxy receives them."""
    pages = _build_shop_pages(day_index) | _build_job_pages(day_index) | _build_manual_pages(day_index)
    return pages | {"*": 404}


def _build_shop_pages(day_index):
    """Product 2 is repriced daily, product 5 is removed on day 2, and product 9 is added on day 3."""
    numbers = [number for number in range(1, 10) if (number != 5 or day_index < 2) and (number != 9 or day_index == 3)]
    pages = {"http://shop.test/catalog.pdf": MockResponse(CATALOG_PDF, type="application/pdf")}
    for number in numbers:
        price = 10 * number + 0.5 + day_index * (number == 2)
        html = (
            f'<title>Lamp {number}</title><h1 data-sku="L-{number}">Lamp {number}</h1><p class="price">£{price:.2f}</p>'
            f'<time>2026-03-{number:02}</time><i class="tag">light</i> <i class="tag">size {number}</i>'
        )
        pages[f"http://shop.test/product/{number}"] = MockResponse(html, headers={"ETag": f'"{price}"'})
    items = [f'<li><a href="/product/{number}">Lamp</a> <b class="badge">No. {number}</b></li>' for number in numbers]
    links = f'<a class="next" href="/list/2?key={API_KEY}">Next</a> <a href="/catalog.pdf">Catalog</a>'
    pages[f"http://shop.test/list/1?key={API_KEY}"] = f"<title>Lamps</title><ul>{''.join(items[:4])}</ul>{links}"
    pages[f"http://shop.test/list/2?key={API_KEY}"] = f"<title>More lamps</title><ul>{''.join(items[4:])}</ul>"
    return pages


def _build_job_pages(day_index):
    """A redesign on day 3 renames the salary class, which holds the site."""
    salary_class = "pay" if day_index == 3 else "salary"
    pages = {
        f"http://jobs.test/job/{number}": f'<h1>Job {number}</h1><p class="{salary_class}">{number}000</p>'
        for number in range(1, 13)
    }
    return pages | {"http://jobs.test/": "".join(f'<a href="{url}">Job</a> ' for url in pages)}


def _build_manual_pages(day_index):
    links = "".join(f'<a href="/{path}">{path}</a> ' for path in ("install", "old", "broken", "private", "news"))
    return {
        "http://manual.test/robots.txt": MockResponse("User-agent: *\nDisallow: /private\n", type="text/plain"),
        "http://manual.test/": f"<title>Manual</title>{links}",
        "http://manual.test/install": "<title>Install</title><p>Run the installer.</p>",
        "http://manual.test/old": build_redirect("/install", 301),
        "http://manual.test/broken": 403,
        "http://manual.test/news": f"<title>News</title><p>Release notes</p><p>Version {day_index // 2}</p>",
    }


def build_environment(proxy, receiver):
    return {"PROXY_URL": proxy.url, "DELIVER_URL": f"{receiver.url}/hook", "SHOP_API_KEY": API_KEY}


def get_export_name(arguments):
    return "_".join(argument.strip("-") for argument in arguments) + ".jsonl"


def write_fixture(executable, archive_path):
    with tempfile.TemporaryDirectory() as name, closing(MockSite()) as proxy, closing(MockSite()) as receiver:
        directory = Path(name)
        environment = os.environ | build_environment(proxy, receiver) | {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}

        def run_crawl(time, *arguments):
            command = ["faketime", time, executable, *arguments]
            return subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, timeout=120).stdout

        for subdirectory in ("seeds", "expected"):
            (directory / subdirectory).mkdir()
        for file_name, text in SEED_FILES.items():
            (directory / "seeds" / file_name).write_text(text)
        for day_index, day in enumerate(_DAYS):
            proxy.pages = build_pages(day_index)
            # The last day's changes stay undelivered, so the cursor is in the middle of the journal.
            receiver.pages = {"/hook": 413 if day_index == LAST_DAY_INDEX else 200}
            for site in ("shop", "jobs", "manual"):  # One process each: a contended lock fails under faketime.
                run_crawl(f"{day} 12:00:00", "run", site, "--refetch")
            if day_index == 1:
                run_crawl(f"{day} 13:00:00", "kick", "manual")
        for arguments in EXPORTS:
            rows = run_crawl(f"{_DAYS[-1]} 12:10:00", "export", *arguments, "--format", "jsonl")
            (directory / "expected" / get_export_name(arguments)).write_bytes(rows)
        for temporary in (".dagster", "crawlbase/.work"):
            shutil.rmtree(directory / temporary)
        shutil.make_archive(archive_path.removesuffix(".tar.xz"), "xztar", directory)


if __name__ == "__main__":
    write_fixture(*sys.argv[1:])
