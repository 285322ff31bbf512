"""Builds the record tables of one publication and runs their health checks."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.core.errors import DamagedFile
from crawl_assets.core.formatters import format_count
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.extract.columns import build_typed_table, get_declared_columns, merge_types
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.canonical_records import merge_canonical_records
from crawl_assets.publish.change_attribution import iter_attributed_changes
from crawl_assets.publish.columnar import (
    filter_by_table,
    filter_rows,
    find_indices,
    read_state_table,
    release_unused_memory,
    to_mask,
)
from crawl_assets.publish.completeness import CompletenessCheck
from crawl_assets.publish.current_table import build_current_table
from crawl_assets.publish.deferred_removals import ReadHistory, RemovalConfirmation
from crawl_assets.publish.field_health import FillRateCheck
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.page_ledger import PageDiff
from crawl_assets.publish.page_record_index import RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA, LivePages, PageRecordIndex
from crawl_assets.publish.parser_upgrade import UpgradeBaseline
from crawl_assets.publish.reconciliation import (
    PUBLISHED_PATH,
    PUBLISHED_SCHEMA,
    RECORDS_SCHEMA,
    CandidateTable,
    get_cause_mask,
    select_unique_records,
)
from crawl_assets.publish.relative_dates import keep_published_dates
from crawl_assets.publish.retention import find_superseded_bodies, merge_retained_records
from crawl_assets.publish.row_health import RowCountCheck
from crawl_assets.publish.table_warnings import (
    find_empty_fields,
    find_table_warnings,
    find_unreadable_pages,
    get_page_errors,
)
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts


class RecordTables:
    def __init__(
        self,
        site: Site,
        crawl_db: CrawlDb,
        page_diff: PageDiff,
        store: SiteStore,
        manifest: SiteManifest,
        derived_rows: DerivedRows,
        *,
        is_upgrade: bool,
    ) -> None:
        self._site = site
        self._crawl_db = crawl_db
        self._store = store
        self._manifest = manifest
        self._derived_rows = derived_rows
        self._coincident_entries = page_diff.coincident_entries
        self._pages = LivePages(page_diff, derived_rows, manifest.summary.get("published_at", 0))
        self._record_index = PageRecordIndex(
            site, self._pages, store, derived_rows, is_first_publication=not manifest.published_fingerprints
        )
        self._rules_changed = manifest.published_fingerprints.get("records") != site.fingerprints.records
        self._declared_columns = get_declared_columns(site)
        self._confirmation = RemovalConfirmation(site, crawl_db, manifest.summary)
        self._extracted_types: dict[str, list[str]] = {}
        self._candidates: dict[str, CandidateTable] = {}
        self._upgrade_baseline = UpgradeBaseline(page_diff, derived_rows) if is_upgrade else None
        self._baseline_candidates: dict[str, CandidateTable] = {}
        self._files: dict[str, TemporaryPart] = {}
        self.manifest_entries: dict[str, dict[str, Any]] = {}
        """The manifest entry of each table."""
        self.deferred_removals: dict[str, ReadHistory] = {}
        self.issues: list[HealthIssue] = []

    def prepare(self, temporary_parts: TemporaryParts, now: float) -> None:
        manifest = self._manifest
        if self._pages.causes or not manifest.tables:
            self._files[RECORD_INDEX_PATH] = temporary_parts.write_part(RECORD_INDEX_SCHEMA, [self._record_index.rows])
        published = read_state_table(self._store, PUBLISHED_PATH, PUBLISHED_SCHEMA) if manifest.tables else None
        for name in dict.fromkeys([*self._declared_columns, *self._record_index.table_names, *manifest.tables]):
            self._add_candidate(name, PUBLISHED_SCHEMA.empty_table() if published is None else published, now)
        active_names = [name for name in self._candidates if not self._is_dropped(name)]
        page_errors = get_page_errors(self._record_index.rows)
        incomplete = self._check_completeness(active_names, page_errors)
        del self._record_index  # Frees memory for the typed tables.
        for name in active_names:
            self._add_table(name, self._candidates[name], temporary_parts)
        self.issues += [*find_unreadable_pages(page_errors), *incomplete]

    def iter_changes(self) -> Iterator[pa.Table]:
        return iter_attributed_changes(self._candidates, self._coincident_entries, self._derived_rows)

    def write_files(self, temporary_parts: TemporaryParts) -> dict[str, TemporaryPart]:
        published = temporary_parts.write_part(
            PUBLISHED_SCHEMA, (candidate.new for candidate in self._candidates.values())
        )
        return self._files | {PUBLISHED_PATH: published}

    def _add_candidate(self, name: str, published: pa.Table, now: float) -> None:
        old = filter_by_table(published, name)
        page_records = self._record_index.get_records(name)
        rule = self._site.settings.records.get(name)
        distinct_records = (
            page_records if rule and rule.key else merge_canonical_records(page_records, self._pages, old)
        )
        unique_records = select_unique_records(
            distinct_records, self._pages, only_linked=bool(rule and rule.remove_when)
        )
        self._extracted_types[name] = pc.unique(unique_records["types"]).drop_null().to_pylist()
        records = keep_published_dates(self._site, name, unique_records, old, self._pages, self._derived_rows)
        kept = self._get_retained_records(name, old, unique_records, now) if rule and rule.keep else None
        baseline = old
        if self._upgrade_baseline:
            baseline = self._upgrade_baseline.build_table(name, old, unique_records, kept)
        retained_records = self._get_retained_records(name, baseline, unique_records, now) if kept is None else kept
        if len(retained_records):
            records = pa.concat_tables([records, retained_records])
        candidate = CandidateTable(
            old, records, self._pages.causes, now, default_cause="rules" if self._is_dropped(name) else None
        )
        self._candidates[name] = candidate
        if self._upgrade_baseline:
            candidate = self._baseline_candidates[name] = CandidateTable(baseline, records, self._pages.causes, now)
        if not self._is_dropped(name):
            self.issues += find_table_warnings(name, distinct_records, unique_records)
            if len(distinct_records) < len(page_records) and candidate.removed.any():
                # A merged duplicate is no lost record.
                baseline = _exclude_keys(baseline, _exclude_keys(page_records, distinct_records))
                candidate = CandidateTable(baseline, records, self._pages.causes, now)
            self._check_rows(name, candidate, unique_records, page_records, now)

    def _check_completeness(self, names: list[str], page_errors: dict[str, str]) -> list[HealthIssue]:
        check = CompletenessCheck(self._site, self._crawl_db, self._manifest.summary, page_errors)
        issues: list[HealthIssue] = []
        for name in names if check.errors else ():
            page_indices, rule = self._record_index.get_records(name)["page"], self._site.settings.records.get(name)
            record_pages = {self._pages.url_records[index] for index in pc.unique(page_indices).to_pylist()}
            is_list = bool(rule and rule.each) or len(record_pages) < len(page_indices)
            issues += filter(None, [check.check_table(name, record_pages, is_list=is_list)])
        return issues

    def _is_dropped(self, name: str) -> bool:
        """Return whether the user deleted the table. A table that a hook stopped filling may indicate a fault."""
        if name in self._declared_columns or name in self._record_index.table_names:
            return False
        hooks = self._site.hooks
        return not (hooks and self._site.has_records) or (self._rules_changed and name not in hooks.identifiers)

    def _get_retained_records(self, name: str, old: pa.Table, unique_records: pa.Table, now: float) -> pa.Table:
        """Return the records to retain although no live page contains them."""
        rule = self._site.settings.records.get(name)
        keep = rule and rule.keep
        if not (keep or len(old)):
            return RECORDS_SCHEMA.empty_table()
        missing_records = _exclude_keys(old.select(RECORDS_SCHEMA.names), unique_records)
        if keep:
            kept = merge_retained_records(
                name, missing_records, self._superseded_bodies, self._derived_rows, rules_changed=self._rules_changed
            )
            return _exclude_keys(kept, unique_records)
        if not len(missing_records):
            return missing_records
        missing_since = missing_records["missing_since"]
        # With `remove_when`, an unchanged page loses its record by a lost link, which may coincide with an edit.
        edit_causes = ("scope",) if rule and rule.remove_when else ("rules", "scope")
        caused_by_edit = get_cause_mask(missing_records["request"], self._pages, *edit_causes)
        # A record that was missing before the edit may still have moved to an unread page.
        caused_by_edit = caused_by_edit & to_mask(pc.is_null(missing_since))
        is_deferred = self._confirmation.find_unconfirmed(name, missing_since, now) & ~caused_by_edit
        missing_records = missing_records.set_column(
            RECORDS_SCHEMA.get_field_index("missing_since"),
            "missing_since",
            pc.fill_null(missing_since, build_timestamp_array([now])[0]),
        )
        if is_deferred.any():
            self._report_deferral(name, int(is_deferred.sum()))
        return filter_rows(missing_records, is_deferred)

    def _report_deferral(self, name: str, record_count: int) -> None:
        self.deferred_removals[name] = self._confirmation.get_read_history(name)
        prefix = f"{name}: {format_count(record_count, 'missing record')} kept until"
        if urls := [url_record.request for url_record in self._confirmation.pending_pages.get(name, ())]:
            self.issues.append(HealthIssue("error_rate", f"{prefix} every list page has been read", urls=urls))
        elif name in self._crawl_db.unstable_tables:
            self.issues.append(
                HealthIssue("error_rate", f"{prefix} the next run, since the lists changed between two reads")
            )

    @cached_property
    def _superseded_bodies(self) -> dict[int, str]:
        return find_superseded_bodies(self._store, self._manifest.summary.get("published_fetch", 0), self._pages)

    def _check_rows(
        self, name: str, candidate: CandidateTable, unique_records: pa.Table, page_records: pa.Table, now: float
    ) -> None:
        missing = to_mask(pc.is_valid(candidate.old["missing_since"]))
        # Check a removal when it is first deferred. Otherwise one failing page would mask a significant drop.
        if missing.any() or candidate.new["missing_since"].null_count < len(candidate.new):
            candidate = CandidateTable(filter_rows(candidate.old, ~missing), unique_records, self._pages.causes, now)
        if candidate.removed.any():
            rule, old = self._site.settings.records.get(name), candidate.old
            is_list = bool(rule and rule.each) or pc.count_distinct(old["request"]).as_py() < len(old)
            self.issues += RowCountCheck(name, candidate, page_records, self._pages, is_list=is_list).find_issues()

    def _add_table(self, name: str, candidate: CandidateTable, temporary_parts: TemporaryParts) -> None:
        rule, new = self._site.settings.records.get(name), candidate.new
        release_unused_memory(new)
        old_columns = self._manifest.tables.get(name, {}).get("columns", {})
        hook_types = map(orjson.loads, pc.unique(new["types"]).drop_null().to_pylist())
        # A hook's table keeps its columns when it becomes empty.
        columns = merge_types(self._declared_columns.get(name, {}), hook_types) or old_columns
        obsolete_columns = self._find_obsolete_columns(name, columns, old_columns)
        if not (rule and rule.keep):
            columns = {column: type_name for column, type_name in columns.items() if column not in obsolete_columns}
        old_fields = self._read_published_fields(name, old_columns, candidate.old)
        table = candidate.build_typed_fields(
            columns, old_fields if list(columns.items()) == list(old_columns.items()) else None
        )

        if compared := self._baseline_candidates.get(name):
            fields = (build_typed_table(columns, rows["record"]) for rows in (compared.old, compared.new))
            self.issues += FillRateCheck(name, compared, self._pages).find_issues(*fields) if len(compared.old) else []
        elif old_fields is not None and self._pages.causes:
            # A hook's column disappears with its last value. That is a loss unless the rules changed.
            lost_columns = (
                {}
                if self._rules_changed
                else {column: pa.nulls(len(new)) for column in old_columns if column not in columns}
            )
            new_fields = pa.table(dict(zip(columns, table.columns, strict=True)) | lost_columns)
            new_fields = new_fields.drop_columns(list(obsolete_columns & columns.keys()))
            self.issues += FillRateCheck(name, candidate, self._pages).find_issues(old_fields, new_fields)
        if self._rules_changed:
            self.issues += find_empty_fields(name, table)

        unlinked_count = 0 if rule and (rule.keep or rule.remove_when) else self._count_unlinked_records(new)
        # The column stays once it was added, so that queries on it keep working.
        tracks_links = bool(unlinked_count) or "unlinked" in self._manifest.tables.get(name, {})
        current, self.manifest_entries[name] = build_current_table(
            columns, table, new, with_last_linked=tracks_links or bool(rule and rule.remove_when)
        )
        if tracks_links:
            self.manifest_entries[name]["unlinked"] = unlinked_count
        self._files[get_current_table_path(name)] = temporary_parts.write_part(current.schema, [current])

    def _find_obsolete_columns(self, name: str, columns: dict[str, str], old_columns: dict[str, str]) -> set[str]:
        """Return the columns that an edit deleted from a hook, and that only deferred or kept records still have."""
        if not (extracted_types := self._extracted_types[name]):
            return set()
        extracted_columns = merge_types(self._declared_columns.get(name, {}), map(orjson.loads, extracted_types))
        unextracted_columns = columns.keys() - extracted_columns.keys()
        return unextracted_columns if self._rules_changed else unextracted_columns - old_columns.keys()

    def _count_unlinked_records(self, records: pa.Table) -> int:
        pages = self._pages
        # An unlinked pagination cursor is removed once the new chain has been read.
        unlinked = [index for index in np.flatnonzero(~pages.linked) if not pages.url_records[index].is_paginated]
        return int((find_indices(records["request"], pages.requests.take(unlinked)) >= 0).sum()) if unlinked else 0

    def _read_published_fields(self, name: str, columns: dict[str, str], old: pa.Table) -> pa.Table | None:
        if not (len(old) and columns):
            return None
        try:
            with self._store.open_parquet(get_current_table_path(name)) as parquet:
                return parquet.read().select(list(columns))
        except FileNotFoundError, DamagedFile:  # Users may modify this file, and it is about to be replaced.
            return build_typed_table(columns, old["record"])


def _exclude_keys(records: pa.Table, others: pa.Table) -> pa.Table:
    return filter_rows(records, ~to_mask(pc.is_in(records["key"], others["key"])))
