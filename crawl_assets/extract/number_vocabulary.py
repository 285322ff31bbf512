"""The CLDR words that can change the value of an adjacent number: magnitudes, such as "Mio.", and currencies.

Loading every locale takes over a second, so their union is stored in number_vocabulary.json. After an upgrade of Babel,
write it again with `python -m crawl_assets.extract.number_vocabulary`.
"""

import json
import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from crawl_assets.core.invisible_text import remove_invisible_characters

if TYPE_CHECKING:
    from babel import Locale

VOCABULARY_PATH = Path(__file__).with_suffix(".json")
# CLDR has no name below a thousand, and only one abbreviation for each magnitude.
_ENGLISH_SUFFIXES = ("hundred", "dozen", "dozens", "lac", "lacs", "lakhs", "crores", "K", "M", "B", "k", "bn", "mn")
_GERMAN_SUFFIXES = ("tsd",)
# The last two are Cyrillic.
_ATTACHED_SUFFIXES = ("m", "b", "T", "к", "К")
# Magnitudes in one language that are common words or units in others. They count only under that language's locale.
_HOMOGRAPHS = {"a", "de", "e", "ma", "mano", "mile", "min", "na", "p", "и", "vote"}
# These count only beside a currency.
_UNIT_HOMOGRAPHS = ("km", "mi", "mm")
# A magnitude word of this length is no prefix of an unrelated word, so it also matches inflected forms.
_MIN_STEM_LENGTH = 6
_MAX_WORD_LENGTH = 30


class Vocabulary(NamedTuple):
    suffixes: frozenset[str]
    """The first word after a number in a compact format."""
    attached_suffixes: frozenset[str]
    """Those that follow the number without a space, such as the m of 5m."""
    prefixes: frozenset[str]
    """The last word before a number in a compact format, as in Swahili."""
    currencies: frozenset[str]
    """The last word of each currency symbol or code."""


def split_words(text: str) -> list[str]:
    """Return the runs of letters, marks and currency signs. `\\w` would split Indic words at their vowel signs."""
    return "".join(character if _is_word_character(character) else " " for character in text).split()


def _is_word_character(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] in "LM" or category == "Sc"


def is_abbreviation(word: str) -> bool:
    """Return whether `word` is so short that it has unrelated meanings in other languages."""
    return (len(word) == 1 and not _is_wide(word)) or word.lower() in _UNIT_HOMOGRAPHS


def has_magnitude_stem(word: str, magnitudes: frozenset[str]) -> bool:
    """Return whether `word` is in `magnitudes`, or continues one with an ending or, as in Thai, with the next word."""
    min_length = _MIN_STEM_LENGTH if _has_case(word) else 1 if _is_wide(word) else 3
    lengths = range(min_length, min(len(word), _MAX_WORD_LENGTH))
    return word in magnitudes or any(word[:length] in magnitudes for length in lengths)


def _has_case(word: str) -> bool:
    return word.lower() != word.upper()


def _is_wide(word: str) -> bool:
    return unicodedata.east_asian_width(word[:1] or " ") == "W"


@cache
def load_shared_vocabulary() -> Vocabulary:
    """Return the words of all languages. Magnitudes are in lower case."""
    return Vocabulary(**{name: frozenset(words) for name, words in json.loads(VOCABULARY_PATH.read_bytes()).items()})


@cache
def load_locale_vocabulary(locale_name: str | None) -> Vocabulary:
    """Return the words of one locale, together with the common ones that CLDR lacks."""
    from babel import Locale

    locale = Locale.parse(locale_name or "en")
    words = _collect_words(locale)
    return words._replace(
        suffixes=words.suffixes.union(_ENGLISH_SUFFIXES, _GERMAN_SUFFIXES),
        attached_suffixes=words.attached_suffixes.union(_ATTACHED_SUFFIXES),
    )


def _collect_words(locale: Locale) -> Vocabulary:
    suffixes: set[str] = set()
    attached_suffixes: set[str] = set()
    prefixes: set[str] = set()
    for formats in (locale.compact_decimal_formats, locale.compact_currency_formats):
        for pattern in (pattern for width in formats.values() for form in width.values() for pattern in form.values()):
            text = remove_invisible_characters(pattern.pattern.partition(";")[0]).replace("¤", " ")
            if match := re.fullmatch(r"(.*?)0+(\s?)(.*)", text):
                prefixes.update(split_words(match[1])[-1:])
                for word in split_words(match[3])[:1]:
                    (suffixes if match[2] or not is_abbreviation(word) else attached_suffixes).add(word)
    currencies = {word for symbol in locale.currency_symbols.values() for word in split_words(symbol)[-1:]}
    return Vocabulary(*map(frozenset, (suffixes, attached_suffixes, prefixes, currencies)))


def build_shared_vocabulary() -> dict[str, list[str]]:
    from babel import Locale, localedata
    from babel.core import get_global

    languages = {
        language.partition("_")[0]
        for territory in get_global("territory_languages").values()
        for language, usage in territory.items()
        if usage["official_status"] in ("official", "de_facto_official")
    }
    suffixes: set[str] = set()
    prefixes: set[str] = set()
    currencies = set(get_global("all_currencies"))
    for locale in map(Locale.parse, localedata.locale_identifiers()):
        words = _collect_words(locale)
        currencies |= words.currencies
        for shared, local in ((suffixes, words.suffixes | words.attached_suffixes), (prefixes, words.prefixes)):
            # The short Latin words of regional languages are too often words of other languages.
            shared.update(
                word.lower() for word in local if locale.language in languages or len(word) > 4 or not word.isascii()
            )
    return {
        "suffixes": sorted(suffixes - _HOMOGRAPHS),
        "attached_suffixes": [],
        "prefixes": sorted(prefixes - _HOMOGRAPHS),
        "currencies": sorted(currencies),
    }


if __name__ == "__main__":
    VOCABULARY_PATH.write_text(json.dumps(build_shared_vocabulary(), ensure_ascii=False, indent=0) + "\n", "utf-8")
