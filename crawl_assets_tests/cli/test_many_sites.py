import signal
import threading
import time
from contextlib import suppress

import psutil
import pytest

from crawl_assets_tests.web_server import MockResponse, build_page

TITLES = "records: {titles: {fields: {title: title}}}"


def test_waiting_sites_run_concurrently_and_removed_site_is_skipped(workspace, serve_site):
    names = "abcdef"
    barrier = threading.Barrier(len(names), timeout=60)

    def respond(request):
        barrier.wait()
        return build_page()

    for name in names:
        workspace.write_site(serve_site({"/": respond}).url, f"timeout: 90s\n{TITLES}", name)
    workspace.get_store("removed").update_manifest(lambda manifest: None)

    assert "removed" not in workspace.run_command("run").stderr
    assert [len(workspace.read_table("titles", name)) for name in names] == [1] * len(names)


@pytest.mark.parametrize("damaged_path", ["seeds/a.yaml", "crawlbase/a/parsed_docs"])
def test_failing_site_does_not_stop_the_others(workspace, serve_site, damaged_path):
    for name in "abc":
        workspace.write_site(serve_site({"/": build_page()}).url, TITLES, name)
    (workspace.path / damaged_path).parent.mkdir(parents=True, exist_ok=True)
    (workspace.path / damaged_path).write_text("urls: [oops")

    assert "a failed: " in workspace.run_command("run", code=1).stderr
    assert len(workspace.read_table("titles", "b")) == len(workspace.read_table("urls", "c")) == 1


def test_process_crash_fails_only_its_site(workspace, serve_site):
    for name in "ab":
        workspace.write_site(serve_site({"/": build_page()}).url, TITLES, name)
    workspace.write_file("a.py", "import os\ndef extract(page):\n    os.kill(os.getppid(), 9)\n    yield from ()")

    assert "a failed: the run's process died with exit code -9" in workspace.run_command("run", code=1).stderr
    assert len(workspace.read_table("titles", "b")) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_to_the_command_ends_all_its_processes(workspace, serve_site, signal_number):
    def respond(request):
        return MockResponse(build_page(f"/{len(request.path)}x{request.path[1:]}"), delay=0.2)

    sites = {name: serve_site({"*": respond}) for name in "ab"}
    for name, site in sites.items():
        workspace.write_site(site.url, TITLES, name)
    with workspace.start_command("run") as process:
        while process.poll() is None and any(len(site.paths) < 3 for site in sites.values()):
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=30)[1]

    for child in psutil.wait_procs(children, timeout=1)[1]:
        with suppress(psutil.NoSuchProcess):
            assert child.status() == psutil.STATUS_ZOMBIE
    if signal_number == signal.SIGTERM:
        assert (process.returncode, stderr.count("interrupted with")) == (130, 2), stderr
        assert all(len(workspace.read_table("titles", name)) >= 2 for name in sites)
