"""Times the commands that work on many sites, on projects of 50 and 500: python benchmarks/commands.py [SITES...]

One shop of 3 list pages and 60 product pages is crawled, and its data is copied to the other sites. Each site extends
one base file with hooks, and has a hook file of its own.
"""

import os
import shutil
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import CRAWL_COMMAND, measure_command

_LIST_PAGE_COUNT, _PRODUCTS_PER_PAGE = 3, 20
_BASE_FILE = """
urls: ['{url}/list/1']
delay: 0
follow: [.card a, a.next]
records:
  products:
    match: /product/
    fields:
      name: h1
      price: {{css: .price, type: number}}
      added: {{css: time, type: date}}
      brand: {{value: '${{vars.brand}}'}}
"""
_BASE_HOOKS = """
def extract(page):
    for row in page.html.css("tr.size"):
        yield "sizes", {"size": row.text()}
"""
_SITE_HOOKS = """
def process(table, frame):
    frame["source"] = "benchmark"
    return frame
"""
_NAVIGATION = "".join(f'<li><a href="/category/{n}">Category {n}</a><p>{"Some text. " * 15}' for n in range(150))
_COMMANDS = [
    ["test", "--update"],
    ["test"],
    ["sql", "SELECT site, count(*), avg(price) FROM products GROUP BY site"],
    ["export", "*", "products"],
    ["rename", "shop-0", "renamed"],
]


class _ShopHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        kind, _, number = self.path.strip("/").partition("/")
        if kind == "list":
            first = int(number) * _PRODUCTS_PER_PAGE
            content = "".join(
                f'<div class=card><a href="/product/{n}">Tea</a></div>'
                for n in range(first, first + _PRODUCTS_PER_PAGE)
            )
            content += f'<a class=next href="/list/{int(number) + 1}">Next</a>' * (int(number) < _LIST_PAGE_COUNT)
        elif kind == "product":
            content = f"<h1>Tea {number}</h1><p class=price>{number}.50</p><time>3 March 2026</time>"
            content += "<table><tr class=size><td>100 g<tr class=size><td>250 g</table>"
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        return self.wfile.write(f"<!doctype html><ul>{_NAVIGATION}</ul>{content}".encode())

    def log_message(self, *_):
        pass


def write_site_files(directory, name):
    (directory / f"seeds/{name}.yaml").write_text("extends: _shop.yaml\nvars: {brand: Acme}\n")
    (directory / f"seeds/{name}.py").write_text(_SITE_HOOKS)


def crawl_first_site(directory):
    (directory / "seeds").mkdir(parents=True)
    (directory / "seeds/_shop.py").write_text(_BASE_HOOKS)
    write_site_files(directory, "shop-0")
    with ThreadingHTTPServer(("127.0.0.1", 0), _ShopHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (directory / "seeds/_shop.yaml").write_text(_BASE_FILE.format(url=f"http://127.0.0.1:{server.server_port}"))
        measure_command([*CRAWL_COMMAND, "run"], directory)
        server.shutdown()


def copy_project(template, directory, site_count):
    shutil.copytree(template, directory)
    for name in (f"shop-{number}" for number in range(1, site_count)):
        write_site_files(directory, name)
        shutil.copytree(directory / "crawlbase/shop-0", directory / "crawlbase" / name, copy_function=os.link)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        crawl_first_site(root / "template")
        print("| command | sites | seconds | CPU seconds |\n|---|---|---|---|")
        for site_count in map(int, sys.argv[1:] or (50, 500)):
            copy_project(root / "template", directory := root / str(site_count), site_count)
            for arguments in _COMMANDS:
                usage = measure_command([*CRAWL_COMMAND, *arguments], directory)
                label = " ".join(arguments if arguments[0] in ("test", "export") else arguments[:1])
                print(f"| `crawl {label}` | {site_count} | {usage.seconds:.1f} | {usage.cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
