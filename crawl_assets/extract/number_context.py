"""Interprets the text beside a number: its sign, and words or symbols that would change its value."""

import re
import unicodedata
from functools import lru_cache

from crawl_assets.extract.number_vocabulary import (
    has_magnitude_stem,
    is_abbreviation,
    load_locale_vocabulary,
    load_shared_vocabulary,
    split_words,
)

# Only this many characters on each side of the number are interpreted.
_CONTEXT_LENGTH = 40
# A minus sign, then optionally a currency such as "kr", "US$" or "F CFA".
_LEADING_MINUS = re.compile(r"(?P<minus>[-−—])(?P<gap> *)(?P<currency>(?:[^\s()−—:,-]+ *){0,2})$")
_TRAILING_MINUS = re.compile(r"(?: ?[^\s.,/-]+ ?(?=−)| ?[$€£¥])?[-−](?: ?[$€£¥]| [A-Z]{3}| *$)")
_SIGN_MARKER = re.compile(r"(?:[▼▽↓△▲➖]|\b(?i:minus|negative))\s*[$€£¥]?\s*$")
_CENTS = re.compile(r"[.,]\d\d$")
_SQUARE_OR_CUBIC_METERS = re.compile(r" ?m[²³]")
# Shops write a price below 1 in the minor unit, as 75p beside £1.20.
_MINOR_UNIT = re.compile(r" ?¢|[pc]\b| (?i:cents?|pence)\b")


def get_sign(prefix: str, digits: str, suffix: str, locale: str | None) -> int:
    """Return 1 or -1. Raise ValueError if `prefix` or `suffix` changes the value in another way, or may negate it."""
    if len(digits) <= 2 and _MINOR_UNIT.match(suffix) and not is_amount(prefix, ""):
        raise ValueError("ambiguous amount in a minor currency unit, such as cents or pence")
    has_cents = _CENTS.search(digits) is not None
    return _interpret_context(prefix[-_CONTEXT_LENGTH:], suffix[:_CONTEXT_LENGTH], has_cents, locale)


def is_amount(prefix: str, suffix: str) -> bool:
    """Return whether a currency ends `prefix` or starts `suffix`."""
    adjacent_words = [*split_words(prefix[-_CONTEXT_LENGTH:])[-1:], *split_words(suffix[:_CONTEXT_LENGTH])[:1]]
    return any(map(_is_currency, adjacent_words))


# The values of a field repeat few contexts, such as "$" and " reviews".
@lru_cache(4096)
def _interpret_context(prefix: str, suffix: str, has_cents: bool, locale: str | None) -> int:
    if _has_magnitude_suffix(prefix, suffix, locale) or _has_magnitude_prefix(prefix, locale):
        raise ValueError("unsupported magnitude word, such as k or million")
    if _has_accounting_brackets(prefix, suffix, has_cents):
        raise ValueError("ambiguous sign: parentheses may denote a negative amount")
    marker = _SIGN_MARKER.search(prefix)
    # An upward triangle is a rise, except in Japanese accounts.
    if _TRAILING_MINUS.match(suffix) or (marker and (marker[0][0] not in "▲△" or _is_japanese(suffix, locale))):
        raise ValueError("ambiguous sign: a trailing dash, an arrow or a word may denote a negative number")
    return -1 if _has_leading_minus(prefix, has_cents, locale) else 1


def _is_japanese(suffix: str, locale: str | None) -> bool:
    return (locale or "").startswith("ja") or "円" in suffix


def _is_currency(word: str) -> bool:
    return _has_currency_sign(word) or word in load_shared_vocabulary().currencies


def _has_currency_sign(text: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in text)


def _has_magnitude_suffix(prefix: str, suffix: str, locale: str | None) -> bool:
    text = suffix.lstrip(" +")
    words = split_words(text)
    if not words or not text.startswith(words[0]) or _SQUARE_OR_CUBIC_METERS.match(suffix):
        return False
    shared, local = load_shared_vocabulary(), load_locale_vocabulary(locale)
    word, next_word = words[0], "".join(words[1:2])
    is_attached = not suffix.startswith(" ")
    # Numerals such as 百 and 万.
    if word[0].isnumeric() or word in local.suffixes or (is_attached and word in local.attached_suffixes):
        return True
    lower_word = word.lower()
    # "5 m" is a length, but "£5 m" and "5 m EUR" are millions.
    precedes_currency = _is_currency(next_word) and (len(next_word) > 1 or _has_currency_sign(next_word))
    if lower_word in shared.suffixes and (precedes_currency or is_amount(prefix, "")):
        return True
    if word in shared.currencies:
        return False
    # A particle may come first, as in the Romanian "20 de mii".
    if _is_magnitude_word(word, locale) or (len(word) == 2 < len(next_word) and _is_magnitude_word(next_word, locale)):
        return True
    # An unknown word between a number and its currency sign.
    if _has_currency_sign(next_word[:1]) and text[len(word) :].lstrip(". ").startswith(next_word):
        return not (_has_currency_sign(word) or word + next_word in shared.currencies)
    # A magnitude joined to a currency, as in M€, MSEK and tkr.
    local_suffixes = local.suffixes | local.attached_suffixes
    return any(
        (lower_word[:index] in shared.suffixes or word[:index] in local_suffixes)
        and (_has_currency_sign(word[index]) or (len(word) - index > 1 and _is_currency(word[index:])))
        for index in range(1, len(word))
    )


def _is_magnitude_word(word: str, locale: str | None) -> bool:
    vocabularies = (load_shared_vocabulary(), load_locale_vocabulary(locale))
    return not is_abbreviation(word) and any(has_magnitude_stem(word.lower(), words.suffixes) for words in vocabularies)


def _has_magnitude_prefix(prefix: str, locale: str | None) -> bool:
    words = split_words(prefix)
    if not words:
        return False
    local_prefixes = load_locale_vocabulary(locale).prefixes if locale else ()
    if any(word.endswith(magnitude) for magnitude in local_prefixes for word in words[-2:]):
        return True
    return len(words[-1]) > 2 and words[-1].lower() in load_shared_vocabulary().prefixes


def _has_accounting_brackets(prefix: str, suffix: str, has_cents: bool) -> bool:
    """Brackets around a count or a rating, as in "Reviews (12)", or around a surcharge such as +$5, are no sign."""
    outer_prefix, opening, inner_prefix = prefix.rpartition("(")
    inner_suffix, closing, outer_suffix = suffix.partition(")")
    if not (opening and closing) or ")" in inner_prefix or "+" in inner_prefix:
        return False
    leading_words, trailing_words = split_words(inner_prefix), split_words(inner_suffix)
    if inner_words := leading_words + trailing_words:
        # "(save $5)" and "($5 off)" are remarks.
        return _is_currency(inner_words[-1]) and all(len(word) < 3 or _is_currency(word) for word in leading_words)
    return has_cents or is_amount(outer_prefix, outer_suffix)


def _has_leading_minus(prefix: str, has_cents: bool, locale: str | None) -> bool:
    if not (match := _LEADING_MINUS.search(prefix)):
        return False
    before, words = prefix[: match.start()], split_words(match["currency"])
    is_currency = _is_currency(words[-1]) if words else not match["currency"].strip()
    if match["minus"] == "−" and is_currency:
        return True
    if match["gap"]:
        # After a label, a spaced dash is punctuation, as in "Tea - $5". Otherwise it is a bullet or a sign.
        is_ambiguous = is_currency and (not before.strip() or before.rstrip()[-1] in ":(=" or is_amount(before, ""))
    elif before[-1:].isalpha() or unicodedata.category(before[-1:] or " ")[0] == "M":
        # A hyphen joins a code to its number, as in SKU-12, but follows the currency in CHF-5.00.
        word = split_words(before)[-1]
        if words:
            return False
        if _has_currency_sign(word) or (has_cents and _is_currency(word)):
            return True
        is_local_currency = word in load_locale_vocabulary(locale).currencies
        is_ambiguous = has_cents or is_local_currency or (len(word) > 1 and _is_currency(word))
    elif match["minus"] == "-" and is_currency:
        return True
    else:
        is_ambiguous = is_currency or not before.strip()
    if is_ambiguous:
        raise ValueError("ambiguous sign: the dash before the number may be a minus sign")
    return False
