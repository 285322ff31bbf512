"""One writer per site. The lease is in the manifest that a commit swaps, so a writer that lost it cannot commit."""

import copy
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from crawl_assets.core.errors import CrawlbaseError, DamagedFile, LeaseLost, SiteBusy
from crawl_assets.storage.commit import Transaction, complete_commit, stage_commit
from crawl_assets.storage.crawlbase import MANIFEST_PATH, SiteStore
from crawl_assets.storage.file_store import iter_swap_attempts
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.leased_file_store import LeasedFileStore
from crawl_assets.storage.manifest import LOG_ID_ATTRIBUTES, SiteManifest, is_lease_active
from crawl_assets.storage.process_identity import get_process_identity

LEASE_SECONDS = 60


def get_lease_holder(manifest: SiteManifest) -> str | None:
    """Describe the lease holder. Return None if the lease has expired, or its local process has exited."""
    lease = manifest.lease
    if lease is None or not is_lease_active(lease):
        return None
    since = datetime.fromtimestamp(lease["since"], UTC)
    return f"{lease['purpose']} (process {lease['pid']} on {lease['host']}, since {since:%H:%M:%S} UTC)"


@contextmanager
def lease_shards(store: SiteStore, purpose: str) -> Iterator[None]:
    """Exclude the runs of all shards of `store`, whose own lease the caller holds."""
    with ExitStack() as exit_stack:
        for shard_store in store.list_shard_stores():
            exit_stack.enter_context(Lease(shard_store, purpose, for_repair=True))
        yield


class Lease:
    """While it is held, `store` writes only under it."""

    def __init__(
        self, store: SiteStore, purpose: str, *, duration_seconds: float = LEASE_SECONDS, for_repair: bool = False
    ) -> None:
        self.store, self._file_store = store, store.file_store
        self._duration_seconds = duration_seconds
        self.token = uuid.uuid4().hex
        self._lock = threading.RLock()
        self._released = threading.Event()

        def acquire_lease(manifest: SiteManifest) -> None:
            # The lease is already this one's if an earlier swap succeeded but reported a failure.
            if (holder := get_lease_holder(manifest)) and not self._is_holder(manifest):
                raise SiteBusy(f"{store.name} is in use by {holder}")
            if manifest.is_repairing and not for_repair:
                raise DamagedFile(store.get_location(MANIFEST_PATH), "shows a repair that has not finished")
            now = time.time()
            manifest.lease = {
                "token": self.token,
                "purpose": purpose,
                "since": now,
                "expires": now + duration_seconds,
                **get_process_identity(),
            }

        self._adopt_manifest(*store.update_manifest(acquire_lease))
        store.file_store = LeasedFileStore(self._file_store, self._confirm_ownership)
        self._renewal_thread = threading.Thread(target=self._renew_periodically, name="lease", daemon=True)
        self._renewal_thread.start()
        try:
            self._complete_commit()
            store.delete_files(list(store.list_files("staging")))
        except BaseException:
            self.release()
            raise

    def commit(self, transaction: Transaction) -> None:
        apply_transaction = stage_commit(self.store, transaction)
        self._write_day_markers(transaction)
        with self._lock:
            self._swap_manifest(apply_transaction)
            self._complete_commit()

    def release(self) -> None:
        self._released.set()
        self._renewal_thread.join()
        # If storage is unreachable, the lease ends with this process or expires.
        with suppress(LeaseLost, CrawlbaseError, OSError):
            self._swap_manifest(None, release=True)
        self.store.file_store = self._file_store

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _write_day_markers(self, transaction: Transaction) -> None:
        """Ids restart each day, so without these markers the loss of a day's last rows would leave no gap."""
        for log, attribute in LOG_ID_ATTRIBUTES.items():
            last_id, new_id = getattr(self.manifest, attribute), transaction.manifest_update.get(attribute)
            if last_id and new_id and isinstance(new_id, int) and get_id_day(new_id) > get_id_day(last_id):
                self._confirm_ownership()
                self._file_store.compare_and_swap(self.store.get_path(f"marks/{log}-{last_id}"), b"", None)

    def _is_holder(self, manifest: SiteManifest) -> bool:
        return manifest.lease is not None and manifest.lease["token"] == self.token

    def _adopt_manifest(self, manifest: SiteManifest, version: str | None) -> None:
        if not self._is_holder(manifest):
            holder = get_lease_holder(manifest) or "another run"
            raise LeaseLost(f"{self.store.name} was taken over by {holder}; nothing more was committed")
        self.manifest, self._version = manifest, version
        self.store.cached_manifest = manifest

    def _complete_commit(self) -> None:
        with self._lock:
            complete_commit(self.store, self.manifest)

    def _swap_manifest(self, edit: Callable[[SiteManifest], None] | None, *, release: bool = False) -> None:
        """Renew or release the lease. Before `edit` is applied, an interrupted commit is completed."""
        with self._lock:
            for _ in iter_swap_attempts(self.store.get_location(MANIFEST_PATH)):
                if edit:
                    self._complete_commit()
                manifest = copy.deepcopy(self.manifest)
                if release:
                    manifest.lease = None
                elif manifest.lease:
                    manifest.lease["expires"] = time.time() + self._duration_seconds
                if edit:
                    edit(manifest)
                if version := self._file_store.compare_and_swap(
                    self.store.get_path(MANIFEST_PATH), manifest.encode(), self._version
                ):
                    self.manifest, self._version, self.store.cached_manifest = manifest, version, manifest
                    return
                # Another write came first: `crawl pause`, a new holder, or an own swap that reported a failure.
                self._adopt_manifest(*self.store.read_versioned_manifest())

    def _confirm_ownership(self) -> None:
        """A suspended writer may have lost the lease, and must not delete or replace what its successor wrote."""
        if not self.manifest.lease or self.manifest.lease["expires"] < time.time() + self._duration_seconds / 2:
            self._swap_manifest(None)

    def _renew_periodically(self) -> None:
        while not self._released.wait(self._duration_seconds / 6):
            # The next commit reports the error, if it persists.
            with suppress(LeaseLost, CrawlbaseError, OSError):
                self._swap_manifest(None)
