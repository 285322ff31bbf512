"""The `fill_rate` check: detects fields that became empty or constant on pages read since the last publication."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.formatters import format_count
from crawl_assets.publish.columnar import BoolArray, find_indices, get_filled_mask, take_or_zero
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.page_record_index import LivePages
from crawl_assets.publish.reconciliation import CandidateTable
from crawl_assets.publish.significance import (
    count_trailing_failures,
    has_failure_streak,
    is_significant_drop,
    is_significant_rate_drop,
    scale_max_ratio,
)

# A field that nearly every record has varies little by chance, so a smaller loss is significant.
_HIGH_FILL_RATE, _MEDIUM_FILL_RATE = 0.9, 0.7
_HIGH_FILL_MAX_RATIO, _OPTIONAL_MAX_RATIO, _ADDED_MAX_RATIO = 0.85, 0.5, 0.3
_MIN_RECORDS, _MIN_NEW_RECORDS, _MIN_VALUES = 3, 2, 10
_MIN_NEW_PAGES, _MAX_COMPARED_PAGES = 2, 5


class FillRateCheck:
    def __init__(self, table_name: str, candidate: CandidateTable, pages: LivePages) -> None:
        self._table_name, self._candidate, self._pages = table_name, candidate, pages
        self._page_indices = find_indices(candidate.new["request"], pages.requests)
        self._checked: BoolArray = take_or_zero(pages.checked, self._page_indices)
        self._old_checked: BoolArray = candidate.removed.copy()
        self._old_checked[candidate.old_indices[self._checked & ~candidate.added]] = True
        self._high_fill_max_ratio = scale_max_ratio(pages.get_mean_check_interval(candidate.old), _HIGH_FILL_MAX_RATIO)

    def find_issues(self, old_fields: pa.Table, new_fields: pa.Table) -> list[HealthIssue]:
        """Compare the columns that both tables have. A field that was deleted from the rules is not a loss."""
        if not self._checked.any():
            return []
        names = [name for name in old_fields.column_names if name in new_fields.column_names]
        filled = {name: (get_filled_mask(old_fields[name]), get_filled_mask(new_fields[name])) for name in names}
        # A tiny table is too small a sample for one field, but losing most fields at once is significant.
        emptied_count = sum(bool(before.any() and not after.any()) for before, after in filled.values())
        most_fields_lost = 2 * emptied_count > len(names)
        issues = (
            self._check_fill_rate(name, *filled[name], most_fields_lost)
            or self._check_constant_value(name, old_fields, new_fields)
            for name in names
        )
        return [issue for issue in issues if issue]

    def _check_fill_rate(
        self, name: str, before: BoolArray, after: BoolArray, most_fields_lost: bool
    ) -> HealthIssue | None:
        old_indices, added = self._candidate.old_indices, self._candidate.added
        old_fill_rate, old, new = before.mean(), before[self._old_checked], after[self._checked]
        was_filled, affected = take_or_zero(before, old_indices) & self._checked, self._checked
        if not after.any() and old_fill_rate >= _MEDIUM_FILL_RATE:
            # A field that some records lacked needs one more lost value, or two new records that lack it too.
            needs_extra_value = old_fill_rate < 1 and added.sum() < _MIN_NEW_RECORDS
            is_significant = most_fields_lost or bool(before.sum() >= _MIN_RECORDS + needs_extra_value)
        else:
            is_significant = is_significant_rate_drop(old, new, _OPTIONAL_MAX_RATIO)
        if not is_significant and old_fill_rate >= _MEDIUM_FILL_RATE:
            # Values appear and disappear, such as the price of a sold-out item, so only a net loss counts.
            remaining_count = int((after & self._checked & ~added).sum())
            max_ratio = self._high_fill_max_ratio if old_fill_rate >= _HIGH_FILL_RATE else _OPTIONAL_MAX_RATIO
            is_significant = is_significant_drop(int(was_filled.sum()), remaining_count, max_ratio)
            is_significant = is_significant or self._has_page_level_loss(name, was_filled, after)
        if not is_significant and old_fill_rate >= _HIGH_FILL_RATE and added.sum() >= _MIN_RECORDS:
            affected, old, new = added, before, after[added]
            is_significant = is_significant_rate_drop(old, new, _ADDED_MAX_RATIO)
        if not is_significant and old_fill_rate >= _MEDIUM_FILL_RATE and self._is_displayed_on_new_pages(name, after):
            is_significant, affected, old, new = True, added, before, after[added]
        if not is_significant:
            return None
        rate_change = f"from {(old if len(old) else before).mean():.1%} to {new.mean():.1%}".replace(".0%", "%")
        lost = was_filled & ~after & affected
        return self._build_issue(
            name, f"filled fell {rate_change} of {format_count(len(new), 'record')}", lost, affected & ~after
        )

    def _has_page_level_loss(self, name: str, was_filled: BoolArray, still_filled: BoolArray) -> bool:
        """Return whether the field is missing from an entire long list page, or from the pages fetched last."""
        page_count = len(self._pages)
        before, after = (
            np.bincount(self._page_indices[mask], minlength=page_count)
            for mask in (was_filled, was_filled & still_filled)
        )
        checked_pages = self._pages.sort_by_fetch_time(np.flatnonzero(before))
        failed = after[checked_pages] == 0
        value_counts = before[checked_pages]
        if (value_counts[failed] >= _MIN_VALUES).any() or has_failure_streak(np.repeat(failed, value_counts)):
            return True
        return self._pages.has_mid_crawl_failure(checked_pages, failed, self._table_name, name)

    def _is_displayed_on_new_pages(self, name: str, filled: BoolArray) -> bool:
        """Return whether the new pages fetched last lack the field, but display it as other pages do."""
        new_pages = np.unique(self._page_indices[self._candidate.added & self._checked])
        if len(new_pages) < _MIN_NEW_PAGES:
            return False
        filled_pages = self._page_indices[filled & (self._page_indices >= 0)]
        new_pages = self._pages.sort_by_fetch_time(new_pages)[-_MAX_COMPARED_PAGES:]
        failure_count = count_trailing_failures(~np.isin(new_pages, filled_pages))
        if failure_count < _MIN_NEW_PAGES or not len(filled_pages):
            return False
        displaying_count = self._pages.count_pages_displaying_field(
            new_pages[-failure_count:], int(filled_pages[-1]), self._table_name, name
        )
        return displaying_count >= _MIN_NEW_PAGES

    def _check_constant_value(self, name: str, old_fields: pa.Table, new_fields: pa.Table) -> HealthIssue | None:
        """Detect a selector that now matches a label or placeholder, and so yields the same value everywhere."""
        column_type = new_fields[name].type
        if pa.types.is_nested(column_type) or pa.types.is_temporal(column_type) or old_fields[name].type != column_type:
            return None
        existing = self._checked & ~self._candidate.added
        values = new_fields[name].filter(existing).drop_null()
        if len(values) < _MIN_VALUES or not pc.all(pc.equal(values, values[0])).as_py():
            return None
        distinct_count = pc.count_distinct(old_fields[name].take(self._candidate.old_indices[existing])).as_py()
        if distinct_count < _MIN_VALUES:
            return None
        return self._build_issue(
            name, f"{distinct_count:,} different values all became {values[0].as_py()!r:.80}", existing
        )

    def _build_issue(self, name: str, message: str, *masks: BoolArray) -> HealthIssue:
        requests = (
            request
            for mask in masks
            for request in self._pages.requests.take(np.unique(self._page_indices[mask & self._checked]))
        )
        urls = dict.fromkeys(request.as_py() for request in requests)
        return HealthIssue("fill_rate", f"{self._table_name}.{name}: {message}", True, list(urls))
