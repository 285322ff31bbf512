"""The ledger of the body and carried values from which each page was last published, and the diff against it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.crawldb.crawl_state import compute_seed_metadata_digest
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.hold_recheck import read_hold_urls
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.publish.columnar import (
    LARGE_STRING,
    BoolArray,
    IndexArray,
    find_unique_indices,
    read_state_table,
    take_or_null,
    to_mask,
)
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import SiteManifest

LEDGER_PATH = "state/ledger.parquet"
LEDGER_SCHEMA = pa.schema(
    [("request", LARGE_STRING), ("body_id", pa.int64()), ("carried", pa.string())]
    + [(name, pa.bool_()) for name in ("indexed", "paged")]
)
_ENTRY_COLUMNS = ("body_id", "carried", "indexed", "paged")
"""The stored names of the fields of `LedgerEntry`, in the same order."""


class LedgerEntry(NamedTuple):
    body_id: int
    carried: str | None
    indexed: bool
    paged: bool


@dataclass
class PageDiff:
    live_pages: list[UrlRecord]
    """Sorted by request."""
    columns: pa.Table
    """One row per live page: the ledger's columns, plus `linked`, `last_checked` and `last_linked`."""
    stale_indices: IndexArray
    """Indices into `live_pages` of the pages to reprocess."""
    previous_entries: dict[str, LedgerEntry] = field(default_factory=dict)
    """The ledger entries of the stale pages, by request."""
    removed_entries: dict[str, LedgerEntry] = field(default_factory=dict)
    """The ledger entries of the pages that are no longer live."""
    causes: dict[str, str] = field(default_factory=dict)
    """The change cause of each stale or removed page: site, rules or scope."""
    coincident_entries: dict[str, LedgerEntry] = field(default_factory=dict)
    """The published body and current carried values of the pages that both the site and an edit changed."""

    @cached_property
    def stale_pages(self) -> list[UrlRecord]:
        return [self.live_pages[index] for index in self.stale_indices]


def get_publication_fingerprints(site: Site) -> dict[str, str]:
    """Return the fingerprints of every input of a publication other than the pages."""
    return site.fingerprints.to_dict() | {"metadata": compute_seed_metadata_digest(site)}


def diff_pages(site: Site, crawl_db: CrawlDb, store: SiteStore, manifest: SiteManifest) -> PageDiff:
    published_fingerprints = manifest.published_fingerprints
    changed_fingerprints = {
        name
        for name, value in get_publication_fingerprints(site).items()
        if published_fingerprints.get(name, value) != value
    }
    if crawl_db.is_scope_edit_pending:
        changed_fingerprints.add("scope")
    live_pages, new_rows = _collect_live_pages(crawl_db)
    old_rows = (
        read_state_table(store, LEDGER_PATH, LEDGER_SCHEMA) if published_fingerprints else LEDGER_SCHEMA.empty_table()
    )
    old_indices = find_unique_indices(new_rows["request"], old_rows["request"])
    stale_indices = (
        np.arange(len(live_pages))
        if "records" in changed_fingerprints
        else np.flatnonzero(~_get_unchanged_mask(new_rows, old_rows, old_indices))
    )
    page_diff = PageDiff(live_pages, new_rows, stale_indices)
    existing_indices = stale_indices[old_indices[stale_indices] >= 0]
    page_diff.previous_entries = dict(
        zip(
            (live_pages[index].request for index in existing_indices),
            _deserialize_entries(old_rows.take(old_indices[existing_indices])),
            strict=True,
        )
    )
    for page in page_diff.stale_pages:
        if (entry := page_diff.previous_entries.get(page.request)) is None:
            cause = "scope" if "scope" in changed_fingerprints else "site"
        else:
            caused_by_edit = "records" in changed_fingerprints or (
                changed_fingerprints and entry.carried != page.carried
            )
            cause = "rules" if caused_by_edit and page.changed_body_id <= entry.body_id else "site"
            if caused_by_edit and cause == "site":
                page_diff.coincident_entries[page.request] = entry._replace(carried=page.carried)
        page_diff.causes[page.request] = cause
    removed_rows = old_rows.filter(~np.isin(np.arange(len(old_rows)), old_indices))
    page_diff.removed_entries = dict(
        zip(removed_rows["request"].to_pylist(), _deserialize_entries(removed_rows), strict=True)
    )
    # An edit must not excuse the pages of a list whose next link broke, in this run or in one that was held.
    lost_next_pages = crawl_db.lost_next_pages.union(
        request
        for request in (read_hold_urls(store) if manifest.hold_issues else ())
        if request not in crawl_db.url_records
    )
    for request, entry in page_diff.removed_entries.items():
        removed_page = crawl_db.url_records.get(request)
        left_scope = "scope" in changed_fingerprints and (removed_page is None or removed_page.skip_reason is not None)
        is_lost = entry.paged and request in lost_next_pages
        page_diff.causes[request] = "scope" if left_scope and not is_lost else "site"
    return page_diff


def _collect_live_pages(crawl_db: CrawlDb) -> tuple[list[UrlRecord], pa.Table]:
    # Reading in memory order and sorting with Arrow is several times faster than sorting the objects.
    pages = [page for page in crawl_db if page.is_live and page.role == "page"]
    columns = {
        "request": pa.array([page.request for page in pages], LARGE_STRING),
        "body_id": pa.array([page.body_id for page in pages], pa.int64()),
        "carried": pa.array([page.carried for page in pages], pa.string()),
        "indexed": pa.array([page.is_indexed for page in pages], pa.bool_()),
        "paged": pa.array([page.is_paginated for page in pages], pa.bool_()),
        "linked": pa.array([page.is_linked for page in pages], pa.bool_()),
        "last_checked": pa.array([page.last_checked for page in pages], pa.float64()),
        "last_linked": pa.array([page.last_linked for page in pages], pa.float64()),
    }
    order = pc.sort_indices(columns["request"])
    table = pa.table({name: columns.pop(name).take(order) for name in list(columns)})
    return [pages[index] for index in order.to_numpy().data], table


def _get_unchanged_mask(new_rows: pa.Table, old_rows: pa.Table, old_indices: IndexArray) -> BoolArray:
    unchanged = old_indices >= 0
    for name in _ENTRY_COLUMNS:
        new, old = new_rows[name], take_or_null(old_rows[name], old_indices)
        unchanged &= to_mask(pc.equal(new, old)) | (to_mask(pc.is_null(new)) & to_mask(pc.is_null(old)))
    return unchanged


def _deserialize_entries(rows: pa.Table) -> Iterator[LedgerEntry]:
    return map(LedgerEntry, *(rows[name].to_pylist() for name in _ENTRY_COLUMNS), strict=True)
