"""Parses localized numbers. Ambiguous text raises ValueError."""

import math
import re
from functools import cache

from crawl_assets.core.invisible_text import remove_invisible_characters
from crawl_assets.extract.number_context import get_sign, is_amount
from crawl_assets.parse.number_text import SUPERSCRIPT_DIGITS

_MACHINE_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
# A separator before exactly three digits may be a thousands or a decimal separator.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A leading separator belongs to the number in $.99, but to the currency in Rs.500 and S/.500.
_NUMBER = re.compile(r"(?:(?<![^\s$€£¥(+−:=<>~-])[.,٫])?\d+(?:[.,٫]\d+|[ ']\d{3}(?!\d))*")
_PUNCTUATION_TRANSLATION = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2009\u200a\u202f\u3000", " ")
    | dict.fromkeys("’ʼ´\u066c\u2e41", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\ufe63\uff0d", "-")
    | dict(zip("，．（）\u060c", ",.(),", strict=True))
)
_FRACTION = re.compile("[¼-¾⅐-⅞]")
_NATIVE_DIGIT = re.compile(r"[^\D0-9]")
_SUPERSCRIPT_CENTS = re.compile(
    rf"(?<![\d.,])(\d++(?:[.,]\d{{3}})*+)[.,]? ?(€?)([{SUPERSCRIPT_DIGITS}]{{2}})(?![{SUPERSCRIPT_DIGITS}])"
)
_EXPONENT = re.compile(f" ?[⁻⁺]?[{SUPERSCRIPT_DIGITS}]")
# These currencies use a comma as the thousands separator. EUR uses both conventions, and R$ a decimal comma.
_CURRENCY_CODES = "USD|GBP|AUD|CAD|NZD|SGD|HKD|MXN|INR|JPY|CNY|KRW"
_POINT_CURRENCY_BEFORE = re.compile(rf"(?:(?<!R)\$|[£¥￥₹₩₱฿₪₦]|\b(?:{_CURRENCY_CODES}|Rs\.?|RM)) ?[-−]?$")
_POINT_CURRENCY_AFTER = re.compile(rf" ?(?:(?:{_CURRENCY_CODES})\b|[円元원])")
# A dash instead of the cents, as in 1.299,- or 1,299.-
_NO_CENTS = re.compile(r"[.,][-—]")
_GROUPED_DIGITS = re.compile(r"\d+|[1-9]\d{0,2}([., '])(?:\d{3}\1)*\d{3}|[1-9]\d?,(?:\d\d,)+\d{3}")


def parse_number(text: str, locale: str | None, *, machine_format: bool = False) -> int | float:
    """Parse the only number in `text`, such as "1.299,50 €". With `machine_format`, a bare 1.234 is a decimal."""
    text = text.strip()
    if _MACHINE_NUMBER.fullmatch(text) and (machine_format or not _AMBIGUOUS.fullmatch(text)) and text.isascii():
        return _parse_literal(text)
    if not text.isascii():
        text = remove_invisible_characters(text).translate(_PUNCTUATION_TRANSLATION)
        text = join_superscript_cents(convert_digits_to_ascii(text))
    match = _NUMBER.search(text)
    if not match or _NUMBER.search(text, match.end()) or _FRACTION.search(text):
        raise ValueError("expected exactly one number")
    digits, prefix, suffix = match[0], text[: match.start()], text[match.end() :]
    if _EXPONENT.match(suffix):
        raise ValueError("ambiguous superscript: an exponent, a footnote or cents")
    return get_sign(prefix, digits, suffix, locale) * _parse_digits(prefix, digits, suffix, locale)


def convert_digits_to_ascii(text: str) -> str:
    return _NATIVE_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def is_machine_decimal(text: str) -> bool:
    """Return whether `text` is a bare number such as 52.520, which a program would write as a decimal."""
    return "." in text and _AMBIGUOUS.fullmatch(text.strip()) is not None


def join_superscript_cents(text: str) -> str:
    """Rewrite $19⁹⁹ as $19.99. Without a currency the superscript may be an exponent or a footnote, and stays."""

    def join_parts(match: re.Match[str]) -> str:
        if not is_amount(text[: match.start()].rstrip("0123456789 "), match[2] + text[match.end() :]):
            return match[0]
        cents = "".join(str(SUPERSCRIPT_DIGITS.index(digit)) for digit in match[3])
        return f"{match[1]}{',' if '.' in match[1] else '.'}{cents}{match[2]}"

    return _SUPERSCRIPT_CENTS.sub(join_parts, text, count=1)


def _parse_digits(prefix: str, digits: str, suffix: str, locale: str | None) -> int | float:
    # The Arabic decimal separator never groups thousands.
    separators = ("٫",) if "٫" in digits else (_get_decimal_separator(locale),) if locale else (".", ",")
    literals = [_normalize_digits(digits, separator) for separator in separators]
    if not any(literals) and "," not in digits:
        literals = [_normalize_digits(digits, ".")]
    candidates = {_parse_literal(literal) for literal in literals if literal}
    if len(candidates) > 1 and _is_integer_price(prefix, digits, suffix):
        candidates = {max(candidates)}
    if len(candidates) != 1:
        raise ValueError("ambiguous number; set `locale`, such as de_DE or en_US" if candidates else "not a number")
    return candidates.pop()


def _is_integer_price(prefix: str, digits: str, suffix: str) -> bool:
    """Return whether the only separator in `digits` groups thousands. $3.459 is ambiguous: fuel, or Chilean pesos."""
    if _NO_CENTS.match(suffix):
        return suffix[0] not in digits
    return "," in digits and bool(_POINT_CURRENCY_BEFORE.search(prefix) or _POINT_CURRENCY_AFTER.match(suffix))


def _normalize_digits(digits: str, decimal_separator: str) -> str | None:
    """Return 1299.50 for 1.299,50 and a comma, or None if `digits` is invalid with `decimal_separator`."""
    integer_part, separator, fraction = digits.partition(decimal_separator)
    if (separator and not fraction.isdecimal()) or not _GROUPED_DIGITS.fullmatch(integer_part or "0"):
        return None
    return re.sub(r"\D", "", integer_part) + (f".{fraction}" if separator else "")


def _parse_literal(literal: str) -> int | float:
    value = int(literal) if literal.lstrip("+-").isdecimal() and len(literal) < 100 else float(literal)
    if not math.isfinite(value):
        raise ValueError("number out of range")
    return value


@cache
def _get_decimal_separator(locale: str) -> str:
    from babel.numbers import get_decimal_symbol

    return get_decimal_symbol(locale)
