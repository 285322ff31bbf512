"""Detects years of other calendars. Buddhist years are converted, since that calendar has Gregorian months."""

import re
from functools import cache

_BUDDHIST_ERA_OFFSET = 543
_BUDDHIST_LANGUAGES = ("th", "lo", "km")
_BUDDHIST_SCRIPT = re.compile("[\u0e00-\u0eff\u1780-\u17ff]")
_BUDDHIST_YEAR = re.compile(r"(?:พ\.ศ\. ?)?(?<![\d:+.])(2[4-6]\d\d)(?![\d:])|(?<=\d\.)(2[4-6]\d\d)(?![\d:])")
_ARABIC_SCRIPT = re.compile("[\u0600-\u06ff]")
_FULL_YEAR = re.compile(r"\d{4}")
# The initial of a Japanese era, as in H31.3.5.
_ERA_INITIAL = re.compile(r"\b[HRS]\d\d?[./]\d")
# Years of the solar and lunar Hijri calendars since 1880.
_HIJRI_YEARS = range(1260, 1500)
# Buddhist and Hebrew years. 9999 and 2999 are common placeholders for "never".
_FOREIGN_YEARS = (range(2400, 2700), range(5600, 5900))
# Nepal's Vikram Samvat is about 57 years ahead.
_MAX_NEPALI_FUTURE_YEARS = 10


def convert_buddhist_year(text: str, locale: str | None) -> str:
    if not _uses_buddhist_era(text, locale):
        return text
    return _BUDDHIST_YEAR.sub(lambda match: str(int(match[1] or match[2]) - _BUDDHIST_ERA_OFFSET), text)


def validate_gregorian_year(year: int, text: str, locale: str | None, current_year: int) -> None:
    """Raise ValueError if `year`, which was parsed from `text`, may belong to another calendar."""
    language = (locale or "").partition("_")[0]
    if not _FULL_YEAR.search(text):
        is_foreign = _uses_buddhist_era(text, locale) or language in ("fa", "ps") or bool(_ERA_INITIAL.search(text))
    elif year in _HIJRI_YEARS:
        # Medieval dates are written in words or, by programs, in ISO 8601.
        is_foreign = "/" in text or bool(_ARABIC_SCRIPT.search(text)) or _uses_arabic_script(language)
    else:
        is_nepali = language == "ne" and year > current_year + _MAX_NEPALI_FUTURE_YEARS
        is_foreign = is_nepali or any(year in years for years in _FOREIGN_YEARS)
    if is_foreign:
        raise ValueError("the year may not be Gregorian")


def _uses_buddhist_era(text: str, locale: str | None) -> bool:
    return (locale or "").partition("_")[0] in _BUDDHIST_LANGUAGES or _BUDDHIST_SCRIPT.search(text) is not None


@cache
def _uses_arabic_script(language: str) -> bool:
    from babel.core import get_global

    return "_Arab" in get_global("likely_subtags").get(language, "")
