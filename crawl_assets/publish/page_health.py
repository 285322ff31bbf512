"""Page-level health checks, independent of rules: error rate, page count, and block pages served with HTTP 200."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from crawl_assets.core.formatters import format_count
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.page_ledger import PageDiff
from crawl_assets.publish.significance import has_failure_streak, is_significant_drop

_SUCCESS_MAX_RATIO, _PAGES_MAX_RATIO, _CHECKED_PAGES_MAX_RATIO, _DISTINCT_PAGES_MAX_RATIO = 0.7, 0.5, 0.2, 0.4
_MIN_PAGES, _MIN_CHECKED_PAGES, _MIN_LINKS = 3, 10, 5
# Block pages are short, so a prefix of the original text is enough for the comparison.
_MAX_BLOCK_PAGE_LENGTH = 2000
_CHALLENGE_PATTERN = re.compile(
    r"captcha|access (?:is |has been )?denied|access to this page|just a moment|attention required|unusual traffic"
    r"|checking (?:your browser|if the site)|(?:you are|you're|are you) (?:a |not a )?(?:human|robot)|too many requests"
    r"|(?:have been|are|request(?: was)?) (?:blocked|rejected)|pardon our interruption|request unsuccessful|robot check"
    r"|enable (?:javascript and )?cookies to continue|rate limit(?:ed| exceeded)|bot detect"
    r"|(?:down for|under) maintenance",
    re.IGNORECASE,
)
_NOT_FOUND_PATTERN = re.compile(r"not found|no longer|\b(?:404|410|gone|sold|removed|deleted|expired)\b", re.IGNORECASE)
_WORD_PATTERN = re.compile(r"[^\W\d]+")
# The variable parts of a block page: the URL and reference numbers (first long ones only, then all).
_VARIABLE_PATTERNS = (re.compile(r"\S*/\S*|(?=\S*\d)\S{5,}"), re.compile(r"\S*[/\d]\S*"))


class _PageText(NamedTuple):
    title: str | None = None
    text: str | None = ""
    """None for a JSON body."""

    @property
    def full_text(self) -> str:
        return f"{self.title or ''}\n{self.text or ''}"

    def __str__(self) -> str:
        return repr(" ".join((self.title or self.text or "").split())[:60])


def check_error_rate(
    live_pages: list[UrlRecord], since: float, baseline_rate: float
) -> tuple[float, list[HealthIssue]]:
    """Return the baseline error rate for the next run, and a warning if this run is far above `baseline_rate`.

    Errors remove no records, so they never hold a publication. An anomalous rate does not replace the baseline.
    """
    attempted = [
        page for page in live_pages if (page.last_fetched or 0) > since or page.wait_reason or page.failure_count
    ]
    failed = [page for page in attempted if page.failure_count or page.wait_reason]
    if not is_significant_drop(
        round(len(attempted) * (1 - baseline_rate)), len(attempted) - len(failed), _SUCCESS_MAX_RATIO, len(attempted)
    ):
        return len(failed) / len(attempted) if len(attempted) >= _MIN_CHECKED_PAGES else baseline_rate, []
    message = f"{len(failed):,} of {len(attempted):,} pages failed, up from {baseline_rate:.0%}"
    cause = failed[0].wait_reason or failed[0].error
    return baseline_rate, [HealthIssue("error_rate", f"{message}: {cause}", urls=[page.request for page in failed])]


def check_page_count(page_diff: PageDiff, since: float) -> list[HealthIssue]:
    """Check the row count of `pages`, the table of a site without rules."""
    stale = [(page, page_diff.previous_entries.get(page.request)) for page in page_diff.stale_pages]
    removed = [
        request
        for request, entry in page_diff.removed_entries.items()
        if entry.indexed and page_diff.causes[request] != "scope"
    ]
    removed += [page.request for page, entry in stale if entry and entry.indexed and not page.is_indexed]
    net_loss = len(removed) - sum(page.is_indexed and not (entry and entry.indexed) for page, entry in stale)
    new_count = sum(page.is_indexed for page in page_diff.live_pages)
    checked_count = sum(page.is_indexed and (page.last_checked or 0) > since for page in page_diff.live_pages)
    if is_significant_drop(new_count + net_loss, new_count, _PAGES_MAX_RATIO) or (
        not new_count and net_loss >= _MIN_PAGES
    ):
        return [
            HealthIssue("row_count", f"pages: rows fell from {new_count + net_loss:,} to {new_count:,}", True, removed)
        ]
    if net_loss >= _MIN_CHECKED_PAGES and is_significant_drop(
        checked_count + net_loss, checked_count, _CHECKED_PAGES_MAX_RATIO
    ):
        return [
            HealthIssue(
                "row_count",
                f"pages: {len(removed):,} of the {checked_count + net_loss:,} that were read are gone",
                True,
                removed,
            )
        ]
    return []


def detect_block_pages(page_diff: PageDiff, derived_rows: DerivedRows, since: float) -> list[HealthIssue]:
    """Detect pages that returned HTTP 200 with a block page instead of their content."""
    old_body_ids = {request: entry.body_id for request, entry in page_diff.previous_entries.items()}
    changed_pages = {
        page.body_id: page
        for page in page_diff.stale_pages
        if page.body_id and page.changed_body_id > old_body_ids.get(page.request, 0)
    }
    texts = dict.fromkeys(changed_pages, _PageText()) | dict(_load_text_prefixes(derived_rows, changed_pages))
    new_texts = {
        changed_pages[body_id]: text
        for body_id, text in texts.items()
        if text.text is not None and len(text.text) < _MAX_BLOCK_PAGE_LENGTH
    }
    # A growing or cursor-based list has new page URLs. Compare each with the preceding page.
    old_body_ids |= {
        page.request: page.parent.body_id or 0
        for page in new_texts
        if page.is_paginated and page.parent and page.request not in old_body_ids
    }
    texts_by_body = dict(
        _load_text_prefixes(derived_rows, {old_body_ids.get(page.request, 0) for page in new_texts} - {0})
    )
    old_texts = {
        page: texts_by_body[body_id]
        for page in new_texts
        if (body_id := old_body_ids.get(page.request, 0)) in texts_by_body
    }
    replaced = [page for page, text in old_texts.items() if text.text is None or _is_replaced(text, new_texts[page])]

    def build_issues(pages: list[UrlRecord], description: str) -> list[HealthIssue]:
        message = f"{format_count(len(pages), 'page')} {description}, such as {new_texts[pages[0]]}: a block page?"
        return [HealthIssue("error_rate", message, True, [page.request for page in pages])]

    if pages := [page for page in replaced if old_texts[page].text is None]:
        return build_issues(pages, "that returned JSON returned non-JSON content")
    if pages := [
        page
        for page in replaced
        if _CHALLENGE_PATTERN.search(new_texts[page].full_text)
        and not _CHALLENGE_PATTERN.search(old_texts[page].full_text)
    ]:
        return build_issues(pages, "changed to a challenge or denial message")
    checked_pages = [page for page in page_diff.live_pages if (page.last_checked or 0) > since]
    checked_pages.sort(key=lambda page: page.last_checked or 0)
    challenges = [
        page
        for page, text in new_texts.items()
        if page.request not in old_body_ids and _CHALLENGE_PATTERN.search(text.full_text)
    ]
    for variable_pattern in _VARIABLE_PATTERNS:
        if len(pages := _find_largest_identical_group(challenges, new_texts, variable_pattern)) >= _MIN_PAGES:
            return build_issues(pages, "that are new show the same challenge or denial message")
        pages = _find_largest_identical_group(
            [page for page in replaced if page.request in page_diff.previous_entries], new_texts, variable_pattern
        )
        if len(
            {variable_pattern.sub("", old_texts[page].full_text) for page in pages}
        ) >= _MIN_PAGES and _is_significant_group(set(pages), checked_pages):
            return build_issues(pages, "that differed now show the same text")
    # A site's own error pages keep its layout. A block page comes from a proxy or firewall, and does not.
    retitled = [
        page
        for page in replaced
        if old_texts[page].title != new_texts[page].title and not _NOT_FOUND_PATTERN.search(new_texts[page].full_text)
    ]
    if pages := _find_pages_that_lost_links(retitled, old_body_ids, derived_rows):
        return build_issues(pages, "lost title, text and all links")
    return []


def _load_text_prefixes(derived_rows: DerivedRows, body_ids: Iterable[int]) -> Iterator[tuple[int, _PageText]]:
    for rows in derived_rows.find_rows("parsed_docs", body_ids, columns=["body_id", "title", "text"]):
        prefixes = pc.utf8_slice_codeunits(rows["text"], 0, _MAX_BLOCK_PAGE_LENGTH).to_pylist()
        yield from zip(
            rows["body_id"].to_pylist(), map(_PageText, rows["title"].to_pylist(), prefixes, strict=True), strict=True
        )


def _is_replaced(before: _PageText, after: _PageText) -> bool:
    old, new = (set(_WORD_PATTERN.findall(text.full_text.lower())) for text in (before, after))
    return 2 * len(old & new) < len(old | new)


def _find_largest_identical_group(
    pages: list[UrlRecord], texts: dict[UrlRecord, _PageText], variable_pattern: re.Pattern[str]
) -> list[UrlRecord]:
    groups: dict[str, list[UrlRecord]] = {}
    for page in pages:
        groups.setdefault(variable_pattern.sub("", texts[page].full_text), []).append(page)
    return max(groups.values(), key=len, default=[])


def _is_significant_group(identical_pages: set[UrlRecord], checked_pages: list[UrlRecord]) -> bool:
    """A few identical pages are normal: many sites return HTTP 200 with "no longer available"."""
    failed = np.array([page in identical_pages for page in checked_pages], bool)
    return (
        bool(failed.all())
        or is_significant_drop(len(checked_pages), int((~failed).sum()), _DISTINCT_PAGES_MAX_RATIO)
        or has_failure_streak(failed)
    )


def _find_pages_that_lost_links(
    pages: list[UrlRecord], old_body_ids: dict[str, int], derived_rows: DerivedRows
) -> list[UrlRecord]:
    pairs = {page: (old_body_ids[page.request], page.body_id or 0) for page in pages}
    link_counts: dict[int, int] = {}
    for rows in derived_rows.find_rows(
        "outlinks", {body_id for pair in pairs.values() for body_id in pair}, columns=["body_id"]
    ):
        link_counts.update((row["values"], row["counts"]) for row in pc.value_counts(rows["body_id"]).to_pylist())
    return [
        page for page, (old, new) in pairs.items() if link_counts.get(old, 0) >= _MIN_LINKS and new not in link_counts
    ]
