"""Refetches the pages that caused a hold ahead of schedule, so that a hold from a transient fault is released."""

import pyarrow as pa

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts

HOLD_URLS_PATH = "state/suspects.parquet"
_SCHEMA = pa.schema([("request", pa.string())])


def write_hold_urls(temporary_parts: TemporaryParts, requests: set[str]) -> TemporaryPart:
    return temporary_parts.write_part(_SCHEMA, [pa.table([sorted(requests)], schema=_SCHEMA)])


def read_hold_urls(store: SiteStore) -> list[str]:
    return list(store.read_table(HOLD_URLS_PATH, _SCHEMA)["request"].to_pylist())


def get_due_hold_urls(crawl_db: CrawlDb, store: SiteStore, held_at: float, now: float) -> list[UrlRecord]:
    """Exponential backoff: each delay equals the age of the hold at the URL's last fetch."""
    url_records = filter(None, map(crawl_db.url_records.get, read_hold_urls(store)))
    return [
        url_record
        for url_record in url_records
        if url_record.last_fetched and not url_record.skip_reason and now >= 2 * url_record.last_fetched - held_at
    ]
