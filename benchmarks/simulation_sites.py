"""The site model of `benchmarks.simulation`: a changing catalog, with its responses, site files and expected rows."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

import httpx
import yaml

HOST = "http://127.0.0.1:1"
"""Never connected to: the site is a mock transport."""
SHAPES = ("details", "lists", "api", "sitemap", "hook")
START_TIME = 1_800_000_000 // 86400 * 86400
MAX_TIME_SECONDS = 30
REVISIT_DAYS = 3
"""The `max` of `recrawl` for product pages."""
_CATEGORY_COUNT = 3
_WORDS = ("oak", "steel", "linen", "lamp", "chair", "kettle", "desk", "tall", "red", "wool", "glass", "rug", "vase")
_HOOK_SOURCE = """\
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
from {module} import format_name


def extract(page):
    for card in page.html.css(".card"):
        record = {{field: card.css_first("." + field).text() for field in {fields}}}
        yield "offers", record | {{"name": format_name(record["name"]), "price": int(record["price"])}}
"""


class Product(NamedTuple):
    name: str
    price: int
    brand: str
    category: int
    modified_day: int


@dataclass(frozen=True)
class Rules:
    has_brand: bool = False
    has_short_name: bool = False
    """`name` is only the first word. In the hook shape, this is an edit of the imported module alone."""
    has_exclusion: bool = False
    """`exclude` covers the last category, or the product pages whose number ends in 7."""


class SiteModel:
    def __init__(self, index, seed):
        self.shape = SHAPES[index % len(SHAPES)]
        self.name = f"{self.shape}_{index}"
        self._random = random = Random(f"site {index} {seed}")
        is_variant = index // len(SHAPES) % 2 == 1
        self.uses_cursor = self.shape == "api" and is_variant
        self.keeps_delisted_pages = self.shape == "details" and is_variant
        self.has_date_only_lastmod = self.shape == "sitemap" and is_variant
        self.has_product_pages = self.shape in ("details", "sitemap")
        self.tables = {"details": ("products", "offers"), "sitemap": ("products",)}.get(self.shape, ("offers",))
        self._size = random.randint(20, 40) if self.has_product_pages else random.randint(40, 90)
        self.page_size, self._churn = random.choice([6, 8, 10]), random.choice([0.01, 0.03, 0.06])
        self.rules, self.day = Rules(), 0
        self.products, self.delisted_products, self._last_number = {}, {}, 0
        self._add_products(self._size)

    def change_catalog(self):
        """Remove, reprice, recategorize and add products. Lists are newest first, so an addition shifts every page."""
        random = self._random
        for number, product in list(self.products.items()):
            if random.random() < self._churn and len(self.products) > self._size // 2:
                self.delisted_products[number] = self.products.pop(number)
            elif random.random() < 0.1:
                self.products[number] = product._replace(price=random.randrange(5, 500), modified_day=self.day)
            elif random.random() < 0.03:
                self.products[number] = product._replace(category=random.randrange(_CATEGORY_COUNT))
        self._add_products(sum(random.random() < self._churn for _ in range(self._size)))

    def _add_products(self, product_count):
        random = self._random
        for _ in range(product_count):
            self._last_number += 1
            name, brand = " ".join(random.sample(_WORDS, 3)), random.choice(_WORDS)
            category = random.randrange(_CATEGORY_COUNT)
            self.products[self._last_number] = Product(name, random.randrange(5, 500), brand, category, self.day)

    def toggle_rule(self, random):
        name = random.choice(["has_brand", "has_short_name", *["has_exclusion"] * (self.shape != "api")])
        self.rules = replace(self.rules, **{name: not getattr(self.rules, name)})
        return name

    def build_expected_rows(self, table, products):
        """Return the rows by key that the current rules give for `products`, without any crawl_assets code."""
        return {
            f"S{number}": {
                "sku": f"S{number}",
                "name": product.name.split()[0] if self.rules.has_short_name else product.name,
                "price": product.price,
                **({"brand": product.brand} if self.rules.has_brand else {}),
            }
            for number, product in products.items()
            if not self._is_excluded(table, number, product)
        }

    def _is_excluded(self, table, number, product):
        if self.has_product_pages:
            return self.rules.has_exclusion and table == "products" and number % 10 == 7
        return self.rules.has_exclusion and product.category == _CATEGORY_COUNT - 1

    def write_site_files(self, seeds_directory):
        seeds_directory.mkdir(exist_ok=True)
        files = {f"{self.name}.yaml": yaml.safe_dump(self._build_settings(), sort_keys=False)}
        if self.shape == "hook":
            module = f"_{self.name}_names"
            expression = "text.split()[0]" if self.rules.has_short_name else "text"
            files[f"{module}.py"] = f"def format_name(text):\n    return {expression}\n"
            files[f"{self.name}.py"] = _HOOK_SOURCE.format(module=module, fields=self._list_field_names())
        for name, text in files.items():
            (seeds_directory / name).write_text(text)

    def _list_field_names(self):
        return ["sku", "name", "price", *["brand"] * self.rules.has_brand]

    def _build_settings(self):
        fields = {
            name: {"json": name} if self.shape == "api" else {"css": f".{name}"} for name in self._list_field_names()
        }
        fields["price"]["type"] = "integer"
        if self.rules.has_short_name:
            fields["name"] |= {"json": "words[0]"} if self.shape == "api" else {"regex": r"^\w+"}
        products = {"match": "/item/", "expect": ".sku", "key": "sku", "fields": fields}
        if self.keeps_delisted_pages:
            products["remove_when"] = "unlinked"
        offers = {"match": "/list/", "expect": ".cards", "each": ".card", "key": "sku", "fields": fields}
        settings = {
            "urls": [f"{HOST}/"],
            "delay": 0,
            "max_time": f"{MAX_TIME_SECONDS}s",
            "follow": ["a.category", "a.next"],
        }
        if self.shape == "details":
            settings["follow"].append(".card a")
        elif self.shape == "api":
            next_page = {"json": "next", "set": "after"} if self.uses_cursor else {"count": "page"}
            settings |= {"urls": [HOST + self._get_api_path(0, [])], "follow": [{"match": "/api", **next_page}]}
            offers = {"match": "/api", "each": {"json": "items"}, "key": "sku", "fields": fields}
        elif self.shape == "sitemap":
            settings |= {"sitemaps": [f"{HOST}/sitemap.xml"], "follow": "none"}
        elif self.shape == "hook":
            offers = {"match": "/list/", "expect": ".cards", "key": "sku"}
        if self.has_product_pages:
            interval = f"{REVISIT_DAYS}d"
            settings["recrawl"] = {"max": "1d", "pages": [{"match": "/item/", "min": "2d", "max": interval}]}
        if self.rules.has_exclusion:
            settings["exclude"] = [r"/item/\d*7$" if self.has_product_pages else f"/list/{_CATEGORY_COUNT - 1}"]
        rules_by_table = {"products": products, "offers": offers}
        return settings | {"records": {table: rules_by_table[table] for table in self.tables}}

    def build_list_pages(self):
        """Return the content type and body of every list page, API page or sitemap, by path."""
        if self.shape == "api":
            return self._build_api_pages(list(reversed(self.products)))
        pages = {}
        for category in range(_CATEGORY_COUNT):
            numbers = [number for number in reversed(self.products) if self.products[number].category == category]
            if self.shape == "sitemap":
                entries = "".join(map(self._render_sitemap_entry, numbers))
                pages[f"/sitemap-{category}.xml"] = _render_sitemap("urlset", entries)
                continue
            for page, start in enumerate(range(0, len(numbers) or 1, self.page_size), 1):
                end = start + self.page_size
                cards = "".join(
                    f'<p class=card><a href="/item/{number}">View</a> {_render_fields(number, self.products[number])}'
                    for number in numbers[start:end]
                )
                next_link = f'<a class=next href="/list/{category}?page={page + 1}">More</a>' * (end < len(numbers))
                path = f"/list/{category}" + f"?page={page}" * (page > 1)
                pages[path] = _render_html(f"Category {category}", f"<div class=cards>{cards}</div>{next_link}")
        return pages

    def _get_api_path(self, start, numbers):
        if self.uses_cursor:
            return f"/api?after={numbers[start - 1]}" if start else "/api"
        return f"/api?page={start // self.page_size + 1}"

    def _build_api_pages(self, numbers):
        return {
            self._get_api_path(start, numbers): self._render_api_page(numbers[start:])
            for start in range(0, len(numbers), self.page_size)
        }

    def _render_api_page(self, remaining_numbers):
        numbers = remaining_numbers[: self.page_size]
        items = [_build_fields(number, self.products[number]) for number in numbers]
        items = [item | {"words": item["name"].split()} for item in items]
        cursor = numbers[-1] if len(remaining_numbers) > self.page_size else None
        return "application/json", json.dumps({"items": items, "next": cursor})

    def _render_sitemap_entry(self, number):
        modified_at = datetime.fromtimestamp(START_TIME + self.products[number].modified_day * 86400 + 3600, UTC)
        lastmod = (modified_at.date() if self.has_date_only_lastmod else modified_at).isoformat()
        return f"<url><loc>{HOST}/item/{number}</loc><lastmod>{lastmod}</lastmod></url>"

    def render_page(self, path):
        """Return the content type and body at a `path` that `build_list_pages` lacks, or None for a 404."""
        if path == "/":
            links = "".join(f'<a class=category href="/list/{n}">Category {n}</a> ' for n in range(_CATEGORY_COUNT))
            return _render_html("The shop", links * (self.shape != "sitemap"))
        if path == "/sitemap.xml":
            entries = (f"<sitemap><loc>{HOST}/sitemap-{n}.xml</loc></sitemap>" for n in range(_CATEGORY_COUNT))
            return _render_sitemap("sitemapindex", "".join(entries))
        if path.startswith("/item/"):
            number = int(path.removeprefix("/item/"))
            product = self.products.get(number) or (self.keeps_delisted_pages and self.delisted_products[number])
            return _render_html(product.name, _render_fields(number, product)) if product else None
        if path.startswith("/api?after="):
            cursor = int(path.removeprefix("/api?after="))
            return self._render_api_page([number for number in reversed(self.products) if number < cursor])
        return self._render_api_page([]) if path.startswith("/api") else None


def _build_fields(number, product):
    return {"sku": f"S{number}", "name": product.name, "price": product.price, "brand": product.brand}


def _render_fields(number, product):
    return " ".join(f"<span class={name}>{value}</span>" for name, value in _build_fields(number, product).items())


def _render_html(title, body):
    return "text/html; charset=utf-8", f"<title>{title}</title><h1>{title}</h1>{body}"


def _render_sitemap(root, entries):
    return "application/xml", f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


def build_response(status, content_type="text/html", text=""):
    return httpx.Response(status, headers={"content-type": content_type}, stream=httpx.ByteStream(text.encode()))
