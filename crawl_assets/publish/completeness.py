"""Detects tables that lack records, or are outdated, because pages failed. Such a run publishes, but is not ok."""

from collections.abc import Collection, Iterable

from crawl_assets.config.rules import RecordRule
from crawl_assets.config.site import Site
from crawl_assets.core.formatters import format_count
from crawl_assets.core.request import Request
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.recrawl_planner import get_url_group
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.significance import is_significant_drop
from crawl_assets.storage.manifest import SiteSummary

_SUCCESS_MAX_RATIO = 0.5


class CompletenessCheck:
    def __init__(self, site: Site, crawl_db: CrawlDb, summary: SiteSummary, hook_errors: dict[str, str]) -> None:
        """`hook_errors` has, by request, the errors of pages that were fetched and kept their earlier records."""
        self._site = site
        self._published_at = summary.get("published_at", 0)
        self._previous_tables = summary.get("incomplete", {})
        self.errors = {
            page: page.wait_reason or page.error or hook_errors.get(page.request) or "failed"
            for page in crawl_db
            if page.failure_count or page.wait_reason or page.request in hook_errors
            if page.is_linked and not page.skip_reason and page.role != "robots"
        }
        """The error of each linked page that fails."""

    def check_pagination(self) -> HealthIssue | None:
        """Check `pages`, the table of a site without rules."""
        return self._build_list_issue("pages", [page for page in self.errors if page.is_paginated])

    def check_table(self, table_name: str, record_pages: set[UrlRecord], *, is_list: bool) -> HealthIssue | None:
        """`record_pages` are the live pages with a record of the table. With `is_list`, a page can have several."""
        failed_record_pages = self._find_failed_record_pages(self._site.settings.records.get(table_name), record_pages)
        # A link between two detail pages, such as to a related product, does not make a list.
        index_pages = {page for page in _collect_ancestors(record_pages) if page not in record_pages or page.is_root}
        index_groups = self._get_groups(index_pages)
        failed_lists = [
            page
            for page in self.errors
            if page in index_pages
            or (is_list if page in failed_record_pages else self._may_be_list(page, index_groups, record_pages))
            or (page.is_paginated and (page.parent in record_pages or page.parent in index_pages))
        ]
        failed_details = [] if is_list else [page for page in self.errors if page in failed_record_pages]
        list_issue = self._build_list_issue(table_name, failed_lists)
        detail_issue = self._check_detail_pages(table_name, record_pages, failed_details)
        if list_issue and detail_issue:
            detail_issue.message += f"; {list_issue.message}"
            detail_issue.urls += list_issue.urls
        return detail_issue or list_issue

    def _find_failed_record_pages(self, rule: RecordRule | None, record_pages: set[UrlRecord]) -> set[UrlRecord]:
        if rule and rule.has_match_pattern:
            return {page for page in self.errors if _matches_rule(rule, page)}
        unread_pages = [page for page in self.errors if page.body_id is None and page.role == "page"]
        groups = self._get_groups(record_pages) if unread_pages else set()
        return (self.errors.keys() & record_pages) | {
            page for page in unread_pages if page.is_root or get_url_group(page.url) in groups
        }

    def _may_be_list(self, page: UrlRecord, index_groups: set[str], record_pages: set[UrlRecord]) -> bool:
        """Classify a page that has no record of the table, and is not known to link to one."""
        if page.is_live:
            return page.is_paginated or get_url_group(page.url) in index_groups
        rules = self._site.settings.records.values()
        if any(rule.has_match_pattern and _matches_rule(rule, page) for rule in rules):
            return False  # The check of that rule's table covers it.
        is_seed = page.is_root and page.referrer is None
        return is_seed or page.is_paginated or not record_pages or get_url_group(page.url) in index_groups

    def _get_groups(self, pages: Iterable[UrlRecord]) -> set[str]:
        groups = {get_url_group(page.url) for page in pages}
        if self._site.settings.follow is None:  # Top-level pages such as /shop and /login are then unrelated.
            return {group for group in groups if group.count("/") > 2}
        return groups

    def _check_detail_pages(
        self, table_name: str, record_pages: set[UrlRecord], failed: list[UrlRecord]
    ) -> HealthIssue | None:
        """Report a table if most of its pages fail, or most of those fetched since the last publication."""
        if not failed:
            return None
        succeeded = [page for page in record_pages if page.is_linked and page not in self.errors]
        recent_count = sum((page.last_checked or 0) > self._published_at for page in succeeded)
        # A run that only retries a few broken pages is no new failure, but does not end a reported one.
        recent_failure_count = sum(table_name in self._previous_tables or page.failure_count == 1 for page in failed)
        samples = ((len(failed), len(succeeded)), (recent_failure_count, recent_count))
        has_only_failures = not succeeded or (not recent_count and recent_failure_count > 1)
        if not has_only_failures and not any(
            is_significant_drop(failure_count + success_count, success_count, _SUCCESS_MAX_RATIO)
            for failure_count, success_count in samples
        ):
            return None
        description = f"{len(failed):,} of its {format_count(len(failed) + len(succeeded), 'page')} failed"
        return self._build_issue(table_name, description, failed)

    def _build_list_issue(self, table_name: str, failed: list[UrlRecord]) -> HealthIssue | None:
        description = f"{format_count(len(failed), 'list page')} failed"
        return self._build_issue(table_name, description, failed) if failed else None

    def _build_issue(self, table_name: str, description: str, failed: list[UrlRecord]) -> HealthIssue:
        cause = self.errors[failed[0]].partition("\n")[0]
        return HealthIssue(
            "error_rate",
            f"{table_name}: {description}: {cause}",
            urls=[page.request for page in failed],
            incomplete_table=table_name,
        )


def _collect_ancestors(pages: Collection[UrlRecord]) -> set[UrlRecord]:
    """Return the pages on the shortest link paths from the seeds to `pages`."""
    ancestors: set[UrlRecord] = set()
    for page in pages:
        while page.parent and page.parent not in ancestors:
            page = page.parent
            ancestors.add(page)
    return ancestors


def _matches_rule(rule: RecordRule, page: UrlRecord) -> bool:
    return page.role == "page" and rule.matches_request(Request.from_identity(page.request))
