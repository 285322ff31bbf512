"""A digest of a page's text without dates, which is equal for the empty pages of a calendar."""

import re

import xxhash

from crawl_assets.core.url_dates import LONG_NUMBER, find_url_date
from crawl_assets.parse.page import Page

_DIGITS_AND_WHITESPACE = re.compile(r"[\d\s]+")
# Numbers that are not part of a date or time.
_DATA_NUMBERS = re.compile(r"(?<![\d.,:])(?:\d{3}|\d+[.,]\d+)(?![.,:]?\d)")
_MIN_PLAUSIBLE_YEAR = 1900
_MAX_FUTURE_YEARS = 2


def compute_outline_digest(page: Page, text: str, *, has_records: bool) -> str | None:
    """Return None if `page` cannot be an empty calendar page."""
    url = page.url
    if not LONG_NUMBER.search(url, url.index("/", 8)):
        return None
    date, current_year = find_url_date(url), page.fetched_at.year
    # Records at an implausible date do not count: a rule that matches every page also matches the year 3000.
    if has_records and (date is None or _MIN_PLAUSIBLE_YEAR <= date.year <= current_year + _MAX_FUTURE_YEARS):
        return None
    # In an archive of prices or measurements, only the numbers differ between days.
    numbers = _DATA_NUMBERS.findall(text) if date and _MIN_PLAUSIBLE_YEAR <= date.year <= current_year else []
    return xxhash.xxh3_64_hexdigest(" ".join([_DIGITS_AND_WHITESPACE.sub("", text), *numbers]).encode(errors="replace"))
