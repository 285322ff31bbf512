"""`crawl run` and related commands, as subprocesses."""

import json
import os
import pty
import signal
import socket
import time
from contextlib import suppress

from crawl_assets_tests.web_server import MockResponse, build_page


def test_add_run_and_export_in_empty_directory(workspace, serve_site):
    server = serve_site(
        {"/": build_page("/a", "/broken", "/logo.png", text="home"), "/a": build_page(text="=2+2"), "/broken": 403}
    )
    assert "crawl run shop" in workspace.run_command("add", server.url, "--site", "shop").stderr

    run = workspace.run_command("run")

    assert run.stdout == ""
    lines = run.stderr.splitlines()
    assert lines[-5].startswith("shop: 2 pages fetched")
    assert lines[-4:-1] == [
        f"  1 failed: HTTP 403 ({server.url}/broken)",
        "  skipped: 1 for type",
        "  changes: 2 added",
    ]
    assert "Warning" not in run.stderr and "DEBUG" not in run.stderr
    pages = workspace.run_command("export", "shop", "pages", "--format", "jsonl").stdout.splitlines()
    assert sorted(json.loads(line)["title"] for line in pages) == ["=2+2", "home"]


def test_invalid_file_or_unreachable_seed_fails_only_its_site(workspace, serve_site):
    workspace.write_site(serve_site({"/": "ok"}).url, name="good")
    workspace.write_site("http://127.0.0.1:1/", "concurency: 3", name="typo")
    with socket.create_server(("127.0.0.1", 0)) as closed_socket:
        workspace.write_site(f"http://127.0.0.1:{closed_socket.getsockname()[1]}/", name="dead")
    (workspace.project.seeds_directory / ".DS_Store").write_bytes(b"\0\1")
    workspace.write_file("good.yaml~", "nonsense")

    stderr = workspace.run_command("run", code=1).stderr

    assert "typo.yaml:2" in stderr and "'concurrency'" in stderr
    assert "dead failed: no seed could be read" in stderr and "connection refused" in stderr
    assert "Traceback" not in stderr
    assert list(workspace.read_pages("good")) == ["/"]


def test_sites_are_crawled_concurrently(workspace, serve_site):
    def wait_for_both_requests(_):
        deadline = time.time() + 50
        while not (first.paths and second.paths) and time.time() < deadline:
            time.sleep(0.01)
        return "ok" if first.paths and second.paths else 403

    first, second = serve_site({"/": wait_for_both_requests}), serve_site({"/": wait_for_both_requests})
    workspace.write_site(first.url, name="first")
    workspace.write_site(second.url, name="second")

    events = [json.loads(line) for line in workspace.run_command("run", "--log-format", "json").stderr.splitlines()]

    finished = {event["site"]: event["outcomes"] for event in events if event["event"] == "finished"}
    assert finished == {"first": {"new": 1}, "second": {"new": 1}}


def test_sigint_keeps_fetched_pages_and_second_run_reports_lease_holder(workspace, serve_site):
    server = serve_site(
        {"/": build_page("/a", "/b"), "/a": build_page(), "/b": [MockResponse(delay=100), build_page(text="b")]}
    )
    workspace.write_site(server.url, "concurrency: 1\ntimeout: 200s")
    with workspace.start_command("run") as process:
        while "/b" not in server.paths:
            assert process.poll() is None
            time.sleep(0.05)
        busy_error = workspace.run_command("run", code=1).stderr
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]

    assert f"process {process.pid}" in busy_error
    assert process.returncode == 130
    assert "interrupted with 1 URL queued" in stderr
    assert set(workspace.read_pages()) == {"/", "/a"}
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/", "/a", "/b"}
    assert server.paths.count("/a") == 1


def test_terminal_shows_live_progress(workspace, serve_site):
    workspace.write_site(serve_site({"/": MockResponse(delay=1)}).url)
    workspace.environ["TERM"] = "xterm"
    master_fd, slave_fd = pty.openpty()
    with workspace.start_command("run", stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
        os.close(master_fd)
    assert process.returncode == 0
    assert b"1 queued, 0 failed (fetching)" in output and b"\x1b[2K" in output


def test_dry_run_lists_due_urls_and_only_selects_one_asset(workspace, serve_site):
    server = serve_site({"/": build_page("/a"), "/a": build_page()})
    workspace.write_site(server.url)
    workspace.run_site()
    server.log.clear()

    assert workspace.run_command("run", "--dry-run").stdout == f"site\tseed\t{server.url}/\n"
    assert f"site\trefetch\t{server.url}/a" in workspace.run_command("run", "--dry-run", "--refetch").stdout
    workspace.get_store().delete_files(
        workspace.get_store().list_parts("outlinks", workspace.project.get_current_day())
    )
    workspace.run_command("run", "--only", "outlinks")
    assert "the assets are seeds" in workspace.run_command("run", "--only", "links", code=1).stderr

    assert [row["url"] for row in workspace.read_partition("outlinks")] == [f"{server.url}/a"]
    assert server.log == []


def test_demo_shows_records_changes_and_a_repair(workspace):
    result = workspace.run_command("demo")
    output = result.stdout

    assert "SKU-0002" in output
    assert {"added", "changed", "removed"} <= set(output.split())
    assert result.stderr.count("HELD: products.price") == 1
    assert "+      price: {css: .amount, type: number}" in output


def test_reported_page_count_matches_table(workspace, serve_site):
    server = serve_site({"/": build_page("/a.zip", "/b.zip"), "*": MockResponse(b"PK\0", type="application/zip")})
    workspace.write_site(server.url, "download: zip")

    assert "pages: 1 row in" in workspace.run_command("run").stderr
    assert len(workspace.read_pages()) == 1


def test_article_field_emits_no_warning(workspace, serve_site):
    workspace.write_site(serve_site({"/": "<p>News"}).url, "records: {news: {fields: {text: {article: text}}}}")

    assert "Warning" not in workspace.run_command("try", "site").stderr


def test_status_shows_a_run_that_failed_before_publishing(workspace, serve_site):
    site = serve_site({"/": build_page()})
    workspace.write_site(site.url)
    workspace.run_site()
    workspace.write_site(site.url, f"login: {{url: '{site.url}/login', fields: {{user: me}}}}")
    workspace.run_command("run", code=1)

    [status] = json.loads(workspace.run_command("status", "--json").stdout)
    assert status["health"] == "failing" and "login failed" in status["notes"][0]

    workspace.write_site(site.url)
    workspace.run_site()
    assert json.loads(workspace.run_command("status", "--json").stdout)[0]["health"] == "ok"


def test_backfill_of_imported_site_moves_first_day(workspace, serve_site):
    workspace.write_site(serve_site({"/": build_page()}).url)
    workspace.clock_offset = -9 * 86400
    workspace.run_site()
    (workspace.path / "crawlbase/first_day").unlink()
    assert "recomputed 10 days" in workspace.run_command("backfill", "site").stderr
    assert workspace.project.crawlbase.read_first_day() == workspace.project.get_current_day()
