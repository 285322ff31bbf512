"""Updates the stored crawl database from the fetch log and the current rules, without any request."""

from collections import deque
from contextlib import suppress

from crawl_assets.core.errors import SiteFileError
from crawl_assets.crawldb.action_log import KickAction
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.fetch_attempt import deserialize_attempts
from crawl_assets.crawldb.url_record import UNKNOWN_DEPTH, FetchReason, UrlRecord
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.processing.parse_results import ParseInput, ParseResult
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_fetches, read_rows_after
from crawl_assets.storage.schemas import FETCHED_PAGES

# How many earlier bodies to search for one that edited rules accept.
MAX_BODY_LOOKBACK = 20


def replay_log(crawl_db: CrawlDb, store: SiteStore, after_id: int, kicks: list[KickAction]) -> None:
    """Apply the log rows with an id above `after_id`, interleaved with `kicks`."""
    pending = deque(kicks)
    columns = [name for name in FETCHED_PAGES.names if name != "body"]
    for batch in read_rows_after(store, "fetched_pages", after_id, columns):
        for attempt in deserialize_attempts(batch):
            while pending and pending[0].after_fetch_id < attempt.id:
                _replay_kick(pending.popleft(), crawl_db)
            url_record = crawl_db.get_or_create(attempt.request, attempt.role)
            if url_record.depth == UNKNOWN_DEPTH and attempt.depth is not None:
                # The page keeps this position if nothing links to it any more.
                url_record.depth = attempt.depth
                url_record.carried = attempt.carried
                url_record.is_paginated = attempt.reason == FetchReason.NEXT_PAGE
                url_record.parent, url_record.is_linked = crawl_db.url_records.get(attempt.referrer or ""), after_id > 0
                url_record.skip_reason = None  # It was fetched, so the kicks that follow apply to it.
            crawl_db.apply_attempt(url_record, attempt)
    for kick in pending:
        _replay_kick(kick, crawl_db)
    crawl_db.links_changed = True


def _replay_kick(kick: KickAction, crawl_db: CrawlDb) -> None:
    """Skip a kick whose pattern times out. It cannot be deleted from the log, so it would fail every later run."""
    with suppress(SiteFileError):
        kick.apply(crawl_db)


def mark_orphans(crawl_db: CrawlDb, roots: list[UrlRecord]) -> None:
    """Clear `is_linked` on pages that the site unlinked in a replayed run, under the previous scope.

    Such pages stay in scope, unlike those that a scope edit disconnects.
    """
    reached, pending = set(roots), list(roots)
    while pending:
        page = pending.pop()
        for link in (*(page.links if page.is_live else ()), *filter(None, [page.redirect_target])):
            if link not in reached:
                reached.add(link)
                pending.append(link)
    for url_record in crawl_db:
        url_record.is_linked &= url_record in reached


def reparse_pages(
    crawl_db: CrawlDb, store: SiteStore, derived_rows: DerivedRows, url_records: list[UrlRecord], assets: frozenset[str]
) -> None:
    """Parse each page's latest body that the current rules accept. If there is none, leave the page unchanged."""
    candidates = {url_record.stored_body_id: url_record for url_record in url_records if url_record.stored_body_id}
    for lookback in range(MAX_BODY_LOOKBACK + 1):
        rejected = {}
        for body, parse_result in derived_rows.reparse_bodies(candidates, assets):
            url_record = candidates[body.id]
            if parse_result.failure is None:
                _accept_body(crawl_db, url_record, body, parse_result)
                continue
            rejected[body.id] = url_record
            if body.id == url_record.stored_body_id and url_record.last_fetch_succeeded:
                url_record.outcome, url_record.error, url_record.failure_count = "rejected", parse_result.error, 1
        if lookback == MAX_BODY_LOOKBACK - 1:
            candidates = {
                url_record.body_id: url_record
                for rejected_id, url_record in rejected.items()
                if url_record.body_id and url_record.body_id < rejected_id
            }
        else:
            rows = (
                row for table in read_fetches(store, rejected, ["id", "previous_body_id"]) for row in table.to_pylist()
            )
            candidates = {row["previous_body_id"]: rejected[row["id"]] for row in rows if row["previous_body_id"]}
        # An earlier body has different links.
        assets |= {"outlinks"}


def _accept_body(crawl_db: CrawlDb, url_record: UrlRecord, body: ParseInput, parse_result: ParseResult) -> None:
    if body.id != url_record.body_id:
        url_record.body_id = body.id
        url_record.body_hash = parse_result.body_hash
        url_record.body_carried = body.carried
        url_record.etag = url_record.last_modified = None
        url_record.last_checked = body.fetched_at
    if body.id == url_record.stored_body_id and url_record.outcome == "rejected":
        url_record.outcome, url_record.failure_count, url_record.last_checked = "new", 0, url_record.last_fetched
        url_record.is_gone, url_record.redirect_target, url_record.is_permanent_redirect = False, None, False
    if url_record.last_fetch_succeeded:
        url_record.error = parse_result.error
    outline_digest = url_record.outline_digest
    crawl_db.apply_parse_result(url_record, body.id, parse_result)
    url_record.outline_digest = url_record.outline_digest or outline_digest
