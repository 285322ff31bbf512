"""Simulated shops for the health benchmark, with daily churn and injectable faults."""

import json
from dataclasses import dataclass
from random import Random

import httpx

HOST = "http://127.0.0.1:1"
"""Never connected to: the shop is a mock transport."""
_FIELDS = "price: {css: .price, type: number}, brand: .brand, discount: .discount"
SETTINGS = {
    "details": f"""
        recrawl: {{min: 1d, max: 10d}}
        follow: [a.shelf, a.next, .card a]
        records:
          products: {{match: /item/, key: sku, fields: {{sku: .sku, name: {{css: h1, required: true}}, {_FIELDS}}}}}
    """,
    "lists": f"""
        follow: [a.shelf, a.next]
        records:
          products: {{each: .card, key: sku, fields: {{sku: .sku, name: a, {_FIELDS}}}}}
    """,
    "api": """
        follow: [{count: page}]
        records:
          products:
            each: {json: items}
            key: sku
            fields: {sku: {json: sku}, name: {json: name}, price: {json: price}, discount: {json: discount}}
    """,
    "no rules": "recrawl: {min: 1d, max: 10d}",
}
SETTINGS["search"] = SETTINGS["api"]
_WORDS = [
    *("oak", "steel", "linen", "lamp", "chair", "kettle", "desk", "small", "tall"),
    *("red", "folding", "garden", "wool", "glass", "rug", "shelf", "clock", "vase"),
]
_NAVIGATION = '<a href="/">Home</a> ' + " ".join(
    f'<a href="http://127.0.0.2:1/{name}">{name}</a>' for name in ("delivery", "returns", "contact", "about", "jobs")
)
_BLOCK_PAGES = {
    "block page": "<title>Just a moment...</title><h1>Checking your browser</h1><p>Ray ID: {0:x}",
    # In a language that the challenge pattern does not cover.
    "foreign block page": "<title>Pääsy estetty</title><h1>Pääsy estetty</h1><p>Osoite {1}, tunnus {0:x}",
}


@dataclass(frozen=True)
class Fault:
    kind: str
    after_requests: int = 0
    """The number of requests that succeed before the fault starts."""
    path_prefix: str = ""


class SimulatedShop:
    def __init__(self, shape, size, seed):
        self.shape, self.random, self.size = shape, Random(f"{shape} {size} {seed}"), size
        self.churn = self.random.choice([0.005, 0.02, 0.08])
        self.per_page = 100 if size > 2000 else self.random.choice([10, 24])
        self.category_count = 1 if shape == "api" else max(1, min(size // 8, round(size**0.5 / 3)))
        self.products, self.unlisted_skus, self.last_sku = {}, set(), 0
        self.day = self.request_count = 0
        self.fault = None
        self.affected_urls = set()
        """The URLs that were served with the fault."""
        self._add_products(size)
        self._index_categories()

    @property
    def start_url(self):
        if self.shape == "search":  # One query per category, and a last one that never has a result.
            return f"{HOST}/search/{{0..{self.category_count}}}?page=1"
        return HOST + ("/api?page=1" if self.shape == "api" else "/")

    def advance_day(self):
        random, products = self.random, self.products
        self.day, self.request_count = self.day + 1, 0
        churn = self.churn * (3 if random.random() < 0.1 else 1)
        removed_skus = [sku for sku in products if random.random() < churn]
        if random.random() < 0.05:  # A product range is discontinued: adjacent items go together.
            first = random.randrange(len(products))
            removed_skus += list(products)[first : first + round(random.uniform(0, 0.03) * len(products)) + 1]
        for sku in removed_skus:
            # Half of the pages then return 200 with "no longer available", and the others 404.
            if len(products) > 3 and products.pop(sku, None) and random.random() < 0.5:
                self.unlisted_skus.add(sku)
        arrival_rate = churn + 0.2 * (random.random() < 0.03)  # A new supplier
        self._add_products(sum(random.random() < arrival_rate for _ in range(self.size)))
        for product in products.values():
            if random.random() < 0.1:
                product["price"] = self._generate_price()
            if random.random() < 0.3:
                product["discount"] = self._generate_discount()
        self._index_categories()

    def _generate_price(self):
        """Return None for an out-of-stock product."""
        return None if self.random.random() < 0.05 else self.random.randrange(5, 500)

    def _generate_discount(self):
        return f"{self.random.choice([10, 20, 30])}%" if self.random.random() < 0.2 else None

    def _add_products(self, product_count):
        random = self.random
        for _ in range(product_count):
            self.last_sku += 1
            self.products[self.last_sku] = {
                "sku": f"S{self.last_sku}",
                "name": " ".join(random.sample(_WORDS, 4)),
                "price": self._generate_price(),
                "brand": random.choice(_WORDS) if random.random() < 0.8 else None,
                "discount": self._generate_discount(),
                "shelf": random.randrange(self.category_count),
            }

    def _index_categories(self):
        self.skus_by_category = [[] for _ in range(self.category_count)]
        for sku in reversed(self.products):  # New products shift the others to later pages.
            self.skus_by_category[self.products[sku]["shelf"]].append(sku)

    def __call__(self, request):
        path = request.url.raw_path.decode()
        if path == "/robots.txt":
            return _build_response("", 404)
        self.request_count += 1
        rng, fault = Random(f"{self.day} {path}"), self.fault
        kind = (
            fault.kind
            if fault and self.request_count > fault.after_requests and path.startswith(fault.path_prefix)
            else None
        )
        is_repeated = HOST + path in self.affected_urls
        if kind:
            self.affected_urls.add(HOST + path)
        if kind == "failed list page":
            return _build_response("", 403)
        if kind in _BLOCK_PAGES:
            return _build_response(_BLOCK_PAGES[kind].format(rng.getrandbits(64), path))
        if rng.random() < 0.01 and HOST + path != self.start_url:
            return _build_response("", 403)
        base_path, _, page = path.partition("?page=")
        if base_path == "/":
            category_links = "".join(
                f'<a class=shelf href="/shelf/{n}">Shelf {n}</a> ' for n in range(self.category_count)
            )
            return self._render_html("The shop", category_links, kind)
        if base_path.startswith("/item/"):
            return self._render_item(int(base_path[6:]), kind)
        category = 0 if base_path == "/api" else int(base_path.rpartition("/")[2])
        skus = [] if kind == "emptied list" or category == self.category_count else self.skus_by_category[category]
        if self.shape == "search" and not skus and kind in ("emptied list", "empty search result"):
            return _build_response('{"total": 0}', content_type="application/json")
        if kind == "moved record" and self.category_count > 1:  # It arrives just after its new list was read.
            moved_sku = self.skus_by_category[-1][:1]
            skus = moved_sku * (base_path == "/shelf/0" and is_repeated) + [sku for sku in skus if sku not in moved_sku]
        end = int(page or 1) * self.per_page
        page_products = {sku: self.products[sku] for sku in skus[end - self.per_page : end]}
        if self.shape in ("api", "search"):
            text = json.dumps({"items": list(page_products.values())})
            renamed = {"renamed field": '"price"', "renamed key": '"sku"'}.get(kind)
            return _build_response(
                text.replace(renamed, '"other"') if renamed else text, content_type="application/json"
            )
        cards = "".join(
            f"<p class={'tile' if kind == 'renamed class, 2 cards in 5' and index % 5 < 2 else 'card'}>"
            f'<a href="/item/{n}">{p["name"]}</a> {_render_attributes(p)}</p>'
            for index, (n, p) in enumerate(page_products.items())
            if kind != "delisted product" or index < len(page_products) - 1
        )
        next_link = f'<a class=next href="{base_path}?page={int(page or 1) + 1}">More</a>' * (end < len(skus))
        return self._render_html(f"Shelf {base_path[7:]}", cards + next_link, kind)

    def _render_item(self, sku, kind):
        if product := self.products.get(sku):
            return self._render_html(product["name"], _render_attributes(product), kind)
        if sku in self.unlisted_skus:
            return self._render_html("Sorry", "This product is no longer available.", kind)
        return _build_response("", 404)

    def _render_html(self, title, body, kind):
        renamed = {"renamed field": "class=price", "renamed key": "class=sku", "renamed next link": "class=next"}
        body = body.replace(renamed[kind], "class=other") if kind in renamed else body
        heading = f"<h2>{title}</h2>" if kind == "failed expect" else f"<h1>{title}</h1>"
        return _build_response(f"<title>{title}</title><script>token={self.day}</script>{_NAVIGATION}{heading}{body}")


def _render_attributes(product):
    names = ("sku", "price", "brand", "discount")
    return " ".join(f"<span class={name}>{product[name]}</span>" for name in names if product[name])


def _build_response(text, status=200, content_type="text/html; charset=utf-8"):
    return httpx.Response(status, headers={"content-type": content_type}, stream=httpx.ByteStream(text.encode()))
