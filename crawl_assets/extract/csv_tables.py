"""Reads CSV by column name. The separator and the header row are those that give the most of the rule's columns."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from crawl_assets.extract.table_rows import MAX_COLUMN_COUNT, MAX_HEADER_INDEX, TableRow, find_header, list_column_names
from crawl_assets.parse.page import BadBody

_SEPARATORS = ",;\t|"
# A last line, which is read as a row of its own unless a quote is still open.
_END_MARKER = "\0end"


class _CsvRow(NamedTuple):
    line_number: int
    cells: list[str]
    follows_empty_row: bool


class CsvReader:
    def __init__(self, text: str, column_names: Sequence[str]) -> None:
        csv.field_size_limit(sys.maxsize)  # `max_size` limits the body.
        # DOS tools end a file with Ctrl-Z, and concatenated files have a byte-order mark in the middle.
        self._text, self._column_names = text.removesuffix("\x1a").replace("\ufeff", ""), column_names
        headers = {
            separator: find_header(
                [row.cells[:MAX_COLUMN_COUNT] for row in islice(self._iter_rows(separator), MAX_HEADER_INDEX)],
                column_names,
            )
            for separator in _SEPARATORS
        }
        self._separator, self.header = max(
            headers.items(), key=lambda entry: (len(entry[1].column_indexes), len(entry[1].paths))
        )
        if len(self.header.paths) == 1:
            self._separator = "\x1f"  # In a single column, a comma is part of the value.

    def read_rows(self) -> list[TableRow]:
        """Raise BadBody if no header has a column of the rule, or if a row's cells cannot be assigned to columns."""
        header, width = self.header, len(self.header.paths)
        if not header.column_indexes:
            found = f"its header is {', '.join(list_column_names(header))!r:.200}" if width else "it is empty"
            raise BadBody(f"the CSV has none of the columns {', '.join(self._column_names)}; {found}")
        rows = list(islice(self._iter_rows(self._separator), header.row_index + 1, None))
        first_indexes = [(name, indexes[0]) for name, indexes in header.column_indexes.items()]
        table_rows = []
        for line_number, cells, _ in _remove_footnotes(rows) if width > 1 else rows:
            if cells[-1].endswith(_END_MARKER):
                raise BadBody(f"line {line_number} of the CSV opens a quote that is never closed")
            if header.is_repeated_by(cells):
                continue
            if any(cells[width:]):
                raise BadBody(
                    f"line {line_number} of the CSV has {len(cells)} cells and the header {width}:"
                    f" a value has an unquoted {self._separator!r}"
                )
            table_rows.append(TableRow({name: cells[index] for name, index in first_indexes if index < len(cells)}))
        return table_rows

    def _iter_rows(self, separator: str) -> Iterator[_CsvRow]:
        """Yield the rows that are not empty."""
        lines = chain(io.StringIO(self._text, newline=None), [_END_MARKER])
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        line_number, follows_empty_row = 1, False
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells) and row != [_END_MARKER]:
                yield _CsvRow(line_number, cells, follows_empty_row)
            line_number, follows_empty_row = reader.line_num + 1, not any(cells)


def _remove_footnotes(rows: list[_CsvRow]) -> list[_CsvRow]:
    """Remove `#` comments, and the last rows of one cell if an empty row precedes them."""
    end = len(rows)
    for index, row in reversed(list(enumerate(rows))):
        if any(row.cells[1:]) or row.cells[0].endswith(_END_MARKER):
            break
        if row.follows_empty_row:
            end = index
    return [row for row in rows[:end] if not row.cells[0].startswith("# ") or any(row.cells[1:])]
