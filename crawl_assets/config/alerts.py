"""The `alerts` setting: SQL conditions on a table's changes, evaluated by DuckDB without file or network access."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from pydantic import Field

from crawl_assets.config.diagnostics import DiagnosticCollector, format_suggestion
from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.value_types import StrictModel
from crawl_assets.config.yaml_file import YamlMapping, get_located_items

if TYPE_CHECKING:
    import duckdb

    from crawl_assets.config.settings import Settings

PAGE_CHANGE_COLUMNS = {"title": "text"}
"""The fields of `before` and `after` in a change of `pages`."""
_SQL_TYPES = {
    "integer": "BIGINT",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "datetime": "TIMESTAMPTZ",
    "json": "JSON",
}


class AlertRule(StrictModel):
    table: str
    """A records table, or `pages` for a site without rules."""
    when: str = Field(max_length=10_000)
    """A DuckDB condition on `change`, `before`, `after`, `key`, `url`, `fields` and `diff`."""
    name: str | None = None
    """The heading of its matches in a message. Default: the table and the condition."""


class ConditionError(ValueError):
    """An alert's condition is invalid for its table."""


class UnknownFieldError(ConditionError):
    """The condition refers to a field that the table does not have."""


@cache
def _get_database() -> duckdb.DuckDBPyConnection:
    import duckdb

    restrictions = ("enable_external_access", "autoload_known_extensions", "python_enable_replacements")
    database = duckdb.connect(config={"threads": 1, **dict.fromkeys(restrictions, False)})
    return database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")


def open_change_table(columns: Mapping[str, str]) -> duckdb.DuckDBPyConnection:
    """Return a connection with an empty temporary table `changes`, whose records have `columns` (name to type)."""
    import duckdb

    def get_sql_type(type_name: str) -> str:
        is_list = type_name.startswith("list[")
        return f"{get_sql_type(type_name[5:-1])}[]" if is_list else _SQL_TYPES.get(type_name, "VARCHAR")

    fields = {name: duckdb.sqltype(get_sql_type(type_name)) for name, type_name in columns.items()}
    record_type = duckdb.struct_type(fields) if fields else "VARCHAR"
    return (
        _get_database()
        .cursor()
        .execute(
            "CREATE TEMPORARY TABLE changes (id BIGINT, change VARCHAR, key VARCHAR, url VARCHAR, fields VARCHAR[], "
            f"diff VARCHAR, before {record_type}, after {record_type})"
        )
    )


def find_matching_ids(connection: duckdb.DuckDBPyConnection, condition: str) -> list[int]:
    """Return the ids in `changes` that meet `condition`. Raises ConditionError."""
    import duckdb

    try:
        expression, changes = duckdb.SQLExpression(condition), connection.table("changes")
        changes.filter(expression)
        if (result_types := changes.select(expression).types) != [duckdb.sqltype("BOOLEAN")]:
            raise ConditionError(f"the result is {result_types[0]}, not true or false; write a comparison")
        # With TRY, a value that fails a cast makes the condition null for its own row only.
        matches = changes.filter(duckdb.SQLExpression(f"TRY({condition}\n)"))
        return [change_id for (change_id,) in matches.select("id").fetchall()]
    except duckdb.PermissionException:
        raise ConditionError("a condition cannot read files or the network") from None
    except duckdb.Error as error:
        message = " ".join(str(error).partition("\nLINE ")[0].partition("Candidate functions")[0].split())
        if "TRY can not" in message:
            raise ConditionError("a condition cannot contain a subquery or a volatile function") from None
        error_class = UnknownFieldError if "Could not find key" in message else ConditionError
        raise error_class(message.partition(" Error: ")[2] or message) from None


def validate_alerts(
    mapping: YamlMapping, settings: Settings, hooks: HookSource | None, diagnostics: DiagnosticCollector
) -> None:
    """Check each alert against its table. The tables and fields that hooks add are unknown until they run."""
    hook_names = hooks.hook_names if hooks else frozenset()
    tables = {
        table: {name: field.column_type for name, field in rule.fields.items()}
        for table, rule in settings.records.items()
    } or {"pages": PAGE_CHANGE_COLUMNS}
    for rule, (item, _) in zip(settings.alerts, get_located_items(mapping, "alerts"), strict=False):
        if rule.table not in tables and "extract" not in hook_names:
            hint = format_suggestion(rule.table, tables) or f"; it has {', '.join(tables)}"
            diagnostics.add(item.locations["table"], f"alerts.table: this site has no table {rule.table!r}{hint}")
            continue
        with open_change_table(tables.get(rule.table) or PAGE_CHANGE_COLUMNS) as connection:
            try:
                find_matching_ids(connection, rule.when)
            except ConditionError as error:
                if not (isinstance(error, UnknownFieldError) and hook_names & {"extract", "process"}):
                    diagnostics.add(item.locations["when"], f"alerts.when: {error}")
