"""The log of user actions. The crawl database depends only on it, the fetch log and the seed files."""

import time
from typing import NamedTuple

import pyarrow as pa

from crawl_assets.config.patterns import UrlPattern
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.schemas import ACTIONS
from crawl_assets.storage.temporary_parts import TemporaryParts

ACTIONS_PATH = "actions.parquet"


class KickAction(NamedTuple):
    after_fetch_id: int
    """The id of the last fetch before the kick."""
    pattern: str | None

    def apply(self, crawl_db: CrawlDb) -> list[UrlRecord]:
        """Make due the URLs that match `pattern`, or the failing URLs if it is None. Return them.

        Raises SiteFileError, and changes nothing, if the pattern times out.
        """
        pattern = None if self.pattern is None else UrlPattern(self.pattern)
        in_scope = (url_record for url_record in crawl_db if not url_record.skip_reason and url_record.role != "robots")
        kicked = [
            url_record
            for url_record in in_scope
            if (url_record.failure_count if pattern is None else pattern.search(url_record.request))
        ]
        for url_record in kicked:
            url_record.failure_count, url_record.due_reason = min(url_record.failure_count, 1), FetchReason.KICKED
        return kicked


def log_action(
    lease: Lease, transaction: Transaction, temporary_parts: TemporaryParts, action: str, argument: str | None
) -> None:
    row = {
        "at": round(time.time() * 1e6),
        "after_fetch": lease.manifest.last_fetch_id,
        "action": action,
        "argument": argument,
    }
    existing_actions = lease.store.read_table(ACTIONS_PATH, ACTIONS)
    transaction.files[ACTIONS_PATH] = temporary_parts.write_part(
        ACTIONS, [existing_actions, pa.Table.from_pylist([row], ACTIONS)]
    )
    if action == "kick":
        transaction.manifest_update["kick_count"] = lease.manifest.kick_count + 1


def read_kicks(store: SiteStore, skip_count: int) -> list[KickAction]:
    rows = store.read_table(ACTIONS_PATH, ACTIONS, ["after_fetch", "action", "argument"]).to_pylist()
    return [KickAction(row["after_fetch"], row["argument"]) for row in rows if row["action"] == "kick"][skip_count:]
