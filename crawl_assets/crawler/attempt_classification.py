"""Applies the parse result of a body to its fetch attempt and URL record."""

from crawl_assets.config.scope import Scope
from crawl_assets.core.request import get_identity_url
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.fetch_attempt import SIZE_SKIP_REASON, FetchAttempt
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.processing.parse_results import ParseInput, ParseResult


def build_parse_input(batch_index: int, url_record: UrlRecord, attempt: FetchAttempt, content: bytes) -> ParseInput:
    """A body has no id before it is logged, so its rows carry `batch_index` until then."""
    return ParseInput(
        batch_index,
        attempt.request,
        attempt.role,
        attempt.headers or {},
        content,
        attempt.fetched_at,
        attempt.carried,
        is_raw=True,
        stored_hash=url_record.stored_body_hash,
        file_hash=attempt.body_hash,
    )


def classify_attempt(url_record: UrlRecord, attempt: FetchAttempt, parse_result: ParseResult) -> None:
    attempt.error, attempt.body_hash = parse_result.error or attempt.error, parse_result.body_hash
    if parse_result.failure == "too large":
        attempt.outcome, attempt.error = "skipped", f"{SIZE_SKIP_REASON}: {parse_result.error}"
    elif parse_result.content is not None:
        attempt.outcome = "rejected" if parse_result.failure else "new"
        attempt.body, attempt.previous_body_id = parse_result.content, url_record.stored_body_id
    elif parse_result.body_hash and url_record.stored_body_id == url_record.body_id:
        attempt.outcome, attempt.body_id = "unchanged", url_record.body_id
    elif parse_result.body_hash:
        attempt.outcome, attempt.body_id = "rejected", url_record.stored_body_id
        attempt.error = (
            url_record.error if url_record.outcome == "rejected" else "the same body that was rejected before"
        )


def apply_attempt(
    crawl_db: CrawlDb, scope: Scope, url_record: UrlRecord, attempt: FetchAttempt, parse_result: ParseResult | None
) -> list[UrlRecord]:
    """Apply the logged `attempt` to `url_record` and set `attempt.changed`. Return the links to enqueue."""
    new_links: list[UrlRecord] = []
    if parse_result and attempt.outcome == "new":
        previous_digest, previous_links = url_record.content_digest, url_record.links
        previous_foreign_links = url_record.foreign_links
        new_links = crawl_db.apply_parse_result(url_record, attempt.id, parse_result)
        if url_record.body_id is not None:
            changed_links = [
                link for link in set(previous_links).symmetric_difference(url_record.links) if _is_followed(scope, link)
            ]
            attempt.changed = previous_digest != url_record.content_digest or bool(changed_links)
            attempt.new_links = sum(link.outcome is None for link in set(changed_links).intersection(new_links))
            if url_record.foreign_links != previous_foreign_links:
                changed_requests = set((previous_foreign_links or "").split("\n")) ^ set(
                    url_record.list_foreign_links()
                )
                attempt.changed |= any(
                    request and not scope.get_rejection_rule(get_identity_url(request)) for request in changed_requests
                )
    elif url_record.is_gone or url_record.is_permanent_redirect:  # Its links become active again if it is restored.
        new_links = list(url_record.links)
    crawl_db.apply_attempt(url_record, attempt)
    return new_links


def _is_followed(scope: Scope, link: UrlRecord) -> bool:
    return not (scope.get_rejection_rule(link.url) if link.scope_rejection is None else link.scope_rejection)
