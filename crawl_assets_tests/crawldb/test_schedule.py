"""End-to-end recrawl scheduling, with a simulated clock."""

from collections import Counter
from itertools import count

import pytest

from crawl_assets_tests.web_server import build_page

HOUR, DAY = 3600, 86400


def make_changing_page():
    numbers = count()
    return lambda _: build_page(text=f"version {next(numbers)}")


def get_interval(workspace, path):
    row = workspace.read_urls()[path]
    return (row["next_fetch"] - row["last_fetched"]).total_seconds()


def test_changing_page_is_revisited_more_and_token_is_ignored(workspace, serve_site):
    tokens = count()
    token = lambda _: f"<p>same<script>{next(tokens)}</script>"  # noqa: E731
    site = serve_site(
        {
            "/": build_page("/fast", "/still", "/token"),
            "/fast": make_changing_page(),
            "/still": build_page(),
            "/token": token,
        }
    )
    workspace.write_site(site.url, "recrawl: {min: 1h, max: 2d}")
    for _ in range(30):
        workspace.run_site(assets=["fetched_pages"])
        workspace.clock_offset += 3 * HOUR

    fetch_counts = Counter(site.paths)
    assert fetch_counts["/fast"] >= 3 * fetch_counts["/still"]
    assert fetch_counts["/token"] == fetch_counts["/still"]


def test_early_daily_run_fetches_page_near_max(workspace, serve_site):
    site = serve_site({"/": build_page("/a"), "/a": build_page()})
    workspace.write_site(site.url, "recrawl: 1d")
    workspace.run_site()
    workspace.clock_offset = DAY / 2
    workspace.run_site()
    assert site.paths.count("/a") == 1

    workspace.clock_offset = DAY - 300
    workspace.run_site()
    assert site.paths.count("/a") == 2


def test_bounds_by_pattern_and_nutch_keys(workspace, serve_site):
    site = serve_site({"/": build_page("/news/1", "/about"), "*": build_page()})
    workspace.write_site(site.url, "recrawl: {min: 2d, max: 2d, pages: [{match: /news/, max: 10m}]}")
    workspace.write_file(
        "site.txt", f"{site.url}/fixed nutch.fetchInterval.fixed=90\n{site.url}/first nutch.fetchInterval=50"
    )
    workspace.run_site()
    assert [get_interval(workspace, path) for path in ("/about", "/news/1", "/fixed", "/first")] == pytest.approx(
        [2 * DAY, 600, 90, 50]
    )

    workspace.run_site()
    assert [get_interval(workspace, path) for path in ("/fixed", "/first")] == pytest.approx([90, 2 * DAY])


def test_higher_score_shortens_interval(workspace, serve_site):
    site = serve_site({"*": build_page()})
    workspace.write_file("site.txt", f"{site.url}/a nutch.score=10\n{site.url}/b")
    workspace.run_site()

    assert get_interval(workspace, "/a") < get_interval(workspace, "/b")


def test_recrawl_edit_applies_to_next_run(workspace, serve_site):
    site = serve_site({"/": build_page("/a"), "/a": build_page()})
    workspace.write_site(site.url, "recrawl: 30d")
    workspace.run_site()
    workspace.clock_offset = 2 * HOUR
    workspace.write_site(site.url, "recrawl: 1h")
    workspace.run_site()

    assert site.paths.count("/a") == 2


def test_budget_limits_daily_revisits_except_at_max(workspace, serve_site):
    paths = [f"/p/{number}" for number in range(12)]
    site = serve_site({"/": build_page(*paths)} | {path: make_changing_page() for path in paths})
    workspace.write_site(site.url, "recrawl: {min: 10m, max: 5d, budget: 4}")
    workspace.clock_offset = DAY - workspace.project.clock() % DAY + HOUR
    workspace.run_site(assets=["fetched_pages"])
    revisits = Counter()
    for _ in range(12):
        workspace.clock_offset += DAY / 3
        revisits[workspace.project.get_current_day()] += workspace.run_site(
            assets=["fetched_pages"]
        ).stats.revisit_count
    assert 0 < max(revisits.values()) <= 4

    site.log.clear()
    workspace.clock_offset += 5 * DAY
    workspace.run_site()
    assert set(paths) <= set(site.paths)
