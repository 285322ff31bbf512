"""A suspended run keeps its host lock, which must not block the run that acquires the site's lease next."""

import fcntl
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawl_assets.http import host_locks
from crawl_assets_tests.web_server import MockResponse, build_page


@pytest.fixture(autouse=True)
def short_suspension_timeout(monkeypatch):
    monkeypatch.setattr(host_locks, "HEARTBEAT_TIMEOUT_SECONDS", 1.0)


def test_host_lock_of_suspended_process_is_ignored(workspace, serve_site):
    workspace.write_site(serve_site({"/": build_page()}).url + "/")
    workspace.run_site()
    [path] = (workspace.path / "crawlbase/.work/hosts").iterdir()
    with path.open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert workspace.run_site().stats.page_count == 1


def test_host_lock_of_active_process_is_respected(workspace, serve_site):
    server = serve_site({"/": MockResponse(build_page(), delay=2)})
    for name in "ab":
        workspace.write_site(server.url + "/", name=name)
    with ThreadPoolExecutor() as pool:
        list(pool.map(workspace.run_site, "ab"))
    first, second = (request for request in server.log if request.path == "/")
    assert first.ended_at <= second.started_at
