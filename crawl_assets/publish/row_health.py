"""The `row_count` check: detects row losses that normal daily churn does not explain.

Most tests consider only pages read since the last publication, so a partial recrawl is enough to detect a redesign.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.formatters import format_count
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.extract.records import HOOK_DROP_REASON
from crawl_assets.publish.columnar import BoolArray, find_indices, take_or_zero, to_mask
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.page_record_index import LivePages
from crawl_assets.publish.reconciliation import CandidateTable, get_cause_mask
from crawl_assets.publish.significance import is_significant_drop, scale_max_ratio

_ROWS_MAX_RATIO, _CHECKED_ROWS_MAX_RATIO, _PAGES_MAX_RATIO = 0.5, 0.2, 0.85
# Over one day, a table may not fall to the first ratio. Over any interval, falling to the second is a warning.
_DAILY_ROWS_MAX_RATIO, _WARNING_MAX_RATIO = 0.7, 0.9
_MIN_DISPLAYED_RECORDS, _MAX_DISPLAYED_RECORDS = 2, 20
_MIN_ROWS, _MIN_LIST_LENGTH, _MIN_CHECKED_ROWS = 3, 5, 10
# Minimum loss, as a fraction of the rows on checked pages, for emptied lists and for lost pagination.
_EMPTIED_MIN_FRACTION, _PAGINATION_MIN_FRACTION = 0.05, 0.2


class RowCountCheck:
    def __init__(
        self, table_name: str, candidate: CandidateTable, page_records: pa.Table, pages: LivePages, *, is_list: bool
    ) -> None:
        self._table_name, self._candidate, self._page_records, self._pages = table_name, candidate, page_records, pages
        self._is_list = is_list
        requests = candidate.old["request"]
        self._page_indices = page_indices = find_indices(requests, pages.requests)
        # Records that the user excluded from the scope are not a loss, unless none remains.
        out_of_scope = get_cause_mask(requests, pages, "scope") & candidate.removed
        self._lost: BoolArray = candidate.removed & ~out_of_scope
        self._net_loss = int(self._lost.sum() - candidate.added.sum())
        self._old_row_count = len(requests) - int(out_of_scope.sum())
        checked_pages = pages.checked
        if (pages.get_lost_next_page_mask(candidate.old) & self._lost).any():
            # Old cursors are dropped together when a pass ends, which may have read its other pages in earlier runs.
            checked_pages = checked_pages | np.array([page.is_paginated for page in pages.url_records], bool)
        self._checked_row_count = int(((take_or_zero(checked_pages, page_indices) | self._lost) & ~out_of_scope).sum())
        self._old_counts = np.bincount(page_indices[page_indices >= 0], minlength=len(pages))
        self._new_counts = np.bincount(
            page_records["page"].to_numpy()[to_mask(pc.is_valid(page_records["key"]))], minlength=len(pages)
        )
        self._lost_counts = np.bincount(page_indices[self._lost & (page_indices >= 0)], minlength=len(pages))
        self._emptied: BoolArray = (self._lost_counts > 0) & (self._new_counts == 0)

    def find_issues(self) -> list[HealthIssue]:
        interval = self._pages.get_mean_check_interval(self._candidate.old)
        message = (
            self._check_row_count()
            or self._check_emptied_pages()
            or self._check_emptied_lists()
            or self._check_pagination()
            or self._check_unfollowed_next_links()
            or self._check_displayed_records()
            or self._check_partial_drop(scale_max_ratio(interval, _DAILY_ROWS_MAX_RATIO))
        )
        is_blocking = message is not None
        if not (message := message or self._check_partial_drop(_WARNING_MAX_RATIO)):
            return []
        removed = self._candidate.old["request"].filter(self._candidate.removed)
        urls = [*self._pages.requests.filter(self._emptied).to_pylist(), *pc.unique(removed).to_pylist()]
        reasons = (
            self._page_records["dropped"].filter(self._pages.stale[self._page_records["page"].to_numpy()]).drop_null()
        )
        if len(reasons):
            most_common = max(pc.value_counts(reasons).to_pylist(), key=lambda reason: reason["counts"])
            message += f" ({most_common['values']})"
        return [HealthIssue("row_count", f"{self._table_name}: {message}", is_blocking, list(dict.fromkeys(urls)))]

    def _check_row_count(self) -> str | None:
        before, after = len(self._candidate.old), len(self._candidate.new)
        # A very short list may become empty, and a few pages may be removed. A live detail page keeps its record.
        is_expected = (
            before < _MIN_ROWS and self._old_row_count == before and (self._is_list or not self._emptied.any())
        )
        if is_significant_drop(self._old_row_count, after, _ROWS_MAX_RATIO) or not (after or is_expected):
            return f"rows fell from {before:,} to {after:,}"
        remaining_count = max(self._checked_row_count - self._net_loss, 0)
        if self._checked_row_count >= _MIN_CHECKED_ROWS and is_significant_drop(
            self._checked_row_count, remaining_count, _CHECKED_ROWS_MAX_RATIO
        ):
            return f"rows on the pages that were read fell from {self._checked_row_count:,} to {remaining_count:,}"
        return None

    def _check_displayed_records(self) -> str | None:
        """A drop in a small table is never significant, but is a fault if its lists still display the lost records."""
        before, after, lost = self._old_row_count, len(self._candidate.new), np.flatnonzero(self._lost)
        if not self._is_list or after > _DAILY_ROWS_MAX_RATIO * before or len(lost) > _MAX_DISPLAYED_RECORDS:
            return None
        records = self._candidate.old["record"].take(lost).to_pylist()
        displayed_count = sum(
            index >= 0
            and self._pages.causes.get(self._pages.url_records[index].request) == "site"
            and self._pages.displays_record(index, record)
            for index, record in zip(self._page_indices[lost].tolist(), records, strict=True)
        )
        if displayed_count < _MIN_DISPLAYED_RECORDS:
            return None
        return f"rows fell from {before:,} to {after:,}, but the pages still display {displayed_count} of those records"

    def _check_partial_drop(self, max_ratio: float) -> str | None:
        before, after = self._old_row_count, len(self._candidate.new)
        return f"rows fell from {before:,} to {after:,}" if is_significant_drop(before, after, max_ratio) else None

    def _check_emptied_pages(self) -> str | None:
        checked_pages = np.flatnonzero((self._pages.checked | self._emptied) & (self._old_counts > 0))
        # The last pages of a shrinking list become empty. `_check_emptied_lists` distinguishes that from a fault.
        checked_pages = checked_pages[
            np.array([not self._pages.url_records[index].is_paginated for index in checked_pages], bool)
        ]
        checked_pages = self._pages.sort_by_fetch_time(checked_pages)
        emptied = self._emptied[checked_pages]
        max_ratio = scale_max_ratio(self._pages.get_mean_check_interval(self._candidate.old), _PAGES_MAX_RATIO)
        if is_significant_drop(len(emptied), int((~emptied).sum()), max_ratio) or self._pages.has_mid_crawl_failure(
            checked_pages, emptied, self._table_name
        ):
            return f"{emptied.sum():,} of the {len(emptied):,} pages that were read no longer yield a record"
        return None

    def _check_emptied_lists(self) -> str | None:
        url_records = self._pages.url_records
        min_loss = max(_MIN_LIST_LENGTH, _EMPTIED_MIN_FRACTION * self._checked_row_count)
        extracted_counts = np.bincount(self._page_records["page"].to_numpy(), minlength=len(url_records))
        is_list = (self._old_counts >= _MIN_LIST_LENGTH) | np.array(
            [url_record.is_paginated for url_record in url_records], bool
        )
        all_dropped = (
            is_list
            & self._pages.stale
            & (self._new_counts == 0)
            & (extracted_counts >= _MIN_LIST_LENGTH)
            & self._has_dropped_records
        )
        if all_dropped.any():
            self._emptied |= all_dropped
            return f"every record on {format_count(int(all_dropped.sum()), 'list page')} is dropped"
        if self._net_loss < min_loss or not self._is_list:
            return None
        index_by_page = {url_record: index for index, url_record in enumerate(url_records)}
        emptied = [
            index
            for index in np.flatnonzero((self._new_counts == 0) & (self._pages.stale | self._emptied))
            if (
                self._is_after_full_page(url_records[index], index_by_page)
                if url_records[index].is_paginated
                else self._old_counts[index] >= _MIN_LIST_LENGTH
            )
        ]
        lost_count = int(self._lost_counts[emptied].sum()) + self._removed_page_row_count
        if not emptied or lost_count < min_loss:
            return None
        self._emptied[emptied] = True
        return f"{lost_count:,} records are missing from {format_count(len(emptied), 'list page')} that became empty"

    @property
    def _has_dropped_records(self) -> BoolArray:
        """Pages with a dropped record, except records that the `process` hook filtered out."""
        dropped = to_mask(pc.invert(pc.starts_with(self._page_records["dropped"], HOOK_DROP_REASON)))
        return np.bincount(self._page_records["page"].to_numpy()[dropped], minlength=len(self._pages)) > 0

    def _is_after_full_page(self, url_record: UrlRecord, index_by_page: dict[UrlRecord, int]) -> bool:
        index = index_by_page.get(url_record.parent) if url_record.parent else None
        if index is None or not self._new_counts[index]:
            return False
        previous = self._pages.url_records[index]
        preceding_index = index_by_page.get(previous.parent) if previous.is_paginated and previous.parent else None
        return bool(
            self._new_counts[index]
            >= (self._old_counts[index] if preceding_index is None else self._new_counts[preceding_index])
        )

    def _check_pagination(self) -> str | None:
        """Detect a next-page selector that stopped matching: every list has a full first page and no other."""
        lost_count = min(self._removed_page_row_count, self._net_loss)
        if (
            not self._is_list
            or lost_count < max(_MIN_LIST_LENGTH, _PAGINATION_MIN_FRACTION * self._checked_row_count)
            or (self._new_counts < self._old_counts).any()
        ):
            return None
        if not self._pages.lost_next_pages or any(url_record.is_paginated for url_record in self._pages.url_records):
            return None
        self._emptied |= self._new_counts > 0
        return f"{lost_count:,} records are missing, since no list links to a next page any more"

    def _check_unfollowed_next_links(self) -> str | None:
        """Detect the same fault in a loss of any size: a full first page still links to its former next page."""
        lost_count = int((self._lost & self._pages.get_lost_next_page_mask(self._candidate.old)).sum())
        if not (self._is_list and lost_count):
            return None
        is_only_page = [not (page.is_paginated or page.next_pages) for page in self._pages.url_records]
        is_full = (self._new_counts >= np.maximum(self._old_counts, _MIN_LIST_LENGTH)) & (self._old_counts > 0)
        page_indices = np.flatnonzero(self._pages.stale & is_full & np.array(is_only_page, bool))
        if not self._pages.links_to_lost_next_page(page_indices):
            return None
        self._emptied[page_indices] = True
        return f"{format_count(lost_count, 'record')} lost, since a list's link to its next page is no longer followed"

    @property
    def _removed_page_row_count(self) -> int:
        return int((self._lost & (self._page_indices < 0)).sum())
