import json
import os
import threading
import time
from datetime import date

import pytest

from crawl_assets.core.errors import CrawlbaseError, DamagedFile, LeaseLost, SiteBusy
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease

TABLE_PATH, PART_PATH = "current/t.parquet", "changes/day=2030-01-01/1.parquet"


def read_value(store, path):
    return next(store.iter_batches(path))["value"][0].as_py()


def take_over_lease(workspace, stale_lease):
    """Simulate that `stale_lease` expired while its holder was suspended, and acquire a new lease."""
    stale_lease.manifest.lease["expires"] = 0
    workspace.get_store().update_manifest(lambda manifest: manifest.lease.update(expires=0))
    return Lease(workspace.get_store(), "the successor")


def raise_storage_error(*_):
    raise CrawlbaseError("storage unavailable")


def test_site_busy_error_identifies_lease_holder(any_workspace):
    with (
        Lease(any_workspace.get_store(), "run 1234"),
        pytest.raises(SiteBusy, match=rf"run 1234 \(process {os.getpid()} on"),
    ):
        Lease(any_workspace.get_store(), "another")
    Lease(any_workspace.get_store(), "another").release()


def test_remote_lease_blocks_until_expiry(any_workspace):
    remote_lease = {"token": "x", "purpose": "a run", "since": 0, "host": "elsewhere", "pid": 1, "process_start": 0}
    any_workspace.get_store().update_manifest(
        lambda manifest: setattr(manifest, "lease", remote_lease | {"expires": time.time() + 500})
    )
    with pytest.raises(SiteBusy, match="on elsewhere"):
        Lease(any_workspace.get_store(), "mine")
    any_workspace.get_store().update_manifest(lambda manifest: manifest.lease.update(expires=time.time() - 1))
    Lease(any_workspace.get_store(), "mine").release()


def test_stale_lease_cannot_write(any_workspace, write_part):
    with (
        Lease(any_workspace.get_store(), "the stale writer") as stale_lease,
        take_over_lease(any_workspace, stale_lease) as successor,
    ):
        successor.commit(Transaction({TABLE_PATH: write_part("new")}, manifest_update={"last_change_id": 1}))
        for write in (
            lambda: stale_lease.commit(
                Transaction({TABLE_PATH: write_part("stale")}, manifest_update={"last_change_id": 9})
            ),
            lambda: stale_lease.commit(Transaction(manifest_update={"last_change_id": 9})),
            lambda: stale_lease.store.put_file(write_part("stale").path, TABLE_PATH),
            lambda: stale_lease.store.delete_files([TABLE_PATH]),
        ):
            with pytest.raises(LeaseLost, match="the successor"):
                write()
        stale_lease.release()
        manifest = any_workspace.get_store().read_manifest()
        assert (
            manifest.last_change_id,
            manifest.lease["purpose"],
            read_value(any_workspace.get_store(), TABLE_PATH),
        ) == (1, "the successor", "new")


def test_lease_lost_during_commit_prevents_moves_and_deletes(any_workspace, write_part, intercept_storage):
    def simulate_suspension(*_):
        file_store.before = lambda *_: None
        with take_over_lease(any_workspace, stale_lease) as successor:
            assert read_value(successor.store, PART_PATH) == "committed"
            successor.commit(Transaction({PART_PATH: write_part("newer"), TABLE_PATH: write_part("back")}))

    file_store = intercept_storage(store := any_workspace.get_store())
    with Lease(store, "the stale writer") as stale_lease:
        file_store.before = lambda operation, *_: operation == "move" and simulate_suspension()
        with pytest.raises(LeaseLost):
            stale_lease.commit(Transaction({PART_PATH: write_part("committed")}, deletes=[TABLE_PATH]))
    assert (read_value(store, PART_PATH), read_value(store, TABLE_PATH)) == ("newer", "back")


def test_readers_see_committed_files_in_staging(any_workspace, write_part, intercept_storage):
    file_store = intercept_storage(store := any_workspace.get_store())
    with Lease(store, "a run") as lease:
        lease.commit(Transaction({TABLE_PATH: write_part("old")}))
        file_store.before = lambda operation, *_: operation == "move" and raise_storage_error()
        with pytest.raises(CrawlbaseError):
            lease.commit(Transaction({TABLE_PATH: write_part("new"), PART_PATH: write_part("new")}))
    reader = any_workspace.project.get_site_store("site")

    def read_state():
        return (
            read_value(reader, TABLE_PATH),
            reader.list_days("changes"),
            reader.list_parts("changes", date(2030, 1, 1)),
        )

    assert read_state() == ("new", [date(2030, 1, 1)], [PART_PATH])
    Lease(any_workspace.get_store(), "the next").release()
    assert read_state() == ("new", [date(2030, 1, 1)], [PART_PATH])
    assert not reader.list_files("staging")


def test_commit_with_lost_response_keeps_its_files(any_workspace, write_part, intercept_storage):
    file_store = intercept_storage(store := any_workspace.get_store())
    with Lease(store, "a run") as lease:
        file_store.after = lambda operation, *_: operation == "compare_and_swap" and raise_storage_error()
        with pytest.raises(CrawlbaseError):
            lease.commit(Transaction({PART_PATH: write_part("kept")}))
        file_store.after = lambda *_: None
        lease.commit(Transaction({TABLE_PATH: write_part("later")}))
    assert (read_value(store, PART_PATH), read_value(store, TABLE_PATH)) == ("kept", "later")


def test_concurrent_commits_heartbeats_and_pause_are_not_lost(workspace, write_part):
    with Lease(workspace.get_store(), "a run", duration_seconds=0.03) as lease:
        pause_thread = threading.Thread(
            target=workspace.get_store().update_manifest, args=[lambda manifest: setattr(manifest, "is_paused", True)]
        )
        pause_thread.start()
        for number in range(40):
            lease.commit(
                Transaction({f"current/{number}.parquet": write_part("x")}, manifest_update={"kick_count": number})
            )
        pause_thread.join()
    manifest = workspace.get_store().read_manifest()
    assert (
        manifest.is_paused,
        manifest.kick_count,
        len(manifest.file_digests),
        len(workspace.get_store().list_files("current")),
    ) == (True, 39, 40, 40)


def test_idle_holder_renews_lease(any_workspace):
    with Lease(any_workspace.get_store(), "a run", duration_seconds=0.3) as lease:
        initial_expiry = lease.manifest.lease["expires"]
        while any_workspace.get_store().read_manifest().lease["expires"] <= initial_expiry:
            time.sleep(0.02)
    assert any_workspace.get_store().read_manifest().lease is None


def test_missing_committed_file_raises(any_workspace, write_part):
    with Lease(store := any_workspace.get_store(), "a run") as lease:
        lease.commit(Transaction({TABLE_PATH: write_part("x"), PART_PATH: write_part("x")}))
    store.delete_files([TABLE_PATH])
    with pytest.raises(DamagedFile, match=r"t\.parquet is missing"):
        store.read_table(TABLE_PATH, None)
    store.delete_files(["head.json"])
    with pytest.raises(DamagedFile, match=r"head\.json is missing"):
        Lease(store, "a run")


def test_newer_format_is_rejected(any_workspace):
    store = any_workspace.get_store()
    store.file_store.compare_and_swap("site/head.json", json.dumps({"format": 2, "novelty": 1}).encode(), None)
    with pytest.raises(CrawlbaseError, match="has format 2, and this release reads up to 1: upgrade"):
        Lease(store, "a run")
