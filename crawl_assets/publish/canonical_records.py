"""Merges the records of pages that declare the same canonical URL, in a table with the default key."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.publish.columnar import LARGE_STRING, BoolArray, IndexArray, filter_rows, find_indices, to_mask
from crawl_assets.publish.page_record_index import LivePages


def merge_canonical_records(page_records: pa.Table, pages: LivePages, published: pa.Table) -> pa.Table:
    """Keep one of the rows of `page_records` for each canonical URL, under the key that `published` already has.

    Sites also declare one canonical URL for different products or variants. So if the linked pages among them have
    different records, only equal records are merged.
    """
    aliases = {page.request: page.canonical for page in pages.url_records if page.canonical not in (None, page.request)}
    if not aliases:
        return page_records
    requests = page_records["request"]
    # A page with several records has the further keys `URL#2` and so on.
    list_pages = requests.filter(pc.not_equal(page_records["key"], requests))
    is_candidate = (
        to_mask(pc.equal(page_records["key"], requests))
        & to_mask(pc.is_in(requests, pa.array({*aliases, *aliases.values()}, LARGE_STRING)))
        & ~to_mask(pc.is_in(requests, list_pages))
    )
    rows_by_canonical: defaultdict[str | None, list[int]] = defaultdict(list)
    for row, request in zip(
        np.flatnonzero(is_candidate).tolist(), requests.filter(is_candidate).to_pylist(), strict=True
    ):
        rows_by_canonical[aliases.get(request, request)].append(row)
    groups = [rows for rows in rows_by_canonical.values() if len(rows) > 1]
    if not groups:
        return page_records

    page_indices = page_records["page"].to_numpy()
    is_linked = pages.linked[page_indices]
    record_ids = find_indices(page_records["record"], page_records["record"])
    is_published = find_indices(page_records["key"], published["key"]) >= 0
    is_alias = to_mask(pc.is_in(requests, pa.array(aliases, LARGE_STRING)))
    is_kept, key_rows = np.ones(len(page_records), bool), np.arange(len(page_records))
    for rows in groups:
        for duplicates in _split_group(rows, record_ids, is_linked):
            kept_row = min(duplicates, key=lambda row: (not is_linked[row], is_alias[row]))
            is_kept[duplicates] = False
            is_kept[kept_row] = True
            key_rows[kept_row] = min(duplicates, key=lambda row: (not is_published[row], row != kept_row))
    keys = page_records["key"].take(key_rows)
    return filter_rows(page_records.set_column(page_records.schema.get_field_index("key"), "key", keys), is_kept)


def _split_group(rows: list[int], record_ids: IndexArray, is_linked: BoolArray) -> list[list[int]]:
    """Return the sets of `rows` that are one record. An unlinked page may have an outdated copy."""
    if len({record_ids[row] for row in rows if is_linked[row]}) == 1:
        return [rows]
    rows_by_record = defaultdict(list)
    for row in rows:
        rows_by_record[record_ids[row]].append(row)
    return list(rows_by_record.values())
