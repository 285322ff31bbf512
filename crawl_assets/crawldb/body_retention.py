"""Removes the crawl database's references to the bodies of pages that no longer exist, so they can be deleted."""

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_fetches


def list_removed_pages(crawl_db: CrawlDb) -> list[UrlRecord]:
    """Return the pages with a stored body that are gone, or replaced by the target of a permanent redirect."""
    return [
        url_record
        for url_record in crawl_db
        if url_record.stored_body_id
        and (
            url_record.is_gone
            or (url_record.is_permanent_redirect and not url_record.skip_reason and not url_record.is_live)
        )
    ]


def list_pages_with_deleted_body(crawl_db: CrawlDb, store: SiteStore) -> list[UrlRecord]:
    """After a replay of the whole log, return the pages whose latest body `crawl clean` has deleted."""
    unparsed = {
        url_record.stored_body_id: url_record
        for url_record in crawl_db
        if url_record.stored_body_id and url_record.parsed_body_id is None
    }
    return [
        unparsed[body_id]
        for rows in read_fetches(store, unparsed, ["id", "body"])
        for body_id in rows["id"].filter(rows["body"].is_null()).to_pylist()
    ]


def clear_body_references(url_record: UrlRecord) -> None:
    """If the page is restored, it is requested without validators, and even an identical body is stored again."""
    url_record.body_id = url_record.stored_body_id = url_record.parsed_body_id = None
    url_record.body_hash = url_record.stored_body_hash = url_record.body_carried = None
    url_record.etag = url_record.last_modified = None
