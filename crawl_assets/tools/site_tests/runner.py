"""Checks or updates the saved pages of sites, in worker processes, since a hook can crash or hang."""

import multiprocessing
import signal
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.loader import load_site
from crawl_assets.config.site import Site
from crawl_assets.config.site_files import get_tests_directory
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.core.machine_limits import get_cpu_count
from crawl_assets.learning.stored_pages import StoredPages
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.tools.preview.result import PreviewResult
from crawl_assets.tools.site_tests.output import build_output, list_differences, preview_saved_page
from crawl_assets.tools.site_tests.saved_pages import (
    EXPECTED_SUFFIX,
    SavedPage,
    build_saved_page,
    read_saved_pages,
    write_saved_pages,
)
from crawl_assets.tools.site_tests.selection import list_candidate_requests, select_pages


@dataclass
class SiteTestResult:
    name: str
    page_count: int = 0
    differences: dict[str, list[str]] = field(default_factory=dict)
    """By the path of the expected file. After an update, what it changed."""
    notes: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class SiteTest:
    seeds_directory: Path
    name: str
    paths: list[Path]
    environ: Mapping[str, str] = field(repr=False)
    """Used only to redact, so a variable may be unset."""
    crawlbase_location: str | None = None
    """Set for an update."""

    def run_test(self) -> SiteTestResult:
        result = SiteTestResult(self.name)
        try:
            pages = previous_pages = read_saved_pages(self._directory)
            if self.crawlbase_location:
                pages = self._refresh_pages(Crawlbase(self.crawlbase_location), previous_pages, result)
            pages = self._compare_pages(pages, result)
            if self.crawlbase_location and pages:
                write_saved_pages(self._directory, pages, previous_pages)
        except (CrawlError, OSError) as error:
            result.error = str(error)
        return result

    @property
    def _directory(self) -> Path:
        return get_tests_directory(self.seeds_directory, self.name)

    def _load_site(self, now: float | None) -> Site:
        return load_site(self.seeds_directory, self.name, self.environ, paths=self.paths, is_offline=True, now=now)

    def _compare_pages(self, pages: list[SavedPage], result: SiteTestResult) -> list[SavedPage]:
        """Fill in `result`. Return `pages` with their actual output as the expected one."""
        # A date in a seed must be that of the saved pages, on whichever day the test runs.
        site = self._load_site(max((page.fetched_at.timestamp() for page in pages), default=None))
        updated_pages = []
        for page in pages:
            location = format_path(self._directory / (page.name + EXPECTED_SUFFIX))
            preview = preview_saved_page(site, page)
            if preview.error:
                raise CrawlError(f"{location}: {site.secrets.redact_text(preview.error)}")
            output = build_output(site, preview)
            is_new = self.crawlbase_location and not page.expected
            if not is_new and (differences := list_differences(page.expected, output)):
                result.differences[location] = differences
            updated_pages.append(page.model_copy(update={"expected": output}))
        result.page_count = len(pages)
        tested_tables = {name for page in updated_pages for name in page.expected.get("records", ())}
        if pages and (untested_tables := [name for name in site.settings.records if name not in tested_tables]):
            result.notes.append(f"no saved page gives a record of {', '.join(untested_tables)}")
        return updated_pages

    def _refresh_pages(
        self, crawlbase: Crawlbase, saved_pages: list[SavedPage], result: SiteTestResult
    ) -> list[SavedPage]:
        """Return the saved pages that are still live, with their latest bodies, and more if the rules need them."""
        store = crawlbase.get_site_store(self.name).find_sample_store()
        stored_pages = StoredPages(store)
        if not stored_pages.requests:
            return saved_pages
        site = self._load_site(None)
        saved_by_request = {page.request: page for page in saved_pages}
        kept: list[tuple[SavedPage, PreviewResult]] = []
        candidates: list[tuple[SavedPage, PreviewResult]] = []
        errors = []
        for stored in stored_pages.load_pages([*saved_by_request, *list_candidate_requests(site, store, stored_pages)]):
            page = build_saved_page(stored, site.secrets)
            if saved := saved_by_request.get(page.request):
                page = page.model_copy(update={"name": saved.name, "expected": saved.expected})
            preview = preview_saved_page(site, page)
            if preview.error and not saved:
                errors.append(site.secrets.redact_text(f"{page.request}: {preview.error}"))
            else:
                (kept if saved else candidates).append((page, preview))
        if errors and not (kept or candidates):
            raise CrawlError(errors[0])
        if errors:
            result.notes.append(f"left out {format_count(len(errors), 'page')} with an error, such as {errors[0]}")
        return select_pages(site, kept, candidates) or saved_pages


def run_site_tests(tests: list[SiteTest]) -> Iterator[SiteTestResult]:
    """Yield the results in order. Forked workers serve many sites each, so a library is imported once per core."""
    while tests:
        finished_count = 0
        try:
            for result in _run_in_pool(tests):
                finished_count += 1
                yield result
        except BrokenProcessPool:
            # The pool does not tell which site ended it, so the first unfinished one runs alone.
            test = tests[finished_count]
            finished_count += 1
            try:
                yield from _run_in_pool([test])
            except BrokenProcessPool:
                error = f"a hook or a page crashed or timed out; `crawl try {test.name}` may show where"
                yield SiteTestResult(test.name, error=error)
        tests = tests[finished_count:]


def _run_in_pool(tests: list[SiteTest]) -> Iterator[SiteTestResult]:
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(get_cpu_count(), len(tests)), context, _reset_signals)
    try:
        yield from pool.map(SiteTest.run_test, tests)
    finally:
        pool.kill_workers()


def _reset_signals() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(signal_number, signal.SIG_DFL)
