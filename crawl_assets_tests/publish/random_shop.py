"""A randomly mutating shop, a configurable site file, and a reference model of the expected tables.

The model uses the data behind each response, never the HTML, and shares no code with the product.
"""

from dataclasses import dataclass, field
from itertools import count

from crawl_assets_tests.web_server import MockResponse, build_redirect

CATEGORIES = ("a", "b", "c")
PER_PAGE = 3
HOOKS = """
def extract(page):
    if "/item/" in page.url and page.html.css_first("h1.name"):
        yield "lengths", {"path": len(page.url.split("/", 3)[3])}

def process(table, frame):
    return frame.assign(price=frame["price"] * 2) if table == "cards" else frame
"""


@dataclass
class PageSnapshot:
    kind: str
    """home, list, item, block, error, gone, moved or detour"""
    links: list = field(default_factory=list)
    next: str | None = None
    data: dict = field(default_factory=dict)


class RandomShop:
    def __init__(self, random):
        self.random, self.snapshots, self._numbers = random, [], count(1)
        self.items, self.categories, self.faults, self.moved = {}, {category: [] for category in CATEGORIES}, {}, set()
        self.with_cursors = random.random() < 0.5
        self.ever_absent = set()
        """Items that the crawler may legitimately have reported as removed."""
        for _ in range(10):
            self.add_item()

    def add_item(self):
        number = next(self._numbers)
        self.items[number] = {"price": 1, "colour": self.random.choice(["red", None])}
        self._list_item(number)

    def _list_item(self, number):
        name = self.random.choice(CATEGORIES)
        self.categories[name].insert(self.random.randint(0, len(self.categories[name])), number)
        if name == "c":  # The site file may exclude it.
            self.ever_absent.add(number)

    def _unlist_item(self, number):
        self.categories = {name: [n for n in category if n != number] for name, category in self.categories.items()}

    def mutate(self):
        random = self.random
        number = random.choice(list(self.items))
        action = random.choice(["add", "edit", "edit", "move", "move", "delist", "delete", "rename", "fault", "fault"])
        if action == "add" or len(self.items) < 4:
            self.add_item()
        elif action == "edit":
            self.items[number]["price"] = 3 - self.items[number]["price"]  # A, B, A
        elif action == "rename":
            self.moved.add(number)
        elif action == "fault":
            lists = [self._get_list_path(name, start) for name in CATEGORIES for start in self._get_page_offsets(name)]
            path = random.choice([self.get_item_path(number), random.choice(lists)])
            self.faults[path] = random.choices(["block", 403, 500, "detour"], [6, 4, 1, 2])[0]
        else:
            self._unlist_item(number)
            if action == "move":
                self._list_item(number)
                return
            self.ever_absent.add(number)
            if action == "delete":
                del self.items[number]

    def get_item_path(self, number):
        return f"/item/{number}" + "-new" * (number in self.moved)

    def _get_page_offsets(self, name):
        return range(0, len(self.categories[name]) or 1, PER_PAGE)

    def _get_list_path(self, name, start):
        cursor = self.categories[name][start] if self.with_cursors and start else start
        return f"/list/{name}" + f"?at={cursor}" * bool(start)

    def __call__(self, request):
        snapshot, response = self._build_response(request.path)
        self.snapshots.append(snapshot)
        response.headers["X-Answer"] = len(self.snapshots) - 1
        return response

    def _build_response(self, path):
        if fault := self.faults.get(path):
            if fault == "block":
                return PageSnapshot("block"), MockResponse("<title>Wait</title><p>One moment")
            return (
                (PageSnapshot("detour"), build_redirect("/"))
                if fault == "detour"
                else (PageSnapshot("error"), MockResponse(status=fault))
            )
        if path == "/":
            links = [f"/list/{name}" for name in CATEGORIES]
            return PageSnapshot("home", links), MockResponse(
                "".join(f'<a class=shelf href="{link}">shelf</a>' for link in links)
            )
        for name, category in self.categories.items():
            for start in self._get_page_offsets(name):
                if path == self._get_list_path(name, start):
                    return self._render_list(name, category, start)
        for number, item in self.items.items():
            if path == self.get_item_path(number):
                color = f"<i>{item['colour']}</i>" * bool(item["colour"])
                token = f"<script>{len(self.snapshots) % 2}</script>"
                html = f"<h1 class=name>{number}</h1><b>{item['price']}</b>{color}{token}"
                return PageSnapshot("item", data={"number": number, **item}), MockResponse(html)
            if path == f"/item/{number}":
                return PageSnapshot("moved", [self.get_item_path(number)]), build_redirect(
                    self.get_item_path(number), 301
                )
        return PageSnapshot("gone"), MockResponse(status=404)

    def _render_list(self, name, category, start):
        cards = {number: self.items[number]["price"] for number in category[start : start + PER_PAGE]}
        next_path = self._get_list_path(name, start + PER_PAGE) if start + PER_PAGE < len(category) else None
        html = f"<h1 class=shelf>{name}</h1>" + f'<a class=next href="{next_path}">more</a>' * bool(next_path)
        html += "".join(
            f'<p class=card><a href="{self.get_item_path(n)}">{n}</a><b>{price}</b></p>' for n, price in cards.items()
        )
        return PageSnapshot(
            "list", list(map(self.get_item_path, cards)), next_path, {"shelf": name, "cards": cards}
        ), MockResponse(html)


@dataclass
class SiteFile:
    color: bool = False
    expect: bool = True
    hooks: bool = False
    delist: bool = False
    exclude_category_c: bool = False
    exclude_item_7: bool = False

    def write(self, workspace, url):
        exclude = ["/list/c"] * self.exclude_category_c + ["/item/7"] * self.exclude_item_7
        workspace.write_site(
            url + "/",
            f"""
            exclude: {exclude}
            follow:
              - a.shelf
              - a.next
              - {{each: .card, css: a, carry: {{shelf: {{css: h1, from: page}}}}}}
            records:
              cards:
                match: /list/
                expect: h1.shelf
                each: .card
                key: number
                fields: {{number: {{css: a, type: integer}}, price: {{css: b, type: integer}}}}
              ever:
                match: /list/
                keep: forever
                each: .card
                key: number
                fields: {{number: {{css: a, type: integer}}}}
              items:
                match: /item/
                key: number
                {"expect: h1.name" * self.expect}
                {"remove_when: unlinked" * self.delist}
                fields:
                  number: {{css: h1, type: integer}}
                  price: {{css: b, type: integer}}
                  shelf: {{carried: shelf}}
                  {"colour: i" * self.color}
            """,
        )
        if self.hooks:
            workspace.write_file("site.py", HOOKS)
        else:
            (workspace.project.seeds_directory / "site.py").unlink(missing_ok=True)

    def is_excluded(self, path):
        return (self.exclude_category_c and path.startswith("/list/c")) or (
            self.exclude_item_7 and path.startswith("/item/7")
        )


class ReferenceModel:
    """The expected crawl state, given the logged responses and the current site file."""

    def __init__(self, snapshots, rules):
        self.rules, self.last_valid, self.gone, self.moved, self.last_kind = rules, {}, set(), {}, {}
        for path, snapshot in snapshots:
            self.last_kind[path] = snapshot.kind
            if snapshot.kind == "error" or (snapshot.kind == "block" and (rules.expect or "/list/" in path)):
                continue
            self.gone.discard(path)
            self.moved.pop(path, None)
            if snapshot.kind == "gone":
                self.gone.add(path)
            elif snapshot.kind == "moved":
                self.moved[path] = snapshot.links[0]
            elif snapshot.kind != "detour":
                self.last_valid[path] = snapshot
        self.possibly_live = {
            path
            for path in self.last_valid.keys() - self.gone
            if not rules.is_excluded(path) and self.moved.get(path) not in (*self.last_valid, *self.gone)
        }
        self.categories_by_path = {}
        """For each linked page, the categories whose pages link to it."""
        self._follow_links("/", None)

    def _follow_links(self, path, category):
        if self.rules.is_excluded(path) or category in self.categories_by_path.setdefault(path, set()):
            return
        self.categories_by_path[path].add(category)
        if path in self.moved:
            self._follow_links(self.moved[path], category)
        if path in self.possibly_live:
            snapshot = self.last_valid[path]
            for link in filter(None, (*snapshot.links, snapshot.next)):
                self._follow_links(link, snapshot.data.get("shelf"))

    def build_expected_tables(self, live):
        """Return the expected (record, page path) by table and key."""
        rules, tables = self.rules, {"cards": {}, "items": {}} | ({"lengths": {}} if self.rules.hooks else {})
        # A linked page wins, and then the one that sorts first.
        for path in sorted(live, key=lambda path: (path not in self.categories_by_path, path), reverse=True):
            snapshot = self.last_valid.get(path, PageSnapshot("block"))
            for number, price in snapshot.data.get("cards", {}).items():
                tables["cards"][number] = {"number": number, "price": price * (1 + rules.hooks)}, path
            if snapshot.kind == "item":
                if path in self.categories_by_path or not rules.delist:
                    names = ["number", "price", *["colour"] * rules.color]
                    tables["items"][snapshot.data["number"]] = {name: snapshot.data[name] for name in names}, path
                if rules.hooks:
                    tables["lengths"][path] = {"path": len(path) - 1}, path
        return tables
