"""Validates the names of record tables and their fields."""

import re
from collections.abc import Iterable

BUILT_IN_COLUMNS = ("url", "first_seen", "last_changed", "last_checked", "last_linked", "fetched_at")
_RESERVED_TABLE_NAMES = ("urls", "pages", "links", "changes", "files", "warc")


def validate_table_name(name: str) -> str:
    if name in _RESERVED_TABLE_NAMES:
        raise ValueError(f"{name} is a built-in table: choose another name, such as my_{name}")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name):
        slug = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:63] or "items"
        raise ValueError(f"a table's name is lower-case letters, digits, _ and -, such as {slug}")
    return name


def find_invalid_field_name(names: Iterable[str]) -> tuple[str, str] | None:
    """Return the first invalid column name and the reason. Like SQL engines, this ignores case."""
    seen: dict[str, str] = {}
    for name in names:
        folded = name.lower()
        if not name.strip() or not name.isprintable():
            return name, "a field needs a name of printable characters"
        if folded in BUILT_IN_COLUMNS:
            suggestion = "link" if folded == "url" else f"site_{folded}"
            return (
                name,
                f"every table has a built-in column {folded}: give the field another name, such as {suggestion}",
            )
        if folded in seen:
            return name, f"the fields {seen[folded]} and {name} differ only in case: rename one"
        seen[folded] = name
    return None
