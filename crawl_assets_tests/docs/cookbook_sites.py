"""Mock sites for the cookbook recipes. Tests mutate their attributes between crawls."""

import itertools
import json
import re
import zlib
from urllib.parse import parse_qs, parse_qsl, urlsplit

from crawl_assets_tests.web_server import MockResponse


def build_response_with_etag(html):
    return MockResponse(html, headers={"ETag": f'"{zlib.crc32(html.encode())}"'})


def get_page_items(items, number, *, repeats_last):
    """Return page `number` of `items`, with a page size of 2."""
    if repeats_last:
        number = min(number, (len(items) + 1) // 2)
    return items[2 * number - 2 : 2 * number]


class CoursesSite:
    def __init__(self):
        self.subjects = {"C1": "Maths", "C2": "Physics", "C3": "Maths", "C4": "Art", "C5": "Art"}
        self.repeats_last = False

    def __call__(self, request):
        url_parts = urlsplit(request.path)
        if url_parts.path == "/courses":
            number = int(parse_qs(url_parts.query).get("page", [1])[0])
            cards = "".join(
                f'<li class=course><a href="/course/{code}">More</a><i class=subject>{subject}</i>'
                for code, subject in get_page_items(list(self.subjects.items()), number, repeats_last=self.repeats_last)
            )
            next_link = f'<a class=next href="?page={number + 1}">Next</a>' * (2 * number < len(self.subjects))
            return build_response_with_etag(f"<a href=/about>About</a><p>Page {number}<ul>{cards}</ul>{next_link}")
        title, credits, fee = {"/course/C1": ("Algebra", 5, "$1,299")}.get(request.path, ("Optics", 10, "$850"))
        details = f"<dt>Term<dd>Spring<dt>Credits<dd>{credits} ECTS<dt>Fee<dd class=fee>{fee}"
        return build_response_with_etag(f"<h1>{title}</h1><dl>{details}</dl>")


class StoresSite:
    def __init__(self):
        self.stores = {
            "/stores/1": ("Mitte", "Berlin", "52.520", ["Mo-Fr 09:00-18:00", "Sa 10:00-14:00"]),
            "/stores/2": ("Altona", "Hamburg", 53.551, "Mo-Fr 09:00-18:00"),
        }

    def __call__(self, request):
        if request.path == "/sitemap.xml":
            urls = (f"<url><loc>http://{request.headers['Host']}{path}</loc></url>" for path in [*self.stores, "/blog"])
            xml = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{"".join(urls)}</urlset>'
            return MockResponse(xml, type="application/xml")
        if request.path not in self.stores:
            return 404
        name, city, latitude, hours = self.stores[request.path]
        store = {"@type": "Store", "name": name, "address": {"addressLocality": city}, "geo": {"latitude": latitude}}
        data = json.dumps({"@context": "https://schema.org", "@graph": [store | {"openingHours": hours}]})
        return f"<script type=application/ld+json>{data}</script><a href=/stores/map>Map</a>"


class PermitsSite:
    def __init__(self):
        self.ids, self.repeats_last = [1, 2, 3, 4, 5], False

    def __call__(self, request):
        is_form = "form" in request.headers["Content-Type"]
        parameters = {name: values[0] for name, values in parse_qs(request.body.decode()).items()} if is_form else None
        parameters = parameters or json.loads(request.body)
        ids = (
            get_page_items(self.ids, int(parameters["page"]), repeats_last=self.repeats_last)
            if parameters["status"] == "open"
            else []
        )
        results = [{"id": n, "site": {"address": f"{n} Elm St"}, "filed": f"03/0{n}/2024"} for n in ids]
        return {"page": parameters["page"], "results": results}


class JobsSite:
    """Cursors are single-use."""

    def __init__(self):
        self.titles = {1: "Baker", 2: "Welder", 3: "Nurse", 4: "Pilot", 5: "Judge"}
        self.failing_page, self.stale_cursor_count = None, 0
        self._cursors, self._cursor_counter = {None: 1}, itertools.count()

    def __call__(self, request):
        after = json.loads(request.body).get("variables", {}).get("after")
        number = self._cursors.pop(after, None) if after else 1
        self.stale_cursor_count += number is None
        if number in (None, self.failing_page):
            return {"errors": [{"message": "try again"}], "data": None}
        self._cursors[cursor := f"cursor-{next(self._cursor_counter)}"] = number + 1
        nodes = [
            {"id": f"J{n}", "title": title, "postedAt": f"2024-05-0{n}T10:00:00+02:00"}
            for n, title in get_page_items(list(self.titles.items()), number, repeats_last=False)
        ]
        page_info = {"endCursor": cursor, "hasNextPage": 2 * number < len(self.titles)}
        return {"data": {"jobs": {"nodes": nodes, "pageInfo": page_info}}}


class VariantsSite:
    def __init__(self):
        self.variants = [
            {"sku": "CUP-L", "price": "12.50", "available": True},
            {"sku": "CUP-S", "price": "9.50", "available": False},
        ]

    def __call__(self, request):
        cup = {"handle": "cup", "title": "Cup", "body_html": "<p>A <b>fine</b> cup</p>", "variants": self.variants}
        return {"currency": "EUR", "products": [cup]}


class FlatsSite:
    def __init__(self):
        self.blocked = False

    def __call__(self, request):
        flats = [
            {"id": 7, "rent": "1.250 €", "listed": "3. März 2024"},
            {"id": 8, "rent": "980,50 €", "listed": "1.4.2024"},
        ]
        data = json.dumps({"props": {"pageProps": {"flats": flats}}})
        script = f'<script id="__NEXT_DATA__" type="application/json">{data}</script>'
        return "<h1>Are you human?</h1>" if self.blocked else f"<h1>Berlin</h1><div id=__next></div>{script}"


class MeetingsSite:
    def __init__(self):
        self.cells = [
            "<td>Parks<td>January 9, 2024<td>6:30 p.m.<td><a class=agenda href=agendas/1.pdf>Agenda</a>",
            "<td>Parks<td>July 9, 2024<td>6:30 p.m.<td>",
        ]

    def __call__(self, request):
        return "<table id=meetings><thead><tr><th>Body<th>Day<tbody>" + "".join(f"<tr>{row}" for row in self.cells)


class ManualSite:
    def __call__(self, request):
        content = {
            "/docs/": "<h1>Manual</h1><p>Start with <a href=setup>Setup</a>.",
            "/docs/setup": "<h1>Setup</h1><ul><li>Run <code>make</code>.<li>Read the <b>log</b>.</ul>",
        }
        return (
            f"<nav><a href=/blog>Blog</a></nav><main>{content[request.path]}</main>" if request.path in content else 404
        )


class DealersSite:
    def __init__(self):
        self.regions = {1: "North", 2: "South"}

    def __call__(self, request):
        if request.method == "GET":
            return {"dealers": [{"id": number, "region": region} for number, region in self.regions.items()]}
        number = json.loads(request.body)["dealerId"]
        return {"id": number, "contact": {"phone": f"555-010{number}"}} if number in self.regions else 404


class RatesSite:
    def __call__(self, request):
        return build_response_with_etag("""<table class=rates><caption>Summer 2024</caption>
            <tr><th rowspan=2>Hotel<th rowspan=2>Room<th colspan=2>Price<tr><th>Weekday<th>Weekend
            <tr><td rowspan=2><a href=/hotels/anchor>Anchor</a><td>Single<td>$80<td>$95
            <tr><td>Double<td colspan=2>$120</table>""")


class StationsSite:
    def __call__(self, request):
        if request.path == "/data":
            return build_response_with_etag("<a class=download href=/files/2024-06.csv>CSV</a>")
        rows = "Messstationen, Juni 2024\r\n\r\nNr;Ort;Höhe (m)\r\n007;Köln;53,5\r\n012;Görlitz;1.238,0\r\n"
        return MockResponse(rows.encode("cp1252"), type="text/csv")


class FaresSite:
    def __call__(self, request):
        query = dict(parse_qsl(urlsplit(request.path).query))
        price = 10 * len(query["route"]) + 50 * (query["class"] == "cabin")
        return query | {"price": price} if re.fullmatch(r"\d{8}", query["day"]) else 400


class StockSite:
    def __init__(self):
        self._tokens, self._token_counter = {}, itertools.count()

    def __call__(self, request):
        store = request.headers["X-Store"]
        if request.path == "/drill":
            self._tokens[store] = f"token-{next(self._token_counter)}"
            return f"<meta name=csrf-token content={self._tokens[store]}><h1>{store}</h1>"
        return {"count": 3 * (store == "north")} if request.headers["X-CSRF-Token"] == self._tokens[store] else 403


class RecipesSite:
    HTML = """<input id=q><button class=more>More</button><script>
        let page = 0;
        document.querySelector('.more').onclick = async ({target}) => {
            const body = JSON.stringify({q: q.value, page: page++});
            target.hidden = (await (await fetch('/api/search', {method: 'POST', body})).json()).isLast;
        };
    </script>"""

    def __call__(self, request):
        if request.path == "/search":
            return self.HTML
        query = json.loads(request.body)
        name = f"{query['q']} {['cake', 'eggs'][query['page']]}"
        return {"results": [{"id": query["page"] + 1, "name": name}], "isLast": query["page"] == 1}


class TendersSite:
    """It is its own proxy, and so receives absolute URLs."""

    def __call__(self, request):
        return "<li><b>Bridge repair</b>" if re.fullmatch("http://.*/tenders", request.path) else 404


class BranchesSite:
    def __call__(self, request):
        if request.path == "/branches":
            return "<script>addPin(1, 'Coast'); addPin(2, 'Hills')</script>"
        return f"<h1>{'Branch' if request.headers['Accept-Language'] == 'en' else 'Filiale'} {request.path[-1]}</h1>"


class TimetableSite:
    def __init__(self):
        self.second_week = "<tr><th>2024-06-10<td>09:00<td>spinning"

    def __call__(self, request):
        first_week = "<tr><th>2024-06-03<td>09:00<td>morning yoga<tr><td>18:00<td>BOXING"
        rows = first_week if request.path == "/week/1" else self.second_week
        return build_response_with_etag(f"""<table>{rows}</table><button onclick="goTo('/week/2')">Later</button>""")


SITES = {
    site.__name__.removesuffix("Site").lower(): site
    for site in (
        CoursesSite,
        StoresSite,
        PermitsSite,
        JobsSite,
        VariantsSite,
        FlatsSite,
        MeetingsSite,
        RatesSite,
        StationsSite,
        ManualSite,
        DealersSite,
        FaresSite,
        StockSite,
        RecipesSite,
        TendersSite,
        BranchesSite,
        TimetableSite,
    )
}
PROJECT_FILE_STEMS = ("_platform", "alder", "birch", "cedar")
