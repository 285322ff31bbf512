import threading

import pytest

from crawl_assets.core.errors import CrawlError
from crawl_assets.crawldb.action_log import KickAction
from crawl_assets.crawldb.log_replay import replay_log
from crawl_assets.crawldb.snapshot import load_snapshot
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.process_identity import get_process_identity
from crawl_assets.tools import status as status_module
from crawl_assets.tools.kick import kick_urls
from crawl_assets.tools.status import find_config_errors, get_site_status


def build_lease(expires):
    return {"token": "t", "purpose": "run 1a2b", "since": 0, "expires": expires, **get_process_identity()}


@pytest.mark.parametrize(
    ("cut_short", "attributes", "expected_health", "expected_note"),
    [
        (None, {}, "ok", ""),
        ("max_time", {}, "unfinished", "UNFINISHED: the last run stopped at `max_time`"),
        ("interrupted", {}, "unfinished", "UNFINISHED: the last run was interrupted"),
        ("paused", {"is_paused": True}, "paused", "paused;"),
        (None, {"lease": build_lease(expires=1)}, "unfinished", "UNFINISHED: run 1a2b was killed"),
        (None, {"last_fetch_id": 8}, "unfinished", "UNFINISHED: the last run ended before it published"),
        (None, {"last_fetch_id": 8, "lease": build_lease(expires=2**40)}, "ok", "in use by run 1a2b"),
    ],
)
def test_cut_or_killed_run_is_unfinished(cut_short, attributes, expected_health, expected_note):
    last_run = {"started": 1, "at": 2, "error": None, "cut_short": cut_short}
    summary = {"version": "v", "run_at": 3, "schedule": None, "published_fetch": 7, "last_run": last_run}
    status = get_site_status("site", SiteManifest(**{"last_fetch_id": 7, "summary": summary} | attributes), "v", 4)
    assert status["health"] == expected_health
    assert "".join(status["notes"]).startswith(expected_note)


def test_sites_are_validated_concurrently(workspace, monkeypatch):
    barrier = threading.Barrier(3, timeout=30)
    monkeypatch.setattr(status_module, "find_config_error", lambda _, name: barrier.wait() >= 0 and f"{name}.py:1")
    manifests = {name: SiteManifest() for name in "abcd"}
    errors = find_config_errors(workspace.project, manifests, dict.fromkeys("abc", "v"))
    assert errors == {name: f"{name}.py:1" for name in "abc"}


def test_kick_pattern_that_times_out_is_refused_and_skipped_in_replay(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.config.patterns.SEARCH_TIMEOUT_SECONDS", 0.02)
    workspace.write_site(serve_site({"*": "<h1>A"}).url + "/" + "a" * 60 + "!")
    workspace.run_site()
    store, pattern = workspace.get_store(), "(a|aa)+$"
    with pytest.raises(CrawlError, match="the pattern timed out"):
        kick_urls(store, pattern, 0)
    manifest, crawl_db = store.read_manifest(), load_snapshot(store)
    assert manifest.kick_count == 0
    replay_log(crawl_db, store, manifest.last_fetch_id, [KickAction(manifest.last_fetch_id, pattern)])
    assert not any(url_record.due_reason for url_record in crawl_db)
