import sqlite3
from contextlib import closing
from itertools import count

import pytest

from crawl_assets.core.errors import CrawlError, SiteBusy, SiteFileError
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.manifest_scan import scan_manifests
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.storage.lease import Lease
from crawl_assets.tools.rename import deliver_renamed_rows, rename_site

RULES = "records: {items: {fields: {name: h1}}}"


def rename(workspace, name="site", new_name="shop"):
    rename_site(workspace.project, name, new_name, lambda: None)


def list_seed_files(workspace):
    directory = workspace.project.seeds_directory
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def test_renamed_site_keeps_data_and_files(any_workspace, serve_site):
    workspace, server = any_workspace, serve_site({"/": "<h1>Tea</h1>"})
    workspace.write_site(server.url, RULES)
    workspace.write_file("Site.txt", server.url)
    (workspace.project.seeds_directory / "_tests/site").mkdir(parents=True)
    workspace.write_file("_tests/site/index.html", "")
    workspace.run_site()
    tables = [workspace.read_table(name) for name in ("items", "changes")]

    rename(workspace)

    assert list_seed_files(workspace) == ["_defaults.yaml", "_tests/shop/index.html", "shop.txt", "shop.yaml"]
    assert workspace.project.crawlbase.list_site_names() == ["shop"]
    assert [workspace.read_table(name, "shop") for name in ("items", "changes")] == tables
    workspace.run_site("shop")
    assert workspace.read_table("changes", "shop") == tables[1]


def test_database_keeps_no_row_under_old_name(workspace, serve_site):
    database_path, url = workspace.path / "warehouse.db", serve_site({"/": "<h1>Tea</h1>"}).url
    for name in ("site", "other"):
        workspace.write_site(url, f"{RULES}\ndeliver: sqlite:///{database_path}", name)
        workspace.run_site(name)

    rename(workspace)

    assert deliver_renamed_rows(workspace.project, "shop") == []
    with closing(sqlite3.connect(database_path)) as database:
        assert sorted(database.execute("SELECT site, name FROM items")) == [("other", "Tea"), ("shop", "Tea")]


class Crash(BaseException):
    pass


class CrashingFileStore:
    """Raises at the write number `write_index`, as a kill would end the process there."""

    def __init__(self, file_store, write_index):
        self._file_store, self._write_index, self._write_indexes = file_store, write_index, count()

    def __getattr__(self, name):
        if name in ("compare_and_swap", "delete") and next(self._write_indexes) == self._write_index:
            raise Crash
        return getattr(self._file_store, name)

    def move(self, targets):
        for source, target in targets.items():
            if next(self._write_indexes) == self._write_index:
                raise Crash
            self._file_store.move({source: target})


def test_rename_is_finished_after_crash_at_any_write(workspace, serve_site, monkeypatch):
    workspace.write_site(serve_site({"/": "<h1>Tea</h1>"}).url, RULES)
    workspace.run_site()
    crawlbase, rows = workspace.project.crawlbase, workspace.read_table("items")
    file_store, files = crawlbase.file_store, workspace.get_store().list_files("").keys()
    monkeypatch.setattr("crawl_assets.storage.file_store._fsync_path", lambda path: None)
    monkeypatch.setattr("crawl_assets.storage.manifest.has_process_exited", lambda lease: True)
    name, new_name = "site", "shop"
    for write_index in count():
        crawlbase.file_store = CrashingFileStore(file_store, write_index)
        try:
            rename(workspace, name, new_name)
            break
        except Crash:
            crawlbase.file_store = file_store
        manifests, errors, _ = scan_manifests(crawlbase, [name, new_name, "other"])
        assert set(errors.values()) <= {f"`crawl rename {name} {new_name}` was interrupted; run it again to finish it"}
        readable_names = [site for site, manifest in manifests.items() if manifest.tables]
        assert [workspace.read_table("items", site) for site in readable_names] == [rows] or new_name in errors
        if readable_names != [new_name]:
            rename(workspace, name, new_name)
        assert workspace.project.list_site_names() == crawlbase.list_site_names() == [new_name]
        assert workspace.get_store(new_name).list_files("").keys() == files
        assert workspace.read_table("items", new_name) == rows
        name, new_name = new_name, name
    assert write_index > len(files)


def test_running_crawl_and_rename_exclude_each_other(workspace):
    workspace.write_site("http://shop.test/")
    with Lease(workspace.get_store(), "a run"), pytest.raises(SiteBusy, match="in use by a run"):
        rename(workspace)
    assert workspace.project.list_site_names() == workspace.project.crawlbase.list_site_names() == ["site"]

    with RunContext(workspace.project, workspace.worker_pool) as run_context:
        run_context.load_site("site")
        rename(workspace)
        context = SiteContext(run_context, "site", [workspace.project.get_current_day()], RunOptions())
        with closing(context), pytest.raises(SiteFileError):
            materialize_assets(context, ["fetched_pages"])
    assert workspace.project.crawlbase.list_site_names() == []


@pytest.mark.parametrize(
    ("name", "new_name", "expected"),
    [
        ("site", "site", "already named"),
        ("sight", "shop", "sight"),
        ("site", "other", "already a site other"),
        ("site", "deleted", "holds another site's data"),
        ("site", "robots", "would not count as a site"),
        ("other", "shop", "another file extends"),
    ],
)
def test_conflict_is_refused_before_any_change(workspace, name, new_name, expected):
    for file_name, text in {"site.txt": "", "other.yaml": "", "child.yaml": "extends: other.yaml"}.items():
        workspace.write_file(file_name, text)
    workspace.project.crawlbase.file_store.compare_and_swap("deleted/actions.parquet", b"", None)
    files = sorted(workspace.path.rglob("*"))

    with pytest.raises(CrawlError, match=expected):
        rename(workspace, name, new_name)
    assert sorted(workspace.path.rglob("*")) == files
