"""A web of several hosts, crawled twice: as the sharded site `site`, and as the unsharded site `reference`."""

from collections import Counter
from itertools import count

from crawl_assets.core.shards import get_shard_number

RULES = """
records:
  items: {each: .item, key: id, fields: {id: {attr: id}, price: {css: b, type: integer}, origin: {carried: origin}}}
"""
_COMPARED_COLUMNS = {
    "items": ("id", "price", "origin", "url"),
    "urls": ("url", "state", "reason", "depth", "live", "redirects_to", "inlink_count"),
    "pages": ("url", "text"),
    "links": ("source", "url", "verdict"),
}


class ShardedWeb:
    """`hosts[0]` is in the first of three shards, and so on. Pages are addressed as `a/path`, `b/path` and `c/path`."""

    def __init__(self, workspace, serve_site):
        self.workspace = workspace
        addresses = {}
        for address in (f"127.0.0.{number}" for number in count(2)):
            addresses.setdefault(get_shard_number(f"http://{address}/", 3), address)
            if len(addresses) == 3:
                break
        self.hosts = {name: serve_site(address=addresses[number]) for number, name in enumerate("abc", 1)}

    def get_url(self, page):
        return self.hosts[page[0]].url + page[1:]

    def set_response(self, page, response):
        self.hosts[page[0]].pages[page[1:]] = response

    def set_page(self, page, *links, items=None, markup=""):
        items = {page: 1} if items is None else items
        self.set_response(
            page,
            f"<title>{page}</title>{markup}"
            + "".join(f'<p class="item" id="{key}"><b>{price}</b></p>' for key, price in items.items())
            + "".join(f'<a href="{self.get_url(link)}">link</a>' for link in links),
        )

    def write_sites(self, settings=RULES, *, shards=3, seeds=("a/",)):
        # A link may lead to a loopback address only on a listed host.
        for name in self.hosts:
            self.hosts[name].pages.setdefault("/listed", "listed")
        seeds = [*seeds, *(f"{name}/listed" for name in self.hosts)]
        urls = [{"url": self.get_url(seed), "metadata": {"origin": seed}} for seed in seeds]
        for name, shard_count in (("site", shards), ("reference", 1)):
            self.workspace.write_file(f"{name}.yaml", f"urls: {urls}\nshards: {shard_count}\n{settings}")

    def crawl(self, site="site", **options):
        """Return the report, and count the requests for each page in `request_counts`."""
        for host in self.hosts.values():
            host.log.clear()
        report = self.workspace.run_shards(site, **options)
        self.request_counts = Counter(name + path for name, host in self.hosts.items() for path in host.paths)
        return report

    def read_rows(self, table, site="site"):
        rows = [tuple(row[name] for name in _COMPARED_COLUMNS[table]) for row in self.workspace.read_table(table, site)]
        return rows if table == "items" else sorted(rows, key=str)

    def read_changes(self, site="site"):
        columns = ("table", "key", "change", "cause", "before", "after")
        return sorted((tuple(map(row.get, columns)) for row in self.workspace.read_table("changes", site)), key=str)

    def crawl_and_compare(self, **options):
        self.crawl("reference", **options)
        reference_counts = self.request_counts
        report = self.crawl(**options)
        assert self.request_counts == reference_counts
        for table in _COMPARED_COLUMNS.keys() & {"urls", "pages", "links", *report.tables}:
            assert self.read_rows(table) == self.read_rows(table, "reference")
        assert self.read_changes() == self.read_changes("reference")
        return report
