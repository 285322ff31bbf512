"""Extraction of structured data: JSON-LD, microdata and OpenGraph."""

import html.entities
import re
from typing import TYPE_CHECKING, Any

import orjson

from crawl_assets.parse.lenient_json import parse_lenient_json
from crawl_assets.parse.microdata import MicrodataParser

if TYPE_CHECKING:
    from crawl_assets.parse.page import Page

# OpenGraph specifies the `property` attribute, but many sites use `name` for these prefixes.
_OPENGRAPH_PREFIXES = ("og:", "article:", "product:", "twitter:")
# Without its semicolon, a reference can be a URL's parameter, as in ?a=1&copy=2.
_CHARACTER_REFERENCE = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,31});")
_HTML_TAG = re.compile(r"</\w+>|<br\b")


def extract_structured_data(page: Page) -> tuple[dict[str, Any], int]:
    """Return the structured data of `page`, and the number of invalid JSON-LD blocks.

    `json-ld` and `microdata` are lists of items, both in JSON-LD's shape. `opengraph` maps each name to its values.
    A syntax that the page does not use is omitted.
    """
    if page.kind != "html":
        return {}, 0
    json_ld: list[Any] = []
    opengraph: dict[str, list[str]] = {}
    invalid_block_count = 0
    for element in page.metadata_elements["meta"]:
        name = (element.attr("property") or "").replace("http://ogp.me/ns#", "og:")
        if ":" not in name and not (name := element.attr("name") or "").startswith(_OPENGRAPH_PREFIXES):
            continue
        if (content := element.attr("content")) is not None:
            opengraph.setdefault(name, []).append(content)
    for element in page.metadata_elements["script"]:
        if "ld+json" in (element.attr("type") or "").lower() and element.text.strip():
            try:
                json_ld += _parse_json_ld(element.text)
            except ValueError, orjson.JSONEncodeError:
                invalid_block_count += 1
    has_items = page.tree.select_one("[itemscope]") is not None
    microdata = MicrodataParser(page.tree, page.base_url).parse_items() if has_items else []
    by_syntax = {"json-ld": json_ld, "microdata": microdata, "opengraph": opengraph}
    return {syntax: data for syntax, data in by_syntax.items() if data}, invalid_block_count


def _parse_json_ld(text: str) -> list[Any]:
    block = parse_lenient_json(text)
    items = [item for item in (block if isinstance(block, list) else [block]) if item and isinstance(item, dict)]
    # orjson parses deeper nesting than it serializes, so check that the result can be stored.
    serialized = orjson.dumps({"json-ld": items})
    return _decode_references(items) if b"&" in serialized else items


def _decode_references(value: Any) -> Any:
    """Decode the character references that templates leave in JSON-LD. A string of HTML needs its own."""
    if isinstance(value, dict):
        return {name: _decode_references(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_decode_references(item) for item in value]
    if isinstance(value, str) and "&" in value and not _HTML_TAG.search(value):
        return _CHARACTER_REFERENCE.sub(_decode_reference, value)
    return value


def _decode_reference(match: re.Match[str]) -> str:
    reference = match[0]
    return html.unescape(reference) if reference[1] == "#" else html.entities.html5.get(reference[1:], reference)
