"""Repairs `each: {table: …}` and `each: {csv: true}`: the table's selector, and the names of renamed columns."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from turbohtml import Element

from crawl_assets.config.field_rules import FieldRule
from crawl_assets.config.rules import RecordRule
from crawl_assets.extract.csv_tables import CsvReader
from crawl_assets.extract.html_tables import HtmlTableReader
from crawl_assets.extract.table_rows import TableRow, list_column_names
from crawl_assets.learning.candidates import list_element_candidates
from crawl_assets.learning.repair.broken_rule import BrokenRule, describe_problem
from crawl_assets.learning.repair.page_history import PageHistory
from crawl_assets.learning.repair.readers import get_item_text
from crawl_assets.parse.page import BadBody, Page

_MAX_PAGES = 5
_MAX_TABLES = 30
_MAX_ROWS = 2000
_MIN_OVERLAP = 0.5
_MIN_OVERLAP_MARGIN = 0.2

type _Columns = dict[str, set[str]]
"""The distinct cell texts of each column."""


class _PagePair(NamedTuple):
    old: Page
    new: Page


def find_broken_columns(table: str, rule: RecordRule, histories: list[PageHistory]) -> Iterator[BrokenRule]:
    selector, names = rule.each[0].table, rule.column_names
    pairs = []
    for history in histories[:_MAX_PAGES]:
        current = _read_columns([history.current.page], selector, names)
        earlier = (item.page for item in history.earlier if len(current) < len(names))
        if old := next((page for page in earlier if _read_columns([page], selector, names).keys() - current), None):
            pairs.append(_PagePair(old, history.current.page))
    problem = describe_problem(len(pairs), len(histories[:_MAX_PAGES]))
    if len(pairs) * 2 < len(histories[:_MAX_PAGES]) or not pairs:
        return
    old_columns = _read_columns([pair.old for pair in pairs], selector, names)
    new_pages = [pair.new for pair in pairs]
    if selector and not any(_count_found(old_columns, _read_columns([page], selector)) for page in new_pages):
        new_selector = _find_table_selector(old_columns, new_pages[0])
        new_source = {"table": new_selector} if new_selector else None
        yield BrokenRule(
            ("records", table, "each", 0), problem, {"table": selector}, new_source, "has the same columns"
        )
        if not (selector := new_selector):
            return
    kept_columns = _read_columns(new_pages, selector, names)
    former_names = _read_columns([pair.old for pair in pairs], rule.each[0].table).keys()
    added_columns = {
        name: texts for name, texts in _read_columns(new_pages, selector).items() if name not in former_names
    }
    for name, field in rule.fields.items():
        if field.column in old_columns and field.column not in kept_columns:
            yield _find_renamed_column((table, name), field, problem, old_columns[field.column], added_columns)


def _find_renamed_column(
    names: tuple[str, str], field: FieldRule, problem: str, old_texts: set[str], columns: _Columns
) -> BrokenRule:
    broken = BrokenRule(("records", names[0], "fields", names[1]), problem, {"column": field.column})
    ranked = sorted(((_get_overlap(old_texts, texts), name) for name, texts in columns.items()), reverse=True)
    (overlap, name), (second_overlap, _) = [*ranked, (0.0, ""), (0.0, "")][:2]
    if overlap < _MIN_OVERLAP or overlap - second_overlap < _MIN_OVERLAP_MARGIN:
        return broken
    evidence = f"has {len(old_texts & columns[name]):,} of the {len(old_texts):,} previous values"
    return broken._replace(new_source={"column": name}, evidence=evidence)


def _find_table_selector(old_columns: _Columns, page: Page) -> str | None:
    for element in page.tree.select("table")[:_MAX_TABLES]:
        if _count_found(old_columns, _read_element_columns(page, element)) * 2 > len(old_columns):
            selectors = (item.rule["css"] for item in list_element_candidates(page, element) if "css" in item.rule)
            return next((selector for selector in selectors if len(page.tree.select(selector)) == 1), None)
    return None


def _read_element_columns(page: Page, table: Element) -> _Columns:
    return _read_columns(
        [Page(page.request, table.html.encode(), {"content-type": "text/html; charset=utf-8"})], "table"
    )


def _count_found(old_columns: _Columns, columns: _Columns) -> int:
    """Return how many of `old_columns` are among `columns`, by name or by their values."""
    return sum(
        name in columns or any(_get_overlap(texts, other) >= _MIN_OVERLAP for other in columns.values())
        for name, texts in old_columns.items()
    )


def _get_overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first), len(second))


def _read_columns(pages: list[Page], selector: str | None, names: list[str] | None = None) -> _Columns:
    """Read the columns `names`, or all, from the HTML tables that `selector` matches, or else from CSV."""
    columns: _Columns = {}
    for page in pages:
        with suppress(BadBody):
            for row in _read_rows(page, selector, names)[:_MAX_ROWS]:
                for name, cell in row.cells.items():
                    if text := get_item_text(page, cell):
                        columns.setdefault(name, set()).add(text)
    return columns


def _read_rows(page: Page, selector: str | None, names: list[str] | None) -> list[TableRow]:
    if selector is None:
        return CsvReader(page.text, names or list_column_names(CsvReader(page.text, ()).header)).read_rows()
    if not names:
        headers = HtmlTableReader(page.tree, selector, ()).headers
        names = [name for header in headers for name in list_column_names(header)]
    return HtmlTableReader(page.tree, selector, names).read_rows()
