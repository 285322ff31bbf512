"""Converts raw values to typed, JSON-serializable values. Converters raise ValueError on invalid input."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import ada_url
import turbohtml

from crawl_assets.config.field_rules import FieldRule
from crawl_assets.config.settings import Settings
from crawl_assets.extract.dates import DateParser
from crawl_assets.extract.numbers import is_machine_decimal, parse_number
from crawl_assets.extract.records import to_text
from crawl_assets.parse.images import get_source_url
from crawl_assets.parse.lenient_json import parse_lenient_json

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


class ConversionContext(NamedTuple):
    """The base for resolving relative URLs and relative dates."""

    base_url: str
    fetched_at: datetime


Converter = Callable[[Any, ConversionContext], Any]


def compile_converter(field: FieldRule, *, locale: str | None, timezone: str) -> Converter:
    """Return a converter for a single non-empty value of `field`."""
    locale = field.locale or locale
    if field.type in ("date", "datetime"):
        date_parser = DateParser(locale=locale, timezone=timezone, pattern=field.format)
        parse = date_parser.parse_date if field.type == "date" else date_parser.parse_datetime
        return lambda value, context: parse(value, context.fetched_at)
    if field.type in ("integer", "number"):
        return _compile_number_converter(field, locale)
    if field.type == "json":
        is_text = bool(field.regex or field.template or field.source_key) and not field.yields_json
        return lambda value, context: parse_lenient_json(value) if is_text and isinstance(value, str) else value
    return {
        "text": _convert_text,
        "html": _convert_text,
        "markdown": _convert_markdown,
        "boolean": _convert_boolean,
        "url": _convert_url,
    }[field.type]


def build_date_parsers(settings: Settings, table_name: str) -> dict[str, DateParser]:
    """Return a parser for each date field of the table that can hold a relative date, by field name."""
    fields = settings.records[table_name].fields if table_name in settings.records else {}
    return {
        name: DateParser(locale=field.locale or settings.locale, timezone=settings.timezone, pattern=None)
        for name, field in fields.items()
        if field.type in ("date", "datetime") and not field.format
    }


def _convert_text(value: Any, context: ConversionContext) -> str:
    if isinstance(value, dict | list):
        raise ValueError("expected a scalar, got a JSON object or list")
    return to_text(value)


def _compile_number_converter(field: FieldRule, locale: str | None) -> Converter:
    # schema.org and OpenGraph prescribe a decimal point, whatever the page's language.
    machine_format = bool(field.structured) and not field.locale
    # JSON strings and attributes hold both display text and machine numbers, so the site's locale is no evidence.
    may_be_machine_format = bool(field.json_ or field.attr) and not (field.locale or machine_format)
    is_integer = field.type == "integer"
    cast = _convert_integer if is_integer else float

    def convert_number(value: Any, context: ConversionContext) -> int | float:
        if type(value) is int or type(value) is float:
            return cast(value)
        if type(value) is not str:
            raise ValueError("not a number")
        number = parse_number(value, locale, machine_format=machine_format)
        if may_be_machine_format and is_machine_decimal(value):
            decimal = float(value)
            if decimal != number and (decimal.is_integer() or not is_integer):
                raise ValueError("ambiguous number in JSON or an attribute; set `locale` on the field")
        return cast(number)

    return convert_number


def _convert_integer(number: int | float) -> int:
    # Floats lose integer precision from 2**53.
    if number != int(number) or not abs(number) < (2**63 if isinstance(number, int) else 2**53):
        raise ValueError("not a 64-bit integer")
    return int(number)


def _convert_boolean(value: Any, context: ConversionContext) -> bool:
    token = to_text(value).strip().lower().rpartition("schema.org/")[2]
    if token not in _BOOLEANS:
        raise ValueError("not a boolean")
    return _BOOLEANS[token]


def _convert_url(value: Any, context: ConversionContext) -> str:
    if not isinstance(value, str):
        raise ValueError("not a URL")
    return ada_url.join_url(context.base_url, value)


def _convert_markdown(value: Any, context: ConversionContext) -> str | None:
    def resolve_url(reference: str) -> str | None:
        try:
            return ada_url.join_url(context.base_url, reference)
        except ValueError:
            return None

    fragment = turbohtml.parse_fragment(_convert_text(value, context))
    for image in fragment.select("img"):
        if source_url := get_source_url(image):
            image.attrs["src"] = source_url
    fragment.rewrite_links(resolve_url)
    return fragment.to_markdown().strip() or None
