"""What a site's rules give for a saved page, and how that differs from the expected output."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import orjson

from crawl_assets.config.site import Site
from crawl_assets.processing.parse_results import ParseInput
from crawl_assets.tools.preview.result import PreviewResult, build_preview
from crawl_assets.tools.preview.target import PreviewTarget
from crawl_assets.tools.site_tests.saved_pages import SavedPage, redact_json

_MAX_VALUE_CHARACTERS = 120
_CONTEXT_CHARACTERS = 30


def preview_saved_page(site: Site, page: SavedPage) -> PreviewResult:
    """The page is read at the time of its fetch, so that a date such as "yesterday" keeps its value."""
    seed_metadata = (seed.metadata for seed in site.seeds if seed.request == page.request)
    carried = orjson.dumps(next(seed_metadata, page.carried) if page.depth == 0 else page.carried).decode()
    body = ParseInput(0, page.request, "page", page.headers, page.body, page.fetched_at.timestamp(), carried)
    return build_preview(site, PreviewTarget(page.request, depth=page.depth, carried=carried), body, None)


def build_output(site: Site, preview: PreviewResult) -> dict[str, Any]:
    """Return the value of `expected` in the page's file. An empty section is left out."""
    tables = {name: table for name, table in preview.tables.items() if table.records}
    links = sorted((link for link in preview.links if link.is_followed), key=lambda link: link.request)
    sections = {
        "records": {
            name: {record.key: record.values for record in table.records if not record.drop_reason}
            for name, table in tables.items()
        },
        "dropped": {
            name: drop_count
            for name, table in tables.items()
            if (drop_count := sum(bool(record.drop_reason) for record in table.records))
        },
        "types": {name: table.columns for name, table in tables.items()},
        "links": {link.request: link.verdict for link in links},
        "carry": {link.request: link.carry for link in links if link.carry},
    }
    output: dict[str, Any] = redact_json({name: section for name, section in sections.items() if section}, site.secrets)
    return output


def list_differences(expected: dict[str, Any], actual: dict[str, Any]) -> list[str]:
    """Return one line per field, record or link that differs. The order of records and links does not count."""
    return list(_iter_differences((), expected, actual))


def _iter_differences(path: tuple[str, ...], expected: Any, actual: Any) -> Iterator[str]:
    if not (isinstance(expected, dict) and isinstance(actual, dict)):
        # Compared as JSON, in which true differs from 1.
        if (expected_text := _format_json(expected)) != (actual_text := _format_json(actual)):
            pairs = enumerate(zip_longest(expected_text, actual_text))
            offset = next(index for index, (left, right) in pairs if left != right)
            expected_text, actual_text = _shorten(expected_text, offset), _shorten(actual_text, offset)
            yield f"{_format_key_path(path)}: expected {expected_text}, got {actual_text}"
        return
    for key in expected | actual:
        key_path = (*path, key)
        # An absent section or table is an empty one, so that its entries are listed.
        if (key in expected and key in actual) or not path or path == ("records",):
            yield from _iter_differences(key_path, expected.get(key, {}), actual.get(key, {}))
        elif key in expected:
            yield f"{_format_key_path(key_path)}: missing, expected {_shorten(_format_json(expected[key]))}"
        else:
            yield f"{_format_key_path(key_path)}: unexpected, got {_shorten(_format_json(actual[key]))}"


def _format_key_path(path: tuple[str, ...]) -> str:
    match path:
        case ("records", table, key, *field_path):
            return ".".join([f"{table}[{key}]", *field_path])
        case ("types", *column_path):
            return f"types of {'.'.join(column_path)}"
        case ("dropped", table):
            return f"dropped records of {table}"
        case ("links", request):
            return f"link {request}"
        case _:
            return " ".join(path)


def _format_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def _shorten(text: str, offset: int = 0) -> str:
    """Return an excerpt of `text` that includes the character at `offset`."""
    start = max(offset - _CONTEXT_CHARACTERS, 0) if len(text) > _MAX_VALUE_CHARACTERS else 0
    end = start + _MAX_VALUE_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")
