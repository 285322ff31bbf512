"""`crawl test`."""

import os

from crawl_assets.cli.terminal import print_message, print_output
from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import SEEDS_DIRECTORY, get_tests_directory, list_site_files, slugify
from crawl_assets.config.site_suggestions import format_unknown_site_error
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.tools.site_tests.runner import SiteTest, SiteTestResult, run_site_tests

_MAX_DIFFERENCES_PER_PAGE = 20


def check_saved_pages(names: list[str], *, update: bool) -> int:
    """Return the exit code. A site without saved pages fails only if it is in `names`, or no site has any."""
    site_files = list_site_files(SEEDS_DIRECTORY)
    for name in names:
        if slugify(name) not in site_files:
            raise CrawlError(format_unknown_site_error(SEEDS_DIRECTORY, name))
    if not site_files:
        raise CrawlError(f"there is no site in {SEEDS_DIRECTORY.absolute()}; start with `crawl add URL`")
    location = Project.from_environment().crawlbase.file_store.location if update else None
    tests = [
        SiteTest(SEEDS_DIRECTORY, name, site_files[name], dict(os.environ), location)
        for name in dict.fromkeys(map(slugify, names)) or site_files
    ]
    passed_count = failed_count = 0
    for result in run_site_tests(tests):
        is_failed = bool(result.error or (result.differences and not update) or (names and not result.page_count))
        failed_count += is_failed
        passed_count += bool(result.page_count) and not is_failed
        _print_result(result, update=update)
    for path in [] if names else sorted(get_tests_directory(SEEDS_DIRECTORY, "").glob("[!.]*/")):
        if path.name not in site_files:
            print_message(f"{format_path(path)} belongs to no site; rename or delete it")
    untested_count = len(tests) - passed_count - failed_count
    summary = f"{format_count(passed_count, 'site')} {'updated' if update else 'passed'}, {failed_count} failed"
    print_output(summary + (f", {untested_count} without saved pages" if untested_count else ""))
    return int(bool(failed_count) or not passed_count)


def _print_result(result: SiteTestResult, *, update: bool) -> None:
    pages = format_count(result.page_count, "page")
    if result.error:
        status = f"FAILED: {result.error}"
    elif not result.page_count and update:
        status = f"no page is stored; `crawl run {result.name}` crawls it"
    elif not result.page_count:
        status = f"no saved pages; `crawl test {result.name} --update` saves them"
    elif update:
        status = f"{pages} saved in {get_tests_directory(SEEDS_DIRECTORY, result.name)}"
    else:
        status = f"FAILED on {len(result.differences)} of {pages}" if result.differences else f"ok, {pages}"
    print_output(f"{result.name}: {status}")
    for note in result.notes:
        print_output(f"  {note}")
    for location, differences in result.differences.items():
        print_output(f"  {location}")
        for difference in differences[:_MAX_DIFFERENCES_PER_PAGE]:
            print_output(f"    {difference}")
        if omitted := differences[_MAX_DIFFERENCES_PER_PAGE:]:
            print_output(f"    and {len(omitted):,} more")
