"""The real web server and daemon, driven by a real browser."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count

import dagster as dg
import pytest
from playwright.sync_api import expect, sync_playwright

from crawl_assets.defs.heartbeat import HEARTBEAT_TAG
from crawl_assets.defs.partitions import SITE_TAG
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets_tests.web_server import MockResponse, build_page

DAY = 86400
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def wait_until(condition, seconds=150):
    deadline = time.time() + seconds
    while not (result := condition()):
        assert time.time() < deadline
        time.sleep(0.5)
    return result


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def open_ui(workspace):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"stdout": subprocess.DEVNULL, "stderr": None, "start_new_session": True}
    with workspace.start_command("ui", "--port", str(port), **options) as ui, sync_playwright() as playwright:
        try:
            wait_until(lambda: is_port_open(port))
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            page = browser.new_page(base_url=f"http://127.0.0.1:{port}", viewport={"width": 1600, "height": 900})
            page.set_default_timeout(90_000)
            yield page
        finally:
            ui.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                ui.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(ui.pid, signal.SIGKILL)


def materialize_all(page, days):
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    field = page.get_by_role("dialog").get_by_placeholder("ex: ")
    field.fill(days)
    field.press("Enter")
    page.get_by_role("button", name="All", exact=True).nth(1).click()
    page.get_by_role("button", name="Launch").click()
    page.get_by_role("dialog").wait_for(state="hidden")


def wait_for_backfill(instance, backfill_count, run_count):
    """Return the runs of the latest backfill once they have finished."""
    wait_until(lambda: len(instance.get_backfills()) == backfill_count)
    run_filter = dg.RunsFilter.for_backfill(instance.get_backfills()[0].backfill_id)
    wait_until(lambda: sum(run.is_finished for run in instance.get_runs(run_filter)) >= run_count)
    return instance.get_runs(run_filter)


@pytest.mark.timeout(500)
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_backfill_new_seed_files_and_launch_with_a_broken_site(workspace, serve_site):
    prices = count()
    site = serve_site({"/": lambda _: f"<h1>Lamp</h1><b>{next(prices)}</b>"})
    rules = "schedule: none\nrecrawl: 90d\nrecords: {items: {fields: {name: h1%s}}}"
    workspace.write_site(site.url, rules % "")
    for days_ago in (6, 5, 4, 2, 1):
        workspace.clock_offset = -days_ago * DAY
        workspace.run_site()
    workspace.clock_offset = 0
    workspace.write_site(site.url, rules % ", price: {css: b, type: integer}")
    workspace.run_command("run")
    site.log.clear()
    today = workspace.project.get_current_day()

    with dg.DagsterInstance.from_config(str(workspace.path / ".dagster")) as instance, open_ui(workspace) as page:
        [from_cli] = instance.get_run_ids()
        page.goto("/runs")
        expect(page.get_by_text(from_cli[:8])).to_be_visible(timeout=90_000)
        page.goto("/asset-groups")
        for asset in ASSET_SCHEMAS:
            expect(page.get_by_text(asset, exact=True).first).to_be_visible(timeout=90_000)

        materialize_all(page, f"[{today - timedelta(6)}...{today - timedelta(1)}]")
        runs = wait_for_backfill(instance, 1, 6)
        assert [(run.tags[SITE_TAG], run.status.value) for run in runs] == [("site", "SUCCESS")] * 6
        assert all(HEARTBEAT_TAG in run.tags and ".dagster/grpc_info" not in run.tags for run in runs)
        assert [row["price"] for row in workspace.read_table("items", history=True)] == [0, 1, 2, 3, 4, 5]
        assert site.log == []

        dropped_site = serve_site({"/": "<title>new</title>"})
        workspace.write_site(dropped_site.url, "schedule: none", "dropped")
        wait_until(lambda: workspace.get_store("dropped").read_manifest().summary.get("succeeded_at"))
        assert workspace.read_pages("dropped")["/"]["title"] == "new"

        workspace.write_file("broken.yaml", "urls: [oops")
        wait_until(lambda: instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])))
        materialize_all(page, str(today))
        statuses = {run.tags[SITE_TAG]: run.status.value for run in wait_for_backfill(instance, 2, 3)}
        assert statuses == {"broken": "FAILURE", "dropped": "SUCCESS", "site": "SUCCESS"}
        assert [row["price"] for row in workspace.read_table("items")] == [6]
        materialized_keys = instance.get_materialized_partitions(dg.AssetKey("changes"))
        assert {key for key in materialized_keys if key.startswith(str(today))} == {f"{today}|dropped", f"{today}|site"}

        endless_site = serve_site({"*": lambda request: MockResponse(build_page(f"{request.path}x"), delay=0.3)})
        workspace.write_site(endless_site.url, "schedule: none", "endless")
        wait_until(lambda: len(endless_site.paths) > 2)
        [run] = instance.get_runs(dg.RunsFilter(tags={SITE_TAG: "endless"}))
        assert instance.run_launcher.terminate(run.run_id)
        wait_until(lambda: instance.get_run_by_id(run.run_id).is_finished)
        assert instance.get_run_by_id(run.run_id).status.value == "CANCELED"
        assert workspace.get_store("endless").read_manifest().last_fetch_id


def test_ctrl_c_in_a_terminal_ends_the_ui_quietly(workspace):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with workspace.start_command("ui", "--port", str(port), start_new_session=True) as ui:
        try:
            wait_until(lambda: is_port_open(port))
            time.sleep(3)
            # The whole group gets the signal. On a busy machine, `crawl` passes it on a little later.
            ui.send_signal(signal.SIGSTOP)
            os.killpg(ui.pid, signal.SIGINT)
            time.sleep(0.2)
            ui.send_signal(signal.SIGCONT)
            stderr = ui.communicate(timeout=100)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(ui.pid, signal.SIGKILL)

    assert ui.returncode == 0, stderr
