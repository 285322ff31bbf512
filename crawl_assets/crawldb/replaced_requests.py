"""Finds the unlinked requests that newer ones replace: those with an expired token, and the seeds of earlier days.

Each is kept until its replacement has been read, since a failure removes no record.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import compress

from crawl_assets.config.site import Site
from crawl_assets.core.session_tokens import get_stable_identity, has_expiring_token
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord

_DIGITS = re.compile(r"\d+")


def is_past_seed(site: Site, url_record: UrlRecord) -> bool:
    """Whether it was a dated seed, or the redirect target of one, on an earlier day. It is never requested again."""
    return bool(site.dated_seeds) and url_record.depth == 0 and not (url_record.is_linked or url_record.is_paginated)


def find_replaced_requests(site: Site, crawl_db: CrawlDb, orphan_depths: dict[UrlRecord, int]) -> set[UrlRecord]:
    """Return a subset of `orphan_depths`, which has the former depth of each page that no seed reaches."""
    seeds = [page for page, depth in orphan_depths.items() if depth == 0 and not page.is_paginated]
    token_pages = [page for page in orphan_depths if page.is_paginated and has_expiring_token(page.request)]
    return {*_find_replaced_seeds(site, crawl_db, seeds), *_find_replaced_token_pages(crawl_db, token_pages)}


def _find_replaced_seeds(site: Site, crawl_db: CrawlDb, past_seeds: list[UrlRecord]) -> Iterable[UrlRecord]:
    if not (site.dated_seeds and past_seeds):
        return ()
    # Other shards own the seeds without a record.
    seeds = {
        request: crawl_db.url_records[request].final_target
        for request in site.dated_seeds.requests
        if request in crawl_db.url_records
    }
    groups: defaultdict[str, dict[str, UrlRecord]] = defaultdict(dict)
    for request, target in seeds.items():
        for name in (request, target.request):
            groups[_DIGITS.sub("#", name)][name] = target
    seed_groups = {pattern: _SeedGroup(group) for pattern, group in groups.items()}
    are_all_read = _are_seeds_read(seeds.values())

    def is_replaced(page: UrlRecord) -> bool:
        # With the name of a month or weekday, no seed may be similar.
        group = seed_groups.get(_DIGITS.sub("#", page.request))
        return group.replaces_request(page.request) if group else are_all_read

    return (page for page in past_seeds if not (page.body_id or page.redirect_target) or is_replaced(page))


class _SeedGroup:
    """Today's seeds that differ only in their numbers. Those numbers, such as a store's, pair them with past seeds."""

    def __init__(self, seeds: dict[str, UrlRecord]) -> None:
        columns = zip(*map(_DIGITS.findall, seeds), strict=False)
        self._is_varying = [len(set(column)) > 1 for column in columns]
        self._seeds_by_numbers = {self._get_numbers(request): seed for request, seed in seeds.items()}
        self._is_read = _are_seeds_read(seeds.values())

    def replaces_request(self, request: str) -> bool:
        successor = self._seeds_by_numbers.get(self._get_numbers(request))
        return self._is_read or (successor is not None and _are_seeds_read([successor]))

    def _get_numbers(self, request: str) -> tuple[str, ...]:
        return tuple(compress(_DIGITS.findall(request), self._is_varying))


def _are_seeds_read(seeds: Collection[UrlRecord]) -> bool:
    """If every seed is gone, the site has not published the new day yet."""
    return all(seed.outcome and not seed.failure_count for seed in seeds) and any(seed.is_live for seed in seeds)


def _find_replaced_token_pages(crawl_db: CrawlDb, token_pages: list[UrlRecord]) -> Iterable[UrlRecord]:
    if not token_pages:
        return ()
    read_requests = {
        get_stable_identity(page.request)
        for page in crawl_db
        if page.is_paginated and page.is_linked and page.outcome and not page.failure_count
    }
    return (page for page in token_pages if page.body_id is None or get_stable_identity(page.request) in read_requests)
