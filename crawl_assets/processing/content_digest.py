"""Digests of what a page means. Invisible characters, JSON key order and the age in a relative date do not count."""

import json
from contextlib import suppress
from typing import Any

import orjson
import xxhash

from crawl_assets.config.settings import Settings
from crawl_assets.core.invisible_text import remove_invisible_characters, remove_invisible_from_json
from crawl_assets.extract.conversion import build_date_parsers
from crawl_assets.extract.dates import DateParser
from crawl_assets.extract.records import RawRecord

_RELATIVE_DATE_PLACEHOLDER = "relative date"


class RecordDigester:
    def __init__(self, settings: Settings) -> None:
        self._date_parsers = {table: build_date_parsers(settings, table) for table in settings.records}

    def compute_digest(self, records: list[RawRecord]) -> str:
        rows = [
            _mask_relative_dates(values, parsers) if (parsers := self._date_parsers.get(table)) else values
            for table, values, _ in records
        ]
        return xxhash.xxh3_64_hexdigest(orjson.dumps(remove_invisible_from_json(rows), option=orjson.OPT_SORT_KEYS))


def _mask_relative_dates(values: dict[str, Any], parsers: dict[str, DateParser]) -> dict[str, Any]:
    masked_values = values.copy()
    for name, parser in parsers.items():
        if type(value := values.get(name)) is list:
            masked_values[name] = [_RELATIVE_DATE_PLACEHOLDER if parser.is_relative(item) else item for item in value]
        elif parser.is_relative(value):
            masked_values[name] = _RELATIVE_DATE_PLACEHOLDER
    return masked_values


def compute_text_digest(title: str | None, text: str | None) -> str:
    return xxhash.xxh3_64_hexdigest(f"{normalize_text(title)}\n{normalize_text(text)}".encode(errors="replace"))


def normalize_text(text: str | None) -> str:
    """Return the form in which page texts are compared. JSON gets sorted keys and one value on each line."""
    text = text or ""
    if text[:256].lstrip().startswith(("{", "[")):
        # Unlike orjson, `json` keeps every digit of an integer above 64 bits.
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text), ensure_ascii=False, indent=0, sort_keys=True)
            text = text.encode(errors="replace").decode()  # JSON can escape a lone surrogate.
    return remove_invisible_characters(text).replace("\u00a0", " ")
