"""Keeps the published value of a relative date that has only aged.

"3 hours ago" becomes "1 day ago", which gives another and less precise time for the same event.
"""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.extract.conversion import build_date_parsers
from crawl_assets.extract.dates import DateRange
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.columnar import LARGE_STRING, find_indices, take_or_null, take_or_zero, to_mask
from crawl_assets.publish.page_record_index import LivePages

type _RangesByField = dict[str, dict[str, DateRange]]
"""By field name and then by converted value."""


def keep_published_dates(
    site: Site, table_name: str, records: pa.Table, published: pa.Table, pages: LivePages, derived_rows: DerivedRows
) -> pa.Table:
    """Return `records` with each relative date replaced by the published value, if that is within its rounding."""
    if not (len(published) and build_date_parsers(site.settings, table_name)):
        return records
    old = take_or_null(published.select(["record", "body_id"]), find_indices(records["key"], published["key"]))
    differs = to_mask(pc.not_equal(records["record"], old["record"]))
    if not differs.any():
        return records
    page_indices = find_indices(records["request"], pages.requests)
    # A record from the same body as before differs only by dates that an earlier publication kept.
    is_unchanged = to_mask(pc.equal(records["body_id"], old["body_id"])) & ~take_or_zero(pages.stale, page_indices)
    texts = pc.if_else(differs & is_unchanged, old["record"], records["record"])

    is_compared = differs & ~is_unchanged
    ranges_by_body = _load_ranges(site, table_name, np.unique(page_indices[is_compared]).tolist(), pages, derived_rows)
    is_compared &= to_mask(pc.is_in(records["body_id"], pa.array(ranges_by_body, pa.int64())))
    if is_compared.any():
        columns = (column.filter(is_compared).to_pylist() for column in (old["record"], texts, records["body_id"]))
        merged = [
            _merge_dates(before, after, ranges_by_body[body_id])
            for before, after, body_id in zip(*columns, strict=True)
        ]
        texts = pc.replace_with_mask(texts, pa.array(is_compared), pa.array(merged, LARGE_STRING))
    return records.set_column(records.schema.get_field_index("record"), "record", texts)


def _load_ranges(
    site: Site, table_name: str, page_indices: list[int], pages: LivePages, derived_rows: DerivedRows
) -> dict[int, _RangesByField]:
    """Return the ranges of the relative dates on the pages, by body id."""
    parsers, fields = build_date_parsers(site.settings, table_name), site.settings.records[table_name].fields
    pages_by_body = {page.body_id: page for index in page_indices if (page := pages.url_records[index]).body_id}
    carried = {body_id: page.carried for body_id, page in pages_by_body.items() if page.carried != page.body_carried}
    ranges_by_body: dict[int, _RangesByField] = {}
    columns = ["body_id", "fetched_at", "table", "values"]
    for rows in derived_rows.find_rows("extractions", pages_by_body, carried, columns=columns):
        for row in rows.filter(pc.field("table") == table_name).to_pylist():
            values = orjson.loads(row["values"])
            for name, parser in parsers.items():
                as_date = fields[name].type == "date"
                for raw in values[name] if type(values.get(name)) is list else [values.get(name)]:
                    if date_range := parser.find_relative_range(raw, row["fetched_at"], as_date=as_date):
                        ranges = ranges_by_body.setdefault(row["body_id"], {}).setdefault(name, {})
                        ranges[date_range.value] = date_range
    return ranges_by_body


def _merge_dates(old_record: str, new_record: str, ranges_by_field: _RangesByField) -> str:
    old_values, new_values = orjson.loads(old_record), orjson.loads(new_record)
    for name in ranges_by_field.keys() & old_values.keys() & new_values.keys():
        new_values[name] = _choose_value(old_values[name], new_values[name], ranges_by_field[name])
    return orjson.dumps(new_values).decode()


def _choose_value(old: Any, new: Any, ranges: dict[str, DateRange]) -> Any:
    if type(old) is type(new) is list and len(old) == len(new):
        return [_choose_value(old_item, new_item, ranges) for old_item, new_item in zip(old, new, strict=True)]
    # The lengths differ after an edit between the types `date` and `datetime`.
    if type(old) is type(new) is str and len(old) == len(new) and (date_range := ranges.get(new)):
        return old if date_range.earliest <= old <= date_range.latest else new
    return new
