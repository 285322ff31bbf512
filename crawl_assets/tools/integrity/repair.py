"""Rebuilding a site from its logs, seed files and action log. It sends no request and writes no journal entry.

The manifest's `repairing` flag is set first and cleared last, so only another repair can follow an interrupted one.
"""

import uuid
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

import orjson

from crawl_assets.core.errors import DamagedFile, SiteBusy
from crawl_assets.crawldb.action_log import ACTIONS_PATH, log_action, read_kicks
from crawl_assets.crawldb.body_retention import clear_body_references, list_pages_with_deleted_body
from crawl_assets.crawldb.crawl_state import CrawlState
from crawl_assets.crawldb.snapshot import SNAPSHOT_PATH
from crawl_assets.crawldb.url_record import FetchReason
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import (
    MANIFEST_PATH,
    SiteStore,
    get_current_table_path,
    get_derived_path,
    get_part_path,
    is_in_partition,
)
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.log_reader import parse_first_id, read_rows_after
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.schemas import FETCHED_PAGES
from crawl_assets.storage.temporary_parts import TemporaryParts
from crawl_assets.tools.integrity.id_gaps import IdRange
from crawl_assets.tools.integrity.publication_recovery import PublicationRecovery
from crawl_assets.tools.integrity.verification import (
    QUARANTINE_DIRECTORY,
    FileFault,
    SiteInspection,
    find_stored_shard_count,
    locate_faults,
)


class RepairResult(NamedTuple):
    faults: list[FileFault]
    lost_ranges: dict[str, list[IdRange]]
    """The unrecoverable id ranges of each log."""
    manifest_was_lost: bool


def repair_site(run_context: RunContext, name: str) -> RepairResult:
    run_context.load_site(name)  # Validate the site files before writing anything.
    site_store = run_context.project.crawlbase.get_site_store(name)
    stores = [*site_store.list_shard_stores(find_stored_shard_count(site_store)), site_store]
    # First, since a shard reads the manifests of the others.
    manifest_faults = {store: _replace_damaged_manifest(store) for store in stores}
    result = RepairResult([], {}, bool(manifest_faults[site_store]))
    for store in stores:
        store_result = _repair_store(run_context, store.name, manifest_faults[store])
        result.faults.extend(locate_faults(store, store_result.faults))
        for log, id_ranges in store_result.lost_ranges.items():
            result.lost_ranges.setdefault(log, []).extend(id_ranges)
    return result


def _repair_store(run_context: RunContext, name: str, manifest_faults: list[FileFault]) -> RepairResult:
    project = run_context.project
    with (
        closing(SiteContext(run_context, name, [project.get_current_day()], RunOptions())) as context,
        Lease(context.store, "`crawl check --repair`", for_repair=True) as lease,
    ):
        context.lease = lease
        inspection = SiteInspection(context.store)
        lease.commit(Transaction(manifest_update={"is_repairing": True}))
        _repair_logs(lease, inspection, context.temporary_parts)
        if days := context.store.list_days("fetched_pages"):
            project.crawlbase.update_first_day(days[0])

        recovery = PublicationRecovery(context, lease, project.clock())
        if not context.is_sharded_site:
            recovery.drop_out_of_scope_pages()
            _invalidate_lost_bodies(context.store, context.crawl_state, inspection.lost_download_ids)
            transaction = Transaction()
            context.crawl_state.write_checkpoint(transaction, lease.manifest, context.temporary_parts, project.clock())
            lease.commit(transaction)
        materialize_assets(context, DERIVED_SCHEMAS)
        # Intact published tables are more reliable than a journal with gaps.
        if not (inspection.lost_ranges["changes"] and _is_publication_intact(inspection)):
            recovery.rebuild_publication()
        materialize_assets(context, ["crawl_db"])
        lease.commit(Transaction(manifest_update={"is_repairing": False}))
    faults = manifest_faults + [
        fault for fault in inspection.faults if not manifest_faults or fault.path != MANIFEST_PATH
    ]
    return RepairResult(
        faults,
        {log: id_ranges for log, id_ranges in inspection.lost_ranges.items() if id_ranges},
        bool(manifest_faults),
    )


def _replace_damaged_manifest(store: SiteStore) -> list[FileFault]:
    stored = store.file_store.read(store.get_path(MANIFEST_PATH))
    try:
        store.read_manifest()
    except DamagedFile as error:
        if stored:
            store.file_store.compare_and_swap(store.get_path(_build_quarantine_path(MANIFEST_PATH)), stored[0], None)
        manifest = SiteManifest(is_repairing=True, shard_count=find_stored_shard_count(store))
        if not store.file_store.compare_and_swap(
            store.get_path(MANIFEST_PATH), manifest.encode(), stored and stored[1]
        ):
            raise SiteBusy(f"{store.name} is being repaired by another process") from None
        return [FileFault(MANIFEST_PATH, error.reason)]
    return []


def _repair_logs(lease: Lease, inspection: SiteInspection, temporary_parts: TemporaryParts) -> None:
    """Quarantine unreadable files, compact the write-ahead log, and reset the manifest to replay the logs in full."""
    store, manifest = lease.store, lease.manifest
    # Move instead of deleting: a damaged file may be the only copy of its data.
    store.file_store.move(
        {store.get_path(path): store.get_path(_build_quarantine_path(path)) for path in inspection.unreadable_paths}
    )
    readable_paths = set(inspection.file_sizes).difference(inspection.unreadable_paths)
    lease.commit(Transaction(deletes=[path for path in manifest.file_digests if path not in readable_paths]))

    transaction = Transaction()
    segments, log_parts = inspection.get_wal_segments(), inspection.get_log_parts("fetched_pages")
    last_fetch_id = max(manifest.last_fetch_id, inspection.get_last_id(log_parts + segments))
    for day, group in groupby(segments, lambda path: get_id_day(parse_first_id(path))):
        paths = list(group)
        log_parts.append(get_part_path("fetched_pages", day, parse_first_id(paths[0])))
        batches = (batch for path in paths for batch in store.iter_batches(path))
        transaction.files[log_parts[-1]] = temporary_parts.write_part(FETCHED_PAGES, batches)
    derived_paths = {
        get_derived_path(asset, path) for asset in DERIVED_SCHEMAS for path in inspection.get_log_parts("fetched_pages")
    }
    orphans = [
        path for path in readable_paths if path.partition("/")[0] in DERIVED_SCHEMAS and path not in derived_paths
    ]
    transaction.deletes = [*store.list_files("wal"), *orphans]
    transaction.manifest_update = {
        "wal_token": None,
        "last_fetch_id": last_fetch_id,
        "last_change_id": max(manifest.last_change_id, inspection.get_last_id(inspection.get_log_parts("changes"))),
        "checkpoint_fetch_id": 0,
        "kick_count": len(read_kicks(store, 0)),
        "checkpoint_kick_count": 0,
        "checkpoint_fingerprints": {},
        "unparsed_days": sorted({str(get_id_day(parse_first_id(path))) for path in log_parts}),
    }
    losses = {log: list(map(tuple, id_ranges)) for log, id_ranges in inspection.lost_ranges.items() if id_ranges}
    log_action(lease, transaction, temporary_parts, "repair", orjson.dumps(losses).decode())
    lease.commit(transaction)


def _invalidate_lost_bodies(store: SiteStore, state: CrawlState, lost_download_ids: set[int]) -> None:
    """Force an unconditional fetch of each page whose latest body was lost, by clearing its validators."""
    latest_body_ids = {}
    for batch in read_rows_after(store, "fetched_pages", 0, ["id", "request", "body_id"]):
        _, *columns = batch.to_pydict().values()
        latest_body_ids.update({request: body_id for request, body_id in zip(*columns, strict=True) if body_id})
    for url_record in state.crawl_db:
        if url_record.stored_body_id in lost_download_ids:
            url_record.stored_body_hash = None  # An identical body must be stored again.
        if url_record.stored_body_id in lost_download_ids or latest_body_ids.get(url_record.request) not in (
            None,
            url_record.body_id,
            url_record.stored_body_id,
        ):
            url_record.etag = url_record.last_modified = None
            url_record.due_reason = FetchReason.BODY_LOST
    for url_record in list_pages_with_deleted_body(state.crawl_db, store):
        clear_body_references(url_record)


def _is_publication_intact(inspection: SiteInspection) -> bool:
    unrelated_paths = (SNAPSHOT_PATH, ACTIONS_PATH, get_current_table_path("urls"))
    faulty_paths = (fault.path for fault in inspection.faults if not is_in_partition(fault.path))
    return bool(inspection.manifest.published_fingerprints) and all(
        path in unrelated_paths or path == MANIFEST_PATH for path in faulty_paths
    )


def _build_quarantine_path(path: str) -> str:
    return f"{QUARANTINE_DIRECTORY}/{path.replace('/', '_')}.{uuid.uuid4().hex[:8]}"
