"""Splits the URL state of one set of shards over another, holding one shard in memory at a time."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from crawl_assets.core.shards import Shard, get_shard_number
from crawl_assets.crawldb.database import CrawlDb, split_links
from crawl_assets.crawldb.link_exchange import compute_links_digest, get_handover_path
from crawl_assets.crawldb.shard_links import ShardLink, build_parent_link
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH, load_snapshot, serialize_snapshot
from crawl_assets.crawldb.url_record import FOREIGN_SKIP_REASON, UrlRecord
from crawl_assets.crawldb.url_status import count_pages
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import ShardState
from crawl_assets.storage.parquet import build_table
from crawl_assets.storage.schemas import SHARD_LINKS
from crawl_assets.storage.temporary_parts import TemporaryParts


class _DetachedRecord(NamedTuple):
    """A record whose references to others are replaced by their requests."""

    url_record: UrlRecord
    links: list[str]
    sitemaps: list[str]
    redirect_target: str | None


class SnapshotRepartitioner:
    def __init__(self, shard_count: int, temporary_parts: TemporaryParts) -> None:
        self._shard_count, self._temporary_parts = shard_count, temporary_parts
        self._spill_paths: defaultdict[int, list[Path]] = defaultdict(list)

    def add_snapshot(self, store: SiteStore, map_id: Callable[[int], int | None]) -> None:
        """`map_id` returns the new id of a row of the fetch log of `store`."""
        crawl_db = load_snapshot(store)
        crawl_db.shard = store.shard
        url_records = list(filterfalse(crawl_db.is_foreign, crawl_db))
        records: defaultdict[int, list[_DetachedRecord]] = defaultdict(list)
        links: defaultdict[int, list[ShardLink]] = defaultdict(list)
        for url_record in url_records:
            number = get_shard_number(url_record.request, self._shard_count)
            # Until the new shards have run, the link from each page's parent keeps its depth and carried values.
            source_number = get_shard_number(url_record.referrer or url_record.request, self._shard_count)
            if source_number != number and url_record.is_linked:
                links[source_number].append(build_parent_link(url_record))
            records[number].append(_detach_record(url_record, map_id))
        for url_record in url_records:
            url_record.parent = None
        for number in records.keys() | links.keys():
            path = self._temporary_parts.directory / f"{store.name}-{number}.pickle"
            with path.open("wb") as file:
                pickle.dump((records[number], links[number]), file)
            self._spill_paths[number].append(path)

    def write_snapshot(self, number: int, transaction: Transaction) -> None:
        """Add the shard's URL state, its links to the others and its count of live pages to `transaction`."""
        records: list[_DetachedRecord] = []
        links_by_target: defaultdict[int, list[ShardLink]] = defaultdict(list)
        for source_records, links in self._load_spilled_records(number):
            records += source_records
            for link in links:
                links_by_target[get_shard_number(link.request, self._shard_count)].append(link)
        crawl_db = CrawlDb(record.url_record for record in records)
        for record in records:
            _attach_record(crawl_db, Shard(number, self._shard_count), record)
        transaction.files[SNAPSHOT_PATH] = self._temporary_parts.write_part(SCHEMA, serialize_snapshot(crawl_db))
        transaction.summary["live"] = count_pages(crawl_db)
        sent_digests = {}
        for target, links in links_by_target.items():
            table = build_table(SHARD_LINKS, links)
            transaction.files[get_handover_path(target)] = self._temporary_parts.write_part(SHARD_LINKS, [table])
            sent_digests[str(target)] = compute_links_digest(table)
        transaction.manifest_update["shard_state"] = ShardState(sent=sent_digests) if sent_digests else ShardState()

    def _load_spilled_records(self, number: int) -> Iterator[tuple[list[_DetachedRecord], list[ShardLink]]]:
        for path in self._spill_paths.pop(number, ()):
            with path.open("rb") as file:
                yield pickle.load(file)
            path.unlink()


def _detach_record(url_record: UrlRecord, map_id: Callable[[int], int | None]) -> _DetachedRecord:
    """`parent` stays set, since the links of other records are still built from it."""
    record = _DetachedRecord(
        url_record,
        [*(link.request for link in url_record.links), *url_record.list_foreign_links()],
        [link.request for link in url_record.links if link.role == "sitemap"],
        url_record.redirect_target.request if url_record.redirect_target else None,
    )
    url_record.links, url_record.redirect_target, url_record.foreign_parent = (), None, url_record.referrer
    for name in ("body_id", "stored_body_id", "parsed_body_id"):
        setattr(url_record, name, (row_id := getattr(url_record, name)) and map_id(row_id))
    url_record.changed_body_id = map_id(url_record.changed_body_id) or 0
    return record


def _attach_record(crawl_db: CrawlDb, shard: Shard, record: _DetachedRecord) -> None:
    url_record = record.url_record
    next_pages = (*(url_record.next_pages or ()), *(url_record.suppressed_next_pages or ()))
    requests, url_record.foreign_links = split_links(shard, record.links, {*next_pages, *record.sitemaps})
    url_record.links = tuple(
        crawl_db.get_or_create(request, "sitemap" if request in record.sitemaps else "page") for request in requests
    )
    if record.redirect_target:
        url_record.redirect_target = target = crawl_db.get_or_create(record.redirect_target, url_record.role)
        target.skip_reason = target.skip_reason if shard.owns_request(target.request) else FOREIGN_SKIP_REASON
    if (referrer := url_record.foreign_parent) and shard.owns_request(referrer):
        url_record.parent, url_record.foreign_parent = crawl_db.url_records.get(referrer), None
