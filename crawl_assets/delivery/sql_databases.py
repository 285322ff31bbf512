"""What differs between PostgreSQL, MySQL, SQLite and DuckDB: connecting, locking, types and bulk insertion."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import orjson
import pyarrow as pa
import sqlalchemy as sa
import tenacity
from sqlalchemy.dialects import postgresql

from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.delivery.cursors import DeliveryError

MAX_KEY_BYTES = 600
"""With the site's name, a key must fit in an index entry of MySQL."""
CONNECT_TIMEOUT_SECONDS, LOCK_TIMEOUT_SECONDS, STATEMENT_TIMEOUT_SECONDS = 10, 30, 300
_JSON_NUL_ESCAPE = re.compile(r"(\\\\)|\\u0000")


class Database(ABC):
    """One connection. Statements are built with SQLAlchemy, so values are always bound parameters."""

    _dialect: sa.Dialect
    _sql_types: dict[str, str]
    """By type name, as the catalog spells them. Other scalar types are `text`, and `list` overrides an array."""
    _column_query: ClassVar[str]
    _key_definition = "site text NOT NULL, {key} text NOT NULL"
    _table_options = ""

    @abstractmethod
    def execute(self, statement: sa.Executable) -> Sequence[Any]: ...

    @abstractmethod
    def lock_table(self, table: str) -> AbstractContextManager[None]:
        """Run a transaction that excludes other sites from `table`, which may not exist yet."""

    @abstractmethod
    def insert_rows(self, table: str, rows: pa.Table, type_names: list[str]) -> None: ...

    def get_sql_type(self, type_name: str) -> str:
        if type_name.startswith("list["):
            return self._sql_types.get("list") or f"{self.get_sql_type(type_name[5:-1])}[]"
        return self._sql_types.get(type_name, self._sql_types["text"])

    def is_same_type(self, catalog_type: str, sql_type: str) -> bool:
        return catalog_type.lower().partition("(")[0] == sql_type.partition("(")[0]

    def read_column_types(self, table: str) -> dict[str, str]:
        """Return an empty dict if `table` does not exist."""
        return dict(map(tuple, self.execute(sa.text(self._column_query).bindparams(name=table))))

    def create_table(self, table: str, type_names: dict[str, str]) -> None:
        key = self._quote("key")
        columns = ", ".join(f"{self._quote(name)} {self.get_sql_type(kind)}" for name, kind in type_names.items())
        definition = f"{self._key_definition.format(key=key)}, {columns}, PRIMARY KEY (site, {key})"
        self.execute(sa.text(f"CREATE TABLE {self._quote(table)} ({definition}){self._table_options}"))

    def alter_table(self, table: str, action_template: str, *columns: str) -> None:
        self.execute(sa.text(f"ALTER TABLE {self._quote(table)} {action_template.format(*map(self._quote, columns))}"))

    def _quote(self, identifier: str) -> str:
        """Quote `identifier` for `sa.text`, which escapes percent signs itself and reads a colon as a parameter."""
        quote = self._dialect.identifier_preparer.initial_quote
        return quote + identifier.replace(quote, quote * 2).replace(":", r"\:") + quote


class _SqlAlchemyDatabase(Database):
    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._dialect = connection, connection.dialect

    def execute(self, statement: sa.Executable) -> Sequence[Any]:
        result = self._connection.execute(statement)
        return result.all() if result.returns_rows else []

    def insert_rows(self, table: str, rows: pa.Table, type_names: list[str]) -> None:
        columns = map(self._encode_column, rows.columns, type_names, strict=True)
        quote = self._dialect.identifier_preparer.quote_identifier
        placeholders = ", ".join(["?" if self._dialect.paramstyle == "qmark" else "%s"] * rows.num_columns)
        statement = f"INSERT INTO {quote(table)} ({', '.join(map(quote, rows.column_names))}) VALUES ({placeholders})"
        self._connection.exec_driver_sql(statement, list(zip(*columns, strict=True)))

    def _encode_column(self, column: pa.ChunkedArray, type_name: str) -> list[Any]:
        """For a database without arrays or time zones: a list is JSON, and a time is text in UTC."""
        if type_name == "list[json]":
            return _map_values(lambda items: f"[{','.join(item or 'null' for item in items)}]", column.to_pylist())
        if type_name.startswith("list["):
            return _map_values(lambda items: orjson.dumps(items, option=orjson.OPT_UTC_Z).decode(), column.to_pylist())
        if type_name in ("date", "datetime"):
            column = (column.cast(pa.timestamp("us")) if type_name == "datetime" else column).cast(pa.string())
        values: list[Any] = column.to_pylist()
        return values


class _PostgreSql(_SqlAlchemyDatabase):
    _sql_types = {  # noqa: RUF012
        "text": "text",
        "integer": "bigint",
        "number": "double precision",
        "boolean": "boolean",
        "date": "date",
        "datetime": "timestamp with time zone",
        "json": "jsonb",
    }
    _column_query = (
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = to_regclass(quote_ident(:name)) AND attnum > 0 AND NOT attisdropped"
    )

    @contextmanager
    def lock_table(self, table: str) -> Iterator[None]:
        settings = {
            "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
            "statement_timeout": f"{STATEMENT_TIMEOUT_SECONDS}s",
            "idle_in_transaction_session_timeout": f"{STATEMENT_TIMEOUT_SECONDS}s",
            "TimeZone": "UTC",
        }
        with self._connection.begin():
            self.execute(sa.select(*(sa.func.set_config(name, value, True) for name, value in settings.items())))
            self.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"crawl-assets {table}"))))
            yield

    def insert_rows(self, table: str, rows: pa.Table, type_names: list[str]) -> None:
        from psycopg import sql

        names = sql.SQL(", ").join(map(sql.Identifier, rows.column_names))
        statement = sql.SQL("COPY {} ({}) FROM STDIN").format(sql.Identifier(table), names)
        columns = list(map(self._encode_column, rows.columns, type_names, strict=True))
        with self._connection.connection.cursor() as cursor, cursor.copy(statement) as copy:  # type: ignore[attr-defined]
            for row in zip(*columns, strict=True):
                copy.write_row(row)

    def _encode_column(self, column: pa.ChunkedArray, type_name: str) -> list[Any]:
        """Replace NUL, which neither text nor jsonb can store, with U+FFFD."""

        def replace_nul(value: Any) -> Any:
            if isinstance(value, list):
                return _map_values(replace_nul, value)
            if "json" in type_name:
                return _JSON_NUL_ESCAPE.sub(lambda match: match[1] or "\ufffd", value)
            return value.replace("\0", "\ufffd")

        if type_name == "datetime":  # Much faster than creating `datetime` objects. The transaction is in UTC.
            return super()._encode_column(column, type_name)
        is_text = self.get_sql_type(type_name).startswith(("text", "jsonb"))
        return _map_values(replace_nul, column.to_pylist()) if is_text else list(column.to_pylist())


class _MySql(_SqlAlchemyDatabase):
    _column_query = (
        "SELECT column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = database() AND table_name = :name"
    )
    _table_options = " CHARACTER SET utf8mb4"

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        is_mariadb = getattr(connection.dialect, "is_mariadb", False)
        self._sql_types = {
            "text": "longtext",
            "integer": "bigint",
            "number": "double",
            "boolean": "tinyint(1)",
            "date": "date",
            "datetime": "datetime(6)",
            **dict.fromkeys(("json", "list"), "longtext" if is_mariadb else "json"),
        }
        # The default collations equate keys that differ in case, accents or trailing spaces.
        collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        self._key_definition = f"site varchar(128) NOT NULL, {{key}} varchar({MAX_KEY_BYTES}) COLLATE {collation}"

    @contextmanager
    def lock_table(self, table: str) -> Iterator[None]:
        # A session lock, since DDL commits the transaction. After an error, closing the connection releases it.
        lock_name = f"crawl-assets {compute_fingerprint(self._connection.engine.url.database, table)}"
        with self._connection.begin():
            self.execute(sa.text(f"SET SESSION lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"))
            if not self.execute(sa.select(sa.func.get_lock(lock_name, LOCK_TIMEOUT_SECONDS)))[0][0]:
                raise DeliveryError(f"another site has locked table {table} for {LOCK_TIMEOUT_SECONDS} s")
            yield
        with self._connection.begin():
            self.execute(sa.select(sa.func.release_lock(lock_name)))


class _Sqlite(_SqlAlchemyDatabase):
    _sql_types = {  # noqa: RUF012
        "text": "text",
        "integer": "integer",
        "number": "real",
        "boolean": "boolean",
        "date": "date",
        "datetime": "datetime",
        # Without "text" in the type, SQLite would store a JSON number as a number.
        **dict.fromkeys(("json", "list"), "json text"),
    }
    _column_query = "SELECT name, type FROM pragma_table_info(:name)"

    @contextmanager
    def lock_table(self, table: str) -> Iterator[None]:
        with self._connection.begin():
            self.execute(sa.text("BEGIN IMMEDIATE"))
            yield


class _DuckDb(Database):
    """No SQLAlchemy dialect supports DuckDB 2, so statements are compiled for PostgreSQL, whose syntax it accepts."""

    _dialect = postgresql.base.PGDialect(paramstyle="qmark")  # type: ignore[no-untyped-call]
    _sql_types = _PostgreSql._sql_types | {"text": "varchar", "number": "double", "json": "json"}
    _column_query = (
        "SELECT column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND lower(table_name) = :name"
    )

    def __init__(self, connection: Any) -> None:
        self._connection = connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def execute(self, statement: Any) -> Sequence[Any]:
        expanded = statement.compile(dialect=self._dialect).construct_expanded_state()
        return list(self._connection.execute(expanded.statement, expanded.positional_parameters).fetchall())

    @contextmanager
    def lock_table(self, table: str) -> Iterator[None]:
        """The connection has locked the file. After an error, closing it rolls the transaction back."""
        self._connection.begin()
        yield
        self._connection.commit()

    def alter_table(self, table: str, action_template: str, *columns: str) -> None:
        super().alter_table(table, action_template, *columns)
        self._connection.commit().begin()  # A transaction cannot both alter a table and delete from it.

    def insert_rows(self, table: str, rows: pa.Table, type_names: list[str]) -> None:
        self._connection.register("delivered rows", rows)
        self.execute(sa.text(f'INSERT INTO {self._quote(table)} BY NAME FROM "delivered rows"'))


def _map_values(function: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else function(value) for value in values]


@contextmanager
def connect_server(kind: str, url: str) -> Iterator[Database]:
    """Connect to the `postgresql` or `mysql` server at `url`. Database errors in the block become DeliveryError."""
    server_url = sa.make_url(url)
    defaults: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
    database_class: type[_SqlAlchemyDatabase]
    if kind == "postgresql":
        driver, database_class = "postgresql+psycopg", _PostgreSql
        defaults |= {"keepalives_idle": 30, "tcp_user_timeout": 60_000, "client_encoding": "utf8"}
        defaults["prepare_threshold"] = None  # A pooler in transaction mode cannot keep prepared statements.
    else:
        driver, database_class = "mysql+pymysql", _MySql
        defaults |= dict.fromkeys(("read_timeout", "write_timeout"), STATEMENT_TIMEOUT_SECONDS) | {"charset": "utf8mb4"}
    options = {name: value for name, value in defaults.items() if name not in server_url.query}
    with _connect_engine(server_url.set(drivername=driver), options) as connection:
        yield database_class(connection)


@contextmanager
def connect_file(kind: str, path: Path) -> Iterator[Database]:
    """Open or create the `sqlite` or `duckdb` file at `path`. Database errors in the block become DeliveryError."""
    if not path.parent.is_dir():
        raise DeliveryError(f"the directory {path.parent} does not exist")
    if kind == "sqlite":
        options = {"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None}
        with _connect_engine(sa.URL.create("sqlite", database=str(path)), options) as connection:
            yield _Sqlite(connection)
        return
    import duckdb

    # Only one process can have the file open.
    retry_while_locked = tenacity.Retrying(
        retry=tenacity.retry_if_exception_message(match="(?s).*Could not set lock"),
        wait=tenacity.wait_random(0.05, 0.3),
        stop=tenacity.stop_after_delay(LOCK_TIMEOUT_SECONDS),
        reraise=True,
    )
    try:
        with retry_while_locked(duckdb.connect, path, config={"autoinstall_known_extensions": False}) as connection:
            yield _DuckDb(connection)
    except duckdb.Error as error:
        raise DeliveryError(str(error)) from None


@contextmanager
def _connect_engine(url: sa.URL, options: dict[str, Any]) -> Iterator[sa.Connection]:
    try:
        engine = sa.create_engine(url, connect_args=options, poolclass=sa.NullPool, hide_parameters=True)
        connection = engine.connect()
    except (sa.exc.SQLAlchemyError, TypeError, ValueError, OSError) as error:  # A driver rejects an unknown option.
        raise DeliveryError(str(getattr(error, "orig", error))) from None
    try:
        with connection:
            yield connection
    except (sa.exc.DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
        raise DeliveryError(str(getattr(error, "orig", error))) from None
