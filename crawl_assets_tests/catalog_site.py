"""A mock site whose start page links to one page per product, and helpers to inspect published changes."""

import json

from crawl_assets_tests.web_server import build_page


class CatalogSite:
    RULES = """
records:
  products:
    match: /p/
    fields:
      name: {css: .name, required: true}
      price: {css: .price, type: number}
"""

    def __init__(self, site, size):
        self.site, self.url, self.pages, self.numbers = site, site.url, site.pages, range(size)
        self.set_links(*self.numbers)
        for number in self.numbers:
            self.set_product(number, 10 + number)

    def set_links(self, *numbers):
        self.pages["/"] = build_page(*(f"/p/{number}" for number in numbers))

    def set_product(self, number, price):
        self.pages[f"/p/{number}"] = f"<h1 class=name>Product {number}</h1><b class=price>{price}</b><i>red</i>"

    def replace(self, old, new, numbers=None):
        for number in self.numbers if numbers is None else numbers:
            self.pages[f"/p/{number}"] = self.pages[f"/p/{number}"].replace(old, new)


def crawl_catalog(workspace, serve_site, size=10, settings=CatalogSite.RULES):
    """Serve a `CatalogSite` with `size` products, and run its first crawl."""
    catalog = CatalogSite(serve_site(), size)
    workspace.write_site(catalog.url + "/", settings)
    assert workspace.run_site().is_published
    return catalog


def render_cards(*names, suffix=""):
    return "<h1>List</h1>" + "".join(f"<p class=card><b>{name}</b><i>{name}!</i></p>" for name in names) + suffix


def get_changes(workspace, start=0):
    """Return (change, key or path, cause) for each journal row from index `start`."""
    return [
        (row["change"], row["key"].rpartition(":")[2].lstrip("0123456789") or row["key"], row["cause"])
        for row in workspace.read_table("changes")[start:]
    ]


def get_delivered_changes(receiver):
    return [change for request in receiver.log for change in json.loads(request.body)["changes"]]
