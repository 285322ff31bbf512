"""The link graph: each URL's depth from the seeds, and whether it is in scope."""

from collections import deque
from collections.abc import Iterable, Sequence
from operator import attrgetter

import orjson
import pyarrow.compute as pc

from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.request import is_captured
from crawl_assets.core.urls import get_host
from crawl_assets.crawldb.crawler_traps import TrapDetector
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_metadata import merge_carried_values, propagate_carried_values
from crawl_assets.crawldb.replaced_requests import find_replaced_requests
from crawl_assets.crawldb.shard_links import ShardLink, iter_links
from crawl_assets.crawldb.url_record import FOREIGN_SKIP_REASON, UNKNOWN_DEPTH, UrlRecord


class LinkGraph:
    def __init__(self, site: Site, crawl_db: CrawlDb) -> None:
        self._site, self._crawl_db = site, crawl_db
        self.scope = Scope(site)
        self.trap_detector = TrapDetector(crawl_db)
        self._pages_with_trap_links: dict[UrlRecord, None] = {}
        settings = site.settings
        self._max_depth = UNKNOWN_DEPTH if settings.max_depth is None else settings.max_depth
        self._discovers_sitemaps = settings.sitemaps is None and settings.follow is None and settings.max_depth is None

    def compute_depths(self, *, scope_edited: bool) -> None:
        """Recompute the depth, parent and `skip_reason` of every URL.

        An orphaned page keeps its depth, since losing its inlinks does not prove that it is gone. It leaves the scope
        only if an edit of the site files removed those links.
        """
        crawl_db = self._crawl_db
        depths = {
            url_record: url_record.depth
            if url_record.settled_depth is None
            else min(url_record.depth, url_record.settled_depth)
            for url_record in crawl_db
            if url_record.outcome and url_record.depth != UNKNOWN_DEPTH and not (scope_edited and url_record.is_linked)
        }
        for url_record in crawl_db:
            url_record.depth, url_record.is_linked, url_record.skip_reason = UNKNOWN_DEPTH, False, "unreached"
            if scope_edited:
                url_record.scope_rejection = None
        roots = self._create_roots()
        received_tables = crawl_db.received_links.values()
        linked_tables = (table.filter(table["is_linked"]) for table in received_tables)
        self.propagate_depths(roots, self.add_received_links(iter_links(linked_tables)))
        # Keep old pagination cursors until the new chain has been fetched to its end.
        chains_complete = all(
            url_record.outcome and not url_record.failure_count
            for url_record in crawl_db
            if url_record.is_paginated and not url_record.skip_reason
        )
        orphans = {
            url_record: depth
            for url_record, depth in depths.items()
            if url_record.skip_reason == "unreached"
            and url_record.role == "page"
            and not (url_record.is_paginated and chains_complete)
        }
        replaced = find_replaced_requests(self._site, crawl_db, orphans)
        orphans = {url_record: depth for url_record, depth in orphans.items() if url_record not in replaced}
        for url_record in orphans:
            url_record.depth = depths[url_record]
            url_record.skip_reason = self._get_skip_reason(url_record, None)
        unlinked_tables = (table.filter(~pc.field("is_linked")) for table in received_tables)
        self.propagate_depths(
            sorted(orphans, key=depths.__getitem__), self.add_received_links(iter_links(unlinked_tables))
        )
        for url_record, depth in depths.items() if crawl_db.shard else ():
            url_record.settled_depth = depth if url_record.depth > depth else None
        propagate_carried_values(crawl_db, roots, self._build_foreign_pages())
        removed = self._remove_unreachable(replaced)
        if not (scope_edited or crawl_db.is_scope_edit_pending):
            crawl_db.lost_next_pages.update(url_record.request for url_record in removed if url_record.is_paginated)
        crawl_db.links_changed, crawl_db.link_scores = False, None

    def add_robots_root(self, url_record: UrlRecord) -> bool:
        """Make a robots.txt record a root if sitemap discovery applies to it. Return whether it does."""
        is_in_scope = self.scope.is_listed if self._site.settings.scope == "any" else self.scope.is_host_in_scope
        if is_root := self._discovers_sitemaps and is_in_scope(url_record.request):
            _make_root(url_record)
        return is_root

    def add_received_links(self, links: Iterable[ShardLink]) -> list[UrlRecord]:
        """Apply links from other shards. Return the URLs that got a lower depth, deepest first."""
        crawl_db, reached = self._crawl_db, []
        for link in links:
            if not (url_record := crawl_db.url_records.get(link.request)):
                if len(crawl_db.url_records) >= crawl_db.url_limit:
                    crawl_db.is_full = True
                    continue
                url_record = crawl_db.get_or_create(link.request, link.role)
            if url_record.depth <= link.depth or url_record.role == "robots" or url_record.is_linked > link.is_linked:
                continue
            url_record.depth, url_record.parent, url_record.foreign_parent = link.depth, None, link.source
            url_record.is_paginated, url_record.is_linked = False, link.is_linked
            url_record.skip_reason = (
                self._get_skip_reason(url_record, None) if link.skip_reason is None else link.skip_reason or None
            )
            if url_record.body_id is None:
                url_record.carried = link.carried
            reached.append(url_record)
        return sorted(dict.fromkeys(reached), key=attrgetter("depth"), reverse=True)

    def _build_foreign_pages(self) -> list[UrlRecord]:
        """Return a temporary page for each received link, if any page has carried values."""
        crawl_db, tables = self._crawl_db, self._crawl_db.received_links.values()
        if not tables or not (
            any(table["carried"].null_count < len(table) for table in tables)
            or any(url_record.carried or url_record.carried_by_link for url_record in crawl_db)
        ):
            return []
        return [
            UrlRecord(
                link.source or "",
                body_id=0,
                skip_reason=None,
                depth=max(link.depth - 1, 0),
                links=(url_record,),
                carried=link.carried,
                carried_by_link={link.request: "{}"} if link.has_own_values else None,
            )
            for link in iter_links(tables)
            if link.is_linked and (url_record := crawl_db.url_records.get(link.request))
            if link.has_own_values or link.depth <= url_record.depth
        ]

    def propagate_depths(self, pages: Iterable[UrlRecord], later_pages: Sequence[UrlRecord] = ()) -> list[UrlRecord]:
        """Assign depths breadth first from `pages`. Return the URLs that became reachable or got a lower depth.

        `later_pages` are sorted deepest first, and each joins the search when that reaches its depth.
        """
        reached = []
        queue, pending = deque(pages), list(later_pages)
        while queue or pending:
            page = pending.pop() if pending and (not queue or pending[-1].depth < queue[0].depth) else queue.popleft()
            if page.skip_reason or page.is_gone:
                continue
            same_depth_links = [page.redirect_target] if page.redirect_target else []
            links = page.links if not page.is_permanent_redirect or page.is_live else ()
            if links:
                page.trap_depth = self.trap_detector.get_trap_depth(page)
                same_depth_links += [self._crawl_db.url_records[request] for request in page.next_pages or ()]
                if page.role != "page":
                    same_depth_links += [link for link in links if link.role == "sitemap"]
            for link in same_depth_links:
                is_paginated = page.is_paginated if link is page.redirect_target else page.role == "page"
                if link.depth > page.depth and self._assign_depth(link, page, page.depth, is_paginated):
                    reached.append(link)
                    queue.appendleft(link)
            depth = page.depth + 1
            for link in links:
                if link.depth > depth and self._assign_depth(link, page, depth, False):
                    reached.append(link)
                    queue.append(link)
        return reached

    def _assign_depth(self, link: UrlRecord, page: UrlRecord, depth: int, is_paginated: bool) -> bool:
        if link.role == "robots" or (link.is_linked and not page.is_linked):
            return False
        get_trap_reason = (
            self.trap_detector.get_pagination_reason if is_paginated else self.trap_detector.get_trap_reason
        )
        if link is not page.redirect_target and get_trap_reason(link, page):
            self.mark_trap(link, page)
            return False
        link.depth, link.parent, link.is_paginated, link.is_linked = depth, page, is_paginated, page.is_linked
        link.skip_reason = self._get_skip_reason(link, page)
        if (shard := self._crawl_db.shard) and not (link.skip_reason or shard.owns_request(link.request)):
            link.skip_reason = FOREIGN_SKIP_REASON
        if link.body_id is None and (page.carried or page.carried_by_link):
            link.carried = merge_carried_values(page, link.request)
        return link.skip_reason is None

    def record_page(self, page: UrlRecord) -> list[UrlRecord]:
        """Pass a fetched page to the trap detector. Return the URLs that are no longer classified as traps."""
        if not self.trap_detector.record_page(page):
            return []
        pages, self._pages_with_trap_links = self._pages_with_trap_links, {}
        return self.propagate_depths(pages)

    def mark_trap(self, link: UrlRecord, page: UrlRecord) -> None:
        self._pages_with_trap_links[page] = None
        # Its depth stays unknown, so that a link from a regular page can still set it.
        if link.depth == UNKNOWN_DEPTH:
            link.parent, link.skip_reason = page, "trap"

    def _get_skip_reason(self, url_record: UrlRecord, page: UrlRecord | None) -> str | None:
        if url_record.depth == 0 and not url_record.is_paginated:
            # robots.txt may declare sitemaps on another host.
            is_declared = (
                page
                and page.role != "page"
                and (page.role == "robots" or get_host(page.url) == get_host(url_record.url))
            )
            return None if is_declared or self.scope.is_host_in_scope(url_record.url) else "scope"
        if is_captured(url_record.request):  # Its page has already requested it.
            return None
        if url_record.scope_rejection is None:
            url_record.scope_rejection = self.scope.get_rejection_rule(url_record.url) or ""
        return url_record.scope_rejection or ("depth" if url_record.depth > self._max_depth else None)

    def _create_roots(self) -> list[UrlRecord]:
        root_requests = [(seed.request, "page", seed.metadata) for seed in self._site.seeds]
        root_requests += [(request, "sitemap", {}) for request in self._site.settings.sitemaps or ()]
        roots = []
        for request, role, metadata in root_requests:
            if self._crawl_db.shard and not self._crawl_db.shard.owns_request(request):
                continue
            url_record = self._crawl_db.get_or_create(request)
            url_record.role, url_record.carried = role, orjson.dumps(metadata).decode() if metadata else None
            _make_root(url_record)
            roots.append(url_record)
        return roots + [
            url_record
            for url_record in self._crawl_db
            if url_record.role == "robots" and self.add_robots_root(url_record)
        ]

    def _remove_unreachable(self, replaced: set[UrlRecord]) -> set[UrlRecord]:
        """Remove and return `replaced`, old pagination cursors, and URLs orphaned before their first fetch."""
        crawl_db = self._crawl_db
        removable = {
            url_record
            for url_record in crawl_db
            if url_record.skip_reason == "unreached"
            and (url_record.is_paginated or url_record.outcome is None or url_record in replaced)
        }
        if not removable:
            return removable
        # Keep the link targets of retained pages, which may become live again.
        referrers = [
            url_record
            for url_record in crawl_db
            if url_record not in removable
            and (url_record.skip_reason or url_record.is_gone or url_record.redirect_target)
        ]
        while referrers:
            referrer = referrers.pop()
            referenced = removable.intersection((*referrer.links, referrer.redirect_target))
            removable -= referenced
            referrers += referenced
        crawl_db.remove_records(removable)
        for url_record in crawl_db:
            if url_record.parent in removable:
                url_record.parent = None
        return removable


def _make_root(url_record: UrlRecord) -> None:
    url_record.depth = 0
    url_record.parent = url_record.foreign_parent = None
    url_record.is_paginated = False
    url_record.is_linked = True
    url_record.skip_reason = None
