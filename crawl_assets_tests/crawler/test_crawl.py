"""The crawl loop, end to end: depth, scope, budgets and the log."""

import resource
import threading
import time

from crawl_assets_tests.web_server import MockResponse, build_page


def test_single_run_assigns_shortest_depths(workspace, serve_site):
    long_path_fetched = threading.Event()
    site = serve_site({f"/{index}": build_page(f"/{index + 1}") for index in range(1, 30)})
    site.pages |= {
        "/": build_page("/slow", "/1"),
        "/30": lambda request: long_path_fetched.set() or build_page("/#top", "/5#x"),
    }
    site.pages["/slow"] = lambda request: long_path_fetched.wait(30) and build_page("/20")
    workspace.write_site(site.url)
    workspace.run_site()
    urls = workspace.read_urls()
    assert [urls[path]["depth"] for path in ("/", "/19", "/20", "/30")] == [0, 19, 2, 12]
    assert sorted(site.paths) == sorted(site.pages)


def test_late_shorter_path_brings_pages_within_max_depth(workspace, serve_site):
    reached = threading.Event()
    site = serve_site(
        {"/": build_page("/slow", "/a"), "/a": build_page("/b"), "/b": build_page("/c"), "/d": build_page("/e")}
    )
    site.pages["/c"] = lambda request: reached.set() or build_page("/d")
    site.pages["/slow"] = lambda request: reached.wait(30) and MockResponse(build_page("/c"), delay=0.1)
    workspace.write_site(site.url, "max_depth: 3")
    workspace.run_site()
    assert "/d" in workspace.read_pages()
    assert (workspace.read_urls()["/e"]["reason"], "/e" in site.paths) == ("depth", False)


def test_scope_filters_and_types(workspace, serve_site):
    skipped = {"/blog/a": "scope", "/docs/other": "scope", "/docs/p/?sort=1": "scope", "/docs/p/f": "scope"}
    skipped |= {"/docs/p/a.PNG": "type", "/docs/p/a.zip?v=1": "type", "/docs/p/file": "type"}
    site = serve_site({"/docs/": build_page("p/ok", "p/a.pdf", *skipped), "*": build_page()})
    site.pages |= dict.fromkeys(["/docs/p/file", "/docs/p/a.pdf"], MockResponse(b"%PDF", type="application/pdf"))
    workspace.write_file("regex-urlfilter.txt", "-/f$\n+.")
    settings = (
        "scope: prefix\ninclude: [/p/, /blog]\nexclude: sort=\ndownload: '\\.pdf$'\nfilter_file: regex-urlfilter.txt"
    )
    workspace.write_site(f"{site.url}/docs/", settings)
    workspace.run_site()
    assert {path: url["reason"] for path, url in workspace.read_urls().items() if url["state"] == "skipped"} == skipped
    assert sorted(site.paths) == ["/docs/", "/docs/p/a.pdf", "/docs/p/file", "/docs/p/ok"]
    assert set(workspace.read_pages()) == {"/docs/", "/docs/p/ok"}
    assert [row["url"][-5:] for row in workspace.read_partition("fetched_pages") if row["body"] == b"%PDF"] == ["a.pdf"]


def test_max_pages_counts_live_pages_and_can_be_raised(workspace, serve_site):
    site = serve_site(
        {"/": build_page("/gone", *(f"/{index}" for index in range(20))), "/gone": 404, "*": build_page()}
    )
    workspace.write_site(site.url, "max_pages: 8\nconcurrency: 8")
    workspace.run_site()
    workspace.run_site()
    assert (len(workspace.read_pages()), len(set(site.paths))) == (8, 9)
    assert sum(url["reason"] == "budget" for url in workspace.read_urls().values()) == 13
    workspace.write_site(site.url)
    workspace.run_site()
    assert len(workspace.read_pages()) == 21


def test_next_run_resumes_after_max_time(workspace, serve_site):
    paths = [f"/{index}" for index in range(40)]
    site = serve_site({"/": build_page(*paths), "*": build_page()})
    workspace.write_site(site.url, "max_time: 0.5s\ndelay: 0.05s")
    report = workspace.run_site()
    assert (report.stats.stop_reason, report.is_successful) == ("max_time", True)
    assert "ready" in {url["state"] for url in workspace.read_urls().values()}
    workspace.write_site(site.url)
    assert workspace.run_site().stats.stop_reason is None
    assert sorted(path for path in site.paths if path != "/") == sorted(paths)


def test_log_is_committed_during_crawl(workspace, serve_site):
    def respond_after_commit(request):
        for _ in range(600):
            if workspace.get_store().read_manifest().last_fetch_id:
                return build_page()
            time.sleep(0.05)
        return 404

    workspace.write_site(serve_site({"/": build_page("/late"), "/late": respond_after_commit}).url)
    workspace.run_site()
    assert "/late" in workspace.read_pages()


def test_many_hosts_under_low_descriptor_limit(workspace, serve_site):
    site = {"/": build_page(*"abcd"), "*": MockResponse(build_page(), delay=0.05)}
    hosts = [serve_site(site, f"127.0.1.{number}") for number in range(1, 61)]
    workspace.write_file("site.txt", "\n".join(host.url for host in hosts))
    workspace.write_file("site.yaml", "concurrency: 4")
    with workspace.start_command("run") as process:
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (128, 128))
        errors = process.communicate(timeout=150)[1]
    assert process.returncode == 0, errors
    assert len(workspace.read_table("pages")) == 300
    assert {len(host.log) for host in hosts} == {6}
