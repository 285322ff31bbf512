"""Runs that `max_time` ends early must together reach every URL. A request count stands in for the elapsed time."""

import asyncio
import random
from collections import Counter

import pytest

from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawler.fair_queue import TURNS, FairQueue
from crawl_assets.crawler.fetcher import SiteFetcher
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets_tests.web_server import build_page, build_redirect

REQUEST_SECONDS = 60
RULES = "follow: [a.next, a.link]\nrecords: {items: {each: li, key: id, fields: {id: b}}}\nconcurrency: 1\n"


def build_list_page(ids=(), next_path=None, links=()):
    items = "".join(f"<li><b>{id_}</b></li>" for id_ in ids)
    anchors = "".join(f'<a class=link href="{link}">Link</a>' for link in links)
    return f"<ul>{items}</ul>{anchors}" + (f'<a class=next href="{next_path}">Next</a>' if next_path else "")


@pytest.fixture
def run_limited(workspace, monkeypatch):
    """Return a function that runs the site until it has sent `request_limit` requests, one a minute."""
    prepare_request, fetch_request = SiteFetcher.prepare_request, SiteFetcher.fetch_request
    remaining_count = 0

    async def prepare_within_limit(fetcher, host_queue, queued_request):
        if remaining_count > 0:
            return await prepare_request(fetcher, host_queue, queued_request)
        fetcher.deadline = float("-inf")
        await asyncio.sleep(0.001)
        return False

    async def fetch_and_count(fetcher, host_queue, queued_request):
        nonlocal remaining_count
        remaining_count -= 1
        workspace.clock_offset += REQUEST_SECONDS
        fetcher.deadline -= REQUEST_SECONDS
        await fetch_request(fetcher, host_queue, queued_request)

    def run_site(urls, request_limit, settings="", **options):
        nonlocal remaining_count
        remaining_count = request_limit
        max_time = request_limit * REQUEST_SECONDS + 30
        workspace.write_file("site.yaml", f"urls: {urls}\nmax_time: {max_time}s\n{RULES}{settings}")
        return workspace.run_site(**options)

    monkeypatch.setattr(SiteFetcher, "prepare_request", prepare_within_limit)
    monkeypatch.setattr(SiteFetcher, "fetch_request", fetch_and_count)
    monkeypatch.setattr("crawl_assets.crawler.crawl_loop._POLL_SECONDS", 0.002)
    return run_site


def build_random_site(generator):
    """Return the seeds and pages of a site with a random link tree, pagination chains and a redirect."""
    seeds = [f"/seed/{number}" for number in range(generator.randint(1, 9))]
    links, next_paths = {path: [] for path in seeds}, {}
    for number in range(generator.randint(6, 12)):
        links[generator.choice(list(links))].append(f"/page/{number}")
        links[f"/page/{number}"] = []
    for chain_number, path in enumerate(generator.sample(list(links), 2)):
        for number in range(generator.randint(5, 9)):
            next_paths[path] = f"/list/{chain_number}/{number}"
            path = next_paths[path]
            links[path] = []
    links[path].append("/moved")
    pages = {path: build_list_page([path], next_paths.get(path), targets) for path, targets in links.items()}
    return seeds, pages | {"/moved": build_redirect("/target"), "/target": build_list_page(["target"])}


@pytest.mark.parametrize("random_seed", [1, 2])
def test_every_reachable_url_is_fetched_twice_within_bound(workspace, serve_site, run_limited, random_seed):
    generator = random.Random(random_seed)
    seeds, pages = build_random_site(generator)
    site, request_limit = serve_site(pages), generator.randint(5, 7)
    # Each of the four classes in use gets at least one request a run, and a chain waits for its first page.
    for _ in range(2 * len(pages)):
        report = run_limited(
            [site.url + path for path in seeds], request_limit, "recrawl: 1s", assets=["fetched_pages"]
        )
        assert report.stats.stop_reason == "max_time"
        fetch_counts = Counter(site.paths)
        if not (starved_paths := [path for path in pages if fetch_counts[path] < 2]):
            break
    assert starved_paths == []


def test_run_after_max_time_takes_best_linked_urls_first(serve_site, run_limited):
    leaves = [f"/leaf/{number}" for number in range(20)]
    pages = {"/": build_list_page(links=["/hub", *leaves]), "/hub": build_list_page(links=leaves[-2:])}
    site = serve_site(pages | {"*": build_list_page()})
    for request_limit in (2, 4):
        run_limited([site.url], request_limit, assets=["fetched_pages"])
    assert site.paths == ["/", "/hub", "/", leaves[0], *leaves[-2:]]


def test_runs_of_one_request_serve_every_class():
    def build_request(name, reason, **state):
        return QueuedRequest(UrlRecord(name, depth=1, **state), reason)

    requests = [
        build_request("new", FetchReason.NEW),
        build_request("next", FetchReason.NEXT_PAGE, parent=UrlRecord("first")),
        build_request("due", FetchReason.REVISIT, last_fetched=1),
        build_request("kicked", FetchReason.KICKED, last_fetched=1),
        build_request("failed", FetchReason.RETRY, last_fetched=1, failure_count=1),
    ]
    served_requests = set()
    for run_index in range(len(TURNS)):
        queue = FairQueue(run_index)
        for request in requests:
            queue.push_request(request)
        served_requests.add(queue.pop_request())
    assert served_requests == set(requests)


class CursorList:
    """One item a page. Each fetch of the first page issues new cursors."""

    def __init__(self, ids):
        self.ids, self.generation, self.has_expired = list(ids), 0, False

    def __call__(self, request):
        if request.path == "/":
            self.generation, self.has_expired = self.generation + 1, False
        elif self.has_expired:
            return 410
        index = int(request.path.rpartition("/")[2] or 0)
        return build_list_page([self.ids[index]], index + 1 < len(self.ids) and f"/{self.generation}/{index + 1}")


def list_removed_keys(workspace):
    return [change["key"] for change in workspace.read_table("changes") if change["change"] == "removed"]


def test_resumed_cursor_chain_removes_only_delisted_record(workspace, serve_site, run_limited):
    cursor_list = CursorList("abcdefg")
    site = serve_site({"*": cursor_list})
    assert [run_limited([site.url], 4).stats.stop_reason for _ in range(2)] == ["max_time", None]
    assert site.paths == ["/", *(f"/1/{index}" for index in range(1, 7))]
    cursor_list.ids.remove("c")
    run_limited([site.url], 4)
    assert list_removed_keys(workspace) == []
    for _ in range(5):  # The rest of this pass, and the two that confirm the removal.
        run_limited([site.url], 4)
    assert list_removed_keys(workspace) == ["c"]
    assert [row["id"] for row in workspace.read_table("items")] == list("abdefg")


def test_expired_cursor_removes_nothing_and_restarts_chain(workspace, serve_site, run_limited):
    cursor_list = CursorList("abcdef")
    site = serve_site({"*": cursor_list})
    run_limited([site.url], 20)
    run_limited([site.url], 4)
    cursor_list.has_expired = True
    site.log.clear()
    run_limited([site.url], 1)
    assert "may have expired" in workspace.read_urls()["/2/4"]["reason"]
    assert not run_limited([site.url], 20).is_held
    assert site.paths == ["/2/4", "/", *(f"/3/{index}" for index in range(1, 6))]
    assert list_removed_keys(workspace) == []


def test_resumed_chain_behind_redirect_restarts_if_time_remains(serve_site, run_limited):
    pages = {f"/{index}": build_list_page([index], index < 4 and f"/{index + 1}") for index in range(5)}
    site = serve_site(pages | {"/": build_redirect("/0")})
    run_limited([site.url], 4)
    site.log.clear()
    assert run_limited([site.url], 30).stats.stop_reason is None
    assert [path for path in site.paths if path != "/"] == ["/3", "/4", *pages]


def test_max_pages_limits_chain_across_runs(serve_site, run_limited):
    site = serve_site({"*": lambda request: build_list_page([request.path], f"/{int(request.path[1:]) + 1}")})
    for _ in range(4):
        run_limited([site.url + "/0"], 3, "max_pages: 5", assets=["fetched_pages"])
    assert set(site.paths) == {f"/{index}" for index in range(5)}


@pytest.mark.parametrize(("has_links", "last_index"), [(False, 10), (True, 14)])
def test_chain_ends_after_consecutive_empty_pages(workspace, serve_site, monkeypatch, has_links, last_index):
    def respond(request):
        index = int(request.path[1:])
        links = ["/about", *[f"/detail{index}"] * (has_links and index < 11)]
        return build_list_page([index] * (index in (0, 5)), f"/{index + 1}", links)

    monkeypatch.setattr("crawl_assets.crawldb.crawler_traps.MAX_EMPTY_LIST_PAGES", 4)
    site = serve_site({f"/{index}": respond for index in range(30)} | {"*": build_page()})
    workspace.write_site(site.url + "/0", RULES)
    for _ in range(2):
        workspace.run_site()
        next_page = workspace.read_urls()[f"/{last_index + 1}"]
        assert (next_page["reason"], "4 list pages" in next_page["detail"]) == ("trap", True)
    assert [row["id"] for row in workspace.read_table("items")] == ["0", "5"]


def test_record_that_shifts_to_fetched_page_of_partial_chain_is_kept(workspace, serve_site, run_limited):
    ids = list("abcdefghijkl")

    def respond(request):
        start = int(request.path[1:])
        return build_list_page(ids[start : start + 2], start + 2 < len(ids) and f"/{start + 2}")

    urls = [serve_site({"*": respond}).url + "/0"]
    run_limited(urls, 20)
    run_limited(urls, 3)
    ids.remove("b")
    # One pass finds the key missing, and two more confirm it. Each takes two runs.
    for _ in range(6):
        run_limited(urls, 3)
    assert list_removed_keys(workspace) == ["b"]
