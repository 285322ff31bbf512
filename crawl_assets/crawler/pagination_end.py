"""A `count` rule guesses the next page, and many sites reject a number past the last page with a client error."""

from crawl_assets.config.rules import FollowRule
from crawl_assets.core.request import Request
from crawl_assets.core.session_tokens import has_expiring_token
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.extract.pagination import get_parameter

# Other statuses, such as 403 and 500, also result from a block or an outage.
_OUT_OF_RANGE_STATUSES = (400, 416, 422)


def is_past_last_page(rules: list[FollowRule], url_record: UrlRecord, attempt: FetchAttempt) -> bool:
    """Whether the failed `attempt` ends a numbered list, as a 404 does."""
    previous_page = url_record.parent
    if attempt.status not in _OUT_OF_RANGE_STATUSES or "retry-after" in (attempt.headers or ()):
        return False
    if not (url_record.is_paginated and previous_page and previous_page.listing_digest):
        return False
    # For a page in the middle of the list, one error is too little evidence to remove all later pages.
    has_later_items = any(link.is_paginated and link.is_live and link.listing_digest for link in url_record.links)
    if has_later_items and url_record.is_live and not url_record.failure_count:
        return False
    request, previous_request = Request.from_identity(url_record.request), Request.from_identity(previous_page.request)
    return any(
        not has_expiring_token(url_record.request) if rule.template else get_parameter(request, rule.count) is not None
        for rule in rules
        # With `while`, the previous page said that there is another.
        if rule.count and not rule.while_ and rule.matches_request(previous_request)
    )
