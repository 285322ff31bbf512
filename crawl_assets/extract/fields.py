"""Compiles a `fields` or `carry` block into an extractor of raw values."""

from collections.abc import Callable
from typing import Any

from turbohtml import Node

from crawl_assets.config.expressions import add_scope_prefix
from crawl_assets.config.field_rules import FieldRule
from crawl_assets.config.rules import PageRule
from crawl_assets.extract.elements import get_datetime_text, get_link, get_markup, get_number_text, get_text
from crawl_assets.extract.json_paths import compile_path
from crawl_assets.extract.records import is_empty
from crawl_assets.extract.sources import MatchFinder, compile_source, flatten_values
from crawl_assets.extract.templates import render_template
from crawl_assets.parse.page import Page

_FieldReader = Callable[[Page, Any], Any]
_RENDERERS: dict[str, Callable[[Page, Node], str | None]] = {
    "html": get_markup,
    "markdown": get_markup,
    "url": get_link,
    "integer": get_number_text,
    "number": get_number_text,
    "date": get_datetime_text,
    "datetime": get_datetime_text,
    "json": lambda page, node: node.text,
}


class FieldExtractor:
    def __init__(self, rule: PageRule, fields: dict[str, FieldRule], *, with_parents: bool = False) -> None:
        with_parents = with_parents or any(field.from_ == "parent" for field in fields.values())
        self.match_finder = MatchFinder(rule, with_parents=with_parents)
        in_json = bool(rule.each) and rule.each[-1].yields_json
        readers = [
            (name, field.from_, _compile_field(field, in_json, bool(rule.each))) for name, field in fields.items()
        ]
        self._names = list(fields)
        self._page_readers = [(name, read) for name, scope, read in readers if scope in ("page", "url")]
        self._parent_readers = [(name, read) for name, scope, read in readers if scope == "parent"]
        self._match_readers = [(name, read) for name, scope, read in readers if scope is None]
        self._templates = [(name, field) for name, field in fields.items() if field.template]

    def extract_rows(self, page: Page, matches: list[tuple[Any, Any]]) -> list[dict[str, Any]]:
        """Return one dict of raw values per match, in field order."""
        page_values: dict[str, Any] = dict.fromkeys(self._names)
        for name, read in self._page_readers if matches else ():
            page_values[name] = read(page, page)
        rows = []
        for item, parent in matches:
            values = page_values.copy()
            for name, read in self._match_readers:
                values[name] = read(page, item)
            for name, read in self._parent_readers:
                values[name] = read(page, parent)
            for name, field in self._templates:
                values[name] = _render_field_template(field, values[name], {**values, "url": page.url})
            rows.append(values)
        return rows


def _render_field_template(field: FieldRule, source_value: Any, values: dict[str, Any]) -> Any:
    def render_value(value: Any) -> str | None:
        variables = values if field.is_blank and "value" in values else {**values, "value": value}
        return render_template(field.template or "", variables.get, is_url=field.type == "url")

    if field.many:
        return flatten_values([render_value(value) for value in source_value or ([None] if field.is_blank else [])])
    return None if source_value is None and not field.is_blank else render_value(source_value)


def _compile_field(field: FieldRule, in_json: bool, in_each: bool) -> _FieldReader:
    if field.is_blank and not in_each:
        return lambda page, item: None
    find = compile_source(
        field, as_html=field.type in ("html", "markdown"), as_number=field.type in ("integer", "number")
    )
    render = get_text if field.template else _RENDERERS.get(field.type, get_text)
    keeps_lists = field.type == "json" and not field.many
    # Strip text from markup, but preserve JSON strings.
    strips_whitespace = not (field.yields_json or (field.is_blank and in_json))

    def normalize_results(page: Page, results: list[Any]) -> list[Any]:
        results = [render(page, item) if isinstance(item, Node) else item for item in results]
        if keeps_lists:
            return results
        return [
            item.strip() if strips_whitespace and type(item) is str else item
            for item in flatten_values(results)
            if not is_empty(item)
        ]

    def read_first(page: Page, item: Any) -> Any:
        for result in find(page, item):
            # Use the first element even if it is empty: a later one may belong to another record.
            if (values := normalize_results(page, [result])) or isinstance(result, Node):
                return values[0] if values else None
        return None

    if field.many:
        return lambda page, item: normalize_results(page, find(page, item))
    # Fast paths for the two most common field shapes; `read_first` takes twice as long.
    if field.css and field.css.strip() != ":scope" and not (field.attr or field.regex or field.json_ or in_json):
        return _compile_css_reader(add_scope_prefix(field.css), render, read_first)
    if field.body_format == "json" and in_json and field.from_ is None and not keeps_lists:
        return _compile_json_reader(compile_path(field.json_ or ""))
    return read_first


def _compile_css_reader(
    selector: str, render: Callable[[Page, Node], str | None], fallback: _FieldReader
) -> _FieldReader:
    def read_field(page: Page, item: Any) -> Any:
        scope = page.tree if item is page else item
        if not isinstance(scope, Node):
            return fallback(page, item)
        element = scope.select_one(selector)
        return None if element is None else (render(page, element) or "").strip() or None

    return read_field


def _compile_json_reader(search: Callable[[Any], Any]) -> _FieldReader:
    def read_field(page: Page, item: Any) -> Any:
        value = search(item)
        return next((element for element in value if not is_empty(element)), None) if type(value) is list else value

    return read_field
