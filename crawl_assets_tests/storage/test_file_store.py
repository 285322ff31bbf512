import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
import pytest

from crawl_assets.core.errors import CrawlbaseError, DamagedFile
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.file_store import SMALL_FILE_BYTES
from crawl_assets.storage.parquet import write_parquet
from crawl_assets.storage.temporary_parts import TemporaryParts
from crawl_assets_tests.s3_server import count_requests, create_s3_client


def test_compare_and_swap_requires_current_version(any_workspace):
    file_store = any_workspace.project.crawlbase.file_store
    first_version = file_store.compare_and_swap("a/head", b"1", None)
    assert file_store.compare_and_swap("a/head", b"other", None) is None
    second_version = file_store.compare_and_swap("a/head", b"2", first_version)
    assert file_store.compare_and_swap("a/head", b"other", first_version) is None
    assert file_store.read("a/head") == (b"2", second_version)
    file_store.delete(["a/head"])
    assert file_store.compare_and_swap("a/head", b"other", second_version) is None
    assert file_store.read("a/head") is None


def test_concurrent_manifest_updates_are_not_lost(workspace):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda number: workspace.get_store().update_manifest(
                    lambda manifest: manifest.notified_conditions.append(number)
                ),
                range(40),
            )
        )
    assert sorted(workspace.get_store().read_manifest().notified_conditions) == list(range(40))


def test_files_are_listed_moved_and_deleted(any_workspace):
    file_store = any_workspace.project.crawlbase.file_store
    for path in ("a/x/2", "a/x/1", "a/y/1", "ab/1"):
        file_store.compare_and_swap(path, path.encode(), None)
    for _ in range(2):
        file_store.move({"a/x/2": "a/day=1/é +%20", "a/y/1": "a/x/1"})
    assert list(file_store.list_files("a").items()) == [("a/day=1/é +%20", 5), ("a/x/1", 5)]
    assert file_store.read("a/x/1")[0] == b"a/y/1"
    assert file_store.list_directories("") == ["a", "ab"]
    file_store.delete(["a/x/1", "a/none"])
    with pytest.raises(FileNotFoundError):
        file_store.open("a/x/1")
    with pytest.raises(FileNotFoundError):
        file_store.open("a/x/1", snapshot=True)


def test_listings_are_paginated(s3_workspace, s3_endpoint):
    client = create_s3_client(s3_endpoint)
    client.meta.events.register("provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2))
    file_store = Crawlbase(s3_workspace.environ["CRAWLBASE"], lambda: client).file_store
    for number in range(5):
        file_store.compare_and_swap(f"site/{number}/file", b"x", None)
    requests = count_requests(client)
    assert (len(file_store.list_files("site")), len(file_store.list_directories("site"))) == (5, 5)
    assert len(requests) >= 6


def write_large_file(path):
    table = pa.table({"body": [os.urandom(SMALL_FILE_BYTES) for _ in range(9)]})
    write_parquet(path, table.schema, [table])
    return table


def test_large_part_is_read_by_range(any_workspace, tmp_path):
    table, store = write_large_file(tmp_path / "part"), any_workspace.get_store()
    store.put_file(tmp_path / "part", "asset/day=2030-01-01/1.parquet")
    assert store.read_table("asset/day=2030-01-01/1.parquet", table.schema) == table


def test_open_table_stays_readable_after_replacement(any_workspace, tmp_path, write_part):
    table, store = write_large_file(tmp_path / "part"), any_workspace.get_store()
    store.put_file(tmp_path / "part", "current/t.parquet")
    with store.open_parquet("current/t.parquet") as parquet:
        store.put_file(write_part("new").path, "current/t.parquet")
        assert parquet.read() == table


def test_empty_file_is_reported_as_damaged(any_workspace):
    store = any_workspace.get_store()
    store.file_store.compare_and_swap("site/a/day=2030-01-01/1.parquet", b"", None)
    with pytest.raises(DamagedFile, match=r"1\.parquet is damaged"):
        list(store.iter_batches("a/day=2030-01-01/1.parquet"))


def test_missing_bucket_error_includes_name(s3_endpoint):
    crawlbase = Crawlbase("s3://no-such-bucket/x", lambda: create_s3_client(s3_endpoint))
    with pytest.raises(CrawlbaseError, match=r"no-such-bucket.*NoSuchBucket"):
        crawlbase.get_site_store("site").read_manifest()


@pytest.mark.parametrize("location", ["s3://", "gs://bucket"])
def test_invalid_location_is_rejected(location):
    with pytest.raises(CrawlbaseError, match="s3://bucket/prefix"):
        Crawlbase(location, object)


def test_first_day_only_decreases(any_workspace):
    crawlbase = any_workspace.project.crawlbase
    for day in (2, 1, 3):
        crawlbase.update_first_day(date(2030, 1, day))
    assert crawlbase.read_first_day() == date(2030, 1, 1)


def test_orphaned_temporary_directories_are_removed(tmp_path):
    active = TemporaryParts(tmp_path)
    (tmp_path / "drafts/of-a-dead-run").mkdir()
    TemporaryParts(tmp_path).close()
    assert list((tmp_path / "drafts").iterdir()) == [active.directory]
    active.close()
