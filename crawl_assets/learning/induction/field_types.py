"""Infers a field's type from the value that the user typed, or from the values that a rule finds."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from crawl_assets.config.field_rules import FieldRule, FieldType
from crawl_assets.config.settings import Settings
from crawl_assets.extract.conversion import ConversionContext, compile_converter
from crawl_assets.learning.evaluation import Rule, compile_reader, normalize_text
from crawl_assets.learning.induction.rule_selection import SampleRecord
from crawl_assets.parse.page import Page

_LITERAL_PATTERNS: dict[FieldType, str] = {
    # A longer integer, or one with a leading zero, is an identifier such as an ISBN or a postcode.
    "number": r"-?(?:0|[1-9]\d{0,8})(?:\.\d+)?",
    "date": r"\d{4}-\d\d-\d\d",
    "datetime": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?",
    "url": r"(?:https?:/)?/\S+",
    "boolean": "true|false",
}
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|kr\.?|zł|Kč)"
_AMOUNT = re.compile(rf"{_CURRENCY} ?\d[\d., ]*|\d[\d., ]*{_CURRENCY}")
_BARE_NUMBER = re.compile(r"-?(?!0\d)\d[\d., ]*")
_LOCALES: dict[str, tuple[str, ...]] = {
    "number": ("en_US", "de_DE"),
    "date": ("en_US", "en_GB"),
    "datetime": ("en_US", "en_GB"),
}
_MIN_TYPED_SHARE = 0.8


def get_literal_type(text: str) -> FieldType:
    """Return the type of which `text` is the plain notation, such as `53.99` or `2026-05-31`."""
    return next((name for name, pattern in _LITERAL_PATTERNS.items() if re.fullmatch(pattern, text)), "text")


def is_amount(text: str) -> bool:
    return _AMOUNT.fullmatch(text) is not None


def guess_type(values: Sequence[Any]) -> FieldType:
    """Return the type that nearly all of the raw `values` have."""
    texts = [normalize_text(value) for value in values if value is not None]
    types = ["number" if is_amount(text) else get_literal_type(text) for text in texts] or ["text"]
    common_type: FieldType = max(types, key=types.count)
    return common_type if types.count(common_type) >= _MIN_TYPED_SHARE * len(types) else "text"


def compile_value_converter(rule: Rule | FieldRule, settings: Settings) -> Callable[[Any, Page], Any]:
    """Return a function that converts a raw value or list as a crawl does, and gives None if that fails."""
    field = FieldRule.model_validate(rule)
    convert = compile_converter(field, locale=settings.locale, timezone=settings.timezone)

    def convert_value(value: Any, page: Page) -> Any:
        context = ConversionContext(page.base_url, page.fetched_at)
        with suppress(ValueError, OverflowError):
            if field.many:
                return [convert(item, context) for item in value or ()] or None
            return None if value is None else convert(value, context)
        return None

    return convert_value


def iter_type_options(field_type: FieldType, page: Page) -> Iterator[Rule]:
    """Yield `type` alone, then with each `locale` that may be needed to read the values of `page`."""
    yield {"type": field_type}
    yield from ({"type": field_type, "locale": locale} for locale in _LOCALES.get(field_type, ()))
    root = page.tree.select_one("html[lang]") if field_type.startswith("date") and page.kind == "html" else None
    if root and not (language := (root.attr("lang") or "").replace("-", "_")).startswith("en"):
        with suppress(ValidationError):
            yield {"type": field_type, "locale": FieldRule.model_validate({"locale": language}).locale}


def refine_type(rule: Rule, records: Sequence[SampleRecord], settings: Settings, *, example: str | None) -> Rule:
    """Check the type of `rule` against its values in `records`, of which the first has the value `example`."""
    if "type" not in rule:
        return rule
    read = compile_reader(rule)
    values = [(value, record.page) for record in records if (value := read(record.page, record.scope)) is not None]
    texts = [normalize_text(item) for value, _ in values for item in (value if rule.get("many") else [value])]
    if rule["type"] == "number" and texts[:1] == [example] and not _are_numbers(texts):
        return {key: value for key, value in rule.items() if key not in ("type", "locale")}

    def convert_values(options: Rule) -> list[Any]:
        convert = compile_value_converter(rule | options, settings)
        return [convert(value, page) for value, page in values]

    converted = convert_values({})
    if None in converted and "locale" not in rule and not settings.locale:
        results = [(options, convert_values(options)) for options in iter_type_options(rule["type"], records[0].page)]
        # A locale must agree with every value that was unambiguous without it, and be the only one that does.
        consistent = [
            (options, result)
            for options, result in results
            if result.count(None) < converted.count(None)
            and all(old in (None, new) for old, new in zip(converted, result, strict=True))
        ]
        if len({repr(result) for _, result in consistent}) == 1:
            rule, converted = rule | consistent[0][0], consistent[0][1]
    if rule["type"] == "number" and "." not in (example or "") and _are_integers(texts, converted):
        return rule | {"type": "integer"}
    return rule


def _are_numbers(texts: list[str]) -> bool:
    has_leading_zero = any(re.match(r"0\d", text) for text in texts)
    # A code such as A12 would be converted to a wrong number, unlike a note such as "n/a".
    has_code = any(re.search(r"[^\W\d]-?\d", text) for text in texts)
    share = sum(bool(_BARE_NUMBER.fullmatch(text)) or is_amount(text) for text in texts) / len(texts)
    return share >= _MIN_TYPED_SHARE and not (has_leading_zero or has_code)


def _are_integers(texts: list[str], converted: list[Any]) -> bool:
    """Whether the values are counts. An amount or a rating may have a fraction on a page outside the sample."""
    numbers = [item for value in converted if value for item in (value if isinstance(value, list) else [value])]
    has_fraction = any(re.search(rf"{_CURRENCY}|\d[.,]\d\d?(?!\d)", text) for text in texts)
    return not has_fraction and all(number == int(number) for number in numbers)
