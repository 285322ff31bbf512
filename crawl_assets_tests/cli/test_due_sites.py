import json

import pytest

from crawl_assets.cli.due_sites import select_due_sites
from crawl_assets.config.project import Project
from crawl_assets.storage.lease import Lease
from crawl_assets_tests.web_server import build_page


@pytest.fixture
def crawled_site(workspace, serve_site, monkeypatch):
    monkeypatch.setattr(Project, "from_environment", lambda: workspace.project)
    monkeypatch.setattr("crawl_assets.cli.due_sites.tune_process", lambda: None)
    site = serve_site({"/": build_page()})
    workspace.write_site(site.url, "recrawl: 1h\nschedule: none")
    workspace.run_site()
    return site


def test_only_new_edited_due_and_unknown_sites_are_selected(workspace, crawled_site, capsys):
    workspace.write_site(crawled_site.url, name="new")
    assert select_due_sites([], "text") == (["new"], 0)
    assert capsys.readouterr().err.startswith("site: skipped; its health is ok; its next run is in ")
    assert select_due_sites(["Site", "unknown"], "text") == (["unknown"], 0)

    for workspace.clock_offset in (2 * 3600, -3600):
        assert select_due_sites(["site"], "text") == (["site"], 0)

    workspace.clock_offset = 0
    workspace.write_site(crawled_site.url)
    assert select_due_sites(["site"], "text") == (["site"], 0)
    with Lease(workspace.get_store(), "a test"):
        assert select_due_sites(["site"], "text") == ([], 0)


def test_skipped_failing_site_fails_the_command_without_a_request(workspace, crawled_site):
    workspace.get_store().update_manifest(lambda manifest: manifest.summary["last_run"].update(error="no seed"))
    request_count = len(crawled_site.log)

    event = json.loads(workspace.run_command("run", "--if-due", "--log-format", "json", code=1).stderr)

    assert [event[key] for key in ("event", "level", "health", "notes")] == ["skipped", "error", "failing", ["no seed"]]
    assert len(crawled_site.log) == request_count
