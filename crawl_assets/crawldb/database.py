"""The in-memory crawl database, which fetch attempts and parse results update."""

import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import filterfalse

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crawl_assets.core.shards import Shard
from crawl_assets.crawldb.change_rate import pack_statistics, record_revisit, unpack_statistics
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.link_scores import LinkScores, ReceivedScores, compute_link_scores
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.processing.parse_results import ParseResult

# At the URL limit, links to unknown URLs are dropped, so that no site can exhaust memory.
MIN_URL_LIMIT = 2_000_000
URL_LIMIT_PER_PAGE = 5


def split_links(shard: Shard, links: list[str], same_depth_requests: set[str]) -> tuple[list[str], str | None]:
    """Return the requests that need a record in `shard`, and the others as `UrlRecord.foreign_links`."""
    requests: list[str] = []
    foreign_requests: list[str] = []
    for request in links:
        (requests if shard.owns_request(request) or request in same_depth_requests else foreign_requests).append(
            request
        )
    return requests, "\n".join(sorted(set(foreign_requests))) or None


class CrawlDb:
    def __init__(self, url_records: Iterable[UrlRecord] = ()) -> None:
        self.url_records = {url_record.request: url_record for url_record in url_records}
        self.url_limit = MIN_URL_LIMIT
        self.is_full = False
        self.has_removed_records = False
        """Whether records were removed, which invalidates the row indexes in `StoredLinks`."""
        self.links_changed = False
        """Whether links have changed since the last `LinkGraph.compute_depths`."""
        self.link_scores: LinkScores | None = None
        """The cache of `get_link_scores`."""
        self._index_lock = threading.RLock()
        self.shard: Shard | None = None
        self.received_links: dict[int, pa.Table] = {}
        """The links from other shards, by their number."""
        self.foreign_page_count = 0
        """The part of `max_pages` that is left to other shards."""
        self.is_scope_edit_pending = False
        """Whether other shards may still withdraw links because of an edit."""
        self.lost_next_pages: set[str] = set()
        """The pagination requests that this run removed because the site, and not an edit, unlinked them."""
        self.unstable_tables: set[str] = set()
        """The tables whose lists lost further keys while this run read them a second time. Not stored."""

    def __iter__(self) -> Iterator[UrlRecord]:
        return iter(self.url_records.values())

    def get_or_create(self, request: str, role: str = "page") -> UrlRecord:
        url_record = self.url_records.get(request)
        if url_record is None:
            url_record = self.url_records[request] = UrlRecord(request, role)
        return url_record

    def is_foreign(self, url_record: UrlRecord) -> bool:
        """Whether another shard owns it. Only redirect targets, next pages and sitemaps have such a record."""
        return bool(self.shard and url_record.skip_reason and not self.shard.owns_request(url_record.request))

    def list_own_urls(self) -> list[UrlRecord]:
        """Return the records that the `urls` table has."""
        url_records = [url_record for url_record in self if url_record.role != "robots"]
        return list(filterfalse(self.is_foreign, url_records)) if self.shard else url_records

    def remove_records(self, url_records: Iterable[UrlRecord]) -> None:
        for url_record in url_records:
            del self.url_records[url_record.request]
            self.has_removed_records, self.link_scores = True, None

    @contextmanager
    def index_rows(self) -> Iterator[list[UrlRecord]]:
        """Yield all records, with their `row_index` set."""
        with self._index_lock:  # In a shard, the ranking and the handover of links each have a thread.
            url_records = list(self)
            for row, url_record in enumerate(url_records):
                url_record.row_index = row
            yield url_records
            for url_record in url_records:
                url_record.row_index = 0  # A million ints take 30 MB.

    def get_link_scores(self) -> LinkScores:
        """Recompute the scores only if the link graph has changed."""
        if self.links_changed or not self.link_scores or len(self.link_scores.scores) != len(self.url_records):
            with self.index_rows() as url_records:
                self.link_scores = compute_link_scores(
                    url_records, self._list_received_scores(), rows_have_moved=self.has_removed_records
                )
        return self.link_scores

    def _list_received_scores(self) -> list[ReceivedScores]:
        """Call within `index_rows`."""
        received_scores = []
        for links in list(self.received_links.values()):
            targets = list(map(self.url_records.get, links["request"].to_pylist()))
            rows = np.array([target.row_index for target in targets if target], np.int32)
            links = links.select(["score", "link_count"]).filter(pa.array(map(bool, targets), pa.bool_()))
            received_scores.append(ReceivedScores(rows, links["score"].to_numpy(), links["link_count"].to_numpy()))
        return received_scores

    def find_scores(self, url_records: list[UrlRecord]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return the row and the score of each of `url_records`.

        This may run on a thread during the crawl. A link to a URL that is discovered meanwhile counts for row 0.
        """
        with self.index_rows():
            rows = np.array([url_record.row_index for url_record in url_records], np.int64)
        return rows, self.get_link_scores().scores[rows]

    def clamp_fetch_times(self, now: float) -> bool:
        """Limit fetch times to `now`, in case the clock was set back. Return whether any was later."""
        future_records = [url_record for url_record in self if (url_record.last_fetched or 0) > now]
        for url_record in future_records:
            url_record.last_fetched = now
            url_record.last_checked = url_record.last_checked and min(url_record.last_checked, now)
        return bool(future_records)

    def apply_attempt(self, url_record: UrlRecord, attempt: FetchAttempt) -> None:
        """Apply one row of the fetch log to `url_record`. Used by both the crawl and the replay."""
        outcome = attempt.outcome
        if outcome in ("retry", "step") or (outcome == "redirect" and url_record.role == "robots"):
            return
        previous_state = url_record.is_gone, url_record.redirect_target, url_record.is_permanent_redirect
        url_record.outcome, url_record.status, url_record.error = outcome, attempt.status, attempt.error
        url_record.last_fetched, url_record.due_reason, url_record.wait_reason = attempt.fetched_at, None, None
        if attempt.body_id == attempt.id:
            url_record.stored_body_id, url_record.stored_body_hash = attempt.id, attempt.body_hash
        if outcome in ("failed", "rejected"):
            url_record.failure_count += 1
            url_record.needs_recheck &= not url_record.is_buried
            return
        url_record.failure_count, url_record.needs_recheck = 0, False
        if outcome == "skipped":
            return
        url_record.is_gone = outcome == "gone"
        url_record.redirect_target = self.get_or_create(attempt.location, url_record.role) if attempt.location else None
        url_record.is_permanent_redirect = outcome == "redirect" and attempt.status in (301, 308)
        if outcome in ("new", "unchanged"):
            self._apply_success(url_record, attempt)
        # A paginated page has no links before its first body, but may end a chain or be a redirect target.
        self.links_changed |= (
            previous_state != (url_record.is_gone, url_record.redirect_target, url_record.is_permanent_redirect)
            or url_record.is_paginated
        )

    def _apply_success(self, url_record: UrlRecord, attempt: FetchAttempt) -> None:
        if url_record.last_checked is not None:
            elapsed = max(attempt.fetched_at - url_record.last_checked, 1e-3)
            url_record.change_statistics = pack_statistics(
                record_revisit(
                    unpack_statistics(url_record.change_statistics),
                    elapsed,
                    bool(attempt.changed),
                    bool(attempt.new_links),
                )
            )
        url_record.last_checked = attempt.fetched_at
        if attempt.outcome == "new":
            url_record.body_id = attempt.body_id
            url_record.body_hash = attempt.body_hash
            url_record.body_carried = attempt.carried
        else:
            self._update_chain_end(url_record)
        if attempt.status != 304:
            headers = attempt.headers or {}
            url_record.etag, url_record.last_modified = headers.get("etag"), headers.get("last-modified")

    def apply_parse_result(self, url_record: UrlRecord, body_id: int, parse_result: ParseResult) -> list[UrlRecord]:
        """Copy `parse_result` into `url_record`. Return the links that are new to the page."""
        if body_id != url_record.parsed_body_id and parse_result.content_digest != url_record.content_digest:
            url_record.changed_body_id = body_id
        url_record.parsed_body_id = body_id
        url_record.canonical = parse_result.canonical_url
        url_record.is_indexed = parse_result.is_indexed
        url_record.outline_digest = parse_result.outline_digest
        if parse_result.key_hashes is not None:  # If a hook failed, keep the earlier records.
            url_record.record_keys = parse_result.key_hashes or None
            url_record.content_digest = parse_result.content_digest
        if parse_result.links is None:
            return []
        requests = self._split_foreign_links(self.shard, url_record, parse_result) if self.shard else parse_result.links
        links = self._resolve_links(requests, parse_result.sitemaps or ())
        next_pages = [request for request in parse_result.next_pages or () if request in self.url_records] or None
        previous_links, carried_by_link = url_record.links, parse_result.carried_by_link or None
        if parse_result.links_incomplete:
            next_pages = (
                list(
                    dict.fromkeys(
                        [*(url_record.next_pages or url_record.suppressed_next_pages or ()), *(next_pages or ())]
                    )
                )
                or None
            )
            links = list(
                dict.fromkeys(
                    [*previous_links, *links, *map(self.get_or_create, url_record.suppressed_next_pages or ())]
                )
            )
            carried_by_link = (url_record.carried_by_link or {}) | (carried_by_link or {}) or None
        else:
            url_record.listing_digest = parse_result.listing_digest
        self.links_changed |= (links, next_pages, carried_by_link) != (
            list(previous_links),
            url_record.next_pages,
            url_record.carried_by_link,
        )
        url_record.links = tuple(links)
        url_record.next_pages = next_pages
        url_record.carried_by_link = carried_by_link
        url_record.suppressed_next_pages = None
        self._update_chain_end(url_record)
        if not previous_links:
            return list(url_record.links)
        previous_link_set = set(previous_links)
        return [link for link in url_record.links if link not in previous_link_set]

    def _update_chain_end(self, url_record: UrlRecord) -> None:
        """Suppress the next pages of a page that duplicates its parent, or restore them if it no longer does.

        Many sites serve their last page for every higher page number. An unchanged page is also checked, since its
        parent may have changed.
        """
        if not (url_record.next_pages or url_record.suppressed_next_pages):
            return
        previous_page = url_record.parent if url_record.is_paginated else None
        is_duplicate = previous_page and (
            (url_record.record_keys and url_record.record_keys == previous_page.record_keys)
            or (url_record.listing_digest and url_record.listing_digest == previous_page.listing_digest)
        )
        if is_duplicate and url_record.next_pages:
            url_record.links = [link for link in url_record.links if link.request not in url_record.next_pages]
        elif url_record.suppressed_next_pages and not is_duplicate:
            url_record.links = [*url_record.links, *map(self.get_or_create, url_record.suppressed_next_pages)]
        else:
            return
        url_record.next_pages, url_record.suppressed_next_pages, self.links_changed = (
            url_record.suppressed_next_pages,
            url_record.next_pages,
            True,
        )

    def _split_foreign_links(self, shard: Shard, url_record: UrlRecord, parse_result: ParseResult) -> list[str]:
        """Set `foreign_links`, and return the requests that need a record."""
        kept_requests = url_record.list_foreign_links() if parse_result.links_incomplete else []
        same_depth_requests = {*(parse_result.next_pages or ()), *(parse_result.sitemaps or ())}
        requests, url_record.foreign_links = split_links(
            shard, [*kept_requests, *(parse_result.links or ())], same_depth_requests
        )
        return requests

    def _resolve_links(self, requests: list[str], sitemaps: Collection[str]) -> list[UrlRecord]:
        known_records = self.url_records
        if len(known_records) >= self.url_limit and not all(request in known_records for request in requests):
            self.is_full = True
            requests = [request for request in requests if request in known_records]
        return [
            known_records.get(request) or self.get_or_create(request, "sitemap" if request in sitemaps else "page")
            for request in requests
        ]
