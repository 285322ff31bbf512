"""Hands links over between shards. Each stores its current links to every other, and their digests in its manifest.

A depth that is handed over never rises while links are in transit. Otherwise pages in two shards that link to each
other, and have lost their path from a seed, would raise each other's depth forever. A link that became longer is
withheld instead, so such pages become orphans, and it is released once no shard has unread links.
"""

import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from crawl_assets.core.shards import Shard
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.shard_links import build_link_keys, collect_links, find_shard_numbers, select_best_links
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import ShardState, SiteManifest
from crawl_assets.storage.schemas import SHARD_LINKS
from crawl_assets.storage.shard_progress import has_links_in_transit
from crawl_assets.storage.temporary_parts import TemporaryParts

HANDOVER_DIRECTORY = "handover"
_MIN_DEPTHS_PATH = f"{HANDOVER_DIRECTORY}/min_depths.parquet"
_MIN_DEPTHS_SCHEMA = pa.schema([("key", pa.string()), ("depth", pa.int32())])


def get_handover_path(target_number: int) -> str:
    return f"{HANDOVER_DIRECTORY}/to-{target_number}.parquet"


class LinkExchange:
    def __init__(self, store: SiteStore, shard: Shard, manifest: SiteManifest, crawl_db: CrawlDb) -> None:
        self._store, self.shard, self._crawl_db = store, shard, crawl_db
        self.state = ShardState(**manifest.shard_state)
        """The manifest's `shard_state`, as the next commit will store it."""
        self._received_digests: dict[str, str] = {}
        self._min_depths: pa.Table | None = None
        crawl_db.link_scores = None  # The stored scores lack `seed_score`, and the latest of other shards.
        self.site_manifest = self.read_site_manifest()

    def read_site_manifest(self) -> SiteManifest:
        self.site_manifest = self._store.get_site_store().read_site_manifest()
        return self.site_manifest

    def release_links_if_settled(self, timeout_seconds: float) -> None:
        """Call at the start of a run. `timeout_seconds` covers a crawl that always has links in transit."""
        is_overdue = (self.state.get("withheld_at") or np.inf) < time.time() - timeout_seconds
        if is_overdue or not has_links_in_transit(self.site_manifest):
            self._min_depths = _MIN_DEPTHS_SCHEMA.empty_table()
            for url_record in self._crawl_db:
                url_record.settled_depth = None

    def receive_links(self) -> list[pa.Table]:
        """Read the files that have changed according to `site_manifest`, and return their links."""
        stores, tables = self._store.get_site_store().list_shard_stores(self.shard.total), []
        for number, (store, manifest) in enumerate(zip(stores, self.site_manifest.shards, strict=True), 1):
            digest = manifest.shard_state.get("sent", {}).get(str(self.shard.number))
            if digest and digest != self._received_digests.get(str(number)):
                store.cached_manifest = manifest
                tables.append(store.read_table(get_handover_path(self.shard.number), SHARD_LINKS))
                self._crawl_db.received_links[number], self._received_digests[str(number)] = tables[-1], digest
        return tables

    @property
    def has_unapplied_links(self) -> bool:
        """Whether the stored URL state predates some of the received links."""
        return self._received_digests != self.state.get("received", {})

    def build_transaction(self, temporary_parts: TemporaryParts) -> Transaction:
        """Return the commit that hands over the current links. This may run on a thread during the crawl."""
        transaction = Transaction()
        self._add_links(transaction, temporary_parts, updates_scores=False)
        return transaction

    def write_checkpoint(self, transaction: Transaction, temporary_parts: TemporaryParts) -> None:
        """Acknowledge the received links in the commit that stores their effects, so that none is lost in a crash."""
        self.state["received"] = dict(self._received_digests)
        self._add_links(transaction, temporary_parts, updates_scores=True)

    def _add_links(self, transaction: Transaction, temporary_parts: TemporaryParts, *, updates_scores: bool) -> None:
        if self._min_depths is None:
            self._min_depths = self._store.read_table(_MIN_DEPTHS_PATH, _MIN_DEPTHS_SCHEMA)
        sent_digests, min_depths, withheld_count = dict(self.state.get("sent", {})), [], 0
        links_by_target = collect_links(self._crawl_db, self.shard.total)
        previous_numbers = find_shard_numbers(self._min_depths["key"], self.shard.total)
        # One target at a time, since sorting and joining take several times the memory of the links.
        for number in {*links_by_target, *map(int, sent_digests)}:
            best_links = select_best_links(links_by_target.pop(number, []))
            previous_depths = self._min_depths.filter(pa.array(previous_numbers == number, pa.bool_()))
            links, target_depths = _withhold_longer_links(best_links, previous_depths)
            min_depths.append(target_depths)
            withheld_count += len(best_links) - len(links)
            if (digest := compute_links_digest(links)) != sent_digests.get(str(number)) or updates_scores:
                transaction.files[get_handover_path(number)] = temporary_parts.write_part(SHARD_LINKS, [links])
                sent_digests[str(number)] = digest
        self._min_depths = pa.concat_tables([_MIN_DEPTHS_SCHEMA.empty_table(), *min_depths])
        if transaction.files:
            transaction.files[_MIN_DEPTHS_PATH] = temporary_parts.write_part(_MIN_DEPTHS_SCHEMA, [self._min_depths])
        pa.default_memory_pool().release_unused()
        self.state["withheld_at"] = (self.state.get("withheld_at") or time.time()) if withheld_count else None
        self.state["sent"] = sent_digests
        transaction.manifest_update["shard_state"] = ShardState(**self.state)


def _withhold_longer_links(links: pa.Table, previous: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the links to hand over, and the lowest depth that each key has had since the last release."""
    keys = build_link_keys(links)
    previous_depths = previous["depth"].take(pc.index_in(keys, previous["key"].combine_chunks()))
    is_withheld = pc.and_(links["is_linked"], pc.fill_null(pc.greater(links["depth"], previous_depths), False))
    current = pa.table([keys, links["depth"]], schema=_MIN_DEPTHS_SCHEMA).filter(
        pc.and_not(links["is_linked"], is_withheld)
    )
    is_current = pc.is_in(previous["key"], current["key"].combine_chunks())
    return links.filter(pc.invert(is_withheld)), pa.concat_tables([current, previous.filter(pc.invert(is_current))])


def compute_links_digest(links: pa.Table) -> str:
    """A change of the scores alone starts no run, since every run changes them a little."""
    columns = (pc.fill_null(links[name].cast(pa.string()), "\0") for name in SHARD_LINKS.names if name != "score")
    hasher = xxhash.xxh3_64()
    for rows in pc.binary_join_element_wise(*columns, "\n").chunks:
        hasher.update("".join(rows.to_pylist()).encode())
    return hasher.hexdigest()
