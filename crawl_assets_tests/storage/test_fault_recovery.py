"""Recovery from runs that are interrupted by storage errors and signals."""

import itertools
import shutil
import signal
import time
from contextlib import closing, suppress

import psutil
import pytest

from crawl_assets.core.errors import CrawlbaseError, SiteBusy
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.tools.integrity.verification import SiteInspection
from crawl_assets_tests.inventory_site import RULES, InventorySite, read_prices, replay_journal_prices
from crawl_assets_tests.s3_server import TcpRelay, create_s3_client
from crawl_assets_tests.web_server import build_page


def clear_lease(workspace):
    """Simulate the exit of the lease holder, which is the test process itself."""
    workspace.get_store().update_manifest(lambda manifest: setattr(manifest, "lease", None))


def assert_consistent(workspace, shop):
    assert read_prices(workspace) == replay_journal_prices(workspace) == shop.prices
    assert SiteInspection(workspace.get_store()).faults == []
    assert not workspace.get_store().list_files("staging") | workspace.get_store().list_files("wal")


def test_run_recovers_from_full_disk_at_any_write(workspace, serve_site, intercept_storage):
    shop = InventorySite(serve_site)
    workspace.write_site(shop.url, RULES)
    workspace.run_site()
    before, directory = dict(shop.prices), workspace.path / "crawlbase/site"
    shutil.copytree(directory, workspace.path / "first")
    shop.change_inventory()
    file_store = intercept_storage(workspace.project.crawlbase)
    for write_count in itertools.count():
        file_store.simulate_full_disk_after(write_count)
        with suppress(OSError):
            workspace.run_site(refetch=True)
            break
        assert read_prices(workspace) == replay_journal_prices(workspace) in (before, shop.prices)
        assert workspace.read_table("pages")
        assert SiteInspection(workspace.get_store()).faults == []
        file_store.simulate_full_disk_after(10**6)
        clear_lease(workspace)
        workspace.run_site(refetch=True)
        assert_consistent(workspace, shop)
        shutil.rmtree(directory)
        shutil.copytree(workspace.path / "first", directory)
    assert write_count > 20


def test_run_recovers_from_s3_outage(s3_workspace, serve_site, s3_endpoint, short_s3_retries):
    shop = InventorySite(serve_site, items=400, delay=0.2)
    s3_workspace.write_site(shop.url, RULES)
    direct_crawlbase = s3_workspace.project.crawlbase
    with closing(TcpRelay(s3_endpoint)) as relay:
        s3_workspace.project.crawlbase = Crawlbase(
            s3_workspace.environ["CRAWLBASE"], lambda: create_s3_client(relay.endpoint)
        )
        shop.server.pages["/item/3"] = lambda request: setattr(relay, "is_down", True) or 404
        with pytest.raises(CrawlbaseError, match="cannot use s3://"):
            s3_workspace.run_site()
    assert len(shop.server.paths) < 400
    s3_workspace.project.crawlbase, shop.server.pages = direct_crawlbase, {"*": shop.server.pages["*"]}
    shop.prices = dict(itertools.islice(shop.prices.items(), 5))
    clear_lease(s3_workspace)
    s3_workspace.run_site(refetch=True)
    assert_consistent(s3_workspace, shop)


def test_blocked_storage_pauses_fetching(workspace, serve_site, intercept_storage):
    def block_write(operation, *arguments):
        if operation == "put" and "/wal/" in arguments[1] and not request_counts:
            for seconds in (3, 1):
                time.sleep(seconds)
                request_counts.append(len(server.paths))
            server.pages["*"] = "the end"

    request_counts = []
    server = serve_site({"*": lambda request: build_page(f"/page-{len(server.log)}")})
    workspace.write_site(server.url + "/", "delay: 0.1s")
    intercept_storage(workspace.project.crawlbase).before = block_write
    workspace.run_site()
    assert request_counts[0] == request_counts[1] < len(server.paths)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "cancel"])
def test_terminated_run_leaves_no_workers_and_resumes(workspace, serve_site, signal_number):
    shop = InventorySite(serve_site, items=2000, delay=0.1)
    workspace.write_site(shop.url, RULES)
    with workspace.start_command("run") as process:
        try:
            while not workspace.get_store().read_manifest().last_fetch_id % 1000 > 5:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            with pytest.raises(SiteBusy, match=f"process {process.pid} on"):
                workspace.run_site()
            worker_pool = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal_number)
            process.communicate(timeout=100)  # The workers share its standard error, so this waits for them.
        finally:
            process.kill()
    assert worker_pool
    with suppress(psutil.NoSuchProcess):
        assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(worker_pool, 1)[1])
    committed_count = workspace.get_store().read_manifest().last_fetch_id % 10**9
    shop.server.log.clear()
    workspace.write_site(shop.url, RULES + "max_pages: 100\nconcurrency: 20")
    workspace.run_site()
    rows = [row for batch in read_rows_after(workspace.get_store(), "fetched_pages", 0) for row in batch.to_pylist()]
    committed_urls = {row["url"] for row in rows[:committed_count] if "/item/" in row["url"]}
    assert committed_urls
    assert not committed_urls & {shop.server.url + path for path in shop.server.paths}
    assert read_prices(workspace) == replay_journal_prices(workspace)
    assert SiteInspection(workspace.get_store()).faults == []
    assert not list((workspace.path / "crawlbase/.work/drafts").iterdir())
