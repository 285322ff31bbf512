"""A crawlbase of each released format opens whole, and a crawl continues from it."""

import json
import shutil
from pathlib import Path

import pytest

from crawl_assets.cli.export import export_table
from crawl_assets_tests.formats import fixture_sites

ARCHIVES = sorted(Path(__file__).parent.glob("format_*.tar.xz"))
SITES = ("shop", "jobs", "manual")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def restored(request, workspace, monkeypatch):
    shutil.unpack_archive(request.param, workspace.path)
    monkeypatch.chdir(workspace.path)
    return workspace


@pytest.fixture
def receiver(restored, serve_site):
    """Serve the sites as they were on the fixture's last day, and return the `deliver` endpoint."""
    proxy, endpoint = serve_site(fixture_sites.build_pages(fixture_sites.LAST_DAY_INDEX)), serve_site({"/hook": 200})
    restored.environ |= fixture_sites.build_environment(proxy, endpoint)
    return endpoint


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_expected_rows(workspace, *arguments):
    return read_rows(workspace.path / "expected" / fixture_sites.get_export_name(arguments))


def export_rows(workspace, site, table, *options):
    output_path = workspace.path / "exported.jsonl"
    export_table(site, table, None, output_path, history="--history" in options, since=None)
    return read_rows(output_path)


def test_every_table_and_history_exports_unchanged(restored):
    for arguments in fixture_sites.EXPORTS:
        expected_rows = read_expected_rows(restored, *arguments)
        for row in expected_rows:
            if row.get("state") == "delayed":
                del row["state"]  # It becomes `ready` as time passes.
        rows = export_rows(restored, *arguments)
        assert len(rows) == len(expected_rows) > 0, arguments
        # A later release may add columns.
        projected_rows = [
            {name: row[name] for name in expected} for row, expected in zip(rows, expected_rows, strict=True)
        ]
        assert projected_rows == expected_rows, arguments


def test_integrity_check_passes_and_download_is_whole(restored):
    restored.run_command("check")
    restored.run_command("export", "shop", "files", "-o", "files")
    [download_path] = (restored.path / "files").rglob("catalog.pdf")
    assert download_path.read_bytes() == fixture_sites.CATALOG_PDF


@pytest.mark.parametrize("refetch", [False, True])
def test_crawl_continues_without_false_change(restored, receiver, refetch):
    reports = {site: restored.run_site(site, refetch=refetch) for site in SITES}

    assert {site: report.is_held for site, report in reports.items()} == {"shop": False, "jobs": True, "manual": False}
    for site in SITES:
        assert export_rows(restored, site, "changes") == read_expected_rows(restored, site, "changes")
    for site, table in (("shop", "products"), ("jobs", "jobs")):
        rows, expected_rows = export_rows(restored, site, table), read_expected_rows(restored, site, table)
        assert [row | {"last_checked": None} for row in rows] == [row | {"last_checked": None} for row in expected_rows]


def test_delivery_resumes_at_stored_cursor(restored, receiver):
    restored.run_site("shop")

    delivered = [change for request in receiver.log for change in json.loads(request.body)["changes"]]
    assert [(change["key"], change["change"]) for change in delivered] == [("L-2", "changed"), ("L-9", "added")]


def test_rule_fix_releases_stored_hold(restored, receiver):
    restored.write_file("jobs.yaml", fixture_sites.SEED_FILES["jobs.yaml"].replace(".salary", ".pay"))

    assert restored.run_site("jobs").is_successful
    assert export_rows(restored, "jobs", "changes") == read_expected_rows(restored, "jobs", "changes")
