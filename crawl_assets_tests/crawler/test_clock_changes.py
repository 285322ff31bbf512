"""The system clock is set back between runs."""

import asyncio
import time

import pytest

from crawl_assets.defs.partitions import get_window_start
from crawl_assets.http.host_locks import ConnectionLimiter, HostLockManager
from crawl_assets.http.throttle import HostThrottle
from crawl_assets.pipeline.run_planning import LaunchRecord, TriggerReason, get_next_trigger
from crawl_assets_tests.web_server import build_page

HOUR, DAY = 3600, 86400


@pytest.mark.parametrize(("headers", "expected_seconds"), [({}, 2), ({"retry-after": "90"}, 90)])
def test_host_pause_keeps_its_duration(tmp_path, monkeypatch, headers, expected_seconds):
    async def lock_host(throttle):
        async with HostLockManager(tmp_path, ConnectionLimiter()).lock_host("shop.example", throttle, 1):
            pass

    earlier_throttle, throttle, get_time = HostThrottle(2), HostThrottle(0), time.time
    earlier_throttle.last_request_at = now = time.monotonic()
    earlier_throttle.apply_retry_after(headers, now)
    asyncio.run(lock_host(earlier_throttle))
    monkeypatch.setattr(time, "time", lambda: get_time() - 5 * HOUR)
    asyncio.run(lock_host(throttle))
    assert now + expected_seconds <= throttle.next_request_at <= time.monotonic() + expected_seconds + 0.01


def test_site_is_planned_and_published_after_clock_is_set_back_by_weeks(workspace, serve_site):
    site = serve_site({"/": build_page("/a"), "/a": [build_page(text="old"), build_page(text="new")]})
    workspace.write_site(site.url, "recrawl: 1h\nrecords: {titles: {fields: {title: title}}}")
    workspace.clock_offset = 40 * DAY
    workspace.run_site()
    workspace.clock_offset = 0
    assert get_window_start(workspace.project) < workspace.project.get_current_day()

    manifest, now = workspace.get_store().read_manifest(), workspace.project.clock()
    version = manifest.summary["version"]
    trigger = get_next_trigger(manifest, version, LaunchRecord(now + 40 * DAY, version), now)
    assert (trigger.due_at, trigger.reason) == (now, TriggerReason.CLOCK_SET_BACK)
    assert get_next_trigger(manifest, version, LaunchRecord(now - 5, version), now).due_at > now

    workspace.run_site()
    workspace.clock_offset = 2 * HOUR
    workspace.run_site()
    assert [row["title"] for row in workspace.read_table("titles")] == ["page", "new"]
    assert [change["change"] for change in workspace.read_table("changes")] == ["added", "added", "changed"]
