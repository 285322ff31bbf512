"""`crawl kick`: marking a site's URLs as due, between runs."""

import re
from contextlib import closing

import pyarrow.compute as pc

from crawl_assets.core.errors import CrawlError
from crawl_assets.crawldb.action_log import KickAction, log_action
from crawl_assets.crawldb.snapshot import load_snapshot
from crawl_assets.publish.url_table import mark_kicked
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.schemas import URLS
from crawl_assets.storage.temporary_parts import TemporaryParts


def kick_urls(store: SiteStore, pattern: str | None, now: float) -> int:
    """Mark the URLs that match `pattern` as due, by default the buried and failing ones. Return their count."""
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise CrawlError(f"{pattern!r} is not a regular expression: {error}") from None
    with (
        Lease(store, "`crawl kick`") as lease,
        closing(TemporaryParts(store.file_store.work_directory)) as temporary_parts,
    ):
        kicked = KickAction(lease.manifest.last_fetch_id, pattern).apply(load_snapshot(store))
        if kicked:
            # The next run applies the action to the URL state. The `urls` table and its counts are updated now.
            urls = mark_kicked(
                store.read_table(get_current_table_path("urls"), URLS),
                [url_record.request for url_record in kicked],
                now,
            )
            state_counts = {row["values"]: row["counts"] for row in pc.value_counts(urls["state"]).to_pylist()}
            transaction = Transaction(
                {get_current_table_path("urls"): temporary_parts.write_part(URLS, [urls])},
                summary={"states": state_counts},
            )
            log_action(lease, transaction, temporary_parts, "kick", pattern)
            lease.commit(transaction)
    return len(kicked)
