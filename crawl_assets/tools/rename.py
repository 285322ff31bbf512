"""`crawl rename`: moves a site's data and files to another name.

No file store moves a directory atomically. So both manifests are marked first, which makes other readers and writers
refuse the two names. Each step can be repeated, so after a crash the same command finishes the rename.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import cast

from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import (
    get_defaults_paths,
    get_renamed_path,
    get_tests_directory,
    is_ignored_file,
    list_base_paths,
    list_site_files,
)
from crawl_assets.config.site_suggestions import format_unknown_site_error
from crawl_assets.core.errors import CrawlError
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import MANIFEST_PATH, SiteStore
from crawl_assets.storage.file_store import FileStore
from crawl_assets.storage.lease import Lease, lease_shards
from crawl_assets.storage.manifest import ManifestUpdate, RenameRecord, SiteManifest
from crawl_assets.storage.temporary_parts import TemporaryParts

_PURPOSE = "`crawl rename`"
_FILES_PER_BATCH = 50
_THREAD_COUNT = 8


def rename_site(project: Project, name: str, new_name: str, rename_partition: Callable[[], None]) -> None:
    """Rename the site with the slug `name`. `rename_partition` is the last step, and must be idempotent."""
    if name == new_name:
        raise CrawlError(f"the site is already named {name}")
    file_store = project.crawlbase.file_store
    record = RenameRecord(source=name, target=new_name, is_moved=False)
    source, target = (SiteStore(file_store, site, own_rename=(name, new_name)) for site in (name, new_name))
    is_resumed = target.read_manifest().pending_rename is not None
    source.read_manifest()
    if not is_resumed:
        _check_names(project, source, target)
        _plan_file_moves(project.seeds_directory, name, new_name)
    with ExitStack() as exit_stack:
        exit_stack.callback(file_store.remove_empty_directories, new_name)
        target_lease = exit_stack.enter_context(Lease(target, _PURPOSE))
        try:
            is_moved = (target_lease.manifest.pending_rename or record)["is_moved"]
            if not is_moved or source.read_manifest().pending_rename:
                with Lease(source, _PURPOSE) as source_lease, ExitStack() as shard_leases:
                    if not source_lease.manifest.pending_rename:  # From then on, no run of a shard starts.
                        shard_leases.enter_context(lease_shards(source, _PURPOSE))
                    if not is_moved:
                        _move_data(file_store, source_lease, target_lease, record, shard_leases)
                    for path, new_path in _plan_file_moves(project.seeds_directory, name, new_name).items():
                        path.rename(new_path)
                source.delete_files([MANIFEST_PATH])
            file_store.remove_empty_directories(name)
            rename_partition()
            target_lease.commit(Transaction(manifest_update={"pending_rename": None}))
        finally:
            # The lease alone created this manifest, if the site was never crawled or is busy.
            if replace(target_lease.manifest, lease=None) == SiteManifest():
                target.delete_files([MANIFEST_PATH])


def deliver_renamed_rows(project: Project, name: str) -> list[str]:
    """Replace the rows that destinations hold under the site's former name. Return a note for each that failed."""
    store = project.crawlbase.get_site_store(name)
    if not any(cursor.get("tables") for cursor in store.read_manifest().delivery_cursors.values()):
        return []
    from crawl_assets.delivery.dispatch import Dispatcher  # Slow to import.

    try:
        site = project.load_site(name)
        with Lease(store, _PURPOSE) as lease, closing(TemporaryParts(store.file_store.work_directory)) as parts:
            return Dispatcher(project, site, lease, parts).deliver_changes()
    except CrawlError as error:
        return [f"its destinations keep the old name until the next run: {error}"]


def _check_names(project: Project, source: SiteStore, target: SiteStore) -> None:
    directory = project.seeds_directory
    site_files = list_site_files(directory)
    if source.name not in site_files and not source.list_files(""):
        raise CrawlError(format_unknown_site_error(directory, source.name))
    # Without files under the old name, they were renamed already, as by `git pull`.
    if source.name in site_files and target.name in site_files:
        raise CrawlError(f"there is already a site {target.name}: {format_path(site_files[target.name][0])}")
    _check_has_no_data(target)
    all_paths = [*get_defaults_paths(directory), *(path for paths in site_files.values() for path in paths)]
    if extended_paths := set(list_base_paths(all_paths)).intersection(site_files.get(source.name, ())):
        raise CrawlError(
            f"another file extends {format_path(min(extended_paths))}; move what they share to a _NAME.yaml"
        )


def _check_has_no_data(store: SiteStore) -> None:
    if store.list_files("").keys() - {MANIFEST_PATH}:
        raise CrawlError(f"{store.get_location('')} holds another site's data; `crawl clean {store.name}` deletes it")


def _plan_file_moves(directory: Path, name: str, new_name: str) -> dict[Path, Path]:
    moves = {path: get_renamed_path(path, new_name) for path in list_site_files(directory).get(name, ())}
    if (tests_directory := get_tests_directory(directory, name)).is_dir():
        moves[tests_directory] = get_tests_directory(directory, new_name)
    for path, new_path in moves.items():
        if path != tests_directory and is_ignored_file(new_path.name):
            raise CrawlError(f"a file named {new_path.name} would not count as a site; choose another name")
        if new_path.exists(follow_symlinks=False):
            raise CrawlError(f"{format_path(new_path)} already exists")
        if list(moves.values()).count(new_path) > 1:
            raise CrawlError(f"several of the site's files would be named {new_path.name}; join them first")
    return moves


def _move_data(
    file_store: FileStore, source_lease: Lease, target_lease: Lease, record: RenameRecord, shard_leases: ExitStack
) -> None:
    source, target = source_lease.store, target_lease.store
    if not target_lease.manifest.pending_rename:
        _check_has_no_data(target)  # A run may have come before the lease.
    for lease in (target_lease, source_lease):
        lease.commit(Transaction(manifest_update={"pending_rename": record}))
    shard_leases.close()  # Before their manifests move.
    paths = [path for path in source.list_files("") if path != MANIFEST_PATH]
    batches = (
        {source.get_path(path): target.get_path(path) for path in batch}
        for batch in batched(paths, _FILES_PER_BATCH, strict=False)
    )
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        list(pool.map(file_store.move, batches))
    values = vars(source_lease.manifest) | {"pending_rename": record | {"is_moved": True}}
    del values["lease"]
    target_lease.commit(Transaction(manifest_update=cast(ManifestUpdate, values)))
