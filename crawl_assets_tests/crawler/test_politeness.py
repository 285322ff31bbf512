"""Concurrency limits and delays, as measured in the server's request log."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email.utils import formatdate
from itertools import pairwise

import pytest

from crawl_assets.http.throttle import HostThrottle, parse_retry_after
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets_tests.web_server import MockResponse, build_page


def get_peak_concurrency(log):
    return max(sum(other.started_at <= request.started_at < other.ended_at for other in log) for request in log)


def assert_min_delay(log, delay):
    """Under load a request may be logged late, which shortens the next gap but not the total duration."""
    starts = sorted(request.started_at for request in log)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts))
    assert starts[-1] - starts[0] >= (len(gaps) - 0.5) * delay
    assert gaps[len(gaps) // 4] > 0.8 * delay


def run_concurrently(workspace, names):
    def fetch(name):
        with closing(SiteContext(run_context, name, [workspace.project.get_current_day()], RunOptions())) as run:
            materialize_assets(run, ["fetched_pages"])

    with RunContext(workspace.project, workspace.worker_pool) as run_context, ThreadPoolExecutor() as threads:
        list(threads.map(fetch, names))


def test_concurrency_reaches_but_never_exceeds_limit(workspace, serve_site):
    site = serve_site(
        {"/": build_page(*(f"/{index}" for index in range(12))), "*": MockResponse(build_page(), delay=0.1)}
    )
    workspace.write_site(site.url, "concurrency: 3\ncontact: me@shop.test")
    workspace.run_site()
    assert get_peak_concurrency(site.log) == 3
    assert all(request.headers["User-Agent"].startswith("crawl-assets/") for request in site.log)
    assert site.log[0].headers["User-Agent"].endswith("(+me@shop.test)")


@pytest.mark.parametrize(
    ("settings", "robots", "delay"),
    [("delay: 0.15s", 404, 0.15), ("delay: 0", "User-agent: *\nCrawl-delay: 1", 1)],
    ids=["delay", "crawl-delay"],
)
def test_requests_respect_delay(workspace, serve_site, settings, robots, delay):
    site = serve_site({"/robots.txt": robots, "/": build_page("/a", "/b"), "*": build_page()})
    workspace.write_site(site.url, f"{settings}\nconcurrency: 8")
    workspace.run_site()
    assert len(site.log) == 4
    assert_min_delay(site.log, delay)


def test_crawl_delay_over_max_time_is_reported(workspace, serve_site):
    site = serve_site({"/robots.txt": "User-agent: *\nCrawl-delay: 86400", "/": build_page()})
    workspace.write_site(site.url)
    assert "86,400 s" in workspace.run_site().seed_error
    assert site.paths == []


@pytest.mark.parametrize(
    ("status", "as_date"), [(429, False), (503, True), (403, False)], ids=["429", "503-date", "403"]
)
def test_retry_after_pauses_whole_host(workspace, serve_site, short_backoff, status, as_date):
    rejection_times = []

    def respond(request):
        if rejection_times and request.started_at > rejection_times[0] + 0.9:
            return build_page()
        rejection_times.append(time.time())
        # The server's clock is an hour slow.
        date_headers = {
            "Date": formatdate(rejection_times[0] - 3600),
            "Retry-After": formatdate(rejection_times[0] - 3599),
        }
        return MockResponse(status=status, headers=date_headers if as_date else {"Retry-After": 1}, delay=0.1)

    site = serve_site({"/": build_page(*(f"/{index}" for index in range(12))), "*": respond})
    workspace.write_site(site.url, "concurrency: 8")
    assert workspace.run_site().stats.page_count == 13
    assert len(rejection_times) <= 8
    assert min(request.started_at for request in site.log[2 + len(rejection_times) :]) >= rejection_times[0] + 1


def test_long_retry_after_persists_across_runs(workspace, serve_site):
    site = serve_site({"/": build_page("/a", "/b"), "*": MockResponse(status=429, headers={"Retry-After": 7200})})
    workspace.write_site(site.url, "concurrency: 1")
    workspace.run_site()
    assert "paused for another" in workspace.read_urls()["/b"]["detail"]
    workspace.run_site()
    assert [request.path for request in site.log] == ["/robots.txt", "/", "/a"]


def create_two_sites(workspace, serve_site, settings, page_count, response):
    site = serve_site({"*": response})
    for name in "ab":
        workspace.write_site(f"{site.url}/{name}/{{1..{page_count}}}", settings, name)
    return site


def test_sites_in_one_process_share_delay(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.crawler.host_queue.TIME_SLICE_SECONDS", 0.15)
    site = create_two_sites(workspace, serve_site, "delay: 0.1s", 6, build_page())
    run_concurrently(workspace, "ab")
    assert len(site.paths) == 12
    assert_min_delay(site.log, 0.1)
    assert sum(one[1] != other[1] for one, other in pairwise(site.paths)) > 1


def test_sites_in_one_process_share_concurrency(workspace, serve_site):
    site = create_two_sites(workspace, serve_site, "concurrency: 2", 6, MockResponse(build_page(), delay=0.1))
    run_concurrently(workspace, "ab")
    assert (len(site.paths), get_peak_concurrency(site.log)) == (12, 2)


def test_sites_in_two_processes_share_throttle(workspace, serve_site):
    seen_sites = set()

    def respond(request):
        # Serve more links until both sites have sent requests, however late the second process starts.
        _, name, number = request.path.split("/")
        seen_sites.add(name)
        has_more = len(seen_sites) < 2 or int(number) < 30
        return MockResponse(
            build_page(*(f"/{name}/{int(number) + step}" for step in (1, 2, 3) if has_more)), delay=0.12
        )

    site = create_two_sites(workspace, serve_site, "delay: 0.05s\nconcurrency: 2", 1, respond)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: workspace.run_command("run", name), "ab"))
    assert get_peak_concurrency(site.log) == 2
    assert_min_delay(site.log, 0.05)
    assert sum(one[1] != other[1] for one, other in pairwise(site.paths)) > 1


def test_throttle_backs_off_and_recovers_gradually():
    throttle = HostThrottle(0.5)
    throttle.last_request_at = 0
    throttle.record_latency(0.05)
    assert throttle.next_request_at == 0.5
    throttle.record_latency(4.0)
    throttled_start = throttle.next_request_at
    throttle.record_error(is_overloaded=True)
    assert throttle.next_request_at > throttled_start > 1
    throttle.record_latency(0.05)
    assert throttle.next_request_at > 1
    for _ in range(40):
        throttle.record_latency(0.05)
    assert throttle.next_request_at == 0.5


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9" * 400}, 86400),
        ({"retry-after": "Thu Jan  1 00:02:00 1970", "date": "soon"}, 20),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"retry-after": "-5"}, None),
        ({}, None),
    ],
)
def test_retry_after_formats(headers, seconds):
    assert parse_retry_after(headers, now=100) == seconds
