import json

import pytest

from crawl_assets.crawldb.url_record import FAILURES_TO_BURY
from crawl_assets_tests.web_server import build_page


def get_status(workspace):
    [site_status] = json.loads(workspace.run_command("status", "--json").stdout)
    return site_status


def test_status_counts_queue_and_kick_requeues_buried_urls(workspace, serve_site):
    server = serve_site({"/": build_page("/a", "/missing", "/locked", "/x.zip"), "/a": build_page(), "/locked": 403})
    workspace.write_site(server.url)
    for _ in range(FAILURES_TO_BURY):
        workspace.run_site(refetch=True)

    counts = get_status(workspace)
    assert [counts[name] for name in ("ready", "delayed", "buried", "gone", "skipped")] == [0, 2, 1, 1, 1]
    assert counts["health"] == "ok" and counts["next_run"] > counts["last_run"]
    assert "1 failed: HTTP 403" in workspace.run_command("status", "site").stdout

    assert "1 URL made ready" in workspace.run_command("kick", "site").stderr
    assert workspace.read_urls()["/locked"]["state"] == "ready"
    assert get_status(workspace)["next_run_because"] == "it was kicked"
    server.pages["/locked"] = build_page()
    workspace.run_site()
    assert "/locked" in workspace.read_pages()


def test_paused_site_sends_no_request_until_resumed(workspace, serve_site):
    server = serve_site({"/": build_page()})
    workspace.write_site(server.url)

    workspace.run_command("pause", "site")
    assert workspace.run_site().stats.stop_reason == "paused"
    assert server.log == []
    assert (get_status(workspace)["health"], get_status(workspace)["next_run"]) == ("paused", None)

    workspace.run_command("resume", "site")
    workspace.run_site()
    assert server.paths == ["/"]


def test_unknown_site_error_lists_existing_sites(workspace, serve_site):
    workspace.write_site(serve_site({"/": build_page()}).url)
    workspace.run_site()

    assert (
        "no site 'shop'" in (stderr := workspace.run_command("kick", "shop", code=1).stderr)
        and "It holds site" in stderr
    )


@pytest.mark.parametrize(
    ("files", "location"),
    [
        ({"site.yaml": "urls: [oops"}, "seeds/site.yaml:1"),
        ({"site.txt": "http://127.0.0.1:1/", "site.py": "print('hello')\ndef links(): ..."}, "seeds/site.py:2"),
        ({"site.txt": "http://127.0.0.1:1/\n" * 5000, "site.yaml": "concurency: 1"}, "seeds/site.yaml:1"),
    ],
    ids=["yaml", "hooks", "beside a long list"],
)
def test_status_reports_invalid_site_file(workspace, files, location):
    for name, text in files.items():
        workspace.write_file(name, text)

    site_status = get_status(workspace)
    assert (site_status["health"], site_status["next_run"]) == ("failing", None)
    assert location in site_status["notes"][0]
    assert not (workspace.path / "crawlbase").exists()


def test_status_revalidates_edited_site_file(workspace, serve_site):
    url = serve_site({"/": build_page()}).url
    workspace.write_site(url)
    workspace.run_site()
    workspace.write_site(url, "concurency: 1")
    assert "did you mean 'concurrency'" in workspace.run_command("status", "site").stdout
    workspace.write_site(url, "concurrency: 1")
    assert get_status(workspace)["health"] == "ok"
