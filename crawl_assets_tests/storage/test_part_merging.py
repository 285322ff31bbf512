import time

from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.s3_server import count_requests, create_s3_client

SECONDS_PER_DAY = 86400


def advance_clock_past_midnight(workspace):
    workspace.clock_offset = SECONDS_PER_DAY - time.time() % SECONDS_PER_DAY + 60


def test_same_day_runs_append_to_existing_parts(any_workspace, serve_site):
    shop = InventorySite(serve_site)
    advance_clock_past_midnight(any_workspace)
    any_workspace.write_site(shop.url, RULES)
    any_workspace.run_site()
    paths = list(any_workspace.get_store().list_files(""))
    for _ in range(3):
        shop.change_inventory()
        any_workspace.run_site(refetch=True)
    assert list(any_workspace.get_store().list_files("")) == paths
    assert read_prices(any_workspace) == replay_journal_prices(any_workspace) == shop.prices
    assert SiteInspection(any_workspace.get_store()).faults == []

    day, merged = (
        any_workspace.project.get_current_day(),
        {asset: any_workspace.read_partition(asset) for asset in DERIVED_SCHEMAS},
    )
    any_workspace.clock_offset += SECONDS_PER_DAY
    any_workspace.run_site(day=day)
    assert {asset: any_workspace.read_partition(asset, day=day) for asset in DERIVED_SCHEMAS} == merged


def test_parts_with_different_rules_are_not_merged(workspace, serve_site):
    shop = InventorySite(serve_site)
    advance_clock_past_midnight(workspace)
    workspace.write_site(shop.url, RULES)
    workspace.run_site()
    shop.change_inventory()
    workspace.write_site(shop.url, RULES.replace("sku: h1", "sku: h1, title: title"))
    workspace.run_site(refetch=True)
    assert all("title" in row["record"] for row in workspace.read_partition("processed_output"))
    assert read_prices(workspace) == shop.prices


def test_s3_request_count_is_independent_of_history(s3_workspace, serve_site, s3_endpoint):
    client, shop = create_s3_client(s3_endpoint), InventorySite(serve_site)
    s3_workspace.project.crawlbase = Crawlbase(s3_workspace.environ["CRAWLBASE"], lambda: client)
    advance_clock_past_midnight(s3_workspace)
    s3_workspace.write_site(shop.url, RULES)
    requests, request_counts = count_requests(client), []
    # A slow machine adds heartbeats and files in wal/.
    timing_dependent_requests = []
    client.meta.events.register(
        "provide-client-params.s3.PutObject",
        lambda params, **_: timing_dependent_requests.extend(
            [None] * ("/wal/" in params["Key"] or params["Key"].endswith("head.json"))
        ),
    )
    for _ in range(3):
        for _ in range(3):
            shop.change_inventory()
            s3_workspace.run_site(refetch=True)
            request_counts.append(len(requests) - len(timing_dependent_requests) - requests.count("DeleteObjects"))
            requests.clear()
            timing_dependent_requests.clear()
        s3_workspace.clock_offset += SECONDS_PER_DAY
    assert request_counts[6:] == request_counts[3:6]
    assert request_counts[7] == request_counts[8] < 60
