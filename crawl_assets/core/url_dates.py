"""Detection of dates in URLs, to distinguish calendars from other numbered pages."""

import re
from typing import NamedTuple

# A year, a date or a timestamp.
LONG_NUMBER = re.compile(r"\d{4,}")

_SECONDS_PER_YEAR = 31_556_952
_YEAR, _MONTH, _DAY = r"([12]\d{3})", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_SEPARATOR = r"(?:[-/._]|%2F|&[a-z_]+=)"
_CALENDAR_KEYWORD = re.compile(r"calend|kalend|agenda|year|month|week|(?<![a-z])(?:cal|date|day)(?![a-z])")
_NUMBER = r"(?<![\da-z])%s(?!\d)"
_DATE_PATTERNS = [
    (re.compile(_NUMBER % pattern, re.IGNORECASE), granularity, needs_keyword)
    for pattern, granularity, needs_keyword in (
        (f"{_YEAR}{_SEPARATOR}{_MONTH}{_SEPARATOR}{_DAY}", "day", False),
        (f"{_DAY}{_SEPARATOR}{_DAY}{_SEPARATOR}{_YEAR}", "day", False),
        (rf"{_YEAR}[-/](?:0[1-9]|1[0-2]|w[0-5]?\d)", "month", False),
        # Without a calendar keyword, these are as likely to be item ids.
        (rf"{_YEAR}[01]\d[0-3]\d", "day", True),
        (rf"{_YEAR}[01]\d", "month", True),
        (rf"{_YEAR}{_SEPARATOR}[0-5]?\d", "month", True),
        (rf"[0-5]?\d{_SEPARATOR}{_YEAR}", "month", True),
        (_YEAR, "year", True),
    )
]
_STANDALONE_YEAR = re.compile(r"(?<!\d)[12]\d{3}(?!\d)|%2F[12]\d{3}", re.IGNORECASE)
_TIMESTAMP = re.compile(_NUMBER % r"(\d{9,10})(?:000)?")


class UrlDate(NamedTuple):
    year: int
    granularity: str
    """day, month or year. A week counts as a month."""


def find_url_date(url: str) -> UrlDate | None:
    path = url[url.index("/", 8) :]
    if not LONG_NUMBER.search(path):
        return None
    has_keyword = _CALENDAR_KEYWORD.search(path.lower())
    if not has_keyword and not _STANDALONE_YEAR.search(path):
        return None
    for pattern, granularity, needs_keyword in _DATE_PATTERNS:
        if (has_keyword or not needs_keyword) and (match := pattern.search(path)):
            return UrlDate(int(match[1]), granularity)
    if has_keyword and (match := _TIMESTAMP.search(path)):
        return UrlDate(1970 + int(match[1]) // _SECONDS_PER_YEAR, "day")
    return None
