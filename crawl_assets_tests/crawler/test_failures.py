import threading

import pytest

from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page

pytestmark = pytest.mark.usefixtures("short_backoff")


@pytest.fixture
def short_outage_timeout(monkeypatch):
    monkeypatch.setattr("crawl_assets.crawler.outage_detector.PROBE_AFTER_SECONDS", 0.1)


def test_only_transient_errors_are_retried(workspace, serve_site):
    pages = {f"/{status}": [status, build_page()] for status in (500, 502, 503, 408, 429, 403, 404, 410, 501)}
    site = serve_site({"/": build_page(*pages), **pages})
    workspace.write_site(site.url)
    assert workspace.run_site().is_successful
    assert set(workspace.read_pages()) == {"/", "/500", "/502", "/503", "/408", "/429"}
    assert [workspace.read_urls()[path]["state"] for path in ("/403", "/404", "/410")] == ["delayed", "gone", "gone"]


def test_repeated_failure_backs_off_then_buries_and_keeps_page(workspace, serve_site):
    site = serve_site({"/": build_page("/a"), "/a": [build_page(), 500]})
    workspace.write_site(site.url, "recrawl: {min: 1h, max: 100d}")
    workspace.run_site()
    delay_hours = []
    while (url := workspace.read_urls()["/a"])["state"] != "buried":
        workspace.clock_offset += url["next_fetch"].timestamp() - workspace.project.clock() + 1
        workspace.run_site()
        url = workspace.read_urls()["/a"]
        delay_hours.append(round((url["next_fetch"] - url["last_fetched"]).total_seconds() / 3600))
    assert delay_hours[:5] == [1, 4, 16, 64, 256]
    assert (len(delay_hours), site.paths.count("/a"), url["reason"]) == (6, 1 + 6 * 3, "HTTP 500")
    assert "/a" in workspace.read_pages()
    workspace.run_site()
    assert site.paths.count("/a") == 19


@pytest.mark.parametrize("failure", [RawResponse(b""), 503], ids=["closes", "503"])
def test_host_outage_defers_its_urls(workspace, serve_site, short_outage_timeout, failure):
    paths = [f"/{index}" for index in range(300)]
    site = serve_site({"/": [build_page(*paths), failure], "*": failure})
    workspace.write_site(site.url)
    workspace.run_site()
    assert len(set(site.paths)) < 100
    assert "aborted for this run" in workspace.read_urls()["/299"]["detail"]
    site.pages |= {"/": build_page(*paths), "*": build_page()}
    workspace.clock_offset += 3600
    workspace.run_site()
    assert len(workspace.read_pages()) == 301


def test_failing_section_is_not_host_outage(workspace, serve_site, short_outage_timeout):
    broken = {f"/broken/{index}": RawResponse(b"") if index % 2 else 500 for index in range(30)}
    workspace.write_site(serve_site({"/": build_page(*broken, "/last"), "/last": build_page(), **broken}).url)
    assert workspace.run_site().stats.failed_count == 30
    assert "/last" in workspace.read_pages()


def test_dead_and_slow_hosts_do_not_block_others(workspace, serve_site):
    finished = threading.Event()
    healthy = serve_site({"/end": lambda request: finished.set() or build_page(), "/20": build_page("/end")})
    healthy.pages["*"] = lambda request: build_page(f"/{int(request.path[1:]) + 1}")
    slow = serve_site({"*": lambda request: build_page() if finished.wait(30) else 404}, "127.0.0.2")
    dead = serve_site(address="127.0.0.3")
    dead.close()
    workspace.write_file("site.txt", f"{slow.url}/slow{{1..5}}\n{dead.url}/dead\n{healthy.url}/1")
    assert workspace.run_site().is_successful
    assert len(workspace.read_pages()) == 26
    assert "connection refused" in workspace.read_urls()["/dead"]["detail"]


def test_dns_failure_is_reported(workspace):
    workspace.write_site("http://nowhere.onion/")  # libcurl sends no DNS query for this domain (RFC 7686).
    assert "host name not found" in workspace.run_site().seed_error


@pytest.mark.parametrize(
    "failure", [500, 429, MockResponse(delay=5), RawResponse(b"")], ids=["500", "429", "timeout", "closes"]
)
def test_unreachable_robots_txt_defers_urls(workspace, serve_site, failure):
    site = serve_site({"/robots.txt": failure, "/": build_page()})
    workspace.write_site(site.url, "timeout: 0.2s")
    assert "robots.txt could not be read" in workspace.run_site().seed_error
    assert (site.paths, workspace.read_urls()["/"]["reason"]) == ([], "waiting")
    site.pages["/robots.txt"] = 404
    workspace.write_site(site.url)
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/"}
