"""`crawl clean`: deletion of a site's stored data."""

from contextlib import closing
from datetime import date
from itertools import chain
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.crawldb import snapshot
from crawl_assets.crawldb.action_log import log_action
from crawl_assets.crawldb.body_retention import clear_body_references, list_removed_pages
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.publish import page_ledger
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import (
    DOWNLOADS_DIRECTORY,
    MANIFEST_PATH,
    SiteStore,
    get_current_table_path,
    get_derived_path,
    get_partition_directory,
)
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.lease import Lease, lease_shards
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.manifest import ManifestUpdate, SiteManifest
from crawl_assets.storage.schemas import FETCHED_PAGES, URLS
from crawl_assets.storage.temporary_parts import TemporaryParts


def delete_site(store: SiteStore) -> None:
    with Lease(store, "`crawl clean`") as lease, lease_shards(store, "`crawl clean`"):
        # A single commit, so that the next writer completes the deletion if this process crashes.
        empty_manifest = cast(
            ManifestUpdate, {name: value for name, value in vars(SiteManifest()).items() if name != "lease"}
        )
        lease.commit(
            Transaction(
                deletes=[path for path in store.list_files("") if path != MANIFEST_PATH], manifest_update=empty_manifest
            )
        )
        # Delete the manifest last and under the lease: a new run may start as soon as it is gone.
        store.delete_files([MANIFEST_PATH])
    store.file_store.remove_empty_directories(store.name)


def delete_old_bodies(store: SiteStore, before: date) -> tuple[int, int]:
    """Delete bodies stored before `before` and their derived rows, but no log row. Return (count, bytes freed)."""
    body_count = freed_bytes = 0
    with (
        Lease(store, "`crawl clean`") as lease,
        closing(TemporaryParts(store.file_store.work_directory)) as temporary_parts,
    ):
        published = store.read_table(page_ledger.LEDGER_PATH, page_ledger.LEDGER_SCHEMA, ["body_id"])
        # Later bodies belong to a crashed run or a held publication, and may still be needed.
        last_deletable_id = min(lease.manifest.checkpoint_fetch_id, lease.manifest.summary.get("published_fetch", 0))
        _release_removed_pages(lease, temporary_parts, set(published[0].to_pylist()), last_deletable_id, before)
        state = store.read_table(snapshot.SNAPSHOT_PATH, snapshot.SCHEMA, ["body_id", "stored_id"])
        referenced_ids = pa.chunked_array(
            [*state[0].chunks, *state[1].chunks, *published[0].chunks], pa.int64()
        ).combine_chunks()
        days = [day for day in store.list_days("fetched_pages") if day < before]
        sizes = {
            path: size
            for day in days
            for path, size in store.list_files(get_partition_directory("fetched_pages", day)).items()
        }
        for path, size in sizes.items():
            log = store.read_table(path, FETCHED_PAGES)
            keep_mask = pc.or_(pc.is_in(log["id"], referenced_ids), pc.greater(log["id"], last_deletable_id))
            deleted_ids = log.filter(pc.and_not(pc.is_valid(log["body"]), keep_mask))["id"].combine_chunks()
            if not len(deleted_ids):
                continue
            log = log.set_column(
                log.num_columns - 1, FETCHED_PAGES.field("body"), pc.if_else(keep_mask, log["body"], None)
            )
            files = pc.if_else(keep_mask, log["file"], None)
            log = log.set_column(FETCHED_PAGES.get_field_index("file"), FETCHED_PAGES.field("file"), files)
            transaction = Transaction({path: temporary_parts.write_part(FETCHED_PAGES, [log])})
            body_count += len(deleted_ids)
            freed_bytes += size - transaction.files[path].path.stat().st_size
            for asset, schema in DERIVED_SCHEMAS.items():
                if len(rows := store.read_table(get_derived_path(asset, path), schema)):
                    kept_rows = rows.filter(pc.invert(pc.is_in(rows["body_id"], deleted_ids)))
                    transaction.files[get_derived_path(asset, path)] = temporary_parts.write_part(
                        rows.schema, [kept_rows]
                    )
            lease.commit(transaction)
        downloads = _find_unreferenced_downloads(store)
        transaction = Transaction(deletes=list(downloads))
        log_action(lease, transaction, temporary_parts, "clean", str(before))
        lease.commit(transaction)
    return body_count, freed_bytes + sum(downloads.values())


def _release_removed_pages(
    lease: Lease, temporary_parts: TemporaryParts, published_ids: set[int], last_deletable_id: int, before: date
) -> None:
    """Commit a snapshot and `urls` table without the old body ids of pages whose removal is published."""
    crawl_db = snapshot.load_snapshot(lease.store)
    # A later row of the log may have restored the page with its stored body.
    later_rows = chain(
        read_rows_after(lease.store, "fetched_pages", last_deletable_id, ["id", "request"]),
        lease.store.iter_asset_batches("wal", ["request"]),
    )
    refetched_requests = {request for rows in later_rows for request in rows["request"].to_pylist()}
    url_records = [
        url_record
        for url_record in list_removed_pages(crawl_db)
        if url_record.stored_body_id
        and get_id_day(url_record.stored_body_id) < before
        and url_record.body_id not in published_ids
        and url_record.request not in refetched_requests
    ]
    if not url_records:
        return
    for url_record in url_records:
        clear_body_references(url_record)
    urls_path = get_current_table_path("urls")
    urls = lease.store.read_table(urls_path, URLS)
    is_released = pc.is_in(urls["request"], pa.array([url_record.request for url_record in url_records]))
    body_ids = pc.if_else(is_released, None, urls["body_id"])
    urls = urls.set_column(urls.column_names.index("body_id"), urls.field("body_id"), body_ids)
    snapshot_part = temporary_parts.write_part(snapshot.SCHEMA, snapshot.serialize_snapshot(crawl_db))
    urls_part = temporary_parts.write_part(urls.schema, [urls])
    lease.commit(Transaction({snapshot.SNAPSHOT_PATH: snapshot_part, urls_path: urls_part}))


def _find_unreferenced_downloads(store: SiteStore) -> dict[str, int]:
    """Return path to size for downloads that no log row references, after a cleanup or a crash."""
    sizes = store.list_files(DOWNLOADS_DIRECTORY)
    for path in [*store.list_files("fetched_pages"), *store.list_files("wal")] if sizes else ():
        for referenced_path in store.read_table(path, FETCHED_PAGES, ["file"])["file"].drop_null().to_pylist():
            sizes.pop(referenced_path, None)
    return sizes
