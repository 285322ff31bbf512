"""A small shop for the storage tests, and the invariants of its tables after any run."""

import json

from crawl_assets_tests.web_server import MockResponse, build_page

RULES = """
records:
  items:
    match: /item/
    key: sku
    fields: {sku: h1, price: {css: .price, type: number}}
"""


class InventorySite:
    def __init__(self, serve_site, items=6, delay=0):
        self.prices = {str(number): 10.0 + number for number in range(items)}
        self.delay = delay
        self.server = serve_site({"*": self._build_page})
        self.url = self.server.url + "/"

    def _build_page(self, request):
        sku = request.path.removeprefix("/item/")
        if request.path == "/":
            return build_page(*(f"/item/{sku}" for sku in self.prices))
        if sku not in self.prices:
            return 404
        page = f"<title>{sku}</title><h1>{sku}</h1><p class=price>{self.prices[sku]}</p>"
        return MockResponse(page, headers={"ETag": f'"{self.prices[sku]}"'}, delay=self.delay)

    def change_inventory(self):
        """Update one item, remove one and add one."""
        first, second, *_ = self.prices
        del self.prices[first]
        self.prices[second] += 1
        self.prices[str(max(map(int, self.prices)) + 1)] = 5.0


def read_prices(workspace, site="site"):
    return {row["sku"]: row["price"] for row in workspace.read_table("items", site)}


def replay_journal_prices(workspace, site="site"):
    """Replay the journal. Fail on a duplicate change, or on one whose predecessor is missing."""
    records, changes = {}, workspace.read_table("changes", site)
    assert [change["id"] for change in changes] == sorted({change["id"] for change in changes})
    for change in changes:
        assert records.pop(change["key"], None) == change["before"] != change["after"]
        if change["after"]:
            records[change["key"]] = change["after"]
    return {key: json.loads(record)["price"] for key, record in records.items()}
