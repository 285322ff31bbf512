"""Raw records and record keys."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

HOOK_DROP_REASON = "the process hook left it out"
"""Stored in the `dropped` column. Health checks do not count these records as lost."""


class RawRecord(NamedTuple):
    table: str
    values: dict[str, Any]
    """JSON-serializable field values before type conversion."""
    key: str | None
    """The unconverted key, if a page can contain several records of the table."""


def is_empty(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def build_key(names: Sequence[str], values: Mapping[str, Any], url: str) -> str | None:
    """Return one field's text, or a JSON list for a composite key. Return None if any key field is empty."""
    if len(names) == 1:
        part = url if names[0] == "url" else values.get(names[0])
        return None if is_empty(part) else to_text(part)
    parts = [url if name == "url" else values.get(name) for name in names]
    return None if any(map(is_empty, parts)) else to_text(parts)
