import re
import time
import uuid
from datetime import date, timedelta
from urllib.parse import quote

import pytest

from crawl_assets_tests.web_server import MockResponse, build_page

RELATIVE_LINKS = ("about/", "shop/", "news/list.html", "0/", "contact.html")


def get_trap_details(workspace):
    return {url["detail"] for url in workspace.read_table("urls") if url["reason"] == "trap"}


@pytest.mark.parametrize(
    "page",
    [
        lambda request: build_page(*RELATIVE_LINKS),
        lambda request: build_page(
            *RELATIVE_LINKS, request.path, text=f"Nothing at {request.path}, {time.time()} {uuid.uuid4()}"
        ),
        lambda request: build_page(f"{request.path}/a", f"{request.path}/b", f"{request.path}/c", text=request.path),
        lambda request: build_page(*(f"{request.path}{'&' if '?' in request.path else '?'}{key}=1" for key in "abc")),
        lambda request: build_page("../x/y/", "../z/y/"),
    ],
    ids=["same", "echo", "absolute", "query", "sideways"],
)
def test_catch_all_route_is_detected_within_48_requests(workspace, serve_site, page):
    real = {f"/real/{index}": build_page(f"/real/{index + 1}", text=f"real {index}") for index in range(20)} | {
        "/real/20": "end"
    }
    site = serve_site({"/": build_page("/real/0", "/missing/"), **real, "*": page})
    workspace.write_site(site.url, "max_pages: 500")
    workspace.run_site()
    assert set(real) <= set(workspace.read_pages())
    assert len(site.paths) - len(real) < 48
    assert get_trap_details(workspace) == {"catch-all route: every path here returns a similar page with deeper links"}
    known = set(site.paths)
    workspace.run_site(refetch=True)
    assert set(site.paths) == known


def test_mirrors_and_near_duplicates_are_not_traps(workspace, serve_site):
    home = build_page("index.html", "index.html?lang=en", "/mirror/", "/tree/", "/same/", "a.html", "/item/1990")
    pages = {f"{top}{name}": home for top in ("/", "/mirror/") for name in ("", "index.html", "index.html?lang=en")}
    pages |= {"/a.html": "a", "/mirror/a.html": "a"}
    for depth in range(7):
        pages["/same/" + "sub/" * depth] = build_page("sub/", "item")
        pages["/same/" + "sub/" * depth + "item"] = f"item {depth}"
    for number in range(1, 64):
        pages["/tree/" + "".join(("left/", "right/")[int(bit)] for bit in f"{number:b}"[1:])] = build_page(
            "left/", "right/"
        )
    pages |= {f"/item/{index}": build_page(f"/item/{index + 1}", text=f"Item {index}") for index in range(1990, 2100)}
    workspace.write_site(serve_site(pages).url)
    workspace.run_site()
    assert set(workspace.read_pages()) == set(pages)
    assert get_trap_details(workspace) == set()


def test_year_calendar_is_bounded_and_starves_no_page(workspace, serve_site):
    def serve_year(request):
        number = int(request.path.partition("=")[2])
        return build_page(f"/calendar?year={number + 1}", f"/calendar?year={number - 1}", text=f"No events in {number}")

    site = serve_site(
        {"/": build_page("/calendar?year=2026", "/a"), "/a": build_page("/b"), "/b": build_page(), "*": serve_year}
    )
    workspace.write_site(site.url, "records: {titles: {match: 'year=20[3-9]', fields: {title: title}}}")
    workspace.run_site()
    assert site.paths.index("/b") < 10
    assert len(site.paths) < 120
    assert all("the calendar has no content within 25 years" in detail for detail in get_trap_details(workspace))
    assert len(get_trap_details(workspace)) == 2


def test_multi_view_calendar_is_bounded_and_events_are_found(workspace, serve_site):
    def serve_view(request):
        year, month, day = [*map(int, re.findall(r"\d+", request.path)), None, None][:3]
        if day:
            today = date(year, month, day)
            adjacent_links = [f"/cal/{today + timedelta(step):%Y/%m}/15" for step in (-30, 30)]
            return build_page(*adjacent_links, f"/cal/{year}/{month:02}", text=f"{today:%d %B %Y}: nothing")
        if month:
            event = ["/event"] if (year, month) == (2033, 5) else []
            return build_page(
                f"/cal/{year}/{month:02}/15", f"/cal/{year}", *event, text=f"{date(year, month, 1):%B %Y} {event}"
            )
        months = (f"/cal/{year}/{month:02}" for month in (5, 6))
        return build_page(*months, f"/cal/{year - 1}", f"/cal/{year + 1}", text=f"Year {year}")

    workspace.write_site(
        serve_site({"/": build_page("/cal/2026/06"), "/event": "event", "*": serve_view}).url,
        "concurrency: 8\nmax_pages: 1000",
    )
    report = workspace.run_site()
    assert "/event" in workspace.read_pages()
    assert report.stats.page_count < 600
    assert get_trap_details(workspace)


def test_dated_archive_is_not_calendar_trap(workspace, serve_site):
    days = [date(2024, 1, 1) - timedelta(20 * step) for step in range(100)]
    pages = {
        f"/rates/{day}": build_page(f"/rates/{day - timedelta(20)}", text=f"{day}: 1.{step}")
        for step, day in enumerate(days)
    }
    workspace.write_site(serve_site({"/": build_page("/rates/2024-01-01"), **pages}).url)
    assert workspace.run_site().stats.page_count == 101


def test_empty_numbered_pages_and_nested_urls_are_traps(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.crawldb.crawler_traps.MAX_EMPTY_STEPS", 20)

    def respond(request):
        if request.path.startswith("/login"):
            return build_page(f"/login?next={quote(request.path, safe='')}")
        return MockResponse(build_page(f"/y/{int(request.path[3:]) + 1}", text=request.path))

    site = serve_site({"/": build_page("/y/2026", "/login"), "*": respond})
    workspace.write_site(site.url, "max_pages: 200")
    workspace.run_site()
    assert len(site.paths) < 35
    assert len(get_trap_details(workspace)) == 2
