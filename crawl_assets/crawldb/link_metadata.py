"""Propagates carried values along links: seed metadata, and the values that `follow` rules extract."""

from itertools import chain
from operator import attrgetter

import orjson

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord


def merge_carried_values(page: UrlRecord, request: str) -> str | None:
    link_values = page.carried_by_link and page.carried_by_link.get(request)
    if link_values and page.carried:
        return orjson.dumps(orjson.loads(page.carried) | orjson.loads(link_values)).decode()
    return link_values or page.carried


def propagate_carried_values(crawl_db: CrawlDb, roots: list[UrlRecord], foreign_pages: list[UrlRecord]) -> None:
    """Set `carried` on every linked page, independently of the fetch order.

    Among several links to a page, one that carries values takes precedence, then the lowest depth, then the source page
    that sorts first. `foreign_pages` stand for the linking pages of other shards.
    """
    if not any(url_record.carried or url_record.carried_by_link for url_record in chain(crawl_db, foreign_pages)):
        return
    requests_with_values = {
        request
        for url_record in chain(crawl_db, foreign_pages)
        if url_record.carried_by_link and url_record.is_live
        for request in url_record.carried_by_link
    }
    resolved = set(roots)
    level = roots
    deferred_edges: list[tuple[UrlRecord, UrlRecord]] = []
    foreign_levels: list[list[UrlRecord]] = [
        [] for _ in range(max((page.depth for page in foreign_pages), default=-1) + 1)
    ]
    for page in foreign_pages:
        foreign_levels[-1 - page.depth].append(page)
    while level or foreign_levels or deferred_edges:
        if level or foreign_levels:
            level = level + foreign_levels.pop() if foreign_levels else level
            edges: list[tuple[UrlRecord, UrlRecord]] = []
            for page in sorted(level, key=attrgetter("request")):
                for link in (*(page.links if page.is_live else ()), *filter(None, [page.redirect_target])):
                    if link not in resolved:
                        should_defer = link.request in requests_with_values and link.request not in (
                            page.carried_by_link or ()
                        )
                        (deferred_edges if should_defer else edges).append((page, link))
        else:
            edges, deferred_edges = deferred_edges, []
        level = []
        for page, link in edges:
            if link not in resolved and not link.skip_reason:
                resolved.add(link)
                link.carried = merge_carried_values(page, link.request)
                level.append(link)
