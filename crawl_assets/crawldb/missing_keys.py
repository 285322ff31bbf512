"""A record missing from one list page may have moved to another, so those are refetched before it is removed."""

from collections.abc import Callable, Collection

from crawl_assets.config.rules import RecordRule
from crawl_assets.config.site import Site
from crawl_assets.core.request import Request
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.recrawl_planner import get_url_group
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.extract.empty_results import MISSING_LIST_ERROR

_KEY_BYTES = 8
# A table with more list pages is not read twice in a run. Its removals wait for the scheduled revisits instead.
MAX_REREAD_PAGES = 500


class MissingKeyTracker:
    """Compares each page's record keys with those that it had when the tracker was created."""

    def __init__(self, site: Site, crawl_db: CrawlDb, deferred_tables: Collection[str] = ()) -> None:
        """`deferred_tables` have removals from earlier runs that await confirmation."""
        self._site, self._crawl_db, self._deferred_tables = site, crawl_db, deferred_tables
        rules = site.settings.records
        self._retained_tables = {table for table, rule in rules.items() if rule.keep}
        self._initial_keys = {
            url_record: url_record.record_keys
            for url_record in crawl_db
            if url_record.record_keys and url_record.is_live
        }
        self._item_pages = {
            table: [
                url_record
                for url_record in crawl_db
                if url_record.is_linked and url_record.is_live and _matches_rule(rule, url_record)
            ]
            for table, rule in rules.items()
            if rule.remove_when
        }
        self._first_losses: dict[str, tuple[set[bytes], list[UrlRecord]]] = {}
        """The keys first found missing from each table, and its list pages that had been fetched by then."""
        self._reread_tables: dict[str, set[bytes]] = {}
        """The keys that were missing from each table when its second read began."""

    def mark_pages_to_recheck(self) -> list[UrlRecord]:
        """Mark and return the list pages, to which a missing record may have moved."""
        missing_keys = self._find_missing_keys()
        for table, item_pages in self._item_pages.items():
            if unlinked := {page.request.encode() for page in item_pages if page.is_live and not page.is_linked}:
                missing_keys.setdefault(table, set()).update(unlinked)
        predicates = []
        for table, keys in missing_keys.items():
            predicates.append(is_list := _build_list_predicate(self._site, self._crawl_db, table))
            if table not in self._reread_tables:
                self._prepare_second_read(table, keys, _find_list_pages(self._crawl_db, is_list))
            elif not keys <= self._reread_tables[table]:
                self._crawl_db.unstable_tables.add(table)
        for table in self._deferred_tables:
            is_list = _build_list_predicate(self._site, self._crawl_db, table)
            list_pages = _find_list_pages(self._crawl_db, is_list)
            # Otherwise each retry of a failing page would fetch all the other lists too.
            if len(list_pages) <= MAX_REREAD_PAGES and not any(page.failure_count for page in list_pages):
                predicates.append(is_list)
        pages = [
            url_record
            for url_record in (self._crawl_db if predicates else ())
            if url_record.is_live
            and _is_fetchable(url_record)
            and not (url_record.is_visited and not url_record.failure_count)
            if any(is_list(url_record) for is_list in predicates)
        ]
        for url_record in pages:
            url_record.needs_recheck = True
        return pages

    def _prepare_second_read(self, table: str, missing_keys: set[bytes], list_pages: list[UrlRecord]) -> None:
        """Allow a second fetch in this run, since a record may have moved to a page after that page was read."""
        if len(list_pages) > MAX_REREAD_PAGES:
            return
        if table not in self._first_losses:
            visited_pages = [page for page in list_pages if page.is_visited]
            self._first_losses[table] = missing_keys, visited_pages
            if len(visited_pages) < len(list_pages):
                return  # The other pages go first, since they may have the keys.
        first_keys, visited_pages = self._first_losses[table]
        self._reread_tables[table] = missing_keys
        for page in visited_pages if missing_keys <= first_keys else list_pages:
            # A page that lost every missing key is not where one of them moved to.
            if page.failure_count or missing_keys <= set(_split_keys(self._initial_keys.get(page, {}).get(table, b""))):
                continue
            page.is_visited = False
            while page.is_paginated and page.parent and page.parent.is_visited and not page.parent.failure_count:
                page = page.parent
                page.is_visited = False

    def _find_missing_keys(self) -> dict[str, set[bytes]]:
        missing_keys: dict[str, set[bytes]] = {}
        for url_record, initial_keys in self._initial_keys.items():
            if url_record.record_keys != initial_keys or not url_record.is_live:
                for table in initial_keys.keys() - self._retained_tables:
                    missing_keys.setdefault(table, set()).update(_split_keys(initial_keys[table]))
        for url_record in self._crawl_db if missing_keys else ():
            if url_record.record_keys and url_record.is_live:
                for table in url_record.record_keys.keys() & missing_keys.keys():
                    missing_keys[table].difference_update(_split_keys(url_record.record_keys[table]))
        return {table: keys for table, keys in missing_keys.items() if keys}


def get_list_pages(site: Site, crawl_db: CrawlDb, table: str) -> list[UrlRecord]:
    return _find_list_pages(crawl_db, _build_list_predicate(site, crawl_db, table))


def get_confirmation_time(crawl_db: CrawlDb, table: str, list_pages: list[UrlRecord]) -> float | None:
    """Return the oldest fetch time of `list_pages`, or None if a second read confirmed the table's missing keys."""
    if len(list_pages) <= MAX_REREAD_PAGES and table not in crawl_db.unstable_tables:
        return None
    return min((page.last_fetched or 0 for page in list_pages), default=None)


def get_pending_list_pages(site: Site, crawl_db: CrawlDb) -> dict[str, list[UrlRecord]]:
    """Return the list pages that are not yet fetched, by table. They may contain the table's missing records."""
    has_capacity = (
        crawl_db.foreign_page_count + sum(url_record.is_live for url_record in crawl_db) < site.settings.max_pages
    )
    unfetched = [
        url_record
        for url_record in crawl_db
        if (url_record.needs_recheck and url_record.is_live)
        or (
            not url_record.is_live
            and (url_record.failure_count or (not url_record.outcome and (has_capacity or url_record.is_paginated)))
        )
        if _is_fetchable(url_record) and not _has_never_had_list(url_record)
    ]
    unfetched += filter(_is_buried_with_content, crawl_db)
    pending_pages = {}
    for table in (
        {*site.settings.records, *(table for url_record in crawl_db for table in url_record.record_keys or ())}
        if unfetched
        else ()
    ):
        is_list = _build_list_predicate(site, crawl_db, table)
        pending_pages[table] = [
            url_record
            for url_record in unfetched
            if is_list(url_record) or (url_record.is_paginated and url_record.parent and is_list(url_record.parent))
        ]
    return pending_pages


def _find_list_pages(crawl_db: CrawlDb, is_list: Callable[[UrlRecord], bool]) -> list[UrlRecord]:
    return [page for page in crawl_db if page.is_live and is_list(page) and _is_fetchable(page)]


def _has_never_had_list(url_record: UrlRecord) -> bool:
    """Return whether every response, of two or more, lacked the JSON list, as for a search without results."""
    return (
        url_record.body_id is None
        and url_record.failure_count > 1
        and not url_record.is_paginated
        and (url_record.error or "").startswith(MISSING_LIST_ERROR)
    )


def _is_buried_with_content(url_record: UrlRecord) -> bool:
    """Return whether a buried page had a valid body or is in a chain. Its errors are no evidence of a removal."""
    return (
        url_record.is_buried
        and (url_record.is_live or url_record.is_paginated)
        and url_record.is_linked
        and not (url_record.skip_reason or url_record.is_disallowed)
    )


def _is_fetchable(url_record: UrlRecord) -> bool:
    """Return False also for a page after a buried one in its chain, which is never reached."""
    if not url_record.is_linked or url_record.skip_reason or url_record.role != "page" or url_record.is_disallowed:
        return False
    while not url_record.is_buried and url_record.is_paginated and url_record.parent:
        url_record = url_record.parent
    return not url_record.is_buried


def _build_list_predicate(site: Site, crawl_db: CrawlDb, table: str) -> Callable[[UrlRecord], bool]:
    """Return a predicate for the list pages of `table`. An empty page matches if it is in the URL group of one."""
    rule = site.settings.records.get(table)
    if rule and rule.each and rule.has_match_pattern and not rule.remove_when:
        return lambda url_record: _matches_rule(rule, url_record)
    list_pages = {url_record for url_record in crawl_db if url_record.record_keys and table in url_record.record_keys}
    item_pages: set[UrlRecord] = set()
    if rule and rule.remove_when:
        item_pages = {url_record for url_record in crawl_db if _matches_rule(rule, url_record)}
        list_pages.update(
            url_record for url_record in crawl_db if url_record.is_live and not item_pages.isdisjoint(url_record.links)
        )
        list_pages.update(
            url_record.parent
            for url_record in item_pages
            if url_record.parent and url_record.parent.redirect_target is not url_record
        )
    groups = {get_url_group(url_record.url) for url_record in list_pages - item_pages}
    return lambda url_record: (
        url_record in list_pages
        or (bool(groups) and url_record not in item_pages and get_url_group(url_record.url) in groups)
    )


def _matches_rule(rule: RecordRule, url_record: UrlRecord) -> bool:
    return rule.matches_request(Request.from_identity(url_record.request))


def _split_keys(keys: bytes) -> list[bytes]:
    return [keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)]
