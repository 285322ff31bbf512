import time
from collections import Counter

import numpy as np
import pytest

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_ranking import rank_for_page_limit, rank_for_time_limit
from crawl_assets_tests.pipeline.sharded_web import ShardedWeb
from crawl_assets_tests.web_server import build_page, build_redirect

SEED = "http://seed.test/"


def build_crawl_db(links_by_page):
    """The first page is the seed."""
    crawl_db = CrawlDb()
    for request, targets in links_by_page.items():
        page = crawl_db.get_or_create(request)
        page.outcome, page.body_id, page.skip_reason = "new", 1, None
        page.links = tuple(map(crawl_db.get_or_create, targets))
    seed = next(iter(crawl_db))
    seed.depth, seed.is_linked = 0, True
    return crawl_db


def list_candidates(crawl_db):
    return [url_record for url_record in crawl_db if url_record.outcome is None]


def test_urls_table_has_scores_and_inlink_counts(workspace, serve_site):
    pages = {"/": build_page("/a", "/moved", "/"), "/a": build_page("/b", "/b"), "/moved": build_redirect("/b")}
    workspace.write_site(serve_site(pages | {"/b": build_page()}).url)
    expected_scores = np.array([1, 0.85 / 2, 0.85 / 2, 0.85**2])
    for _ in range(2):  # The second run reads them from the snapshot.
        workspace.run_site()
        urls = workspace.read_urls()
        rows = [urls[path] for path in ("/", "/a", "/moved", "/b")]
        assert [row["inlink_count"] for row in rows] == [0, 1, 1, 2]
        assert [row["score"] for row in rows] == pytest.approx(expected_scores / expected_scores.mean())


def test_max_pages_takes_best_linked_urls_and_keeps_them(workspace, serve_site):
    leaves, hubs = [f"/leaf/{number}" for number in range(40)], ["/hub/0", "/hub/1"]
    pages = {"/": build_page(*hubs), "*": build_page(), "/hub/1": build_page(*leaves[-2:])}
    site = serve_site(pages | {"/hub/0": build_page(*leaves)})
    workspace.write_site(site.url, "max_pages: 3")
    workspace.run_site(assets=["fetched_pages"])
    workspace.write_site(site.url, "max_pages: 5")
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/", *hubs, *leaves[-2:]}
    site.pages["/hub/1"] = build_page(*leaves[:2])
    workspace.run_site(refetch=True)
    urls = workspace.read_urls()
    assert urls[leaves[0]]["score"] > urls[leaves[-1]]["score"]
    assert set(workspace.read_pages()) == {"/", *hubs, *leaves[-2:]}


def test_fast_host_leaves_share_of_max_pages_to_slow_host(workspace, serve_site):
    index_page = build_page(*(f"/{number}" for number in range(50)))

    def respond_slowly(request):
        time.sleep(0.3)
        return index_page

    sites = [serve_site({"/": index, "*": build_page()}) for index in (index_page, respond_slowly)]
    workspace.write_file("site.yaml", f"urls: {[site.url for site in sites]}\nmax_pages: 20")
    workspace.run_site(assets=["fetched_pages"])
    assert [len(site.paths) for site in sites] == [10, 10]


@pytest.mark.parametrize("pattern", ["http://farm.test/{}", "http://{}.farm.test/", "http://farm-{}.test/"])
def test_link_farm_does_not_outrank_pages_that_seed_links_to(pattern):
    farm, targets = ([pattern.format(f"{name}{number}") for number in range(20)] for name in ("page", "target"))
    others = [f"http://other-{number}.test/" for number in range(9)]
    crawl_db = build_crawl_db({SEED: [farm[0], *others]} | dict.fromkeys(farm, farm + targets))
    candidates = list_candidates(crawl_db)
    ranks, _ = rank_for_page_limit(crawl_db, candidates, [], page_budget=1000, batch_size=1000)
    assert {candidates[index].request for index in np.argsort(ranks)[:9]} == set(others)


def test_subdomains_have_one_share():
    requests = [f"http://{number}.large.test/" for number in range(30)] + [f"{SEED}{number}" for number in range(30)]
    crawl_db = build_crawl_db({SEED: requests})
    candidates = list_candidates(crawl_db)
    _, is_excess = rank_for_page_limit(crawl_db, candidates, [], page_budget=19, batch_size=19)
    assert Counter("large" in candidates[index].request for index in np.flatnonzero(~is_excess))[True] == 10


def test_time_limit_interleaves_oldest_urls_with_best():
    old, new = ([f"{SEED}{name}{number}" for number in range(6)] for name in ("old", "new"))
    crawl_db = build_crawl_db({SEED: [*old, *new, f"{SEED}hub"], f"{SEED}hub": new})
    candidates = list_candidates(crawl_db)
    order = [candidates[index].request for index in np.argsort(rank_for_time_limit(crawl_db, candidates))]
    assert order[:8] == [old[0], *new[:3], old[1], *new[3:]]


def test_links_from_other_shards_count(workspace, serve_site):
    web = ShardedWeb(workspace, serve_site)
    for page, links in {"a/": ["b/hub", "c/1", "c/2"], "b/hub": ["c/2"], "c/1": [], "c/2": []}.items():
        web.set_page(page, *links)
    web.write_sites("")
    web.crawl()
    rows = {row["url"]: row for row in workspace.read_table("urls")}
    first, second = rows[web.get_url("c/1")], rows[web.get_url("c/2")]
    assert (first["inlink_count"], second["inlink_count"]) == (1, 2)
    assert second["score"] / first["score"] == pytest.approx(1.85)
