"""Parses localized dates and times. Results depend on `fetched_at`, never on the current time."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from crawl_assets.core.invisible_text import remove_invisible_characters
from crawl_assets.extract.calendars import convert_buddhist_year, validate_gregorian_year
from crawl_assets.extract.numbers import convert_digits_to_ascii
from crawl_assets.extract.time_zones import resolve_abbreviation

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A constant base lets the cache answer whether a text is relative.
_REFERENCE_TIME = datetime(2000, 1, 1, 12)  # noqa: DTZ001
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d|(?:19|20)\d{6}(?:T|$)")
_CANONICAL_DATETIME = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\dZ")
_BARE_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,4})([ ./-]) ?(\d\d?)\2 ?(\d{1,4})(?![\d:])")
# dateparser and fromisoformat read the end of a time range as a UTC offset. An offset follows seconds, a T or a space.
_TIME = r"\d\d?(?:[:h]\d\d|h)?(?: ?(?i:[ap]m))?"
_TIME_RANGE = re.compile(rf"(?<=[ ,)日]){_TIME}(?:[-‐-―]| [-‐-―] ){_TIME}(?=$| \(?[^\W\d]+\)?$)")
# "5-7 March" and "2-3 days ago".
_DAY = r"\d\d?(?:\.|st|nd|rd|th)?"
_NUMBER_RANGE = re.compile(rf"(?<![\w:./-]){_DAY} ?[-‐-―] ?{_DAY} [^\W\d]")
_ABSOLUTE_DATE_DIGITS = re.compile(r"\d{4}|\d[./-]\d\d?[./-]\d")
_UNIT_DURATIONS = {
    "second": timedelta(minutes=1),
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(days=7),
    "month": timedelta(days=31),
    "year": timedelta(days=366),
}
_LABEL_PREFIX = re.compile(r"^(?i:(?:last )?(?:published|posted|updated|modified|date)(?: on)?:?) ")
_MAX_TEXT_LENGTH = 100
_MAX_SHORT_YEARS_AHEAD = 20


class DateRange(NamedTuple):
    """ISO dates or UTC times, which sort as text."""

    value: str
    earliest: str
    latest: str


class DateParser:
    def __init__(self, *, locale: str | None, timezone: str, pattern: str | None) -> None:
        self._locale = locale
        self._language = (locale or "en").partition("_")[0]
        self._zone = ZoneInfo(timezone)
        self._pattern = pattern

    def parse_date(self, value: Any, fetched_at: datetime) -> str:
        """Return the ISO date in the value's own offset. A UTC time is first converted to the site's time zone."""
        text = self._normalize_text(value)
        parsed = self._parse_value(text if self._pattern else _TIME_RANGE.sub("00:00", text), fetched_at)
        return self._format_date(parsed)

    def parse_datetime(self, value: Any, fetched_at: datetime) -> str:
        if type(value) is str and _CANONICAL_DATETIME.fullmatch(value) and not self._pattern:
            # Fast path: most APIs already use the storage format, so only validate.
            datetime.fromisoformat(value)
            return value
        text = self._normalize_text(value)
        if not self._pattern and _TIME_RANGE.search(text):
            raise ValueError("a time range; select its start with `regex`")
        parsed = resolve_abbreviation(self._parse_value(text, fetched_at), self._zone, self._locale)
        if parsed.tzinfo is None:
            parsed = parsed.replace(tzinfo=self._zone)
            # Exempt midnight, so that a date without a time is valid where DST transitions occur at 00:00.
            if parsed.utcoffset() != parsed.replace(fold=1).utcoffset() and (parsed.hour or parsed.minute):
                raise ValueError("ambiguous or nonexistent local time (daylight saving transition)")
        return _format_datetime(parsed)

    def is_relative(self, value: Any) -> bool:
        """Return whether `value` counts from the time of the fetch, as "3 hours ago" does."""
        if self._pattern or type(value) is not str or len(value) > _MAX_TEXT_LENGTH:
            return False
        if _ABSOLUTE_DATE_DIGITS.search(value):
            return False
        with suppress(ValueError, OverflowError):
            return _run_dateparser(self._normalize_text(value), self._language, None, _REFERENCE_TIME) is not None
        return False

    def find_relative_range(self, value: Any, fetched_at: datetime, *, as_date: bool) -> DateRange | None:
        """Return the values that a rounded relative date can stand for, or None for any other `value`."""
        if not self.is_relative(value):
            return None
        text = self._normalize_text(value)
        unit = _find_smallest_unit(text, self._language)
        # "Yesterday" names one date, and "yesterday 18:00" one time.
        if unit is None or ":" in text or (as_date and unit == timedelta(days=1) and not re.search(r"\d", text)):
            return None
        with suppress(ValueError, OverflowError):
            parsed = self._parse_value(text, fetched_at)
            parsed = parsed if parsed.tzinfo else parsed.replace(tzinfo=self._zone)
            format_value = self._format_date if as_date else _format_datetime
            return DateRange(*map(format_value, (parsed, parsed - unit, parsed + unit)))
        return None

    def _format_date(self, parsed: datetime) -> str:
        return (parsed.astimezone(self._zone) if parsed.utcoffset() == timedelta(0) else parsed).date().isoformat()

    def _normalize_text(self, value: Any) -> str:
        if type(value) not in (str, int, float):
            raise ValueError("not a date")
        text = str(value)
        if not text.isascii():
            text = convert_digits_to_ascii(remove_invisible_characters(text))
        text = " ".join(text.split())
        return text if self._pattern else _LABEL_PREFIX.sub("", text)

    def _parse_value(self, text: str, fetched_at: datetime) -> datetime:
        if self._pattern in ("epoch", "epoch_ms"):
            return EPOCH + timedelta(milliseconds=float(text) * (1000 if self._pattern == "epoch" else 1))
        if not self._pattern and _BARE_NUMBER.fullmatch(text) and not _ISO_DATE.match(text):
            return _parse_epoch(float(text))
        text = convert_buddhist_year(text, self._locale)
        if parsed := self._parse_absolute(text):
            validate_gregorian_year(parsed.year, text, self._locale, fetched_at.year)
            if str(parsed.year) not in text:
                self._validate_short_year(parsed, text, fetched_at)
            return parsed
        if not _NUMERIC_DATE.search(text) and (parsed := self._parse_relative(text, fetched_at)):
            return parsed
        raise ValueError("invalid or incomplete date")

    def _validate_short_year(self, parsed: datetime, text: str, fetched_at: datetime) -> None:
        if parsed.year > fetched_at.year + _MAX_SHORT_YEARS_AHEAD:
            raise ValueError("ambiguous century of a two-digit year")
        if self._pattern or _NUMERIC_DATE.search(text):
            return
        # dateparser takes any spare number as the year, such as the hour in "March 5 at 10".
        year = f"{parsed.year % 100:02}"
        fragments = re.findall(rf"(?=(?<!\w)(\w+\W+\w+\W+{year})(?!\d))", text)
        dates = (_run_dateparser(fragment, self._language, None, None) for fragment in fragments)
        if fragments and not any(other and other.date() == parsed.date() for other in dates):
            raise ValueError("invalid or incomplete date")

    def _parse_absolute(self, text: str) -> datetime | None:
        if self._pattern:
            with suppress(ValueError):
                return datetime.strptime(_translate_names(text, self._locale, self._pattern), self._pattern)  # noqa: DTZ007
        if _ISO_DATE.match(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        if self._pattern or len(text) > _MAX_TEXT_LENGTH:
            raise ValueError("does not match the field's `format`")
        if numeric_match := _NUMERIC_DATE.search(text):
            day = _parse_numeric_date(numeric_match[1], numeric_match[3], numeric_match[4], self._locale)
            if numeric_match[0] == text:
                return datetime.combine(day, datetime.min.time())
            text = text.replace(numeric_match[0], day.isoformat())
        elif _NUMBER_RANGE.search(text):
            raise ValueError("a range; select its start with `regex`")
        return _run_dateparser(text, self._language, "YMD" if numeric_match else None, None)

    def _parse_relative(self, text: str, fetched_at: datetime) -> datetime | None:
        language = self._language
        now = fetched_at.astimezone(self._zone).replace(microsecond=0, tzinfo=None)
        parsed = _run_dateparser(text, language, None, now)
        if parsed != _run_dateparser(text, language, None, now, "future"):
            raise ValueError("ambiguous duration: could be past or future")
        # "3 hours ago" is elapsed time, even across a DST transition; "today 18:00" is wall-clock time.
        shifted = _run_dateparser(text, language, None, now + timedelta(seconds=1))
        if parsed and shifted and parsed.tzinfo is None and shifted != parsed and abs(parsed - now) < timedelta(days=1):
            return fetched_at.astimezone(UTC).replace(microsecond=0) + (parsed - now)
        return parsed


def _format_datetime(parsed: datetime) -> str:
    return parsed.astimezone(UTC).isoformat().replace("+00:00", "Z")


@lru_cache(4096)
def _find_smallest_unit(text: str, language: str) -> timedelta | None:
    """Return the precision of a relative date. dateparser translates it to a form such as "2 day ago"."""
    from dateparser.conf import settings
    from dateparser.languages.loader import default_loader

    translations = (default_loader.get_locale(name).translate(text, settings=settings) for name in (language, "en"))
    words = {word for translation in translations for word in translation.split()}
    return min((duration for unit, duration in _UNIT_DURATIONS.items() if unit in words), default=None)


def _parse_epoch(number: float) -> datetime:
    # A number is unambiguously an epoch in seconds or milliseconds only between 2001 and 2100.
    for units_per_second in (1, 1000):
        if 1e9 <= number / units_per_second < 4.1e9:
            return EPOCH + timedelta(milliseconds=number * (1000 / units_per_second))
    raise ValueError("a bare number needs format: epoch or epoch_ms")


def _parse_numeric_date(first: str, second: str, third: str, locale: str | None) -> date:
    orders = ["ymd"] if len(first) == 4 else [_get_date_order(locale)] if locale else ["dmy", "mdy", "ymd"]
    candidates = set()
    for order in orders:
        parts = dict(zip(order, (first, second, third), strict=True))
        year_format = "%Y" if len(parts["y"]) == 4 else "%y"
        with suppress(ValueError):
            candidates.add(datetime.strptime("{y} {m} {d}".format(**parts), f"{year_format} %m %d").date())  # noqa: DTZ007
    if len(candidates) != 1:
        raise ValueError("ambiguous date; set `locale` or `format`" if candidates else "invalid date")
    return candidates.pop()


@cache
def _get_date_order(locale: str) -> str:
    from babel import Locale

    pattern = Locale.parse(locale).date_formats["short"].pattern.lower()
    return "".join(sorted("dmy", key=pattern.find))


def _translate_names(text: str, locale: str | None, pattern: str) -> str:
    """Translate month and weekday names in `text` to English, the only language that strptime parses."""
    for directive in re.findall("%([aAbB])", pattern) if locale else ():
        names = _get_english_names(locale, directive)
        text = re.sub(r"[^\W\d]+\.?", lambda match: _translate_word(match[0], names), text)  # noqa: B023
    return text


def _translate_word(word: str, names: dict[str, str]) -> str:
    stem = word.removesuffix(".")
    return names.get(word.lower()) or names.get(stem.lower(), stem) + word[len(stem) :]


@cache
def _get_english_names(locale: str, directive: str) -> dict[str, str]:
    from babel.dates import get_day_names, get_month_names

    get_names = get_day_names if directive in "aA" else get_month_names
    english = get_names("wide" if directive.isupper() else "abbreviated", locale="en")
    return {
        spelling.lower(): english[number]
        for context in ("format", "stand-alone")
        for number, name in get_names("wide" if directive.isupper() else "abbreviated", context, locale).items()
        for spelling in (name, name.removesuffix("."))
    }


@lru_cache(4096)
def _run_dateparser(
    text: str, language: str, order: str | None, relative_base: datetime | None, prefer: str = "past"
) -> datetime | None:
    """Parse a relative date if `relative_base` is set, else an absolute date, which must include a year."""
    import dateparser

    settings: Any = {"PARSERS": ["absolute-time"], "STRICT_PARSING": True}
    if relative_base:
        settings = {"PARSERS": ["relative-time"], "RELATIVE_BASE": relative_base, "PREFER_DATES_FROM": prefer}
    # Normalization removes combining marks, which distinguish Thai's abbreviations of January and March.
    settings["NORMALIZE"] = all(unicodedata.category(character) != "Mn" for character in text)
    if order:
        settings["DATE_ORDER"] = order
    return dateparser.parse(text, languages=list(dict.fromkeys((language, "en"))), settings=settings)
