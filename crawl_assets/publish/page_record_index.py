"""The live pages, and an index of all records on each page, including dropped records and duplicates."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.columnar import (
    LARGE_STRING,
    BoolArray,
    IndexArray,
    filter_by_table,
    find_indices,
    find_unique_indices,
    read_state_table,
    release_unused_memory,
    take_or_zero,
    to_mask,
)
from crawl_assets.publish.markup_change import RawValues, find_displayed_values, has_unextracted_value
from crawl_assets.publish.page_ledger import PageDiff
from crawl_assets.publish.significance import count_trailing_failures, has_failure_streak
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import RECORD_COLUMNS

RECORD_INDEX_PATH = "state/holdings.parquet"
RECORD_INDEX_SCHEMA = pa.schema([(name, LARGE_STRING) for name in ("request", *RECORD_COLUMNS)])
"""Sorted by request, then by position on the page."""


class LivePages:
    """The live pages as columns, sorted by request."""

    def __init__(self, page_diff: PageDiff, derived_rows: DerivedRows, published_at: float) -> None:
        self._previous_entries, self._derived_rows = page_diff.previous_entries, derived_rows
        self.url_records, self.causes = page_diff.live_pages, page_diff.causes
        self.requests, self.body_ids = (page_diff.columns[name] for name in ("request", "body_id"))
        self.linked = to_mask(page_diff.columns["linked"])
        self.checked_at = np.nan_to_num(page_diff.columns["last_checked"].to_numpy())
        self.last_checked = build_timestamp_array(page_diff.columns["last_checked"].to_numpy())
        self.last_linked = build_timestamp_array(page_diff.columns["last_linked"].to_numpy())
        self.stale = np.zeros(len(self.url_records), bool)
        self.stale[page_diff.stale_indices] = True
        self.checked: BoolArray = self.stale | (self.checked_at > published_at)
        """Fetched or reprocessed since the last publication."""
        self.lost_next_pages = [request for request, entry in page_diff.removed_entries.items() if entry.paged]
        """The pages of pagination chains that are no longer live, such as replaced cursors."""

    def __len__(self) -> int:
        return len(self.url_records)

    def get_mean_check_interval(self, old_records: pa.Table) -> float:
        """Return the mean days between the previous and the latest check of the pages of `old_records`."""
        page_indices = find_indices(old_records["request"], self.requests)
        # A cursor's page is replaced instead of checked again.
        replaced = self.get_lost_next_page_mask(old_records)
        checked = take_or_zero(self.checked, page_indices) | replaced
        if not checked.any():
            return 0.0
        checked_at = np.where(replaced, self.checked_at.max(initial=0), take_or_zero(self.checked_at, page_indices))
        previous_checked_at = np.asarray(old_records["last_checked"].cast(pa.int64()), float) / 1e6
        return float((checked_at - previous_checked_at)[checked].mean() / 86400)

    def get_lost_next_page_mask(self, records: pa.Table) -> BoolArray:
        return to_mask(pc.is_in(records["request"], pa.array(self.lost_next_pages, LARGE_STRING)))

    def sort_by_fetch_time(self, page_indices: IndexArray) -> IndexArray:
        sorted_indices: IndexArray = page_indices[np.argsort(self.checked_at[page_indices], kind="stable")]
        return sorted_indices

    def has_mid_crawl_failure(
        self, page_indices: IndexArray, failed: BoolArray, table_name: str, field_name: str | None = None
    ) -> bool:
        """Return whether the pages fetched last all failed, as after a block or a deployment in mid-crawl.

        The failures must be too many for chance, or include a page whose markup changed while it still displays
        the missing value.
        """
        tail = page_indices[len(page_indices) - count_trailing_failures(failed) :]
        return has_failure_streak(failed) or any(
            self._is_markup_only_change(self.url_records[index], table_name, field_name) for index in tail
        )

    def _is_markup_only_change(self, url_record: UrlRecord, table_name: str, field_name: str | None) -> bool:
        entry = self._previous_entries.get(url_record.request)
        if (
            not (entry and url_record.body_id)
            or self.causes[url_record.request] != "site"
            or entry.body_id == url_record.body_id
        ):
            return False
        body_ids = [entry.body_id, url_record.body_id]
        texts = self._load_texts(body_ids)
        if len(texts) < len(body_ids):
            return False
        old_text, new_text = (texts[body_id] for body_id in body_ids)
        if old_text.split() == new_text.split():
            return True
        old_records, new_records = (self._load_raw_records(body_id, table_name) for body_id in body_ids)
        # On a list page, the same words may belong to another record.
        return len(old_records) == 1 and has_unextracted_value(
            old_text, new_text, old_records[0], next(iter(new_records), {}), field_name
        )

    def count_pages_displaying_field(
        self, page_indices: IndexArray, reference_index: int, table_name: str, field_name: str
    ) -> int:
        """Count the pages that display a value like the one that the reference page has for `field_name`."""
        reference_id, *body_ids = self.body_ids.take([reference_index, *page_indices]).to_pylist()
        texts, records = self._load_texts([reference_id, *body_ids]), self._load_raw_records(reference_id, table_name)
        if len(records) != 1 or reference_id not in texts:
            return 0
        return sum(
            find_displayed_values(texts[reference_id], texts.get(body_id, ""), records[0]).get(field_name, False)
            for body_id in body_ids
        )

    def displays_record(self, page_index: int, record: str) -> bool:
        """Return whether the page's text has every text value of `record`, a JSON object, as whole words."""
        body_id = self.body_ids[page_index].as_py()
        text = " ".join(self._load_texts([body_id]).get(body_id, "").split())
        values = [value for value in orjson.loads(record).values() if isinstance(value, str)]
        return bool(values) and all(f" {value} " in f" {text} " for value in values)

    def links_to_lost_next_page(self, page_indices: IndexArray) -> bool:
        """Return whether one of the pages has a link to one of `lost_next_pages`, which no rule follows any more."""
        body_ids, lost_urls = self.body_ids.take(page_indices).to_pylist(), pa.array(self.lost_next_pages, pa.string())
        batches = self._derived_rows.find_rows("outlinks", body_ids, columns=["body_id", "url"])
        return any(to_mask(pc.is_in(links["url"], lost_urls)).any() for links in batches)

    def _load_texts(self, body_ids: list[int]) -> dict[int, str]:
        docs = self._derived_rows.find_rows("parsed_docs", body_ids, columns=["body_id", "text"])
        return {row["body_id"]: row["text"] for rows in docs for row in rows.to_pylist() if row["text"]}

    def _load_raw_records(self, body_id: int, table_name: str) -> list[RawValues]:
        batches = self._derived_rows.find_rows("extractions", [body_id], columns=["body_id", "table", "values"])
        return [
            orjson.loads(row["values"]) for rows in batches for row in rows.to_pylist() if row["table"] == table_name
        ]


class PageRecordIndex:
    def __init__(
        self, site: Site, pages: LivePages, store: SiteStore, derived_rows: DerivedRows, *, is_first_publication: bool
    ) -> None:
        rows = (
            RECORD_INDEX_SCHEMA.empty_table()
            if is_first_publication
            else read_state_table(store, RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA)
        )
        page_indices = find_unique_indices(rows["request"], pages.requests)
        if pages.causes or (page_indices < 0).any():
            new_rows, new_page_indices = _load_stale_page_rows(site, pages, derived_rows)
            release_unused_memory(new_rows)
            # A page that failed to parse keeps its previous records, in the tables that are still configured.
            unreadable = new_page_indices[to_mask(pc.is_valid(new_rows["problem"]))]
            is_configured = (
                pc.is_valid(rows["table"]) if site.hooks and site.has_records else _get_declared_mask(site, rows)
            )
            retained = (page_indices >= 0) & (
                ~take_or_zero(pages.stale, page_indices) | (np.isin(page_indices, unreadable) & to_mask(is_configured))
            )
            page_indices = np.concatenate([page_indices, new_page_indices])
            kept_indices = np.flatnonzero(np.concatenate([retained, np.ones(len(new_rows), bool)]))
            order = kept_indices[np.argsort(page_indices[kept_indices], kind="stable")]
            columns = pa.concat_tables([rows, new_rows]).columns
            del rows, new_rows  # Frees each column as soon as it is sorted.
            rows = pa.table([columns.pop(0).take(order) for _ in RECORD_INDEX_SCHEMA], schema=RECORD_INDEX_SCHEMA)
            page_indices = page_indices[order]
            release_unused_memory(rows)
        self.rows = rows
        self._rows_with_page = rows.append_column("page", pa.array(page_indices))

    @property
    def table_names(self) -> list[str]:
        return sorted(pc.unique(self.rows["table"]).drop_null().to_pylist())

    def get_records(self, table_name: str) -> pa.Table:
        """Return the rows of `table`, with an extra column `page`: the index into `LivePages`."""
        return filter_by_table(self._rows_with_page, table_name)


def _get_declared_mask(site: Site, rows: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(rows["table"], pa.array(site.settings.records, LARGE_STRING))


def _load_stale_page_rows(site: Site, pages: LivePages, derived_rows: DerivedRows) -> tuple[pa.Table, IndexArray]:
    """Return the rows of the stale pages, and the page index of each row."""
    url_records = (
        [pages.url_records[page_indices] for page_indices in np.flatnonzero(pages.stale)] if site.has_records else []
    )
    stale_by_body = {url_record.body_id: url_record for url_record in url_records if url_record.body_id}
    carried = {
        body_id: url_record.carried
        for body_id, url_record in stale_by_body.items()
        if url_record.carried != url_record.body_carried
    }
    batches = list(
        derived_rows.find_rows("processed_output", stale_by_body, carried, columns=["body_id", *RECORD_COLUMNS])
    )
    if not batches:
        return RECORD_INDEX_SCHEMA.empty_table(), np.empty(0, np.int64)
    rows = pa.concat_tables(batches)
    page_indices = find_indices(rows["body_id"], pages.body_ids)
    return rows.select(RECORD_COLUMNS).add_column(0, "request", pages.requests.take(page_indices)).cast(
        RECORD_INDEX_SCHEMA
    ), page_indices
