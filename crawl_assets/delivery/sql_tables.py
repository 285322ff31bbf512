"""One table of a database destination, which several sites share: its columns, and one site's rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from crawl_assets.delivery.cursors import DeliveryError
from crawl_assets.delivery.source_tables import SourceTable
from crawl_assets.delivery.sql_databases import MAX_KEY_BYTES, Database
from crawl_assets.delivery.table_sync import shorten_identifier
from crawl_assets.query.table_union import rename_reserved_fields

_MAX_NAME_BYTES = 63  # PostgreSQL's limit, which is the lowest.
_KEYS_PER_DELETE = 1000


class SqlDestination:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def open_table(self, site: str, source: SourceTable) -> Iterator[_SqlTableWriter]:
        with self._database.lock_table(source.name):
            yield _SqlTableWriter(self._database, site, source)

    def delete_site_rows(self, site: str, table: str) -> None:
        with self._database.lock_table(table):
            if "site" in self._database.read_column_types(table):
                self._database.execute(sa.delete(_build_table(table)).where(_build_column("site") == site))


class _SqlTableWriter:
    """The caller holds the table's lock, so no other site alters it or writes to it."""

    def __init__(self, database: Database, site: str, source: SourceTable) -> None:
        self._database, self._site, self._source = database, site, source
        self._table, self._is_own_row = _build_table(source.name), _build_column("site") == site
        self.warnings: list[str] = []
        names = rename_reserved_fields(list(source.columns), ("site", "key"))
        self._names = dict(zip(source.columns, names, strict=True))
        if not (column_types := database.read_column_types(source.name)):
            type_names = {self._get_column_names(field)[0]: type_name for field, type_name in source.columns.items()}
            database.create_table(source.name, type_names)
            column_types = database.read_column_types(source.name)
        if not {"site", "key", source.time_column} <= column_types.keys():
            raise DeliveryError(
                f"table {source.name} exists without the columns site, key and {source.time_column}; "
                "rename it or the records table"
            )
        self._columns = {name.lower(): (name, sql_type) for name, sql_type in column_types.items()}

    def read_state(self) -> str:
        """Return the counts of rows and values and the latest time, which also reveal a restored backup."""
        names = (name.lower() for field in self._source.columns for name in self._get_column_names(field))
        value_counts = [sa.func.count(_build_column(self._columns[name][0])) for name in names if name in self._columns]
        latest = sa.cast(sa.func.max(_build_column(self._source.time_column)), sa.String)
        query = sa.select(sa.func.count(), latest, *value_counts).select_from(self._table).where(self._is_own_row)
        [(row_count, latest_time, *counts)] = self._database.execute(query)
        return f"{row_count} {sum(counts)} {latest_time}"

    def write_rows(self, deleted_keys: list[str] | None, replaced_keys: list[str], rows: Iterator[pa.Table]) -> None:
        columns = {field: name for field in self._source.columns if (name := self._prepare_column(field))}
        delete = sa.delete(self._table).where(self._is_own_row)
        if deleted_keys is None:
            self._database.execute(delete)
        for keys in batched([*(deleted_keys or ()), *replaced_keys], _KEYS_PER_DELETE, strict=False):
            self._database.execute(delete.where(_build_column("key").in_(_shorten_keys(keys))))
        type_names = ["text", "text", *(self._source.columns[field] for field in columns)]
        for batch in rows:
            keys_and_fields = [_shorten_keys(batch[0].to_pylist()), *(batch[field] for field in columns)]
            table = pa.table([pa.repeat(self._site, len(batch)), *keys_and_fields], ["site", "key", *columns.values()])
            self._database.insert_rows(self._source.name, table, type_names)

    def _get_column_names(self, field: str) -> list[str]:
        """Return the name of the column for `field`, and of its variant."""
        suffixes = "", f"__{_format_type_suffix(self._source.columns[field])}"
        return [shorten_identifier(self._names[field].strip() + suffix, _MAX_NAME_BYTES) for suffix in suffixes]

    def _prepare_column(self, field: str) -> str | None:
        """Return the column for `field`, after adding or retyping it. Return None if it needs none.

        While other sites have values of another type in it, this site's go to a variant such as `price__number`. The
        variant replaces the column when the last of those sites has changed its type too.
        """
        type_name = self._source.columns[field]
        sql_type = self._database.get_sql_type(type_name)
        name, variant = self._get_column_names(field)
        if existing := self._columns.get(name.lower()):
            name, existing_type = existing
            if self._database.is_same_type(existing_type, sql_type):
                return name
            if other_site := self._find_other_site(name):
                if field in self._source.empty_columns:
                    return None
                self.warnings.append(
                    f"{self._source.name}.{name} is {existing_type} for site {other_site}, so the {type_name} values "
                    f"of {self._site} are in {variant}; give the field the same `type` in both"
                )
                return self._add_column(variant, sql_type)
            self._database.alter_table(self._source.name, "DROP COLUMN {}", name)
            del self._columns[name.lower()]
        if existing := self._columns.pop(variant.lower(), None):
            self._database.alter_table(self._source.name, "RENAME COLUMN {} TO {}", existing[0], name)
            self._columns[name.lower()] = name, sql_type
        return self._add_column(name, sql_type)

    def _add_column(self, name: str, sql_type: str) -> str:
        if name.lower() not in self._columns:
            self._database.alter_table(self._source.name, f"ADD COLUMN {{}} {sql_type}", name)
            self._columns[name.lower()] = name, sql_type
        return self._columns[name.lower()][0]

    def _find_other_site(self, column: str) -> str | None:
        """Return a site other than this one that has a value in `column`."""
        has_value = _build_column(column).is_not(None)
        query = (
            sa.select(sa.func.min(_build_column("site"))).select_from(self._table).where(~self._is_own_row, has_value)
        )
        site: str | None = self._database.execute(query)[0][0]
        return site


def _build_table(name: str) -> sa.TableClause:
    return sa.table(sa.quoted_name(name, quote=True))


def _build_column(name: str) -> sa.ColumnClause[Any]:
    """Always quoted, since SQLAlchemy does not know every database's reserved words."""
    return sa.column(sa.quoted_name(name, quote=True))


def _format_type_suffix(type_name: str) -> str:
    """Types that share a SQL type share a suffix."""
    if type_name.startswith("list["):
        return f"{_format_type_suffix(type_name[5:-1])}_list"
    return "text" if type_name in ("html", "markdown", "url") else type_name


def _shorten_keys(keys: Iterable[str]) -> list[str]:
    return [shorten_identifier(key, MAX_KEY_BYTES) for key in keys]
