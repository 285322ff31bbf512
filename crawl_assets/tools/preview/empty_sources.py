"""Explains each selector, column and structured type of a rule that finds nothing on a page."""

from collections.abc import Iterator, Mapping
from typing import Any

from crawl_assets.config.diagnostics import format_suggestion
from crawl_assets.config.field_rules import BodyFormat, ValueSource
from crawl_assets.config.rules import PageRule, RecordRule
from crawl_assets.config.site import Site
from crawl_assets.extract.csv_tables import CsvReader
from crawl_assets.extract.html_tables import HtmlTableReader
from crawl_assets.extract.json_paths import iter_objects
from crawl_assets.extract.sources import MatchFinder, can_read_page, compile_source, get_node, get_source_text
from crawl_assets.extract.structured_paths import get_type_names
from crawl_assets.extract.table_rows import Header, list_column_names
from crawl_assets.parse.page import BadBody, Page
from crawl_assets.tools.preview.selector_hints import explain_selector

FOLLOW_HINTS_KEY = "follow rules"
"""Not a valid table name."""
_MAX_LISTED_NAMES = 30


def collect_hints(site: Site, page: Page) -> dict[str, dict[str, str]]:
    """Return the explanations by table name, and those of `follow` rules under FOLLOW_HINTS_KEY."""
    hints = {name: explain_empty_sources(rule, page) for name, rule in site.settings.records.items()}
    hints[FOLLOW_HINTS_KEY] = {
        f"rule {rule_number}": hint
        for rule_number, rule in enumerate(site.settings.follow or (), 1)
        if not rule.count
        for hint in _explain_rule(rule, rule.page_body_format, {"link": rule}, page).values()
    }
    return {name: group for name, group in hints.items() if group}


def explain_empty_sources(rule: RecordRule, page: Page) -> dict[str, str]:
    """Return explanations by field name, or under `each` or `expect` if the rule stops there."""
    return _explain_rule(rule, rule.body_format, rule.fields, page)


def _explain_rule(
    rule: PageRule, body_format: BodyFormat | None, sources: Mapping[str, ValueSource], page: Page
) -> dict[str, str]:
    if not (
        rule.matches_request(page.request) and can_read_page(page, body_format, explicit_match=rule.has_match_pattern)
    ):
        return {}
    try:
        return {name: hint for name, hint in _iter_explanations(rule, sources, page) if hint}
    except BadBody:  # The preview shows this error already.
        return {}


def _iter_explanations(
    rule: PageRule, sources: Mapping[str, ValueSource], page: Page
) -> Iterator[tuple[str, str | None]]:
    if isinstance(rule, RecordRule) and rule.expect:
        yield "expect", _explain_source(rule.expect, page, [page])
    matches: list[tuple[Any, Any]] = [(page, None)]
    headers: list[Header] = []
    for step_count, step in enumerate(rule.each, 1):
        scopes = [item for item, _ in matches]
        headers = _find_headers(step, rule, page, scopes)
        matches = MatchFinder(rule.model_copy(update={"each": rule.each[:step_count]})).find_matches(page)
        if not matches:
            if headers and not any(header.column_indexes for header in headers):
                yield "each", _explain_column(rule.column_names[0], headers)
            elif not headers:
                yield "each", _explain_source(step, page, scopes)
            return
    scopes_by_origin = {None: [item for item, _ in matches], "parent": [parent for _, parent in matches]}
    for name, field in sources.items():
        if field.column:
            yield name, _explain_column(field.column, headers)
        else:
            yield name, _explain_source(field, page, scopes_by_origin.get(field.from_, [page]))


def _find_headers(step: ValueSource, rule: PageRule, page: Page, scopes: list[Any]) -> list[Header]:
    if step.csv:
        return [CsvReader(get_source_text(scope), rule.column_names).header for scope in scopes]
    nodes = filter(None, (get_node(page, scope) for scope in scopes)) if step.table else ()
    return [header for node in nodes for header in HtmlTableReader(node, step.table or "", rule.column_names).headers]


def _explain_column(name: str, headers: list[Header]) -> str | None:
    if any(name in header.column_indexes for header in headers):
        return None
    names = list(dict.fromkeys(column for header in headers for column in list_column_names(header)))
    listed_names = ", ".join(map(repr, names[:_MAX_LISTED_NAMES])) or "none"
    return f"no single column is named {name!r}; the header has {listed_names}{format_suggestion(name, names)}"


def _explain_source(source: ValueSource, page: Page, scopes: list[Any]) -> str | None:
    if source.structured:
        return _explain_structured_type(source.structured.partition(".")[0], page)
    selector = source.css or source.table
    nodes = list(filter(None, (get_node(page, scope) for scope in scopes))) if selector or source.xpath else []
    if not nodes:
        return None
    if source.xpath:
        with_tbody = source.xpath.replace("/tr", "/tbody/tr")
        if _find_elements({"xpath": source.xpath}, page, nodes) or not _find_elements(
            {"xpath": with_tbody}, page, nodes
        ):
            return None
        return f"HTML parsers put rows in an implied tbody; write `{with_tbody}`"
    if not (elements := _find_elements({"css": selector}, page, nodes)):
        return explain_selector(selector or "", nodes, page.tree)
    if source.table:
        return f"`{selector}` matches a <{elements[0].tag}>, which is no table and contains none"
    if source.attr and all(element.attr(source.attr) is None for element in elements):
        names = ", ".join(sorted({name for element in elements for name in element.attrs})) or "none"
        return f"`{selector}` matches, but has no attribute {source.attr}; it has {names}"
    return None


def _find_elements(selector: dict[str, Any], page: Page, scopes: list[Any]) -> list[Any]:
    find = compile_source(ValueSource.model_construct(**selector))
    return [element for scope in scopes for element in find(page, scope)]


def _explain_structured_type(first_step: str, page: Page) -> str | None:
    if not first_step[0].isupper() or _find_elements({"structured": first_step}, page, [page]):
        return None
    names = dict.fromkeys(name for item, _ in iter_objects(page.structured) for name in get_type_names(item))
    return f"the page has no {first_step} item; its types: {', '.join(list(names)[:_MAX_LISTED_NAMES]) or 'none'}"
