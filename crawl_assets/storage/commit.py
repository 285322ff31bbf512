"""The commit protocol: stage the files, swap in a manifest that lists their destinations, and then move them.

`Lease.commit` runs these steps. After a crash, the next lease holder completes the moves.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from crawl_assets.storage.crawlbase import SiteStore, is_in_partition
from crawl_assets.storage.manifest import ManifestUpdate, SiteManifest, SiteSummary
from crawl_assets.storage.temporary_parts import TemporaryPart


@dataclass
class Transaction:
    """What one commit changes."""

    files: dict[str, TemporaryPart] = field(default_factory=dict)
    deletes: list[str] = field(default_factory=list)
    manifest_update: ManifestUpdate = field(default_factory=ManifestUpdate)
    summary: SiteSummary = field(default_factory=SiteSummary)


def stage_commit(store: SiteStore, transaction: Transaction) -> Callable[[SiteManifest], None]:
    """Put the files of `transaction` in staging/. Return the manifest edit that commits them."""
    digests = {
        path: temporary_part.compute_digest()
        for path, temporary_part in transaction.files.items()
        if not is_in_partition(path)
    }
    moves = {f"staging/{uuid.uuid4().hex}": path for path in transaction.files}
    for staged, path in moves.items():
        store.put_file(transaction.files[path].path, staged)

    def apply_transaction(manifest: SiteManifest) -> None:
        vars(manifest).update(transaction.manifest_update)
        manifest.pending_moves, manifest.pending_deletes = moves, transaction.deletes
        manifest.summary.update(transaction.summary)
        manifest.file_digests = {
            path: value for path, value in manifest.file_digests.items() if path not in manifest.pending_deletes
        } | digests

    return apply_transaction


def complete_commit(store: SiteStore, manifest: SiteManifest) -> None:
    """Carry out the pending moves and deletes of `manifest`."""
    moves = {store.get_path(staged): store.get_path(target) for staged, target in manifest.pending_moves.items()}
    store.file_store.move(moves)
    manifest.pending_moves = {}
    store.delete_files(manifest.pending_deletes)
    manifest.pending_deletes = []
