"""Writes the `follow` rule for the next page of a JSON list: a URL, a cursor or a counter."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from crawl_assets.core.request import Request
from crawl_assets.learning.evaluation import Rule
from crawl_assets.learning.induction.next_page import (
    OFFSET_PARAMETER,
    PAGE_PARAMETER,
    list_followed_requests,
    mark_pagination,
)
from crawl_assets.learning.json_candidates import iter_json_leaves
from crawl_assets.parse.page import Page

_NEXT_PATH = re.compile(r"(?i)next|end_?cursor|(?:^|\.)(?:after|cursor|continuation\w*)$")
_MORE_PATH = re.compile(r"(?i)has_?(?:next|more)")
_CURSOR_PARAMETER = re.compile(r"(?i)cursor|after$|(?:page|next|continuation)_?token")


def learn_json_next_rule(page: Page, item_count: int) -> Rule | None:
    """`item_count` is the number of records on `page`, which is the step of an offset."""
    rules = map(mark_pagination, _iter_rules(page, item_count))
    return next((rule for rule in rules if list_followed_requests(rule, page)), None)


def _iter_rules(page: Page, item_count: int) -> Iterator[Rule]:
    yield {"header": "link", "regex": '<([^>]+)>; *rel="?next'}
    leaves = {path: value for path, value, _ in iter_json_leaves(page.json) if "[" not in path}
    parameters = _list_parameters(page.request)
    conditions = [path for path, value in leaves.items() if value is True and _MORE_PATH.search(path)]
    condition = {"while": conditions[0]} if conditions else {}
    for path, value in leaves.items():
        if isinstance(value, str) and _NEXT_PATH.search(path):
            if re.match(r"https?://|[/?]", value):
                yield {"json": path}
            elif not value.isdecimal():
                yield {"json": path, "set": _get_cursor_parameter(path, parameters), **condition}
    # A response often echoes the page number that its request omitted.
    echoed = {path.rpartition(".")[2]: value for path, value in leaves.items()}
    for name, value in [*parameters.items(), *((name, echoed.get(name)) for name in ("page", "offset", "skip"))]:
        if str(value).isdecimal():
            if PAGE_PARAMETER.fullmatch(name):
                yield {"count": name, **({"first": 0} if str(value) == "0" else {}), **condition}
            elif OFFSET_PARAMETER.fullmatch(name):
                yield {"count": name, **({"step": item_count} if item_count > 1 else {"first": 0}), **condition}


def _list_parameters(request: Request) -> dict[str, Any]:
    """Return the query parameters, form fields and dotted paths of the JSON body."""
    body = {path: value for path, value, _ in iter_json_leaves(request.json) if re.fullmatch(r"[\w.]+", path)}
    return dict(parse_qsl(urlsplit(request.url).query, keep_blank_values=True)) | dict(request.form or {}) | body


def _get_cursor_parameter(path: str, parameters: dict[str, Any]) -> str:
    """Return the request's cursor parameter, else its conventional name: `next_cursor` is sent as `cursor`."""
    if known_name := next(filter(_CURSOR_PARAMETER.search, parameters), None):
        return known_name
    name = re.sub(r"(?i)^next[_-]?", "", path.rpartition(".")[2].strip('"')) or "cursor"
    if name.lower().startswith("end"):
        return "variables.after" if "query" in parameters else "after"
    return name[0].lower() + name[1:]
