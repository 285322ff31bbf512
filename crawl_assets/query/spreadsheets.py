"""Encodes Arrow rows as CSV or XLSX, so that a spreadsheet never evaluates text from a page."""

import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.query.json_encoding import encode_json_value, list_json_values

_FORMULA_PATTERN = r"^(?:[\t\r]|[\x00-\x20\p{Z}]*[=+\-@＝＋－＠])"
_NUMBER_PATTERN = r"^[+-]?\d+(?:[.,]\d+)*$"
_TEXT_TYPES = (pa.string(), pa.large_string())

# Excel's limits. The length of a cell is in UTF-16 code units.
_MAX_CELL_LENGTH = 32_767
_MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_NAME_LENGTH = 31
_MAX_EXACT_INTEGER = 10**15 - 1
_MIN_DATE_YEAR = 1901
_COLUMN_WIDTH = 20


def encode_csv(reader: pa.RecordBatchReader, *, raw: bool, warn: Callable[[str], None]) -> Iterator[bytes]:
    """With `raw`, text is unchanged and times keep their precision and offset."""
    names = reader.schema.names if raw else _escape_formulas(pa.array(reader.schema.names)).to_pylist()
    oversized_counts: Counter[str] = Counter()
    for batch_index, rows in enumerate(chain([reader.schema.empty_table()], reader)):
        columns = list(map(_encode_lists, rows.schema, rows.columns, strict=True))
        if raw:
            columns = list(map(_format_with_offset, columns))
        else:
            columns = list(map(_escape_formulas, map(_remove_time_zone, columns)))
            oversized_counts.update(dict(zip(names, map(_count_oversized_cells, columns), strict=True)))
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names), sink, pyarrow.csv.WriteOptions(include_header=batch_index == 0))
        yield sink.getvalue().to_pybytes()
    for message in _describe_oversized_cells(oversized_counts):
        warn(f"{message} The CSV has the whole values, but Excel will truncate them or split their rows.")


def write_xlsx(reader: pa.RecordBatchReader, file: BinaryIO, sheet_name: str, *, warn: Callable[[str], None]) -> None:
    import xlsxwriter

    oversized_counts: Counter[str] = Counter()
    # The library leaves its temporary files behind after an error.
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
        ) as workbook,
    ):
        sheet = _SheetWriter(workbook, sheet_name, reader.schema.names)
        for batch in reader:
            columns = list(map(_remove_time_zone, map(_encode_lists, batch.schema, batch.columns, strict=True)))
            oversized_counts.update(dict(zip(batch.schema.names, map(_count_oversized_cells, columns), strict=True)))
            sheet.write_columns(columns)
        sheet.add_filter()
    for message in _describe_oversized_cells(oversized_counts):
        warn(f"{message} They end in … where they were truncated; the other formats have the whole values.")


class _SheetWriter:
    """Writes each cell with an explicit type. A value that Excel cannot represent exactly is written as text."""

    def __init__(self, workbook: Any, sheet_name: str, column_names: list[str]) -> None:
        # Excel reserves the name "History".
        self._sheet = workbook.add_worksheet(re.sub("^history$", "history_", sheet_name)[:_MAX_SHEET_NAME_LENGTH])
        self._date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
        self._datetime_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._integer_format = workbook.add_format({"num_format": "0"})
        self._last_row_index, self._last_column_index = 0, len(column_names) - 1
        self._sheet.set_column(0, self._last_column_index, _COLUMN_WIDTH)
        self._sheet.freeze_panes(1, 0)
        header_format = workbook.add_format({"bold": True})
        for column_index, name in enumerate(column_names):
            self._sheet.write_string(0, column_index, name, header_format)

    def write_columns(self, columns: list[pa.Array]) -> None:
        if self._last_row_index + len(columns[0]) >= _MAX_SHEET_ROWS:
            raise CrawlError(
                f"the table has more than the {_MAX_SHEET_ROWS - 1:,} rows that an Excel sheet holds; export it as "
                ".csv or .parquet, or select fewer rows with `crawl sql`"
            )
        for values in zip(*(column.to_pylist() for column in columns), strict=True):
            self._last_row_index += 1
            for column_index, value in enumerate(values):
                if value is not None:
                    self._write_cell(self._last_row_index, column_index, value)

    def add_filter(self) -> None:
        self._sheet.autofilter(0, 0, self._last_row_index, self._last_column_index)

    def _write_cell(self, row_index: int, column_index: int, value: object) -> None:
        match value:
            case str():
                self._sheet.write_string(row_index, column_index, _truncate_cell(value))
            case bool():
                self._sheet.write_boolean(row_index, column_index, value)
            case int() if abs(value) <= _MAX_EXACT_INTEGER:
                self._sheet.write_number(row_index, column_index, value, self._integer_format)
            case float() if math.isfinite(value):
                self._sheet.write_number(row_index, column_index, value)
            case Decimal() if abs(value) <= _MAX_EXACT_INTEGER:
                self._sheet.write_number(row_index, column_index, float(value))
            case date() if value.year >= _MIN_DATE_YEAR:
                cell_format = self._datetime_format if isinstance(value, datetime) else self._date_format
                self._sheet.write_datetime(row_index, column_index, value, cell_format)
            case _:
                self._sheet.write_string(row_index, column_index, str(value))


def _is_oversized(text: str) -> bool:
    return len(text) > _MAX_CELL_LENGTH // 2 and len(text.encode("utf-16-le")) > 2 * _MAX_CELL_LENGTH


def _truncate_cell(text: str) -> str:
    if not _is_oversized(text):
        return text
    return text.encode("utf-16-le")[: 2 * (_MAX_CELL_LENGTH - 1)].decode("utf-16-le", "ignore") + "…"


def _count_oversized_cells(column: pa.Array) -> int:
    if column.type not in _TEXT_TYPES:
        return 0
    return sum(map(_is_oversized, column.filter(pc.greater(pc.binary_length(column), _MAX_CELL_LENGTH)).to_pylist()))


def _describe_oversized_cells(oversized_counts: Counter[str]) -> Iterator[str]:
    for name, cell_count in (+oversized_counts).items():
        yield (
            f"warning: column {name} has {format_count(cell_count, 'cell')} over Excel's limit of "
            f"{_MAX_CELL_LENGTH:,} characters."
        )


def _encode_lists(field: pa.Field, column: pa.Array) -> pa.Array:
    if not pa.types.is_list(column.type):
        return column
    lists = list_json_values(field, column)
    return pa.array([None if items is None else encode_json_value(items).decode() for items in lists], pa.string())


def _remove_time_zone(column: pa.Array) -> pa.Array:
    """Spreadsheets parse a zoned time as text."""
    return column.cast(pa.timestamp("s"), safe=False) if pa.types.is_timestamp(column.type) else column


def _format_with_offset(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return pc.binary_join_element_wise(column.cast(pa.timestamp("us")).cast(pa.string()), "+00:00", "")
    return column


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prevent CSV injection: prefix an apostrophe to cells that a spreadsheet would evaluate as formulas."""
    if column.type not in _TEXT_TYPES:
        return column
    is_formula = pc.and_not(
        pc.match_substring_regex(column, _FORMULA_PATTERN), pc.match_substring_regex(column, _NUMBER_PATTERN)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
