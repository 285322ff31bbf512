import io
from datetime import date

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.utils.escape import unescape

from crawl_assets.core.errors import CrawlError
from crawl_assets.query.spreadsheets import write_xlsx


def write_and_read_column(values, sheet_name="items"):
    warnings, file = [], io.BytesIO()
    write_xlsx(pa.table({"value": values}).to_reader(), file, sheet_name, warn=warnings.append)
    return [cell.value for [cell] in openpyxl.load_workbook(file).active.iter_rows(min_row=2)], warnings


def test_markup_in_text_stays_text():
    texts = ["<r><t>a</t></r>", "<r></is></c><c><f>1+1</f></c><c><is></r>", "{=1+1}", "_x0041_", " a\nb ", "http://a/"]
    assert list(map(unescape, write_and_read_column(texts)[0])) == texts


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([date(1815, 6, 18)], ["1815-06-18"]),
        ([float("inf"), 0.1], ["inf", 0.1]),
        ([10**15 - 1, -(10**15) - 1], [10**15 - 1, "-1000000000000001"]),
    ],
)
def test_values_that_excel_cannot_represent_become_text(values, expected):
    assert write_and_read_column(values, "a_table_name_of_more_than_31_characters") == (expected, [])


def test_oversized_cell_is_marked_and_reported():
    values, [warning] = write_and_read_column(["é" * 32_767, "😀" * 16_384])
    assert values == ["é" * 32_767, "😀" * 16_383 + "…"]
    assert "column value has 1 cell over Excel's limit" in warning


def test_too_many_rows_are_refused():
    with pytest.raises(CrawlError, match="more than the 1,048,575 rows"):
        write_and_read_column(pa.nulls(1_048_576, pa.int64()))
