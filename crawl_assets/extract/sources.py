"""Compiles a source into a function that finds values in a page or an `each` match."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import turbohtml
from turbohtml import Element, Node

from crawl_assets.config.field_rules import BodyFormat, FieldRule, ValueSource
from crawl_assets.config.patterns import compile_match_finder
from crawl_assets.config.rules import PageRule
from crawl_assets.extract.article import extract_article
from crawl_assets.extract.csv_tables import CsvReader
from crawl_assets.extract.elements import compile_css, compile_xpath, get_number_text, get_text
from crawl_assets.extract.empty_results import MISSING_LIST_ERROR, is_empty_result
from crawl_assets.extract.html_tables import HtmlTableReader
from crawl_assets.extract.json_paths import compile_path, iter_objects
from crawl_assets.extract.records import to_text
from crawl_assets.extract.structured_paths import StructuredQuery
from crawl_assets.extract.table_rows import TableRow
from crawl_assets.parse.lenient_json import is_json_prefix, parse_lenient_json
from crawl_assets.parse.page import BadBody, Page, is_csv

Finder = Callable[[Page, Any], list[Any]]
"""Takes the page and a search scope (the page, an element or a JSON value). Returns elements or JSON values."""


def compile_source(source: ValueSource, *, as_html: bool = False, as_number: bool = False) -> Finder:
    find = _compile_selector(source, as_html)
    if source.attr:
        find = _chain_finders(find, _compile_attribute(source.attr))
    if source.regex:
        find = _chain_finders(find, _compile_regex(source.regex, as_html, as_number))
    if source.json_:
        parses_strings = bool(source.attr or source.regex or source.source_key not in (None, "structured", "value"))
        find = _chain_finders(find, _compile_json(source.json_, parses_strings))
    return find


def _chain_finders(first: Finder, second: Finder) -> Finder:
    return lambda page, item: [result for intermediate in first(page, item) for result in second(page, intermediate)]


def _wrap_optional(value: Any) -> list[Any]:
    return [] if value is None else [value]


def flatten_values(values: list[Any]) -> list[Any]:
    """Flatten one level of lists and drop None."""
    return [item for value in values for item in (value if type(value) is list else [value]) if item is not None]


def _compile_selector(source: ValueSource, as_html: bool) -> Finder:
    if source.css or source.xpath:
        search = compile_css(source.css) if source.css else compile_xpath(source.xpath or "")
        return lambda page, item: [] if (node := get_node(page, item)) is None else search(page, node)
    if column := source.column:
        return lambda page, row: _wrap_optional(row.cells.get(column))
    if source.structured:
        return _build_structured_query(source, source.structured).find_values
    if part := source.article:
        return lambda page, item: _wrap_optional(extract_article(page, part, as_html=as_html))
    if name := source.carried:
        return lambda page, item: _wrap_optional(page.carried.get(name))
    if header := source.header:
        return lambda page, item: _wrap_optional(page.headers.get(header.lower()))
    if source.value is not None:
        return lambda page, item: [source.value]
    if source.from_ == "url":
        return lambda page, item: [page.url]
    return lambda page, item: _wrap_optional(item.element if isinstance(item, TableRow) else item)


def _build_structured_query(source: ValueSource, path: str) -> StructuredQuery:
    if not isinstance(source, FieldRule):
        return StructuredQuery(path, "all")
    # A `json` step after a bare type can be a filter that picks one of its items.
    if source.many or (source.json_ and "." not in path):
        return StructuredQuery(path, "primary")
    return StructuredQuery(path, "main", keeps_lists=source.type == "json" and not (source.json_ or source.regex))


def _compile_row_finder(source: ValueSource, rule: PageRule) -> Finder:
    column_names = rule.column_names

    def find_table_rows(page: Page, item: Any) -> list[Any]:
        node = get_node(page, item)
        return [] if node is None else HtmlTableReader(node, source.table or "", column_names).read_rows()

    def find_csv_rows(page: Page, item: Any) -> list[Any]:
        reader = CsvReader(get_source_text(item), column_names)
        # Without `match`, the rule also sees text files that are not CSV.
        is_required = rule.has_match_pattern or is_csv(page.url, page.headers.get("content-type", ""))
        return reader.read_rows() if is_required or reader.header.column_indexes else []

    return find_table_rows if source.table else find_csv_rows


def get_source_text(item: object) -> str:
    """Return the text of a page, an element or a JSON value, with its line breaks."""
    return item.text if isinstance(item, Page | Node) else to_text(item)


def get_node(page: Page, item: object) -> Node | None:
    if item is page:
        return page.tree
    if isinstance(item, TableRow):
        return item.element
    if isinstance(item, str):
        # "Load more" endpoints send HTML inside JSON. A <template> context also accepts bare table rows.
        return turbohtml.parse_fragment(item, "template")
    return item if isinstance(item, Node) else None


def _compile_attribute(name: str) -> Finder:
    return lambda page, item: _wrap_optional(item.attr(name)) if isinstance(item, Element) else []


def _compile_regex(pattern: str, as_html: bool, as_number: bool) -> Finder:
    list_matches = compile_match_finder(pattern, re.DOTALL)
    render = get_number_text if as_number else get_text

    def search(page: Page, item: Any) -> list[Any]:
        if item is page:
            texts = [page.text]
        elif isinstance(item, Node):
            texts = [item.html if as_html else render(page, item)]
        else:
            texts = [to_text(value) for value in flatten_values([item])]
        return [
            next((group for group in match.groups() if group is not None), None if match.re.groups else match[0])
            for text in texts
            for match in list_matches(text)
        ]

    return lambda page, item: flatten_values(search(page, item))


def _compile_json(path: str, parses_strings: bool) -> Finder:
    search = compile_path(path)

    def find(page: Page, item: Any) -> list[Any]:
        if item is page:
            item = page.json
        elif isinstance(item, Node) or (parses_strings and isinstance(item, str)):
            try:
                item = parse_lenient_json(item if isinstance(item, str) else item.text)
            except ValueError:
                return []
        return _wrap_optional(search(item))

    return find


def compile_condition(source: ValueSource) -> Callable[[Page], bool]:
    """Return a predicate: `source` finds any value except false, 0 or "". Empty elements and lists count."""
    find = compile_source(source)
    return lambda page: any(
        isinstance(result, Node) or result not in (False, "", "false", "0") for result in find(page, page)
    )


def can_read_page(page: Page, body_format: BodyFormat | None, *, explicit_match: bool) -> bool:
    """Return whether a rule for `body_format` applies to `page`. `explicit_match` means that `match` selected it."""
    if body_format == "markup":
        return page.kind in ("html", "xml") or (explicit_match and page.kind == "text")
    if body_format == "csv":
        # Scripts often send CSV as text/html.
        return explicit_match or (page.kind != "json" and not page.body[:256].lstrip().startswith(b"<"))
    if body_format is None:
        return explicit_match or page.kind != "other"
    if explicit_match or page.kind == "json" or page.is_json_lines:
        return True
    # APIs often send JSON as text/html or text/plain.
    if is_json_prefix(page.body[:256].decode("utf-8-sig", "replace")):
        with suppress(BadBody):
            return page.json is not None
    return False


def _get_parent_element(item: Any) -> Node | None:
    if type(item) is TableRow:
        return item.element and item.element.closest("table")
    return item.parent if isinstance(item, Node) else None


class MatchFinder:
    """Finds the matches of a rule's `each`."""

    def __init__(self, rule: PageRule, *, with_parents: bool = False) -> None:
        self._steps = [
            _compile_row_finder(step, rule) if step.yields_rows else compile_source(step) for step in rule.each
        ]
        self._path = rule.each[0].json_ if rule.each else None
        # Different page types share a script element, so its path is required only if the rule has `match`.
        self._requires_list = bool(self._path) and (rule.has_match_pattern or rule.each[0].body_format == "json")
        self._with_parents = with_parents and len(rule.each) == 1
        self._find_documents = compile_source(rule.each[0].model_copy(update={"json_": "@"})) if self._path else None
        self._search = compile_path(self._path) if self._path else None

    def find_matches(self, page: Page) -> list[tuple[Any, Any]]:
        """Return (match, parent) pairs. Without `each`, the page is the only match."""
        if not self._steps:
            return [(page, None)]
        if self._with_parents and self._find_documents and self._search:
            # Parents are indexed by id(), so evaluate the path on the same objects.
            documents = self._find_documents(page, page)
            results = [result for document in documents for result in _wrap_optional(self._search(document))]
        else:
            results = self._steps[0](page, page)
            documents = list(page.structured.values()) if self._with_parents else []
        container_types = (list, dict, str) if len(self._steps) > 1 else (list, dict)
        if self._requires_list and not any(isinstance(value, container_types) for value in results):
            if not results and self._find_documents and any(map(is_empty_result, self._find_documents(page, page))):
                return []
            raise BadBody(f"{MISSING_LIST_ERROR} {self._path}")
        parents = {id(child): parent for child, parent in iter_objects(documents)}
        matches = [(item, parents.get(id(item)) or _get_parent_element(item)) for item in flatten_values(results)]
        for step in self._steps[1:]:
            matches = [(item, parent) for parent, _ in matches for item in flatten_values(step(page, parent))]
        return matches
