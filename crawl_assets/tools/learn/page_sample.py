"""Loads the example page and a sample of other pages. It fetches a few only if the crawlbase has too few."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

import orjson

from crawl_assets.config.project import Project
from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import Request, get_identity_url
from crawl_assets.learning.induction.next_page import find_next_request, list_followed_requests
from crawl_assets.learning.induction.page_types import select_requests, select_similar_pages
from crawl_assets.learning.induction.url_patterns import get_url_shape
from crawl_assets.learning.stored_pages import StoredPages
from crawl_assets.parse.compression import BodyTooLarge, DecodingError, decompress_body
from crawl_assets.parse.document import extract_meta_tags
from crawl_assets.parse.page import Page
from crawl_assets.parse.robots import get_robots_directives
from crawl_assets.processing.parse_results import ParseInput
from crawl_assets.tools.preview.target import PreviewTarget, StoredUrlIndex

MAX_FETCHED_PAGES = 6
"""Besides the example."""
_MAX_EXAMINED_URLS = 5000
_MIN_SIMILAR_PAGES = 3
_OVERLOAD_STATUS = re.compile(r"HTTP (?:429|5\d\d)")


@dataclass
class PageSample:
    page: Page
    other_pages: list[Page] = field(default_factory=list)


def load_sample(
    project: Project,
    site: Site,
    url: str,
    body: str | None,
    *,
    check_page: Callable[[Page], None],
    notify: Callable[[str], None],
) -> PageSample:
    """`url` may be a path on the site, and `body` selects one of several POST requests to it.

    `check_page` gets the example, and may raise before any other page is fetched.
    """
    with ExitStack() as exit_stack:
        return _SampleLoader(project, site, exit_stack, notify).load_sample(url, body, check_page)


class _SampleLoader:
    def __init__(self, project: Project, site: Site, exit_stack: ExitStack, notify: Callable[[str], None]) -> None:
        self._project, self._site, self._exit_stack, self._notify = project, site, exit_stack, notify

    def load_sample(self, url: str, body: str | None, check_page: Callable[[Page], None]) -> PageSample:
        store = self._project.crawlbase.get_site_store(self._site.name)
        url_index = StoredUrlIndex(self._site, store)
        target = url_index.resolve_target(url, body and self._site.secrets.redact_text(body))
        stored = url_index.load_stored_page(target)
        sample = PageSample(self._build_page(stored[1] if stored else self._fetch_body(target)))
        check_page(sample.page)
        stored_pages = StoredPages(store.find_crawl_store(sample.page.url))
        requests = (
            item for item in stored_pages.sample_requests(_MAX_EXAMINED_URLS) if item != sample.page.request.identity
        )
        sample.other_pages = [item.page for item in stored_pages.load_pages(select_requests(sample.page.url, requests))]
        # If the example is stored, the crawl has also reached the pages that resemble it.
        if not stored and len(select_similar_pages(sample.page, sample.other_pages)) < _MIN_SIMILAR_PAGES:
            self._fetch_other_pages(sample)
        return sample

    def _fetch_other_pages(self, sample: PageSample) -> None:
        scope, seeds = Scope(self._site), {seed.request for seed in self._site.seeds}
        seen = {page.request.identity for page in (sample.page, *sample.other_pages)}
        requests = (
            request
            for request in self._iter_related_requests(sample)
            if request not in seen and (request in seeds or not scope.get_rejection_rule(get_identity_url(request)))
        )
        for request in islice(requests, MAX_FETCHED_PAGES):
            seen.add(request)
            target = PreviewTarget(request, depth=0 if request in seeds else None)
            try:
                page = self._build_page(self._fetch_body(target))
            except CrawlError as error:
                self._notify(f"Skipped {error}")
                if _OVERLOAD_STATUS.search(str(error)):
                    return
                continue
            if page.request.identity == request or page.request.identity not in seen:
                seen.add(page.request.identity)
                sample.other_pages.append(page)

    def _iter_related_requests(self, sample: PageSample) -> Iterator[str]:
        """Yield requests that may share the example's template. It reads the pages that the caller adds to `sample`."""
        shape = get_url_shape(sample.page.url)

        def list_siblings(requests: list[str]) -> list[str]:
            return [request for request in requests if get_url_shape(get_identity_url(request)) == shape]

        if self._may_follow_links(sample.page) and (next_request := find_next_request(sample.page)):
            yield next_request
        seeds = [seed.request for seed in self._site.seeds[:_MAX_EXAMINED_URLS]]
        yield from list_siblings(seeds)
        yield from list_siblings(self._list_links(sample.page))
        yield from seeds[:1]
        for page in sample.other_pages:
            yield from list_siblings(self._list_links(page))

    def _may_follow_links(self, page: Page) -> bool:
        return page.kind == "html" and (
            self._site.settings.robots != "obey"
            or "nofollow" not in get_robots_directives(page, extract_meta_tags(page))
        )

    def _list_links(self, page: Page) -> list[str]:
        rule = {"css": "a[href]:not([rel~=nofollow])"}
        return sorted(list_followed_requests(rule, page)) if self._may_follow_links(page) else []

    @cached_property
    def _fetch_target(self) -> Callable[[PreviewTarget], ParseInput]:
        from crawl_assets.tools.preview.live_fetch import open_fetcher  # The HTTP stack is slow to import.

        work_directory = self._project.crawlbase.file_store.work_directory
        return self._exit_stack.enter_context(open_fetcher(self._site, work_directory, self._notify))

    def _fetch_body(self, target: PreviewTarget) -> ParseInput:
        self._notify(f"Fetching {get_identity_url(target.request)}")
        return self._fetch_target(target)

    def _build_page(self, body: ParseInput) -> Page:
        content, request = body.content, Request.from_identity(body.request)
        if body.is_raw:
            try:
                content = decompress_body(
                    content, body.headers.get("content-encoding", ""), self._site.settings.max_size
                )
            except (BodyTooLarge, DecodingError) as error:
                raise CrawlError(f"{request.url}: {error}") from None
            content = self._site.secrets.redact(content)
        fetched_at = datetime.fromtimestamp(body.fetched_at, UTC)
        return Page(request, content, body.headers, fetched_at, orjson.loads(body.carried or "{}"))
