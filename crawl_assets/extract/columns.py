"""Column types of records tables, and conversion of stored JSON records to Arrow."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import duckdb

    from crawl_assets.config.site import Site

_TEXT_TYPE = (pa.string(), "{0} ->> '$'")
# Type name to (Arrow type, SQL cast from a JSON value). DuckDB's built-in casts would round 1.5 to 2.
_COLUMN_TYPES = {
    "text": _TEXT_TYPE,
    "html": _TEXT_TYPE,
    "markdown": _TEXT_TYPE,
    "url": _TEXT_TYPE,
    "json": (pa.string(), "nullif({0}::VARCHAR, 'null')"),
    "integer": (
        pa.int64(),
        "CASE WHEN try_cast({0}::VARCHAR AS DOUBLE) % 1 = 0 THEN try_cast({0}::VARCHAR AS BIGINT) END",
    ),
    "number": (pa.float64(), "try_cast({0}::VARCHAR AS DOUBLE)"),
    "boolean": (pa.bool_(), "CASE {0}::VARCHAR WHEN 'true' THEN true WHEN 'false' THEN false END"),
    "date": (pa.date32(), """CASE WHEN {0}::VARCHAR LIKE '"____-__-__%' THEN try_cast({0} ->> '$' AS DATE) END"""),
    "datetime": (
        pa.timestamp("us", "UTC"),
        """CASE WHEN {0}::VARCHAR LIKE '"____-__-__%' THEN try_cast({0} ->> '$' AS TIMESTAMP) END""",
    ),
}


def get_declared_columns(site: Site) -> dict[str, dict[str, str]]:
    """Return {table: {field: type name}}, with type names such as `number` or `list[text]`."""
    return {
        table: {name: field.column_type for name, field in rule.fields.items()}
        for table, rule in site.settings.records.items()
    }


def merge_types(declared: dict[str, str], observed: Iterable[dict[str, str]]) -> dict[str, str]:
    """Merge `declared` with the types `observed` in hook output. The order of `observed` does not matter."""
    types_by_column: dict[str, set[str]] = {name: set() for name in declared}
    for types in sorted(observed, key=lambda types: (-len(types), list(types))):
        for name, type_name in types.items():
            types_by_column.setdefault(name, set()).add(type_name)
    return {
        name: _get_common_type(type_names, declared.get(name, "text")) for name, type_names in types_by_column.items()
    }


def _get_common_type(type_names: set[str], default: str) -> str:
    type_names = type_names - {"null"}
    if type_names and all(map(_get_item_type, type_names)):
        item_types = set(map(_get_item_type, type_names))
        return f"list[{_get_common_type(item_types, _get_item_type(default) or 'text')}]"
    if len(type_names) < 2:
        return next(iter(type_names), default)
    if type_names == {"integer", "number"}:
        return "number"
    if type_names == {"date", "datetime"}:
        return "datetime"
    return "json" if "json" in type_names or any(map(_get_item_type, type_names)) else "text"


def _get_item_type(type_name: str) -> str:
    """Return `text` for `list[text]`, and an empty string for a scalar type."""
    return type_name[5:-1] if type_name.startswith("list[") else ""


def _get_arrow_type(type_name: str) -> pa.DataType:
    return (
        pa.list_(_COLUMN_TYPES[item_type][0])
        if (item_type := _get_item_type(type_name))
        else _COLUMN_TYPES[type_name][0]
    )


def _build_cast_sql(type_name: str, value_sql: str) -> str:
    if item_type := _get_item_type(type_name):
        items_sql = (
            f"list_transform(json_extract({value_sql}, '$[*]'), lambda item: {_build_cast_sql(item_type, 'item')})"
        )
        return f"CASE WHEN starts_with({value_sql}::VARCHAR, '[') THEN {items_sql} END"
    return f"({_COLUMN_TYPES[type_name][1].format(value_sql)})"


@cache
def _get_connection() -> duckdb.DuckDBPyConnection:
    """Cached, because connecting takes longer than converting a small table. The database stays empty."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False})


def build_typed_table(columns: dict[str, str], records: pa.ChunkedArray) -> pa.Table:
    """Cast JSON `records` to `columns`. Missing and mistyped values become null; `json` columns contain JSON text."""
    schema = pa.schema([(name, _get_arrow_type(type_name)) for name, type_name in columns.items()])
    source = pa.table({"record": records})
    if not columns:
        return source.select([])
    pointers = ("'/" + name.replace("~", "~0").replace("/", "~1").replace("'", "''") + "'" for name in columns)
    fields_sql = f"json_extract(record, [{', '.join(pointers)}])"
    casts = (
        f"{_build_cast_sql(type_name, f'fields[{index}]')} AS c{index}"
        for index, type_name in enumerate(columns.values(), 1)
    )
    with _get_connection().cursor() as connection:
        connection.register("source", source)
        query = f"SELECT {', '.join(casts)} FROM (SELECT {fields_sql} AS fields FROM source)"
        table: pa.Table = connection.sql(query).to_arrow_table()
    return table.rename_columns(schema.names).cast(schema)
