"""JSON encoding and type inference for the Python values that hooks return."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import orjson

from crawl_assets.config.table_names import find_invalid_field_name

_SCALAR_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "text"}
_TYPE_TAGS = ("$date", "$datetime")


def encode_record(record: Any, url: str) -> dict[str, Any]:
    """Return `record` with JSON-serializable values. A date becomes {"$date": ISO} to preserve its type."""
    if not isinstance(record, Mapping) or not all(isinstance(name, str) for name in record):
        raise TypeError(f"a record must be a dict with str keys, not {record!r:.80}")
    # The page URL is already a built-in column.
    values = {name: _encode_value(value) for name, value in record.items() if not (name == "url" and value == url)}
    if collision := find_invalid_field_name(values):
        raise ValueError(collision[1])
    # Fail early on unserializable values, while the error can be attributed to the page.
    orjson.dumps(values)
    return values


def encode_carry(carry: Any) -> dict[str, Any]:
    """Return the `carry` of a `Request` with JSON-serializable values. A date becomes ISO text."""
    if not isinstance(carry, Mapping):
        raise TypeError(f"Request.carry must be a dict, not {carry!r:.80}")
    values: dict[str, Any] = _encode_value(carry, nested=True)
    orjson.dumps(values)
    return values


def _encode_value(value: Any, *, nested: bool = False) -> Any:
    if isinstance(value, date):
        tag = "$datetime" if isinstance(value, datetime) else "$date"
        return value.isoformat() if nested else {tag: value.isoformat()}
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(name): _encode_value(item, nested=True) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        # A set's order differs between processes, which would look like a change.
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return [_encode_value(item, nested=nested) for item in items]
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "tolist"):
        return _encode_value(value.tolist(), nested=nested)
    raise TypeError(f"unsupported field type {type(value).__name__}: use a str, number, date, list or dict")


def strip_type_tags(value: Any) -> Any:
    if type(value) is list:
        return [strip_type_tags(item) for item in value]
    if type(value) is dict and len(value) == 1 and (tag := next(iter(value))) in _TYPE_TAGS:
        return value[tag]
    return value


def infer_type(value: Any) -> str:
    """Return the column type name of an encoded `value`, or `null` if it is undetermined."""
    if type(value) is dict:
        return next(iter(value))[1:] if strip_type_tags(value) is not value else "json"
    if type(value) is not list:
        return _SCALAR_TYPES[type(value)]
    item_types = {infer_type(item) for item in value} - {"null"}
    item_type = (
        "number"
        if item_types == {"integer", "number"}
        else next(iter(item_types), "null")
        if len(item_types) < 2
        else "json"
    )
    return "json" if item_type == "json" or item_type.startswith("list") else f"list[{item_type}]"
