"""Converts a page's records to and from the DataFrame of the `process` hook. Imports pandas, so import it lazily."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import pandas as pd

from crawl_assets.extract.hook_values import encode_record

# Nullable, so that a column's dtype does not depend on whether the page has missing values.
_DTYPES = {"integer": "Int64", "number": "float64", "boolean": "boolean", "datetime": "datetime64[us, UTC]"}
_DTYPES |= dict.fromkeys(("text", "html", "markdown", "url"), "str")


def apply_process_hook(
    process: Callable[..., Any], table: str, url: str, records: list[dict[str, Any]], types: dict[str, str]
) -> list[tuple[Any, dict[str, Any]]]:
    """Call `process` on `records`. Return (index label, encoded record) for each output row."""
    columns = {
        name: pd.Series(
            [_to_python_value(record.get(name), type_name) for record in records], dtype=_DTYPES.get(type_name, object)
        )
        for name, type_name in types.items()
    }
    result = process(table, pd.DataFrame({**columns, "url": pd.Series([url] * len(records), dtype="str")}))
    if not isinstance(result, pd.DataFrame):
        raise TypeError(f"process must return a DataFrame, not {type(result).__name__}: end it with `return frame`")
    names = list(result.columns)
    if len(set(names)) < len(names):
        raise ValueError("process returned a DataFrame with duplicate column names")
    rows = []
    for label, *values in result.itertuples(name=None):
        record = {
            name: None if value is pd.NA or value is pd.NaT else value
            for name, value in zip(names, values, strict=True)
        }
        # A row that the hook added has no URL yet.
        if not isinstance(record.get("url"), str):
            record.pop("url", None)
        rows.append((label, encode_record(record, url)))
    return rows


def _to_python_value(value: Any, type_name: str) -> Any:
    if isinstance(value, list) and type_name.startswith("list["):
        return [_to_python_value(item, type_name[5:-1]) for item in value]
    if isinstance(value, str) and type_name in ("date", "datetime"):
        return (date if type_name == "date" else datetime).fromisoformat(value)
    return value
