"""Lists the values of a page's structured data and JSON, each with the rule that reads it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from turbohtml import Node

from crawl_assets.extract.json_paths import iter_objects
from crawl_assets.extract.sources import can_read_page
from crawl_assets.learning.evaluation import Candidate, Rule, Scope
from crawl_assets.learning.selectors import is_stable_name, list_simple_selectors
from crawl_assets.parse.lenient_json import parse_lenient_json
from crawl_assets.parse.page import Page

_ASSIGNMENT = re.compile(r"([A-Za-z_$][\w$]{2,})\s*=\s*(?=\{\s*[\"'\w]|\[\s*\{)")
_STRUCTURED_NAME = re.compile(r"[\w@-]+")
_MAX_ASSIGNMENTS = 10
_MAX_DEPTH = 12
_MAX_LIST_INDEX = 50
_INDEX_COST = 3.0


def is_json_page(page: Page) -> bool:
    return can_read_page(page, "json", explicit_match=False)


def join_path(path: str, key: str) -> str:
    """Append `key` to the JMESPath expression `path`."""
    name = key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else orjson.dumps(key).decode()
    return f"{path}.{name}" if path else name


def iter_json_documents(page: Page) -> Iterator[tuple[Rule, Any]]:
    """Yield the page's JSON body, or the JSON in each of its scripts, with the source that `json` is added to."""
    if is_json_page(page):
        yield {}, page.json
        return
    for script in page.metadata_elements["script"]:
        media_type = (script.attr("type") or "").lower()
        if "json" not in media_type:
            for assignment in list(_ASSIGNMENT.finditer(text := script.text))[:_MAX_ASSIGNMENTS]:
                with suppress(ValueError):
                    pattern = rf"{re.escape(assignment[1])}\s*=\s*(.*)"
                    yield {"css": "script", "regex": pattern}, parse_lenient_json(text[assignment.end() :])
        elif "ld+json" not in media_type:
            selector = next((item.css for item in list_simple_selectors(script) if item.css != "script"), "script")
            with suppress(ValueError):
                yield {"css": selector}, parse_lenient_json(script.text)


def iter_json_leaves(data: Any, path: str = "", cost: float = 0, depth: int = 0) -> Iterator[tuple[str, Any, float]]:
    """Yield (JMESPath expression, value, cost) for each scalar and each list of scalars in `data`."""
    if depth > _MAX_DEPTH or data is None:
        return
    if isinstance(data, dict):
        for key, value in data.items():
            key_cost = 0.1 if is_stable_name(key.lstrip("@$")) else _INDEX_COST
            yield from iter_json_leaves(value, join_path(path, key), cost + key_cost, depth + 1)
    elif isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        for index, item in enumerate(data[:_MAX_LIST_INDEX]):
            step, step_cost = _get_list_step(item, index)
            yield from iter_json_leaves(item, path + step, cost + step_cost, depth + 1)
    else:
        yield path or "@", data, cost


def _get_list_step(item: Any, index: int) -> tuple[str, float]:
    """Select an item of a list of name-value pairs by its name, and any other item by `index`."""
    if isinstance(item, dict) and item.keys() & {"value", "values"}:
        for key in ("name", "key", "label", "type"):
            if isinstance(name := item.get(key), str) and re.fullmatch(r"[\w -]+", name):
                return f"[?{key}=='{name}'] | [0]", 0.5
    return f"[{index}]", _INDEX_COST if index else 0.5


def iter_structured_values(page: Page) -> Iterator[tuple[str, Any, float]]:
    """Yield (`structured` path, scalar, cost) for the page's JSON-LD, microdata and OpenGraph."""
    data = page.structured
    for item, parent in iter_objects([*data.get("json-ld", ()), *data.get("microdata", ())]):
        types = item.get("@type")
        name = re.split("[/#:]", str(types[0] if isinstance(types, list) and types else types or ""))[-1]
        if re.fullmatch(r"[A-Z]\w*", name):
            is_nested = parent is not None and "@type" in parent
            yield from _iter_properties(item, name, 1.2 if is_nested else 0.6, 0)
    for name, values in data.get("opengraph", {}).items():
        if re.fullmatch(r"\w+(:[\w.-]+)+", name):
            yield from ((name, value, 1.5) for value in values)


def _iter_properties(value: Any, path: str, cost: float, depth: int) -> Iterator[tuple[str, Any, float]]:
    if isinstance(value, list):
        for item in value[:_MAX_LIST_INDEX]:
            yield from _iter_properties(item, path, cost, depth)
    elif not isinstance(value, dict):
        yield path, value, cost
    elif "@value" in value:
        yield path, value["@value"], cost
    elif depth < 4:
        for key, child in value.items():
            if _STRUCTURED_NAME.fullmatch(key) and not key.startswith("@"):
                yield from _iter_properties(child, f"{path}.{key}", cost + 0.05, depth + 1)


def iter_data_values(page: Page, scope: Scope = None) -> Iterator[tuple[Candidate, Any]]:
    """Yield each scalar in the structured data and JSON of `scope`, with a rule whose matches include it."""
    if isinstance(scope, Node):
        return
    if scope is None:
        for path, value, cost in iter_structured_values(page):
            yield Candidate({"structured": path}, cost, "structured"), value
    for source, document in iter_json_documents(page) if scope is None else [({}, scope)]:
        for path, value, cost in iter_json_leaves(document):
            candidate = Candidate({**source, "json": path}, 0.8 + 0.7 * len(source) + cost, "json")
            yield from ((candidate, item) for item in (value if isinstance(value, list) else [value]))
