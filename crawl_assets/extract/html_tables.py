"""Reads HTML tables by column name, with rowspan and colspan expanded."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import filterfalse
from typing import NamedTuple

from turbohtml import Element, Node

from crawl_assets.config.expressions import add_scope_prefix
from crawl_assets.extract.table_rows import MAX_COLUMN_COUNT, MAX_HEADER_INDEX, Header, TableRow, find_header
from crawl_assets.parse.element_text import extract_text
from crawl_assets.parse.hidden_elements import has_display_none
from crawl_assets.parse.page import BadBody

# The HTML Standard's limits.
_MAX_COLSPAN, _MAX_ROWSPAN = 1000, 65_534
# A few kilobytes of markup can span billions of cells.
_MAX_SPANNED_CELL_COUNT = 2_000_000
_SPAN = re.compile(r"\s*\+?(\d{1,9})")


class _GridRow(NamedTuple):
    element: Element
    cells: list[Element | None]
    """A spanning cell is at each index that it covers."""
    is_in_thead: bool


class HtmlTableReader:
    """Reads the tables that `selector` matches in `scope`, or that its matches contain."""

    def __init__(self, scope: Node, selector: str, column_names: Sequence[str]) -> None:
        self._spanned_cell_count = 0
        self._extract_text = cache(lambda cell: "" if cell is None else extract_text(cell))
        matches = scope.select(add_scope_prefix(selector))
        tables = (table for match in matches for table in ([match] if match.tag == "table" else match.select("table")))
        self._grids = [list(self._iter_grid_rows(table)) for table in dict.fromkeys(tables)]
        self.headers = [self._find_header(grid, column_names) for grid in self._grids]

    def read_rows(self) -> list[TableRow]:
        best_count = max((len(header.column_indexes) for header in self.headers), default=0)
        return [
            TableRow(self._select_cells(row, header), row.element)
            for grid, header in zip(self._grids, self.headers, strict=True)
            # An unrelated table can share a name such as Date.
            if 2 * len(header.column_indexes) > best_count
            for row in grid[header.row_index + 1 :]
            if not (row.is_in_thead or header.is_repeated_by(self._list_texts(row)))
        ]

    def _select_cells(self, row: _GridRow, header: Header) -> dict[str, Element | str]:
        selected: dict[str, Element | str] = {}
        for name, indexes in header.column_indexes.items():
            cells = [cell for index in indexes if index < len(row.cells) and (cell := row.cells[index]) is not None]
            if cells:
                # A header can span an icon's cell and a text's.
                selected[name] = next(filter(self._extract_text, cells), cells[0])
        return selected

    def _list_texts(self, row: _GridRow) -> list[str]:
        return list(map(self._extract_text, row.cells))

    def _find_header(self, grid: list[_GridRow], column_names: Sequence[str]) -> Header:
        rows = grid[:MAX_HEADER_INDEX]
        thead_row_count = sum(row.is_in_thead for row in rows)
        th_row_count = next((index for index, row in enumerate(rows) if not self._is_header_row(row)), 0)
        return find_header(list(map(self._list_texts, rows)), column_names, thead_row_count or th_row_count)

    def _is_header_row(self, row: _GridRow) -> bool:
        # The corner above a column of row headers is often an empty <td>.
        cells = row.cells if self._extract_text(row.cells[0]) else row.cells[1:]
        return all(cell is None or cell.tag == "th" for cell in cells)

    def _iter_grid_rows(self, table: Element) -> Iterator[_GridRow]:
        """Yield the rows of `table`, without its footer, its empty rows and headings that span a whole row."""
        groups = _list_children(table, "thead") + _list_children(table, "tbody")
        # Without an HTML parser's implied <tbody>, as in XML, rows are children of the table.
        rows_by_group = {group: _list_children(group, "tr") for group in (*groups, table)}
        cells_by_row = {row: _list_children(row, "td", "th") for rows in rows_by_group.values() for row in rows}
        _remove_unaligned_hidden_cells(list(cells_by_row.values()))
        for group, rows in rows_by_group.items():
            for row, cells in zip(rows, self._expand_spans([cells_by_row[row] for row in rows]), strict=True):
                is_heading = len(cells) > 1 and len(set(cells)) == 1
                if not is_heading and (any(map(self._extract_text, cells)) or row.select_one("td [href], td img")):
                    yield _GridRow(row, cells, group.tag == "thead")

    def _expand_spans(self, rows: list[list[Element]]) -> list[list[Element | None]]:
        grid: list[list[Element | None]] = [[] for _ in rows]
        for row_index, row in enumerate(rows):
            start = 0
            for cell in row:
                while start < len(grid[row_index]) and grid[row_index][start] is not None:
                    start += 1
                colspan = _parse_span(cell.attr("colspan"), _MAX_COLSPAN) or 1
                rowspan = _parse_span(cell.attr("rowspan"), _MAX_ROWSPAN) or len(rows)  # 0 spans the rest of the group.
                for cells in grid[row_index : row_index + rowspan]:
                    padding = max(0, start - len(cells))
                    self._spanned_cell_count += padding + colspan
                    cells += [None] * padding
                    cells[start : start + colspan] = [cell] * colspan
                    self._check_size(len(cells))
                self._spanned_cell_count -= 1
                start += colspan
        return grid

    def _check_size(self, column_count: int) -> None:
        if column_count > MAX_COLUMN_COUNT:
            raise BadBody(f"a table has more than {MAX_COLUMN_COUNT:,} columns")
        if self._spanned_cell_count > _MAX_SPANNED_CELL_COUNT:
            raise BadBody(f"rowspan and colspan add more than {_MAX_SPANNED_CELL_COUNT:,} cells to the page's tables")


def _remove_unaligned_hidden_cells(rows: list[list[Element]]) -> None:
    """Remove hidden cells, as a browser's layout does, unless they form whole columns, which a rule may name."""
    hidden_indexes = [tuple(index for index, cell in enumerate(row) if has_display_none(cell)) for row in rows]
    if len({indexes for row, indexes in zip(rows, hidden_indexes, strict=True) if len(row) > 1}) > 1:
        for row in rows:
            row[:] = filterfalse(has_display_none, row)


def _list_children(parent: Element, *tags: str) -> list[Element]:
    return [child for child in parent.children if isinstance(child, Element) and child.tag in tags]


def _parse_span(value: str | None, maximum: int) -> int:
    return min(int(match[1]), maximum) if value and (match := _SPAN.match(value)) else 1
