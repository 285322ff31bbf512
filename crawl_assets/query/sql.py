"""Runs a user's DuckDB query over the unions of all sites' tables. Rows reach DuckDB as Arrow, never as SQL text."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from crawl_assets.core.errors import CrawlbaseError, CrawlError
from crawl_assets.query.table_union import TableUnion, list_published_tables
from crawl_assets.query.tables import BUILT_IN_TABLES, annotate_field, is_json_field
from crawl_assets.storage.crawlbase import Crawlbase

_BATCH_ROW_COUNT = 65_536
# The types that every output format can represent.
_PORTABLE_TYPE = re.compile(
    r"boolean|u?(tiny|small|big)int|u?integer|hugeint|float|double|decimal|varchar|date|timestamp.*"
)
_NESTED_TYPES = ("list", "array", "struct", "map", "union", "variant")


class _UnionScanner:
    """Gives DuckDB a new stream for each scan, so that a query can read a table more than once."""

    def __init__(self, union: TableUnion, read_errors: list[Exception]) -> None:
        self._union, self._read_errors = union, read_errors

    def __arrow_c_schema__(self) -> object:
        return self._union.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._union.schema, self._iter_batches()).__arrow_c_stream__()

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._union.iter_batches()
        except (CrawlError, OSError) as error:
            self._read_errors.append(error)  # DuckDB would report it as text, with a traceback.
            raise


@contextmanager
def run_query(crawlbase: Crawlbase, query: str) -> Iterator[pa.RecordBatchReader | None]:
    """Yield the rows of the last statement of `query`, or None if it returns none. Raises CrawlError."""
    if not query.strip():
        raise CrawlError("the query is empty; `crawl sql 'SHOW TABLES'` lists the tables")
    tables = [*list_published_tables(crawlbase), *BUILT_IN_TABLES]
    # Opening a table reads a file of every site, so skip those that the query cannot refer to.
    mentioned_tables = [table for table in tables if re.search(rf"(?<!\w){re.escape(table)}(?!\w)", query, re.I)]
    open_errors: dict[str, CrawlbaseError] = {}
    read_errors: list[Exception] = []
    with tempfile.TemporaryDirectory() as spill_directory, _connect(spill_directory) as connection:
        for table in mentioned_tables or tables:
            try:
                _create_view(connection, table, TableUnion(crawlbase, table), read_errors)
            except CrawlbaseError as error:
                open_errors[table] = error  # The mention may be a column or a string.
        try:
            relation = connection.sql(query)
            yield None if relation is None else _stream_relation(relation)
        except duckdb.CatalogException as error:
            raise _explain_catalog_error(error, tables, open_errors) from None
        except (duckdb.Error, OSError) as error:
            # Arrow raises an OSError without errno when the query fails after its first batch.
            if isinstance(error, OSError) and error.errno:
                raise
            raise (read_errors[0] if read_errors else CrawlError(str(error))) from None


def _connect(spill_directory: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill_directory,
        }
    )
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def _create_view(
    connection: duckdb.DuckDBPyConnection, table: str, union: TableUnion, read_errors: list[Exception]
) -> None:
    columns = (
        f"{name}::{'JSON[]' if pa.types.is_list(field.type) else 'JSON'} AS {name}" if is_json_field(field) else name
        for field in union.schema
        for name in [_quote_identifier(field.name)]
    )
    connection.from_arrow(_UnionScanner(union, read_errors)).project(", ".join(columns)).create_view(table)


def _stream_relation(relation: duckdb.DuckDBPyRelation) -> pa.RecordBatchReader:
    relation = relation.project("*")  # Renames duplicate columns.
    expressions = (
        f"{_build_portable_expression(name, column_type)} AS {name}"
        for name, column_type in zip(map(_quote_identifier, relation.columns), relation.types, strict=True)
    )
    relation = relation.project(", ".join(expressions))
    type_names = [{"JSON": "json", "JSON[]": "list[json]"}.get(str(column_type)) for column_type in relation.types]
    reader = relation.to_arrow_reader(_BATCH_ROW_COUNT)
    schema = pa.schema(map(annotate_field, reader.schema, type_names, strict=True))
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in reader))


def _build_portable_expression(column_sql: str, column_type: DuckDBPyType) -> str:
    item_type = column_type.child if column_type.id == "list" else column_type
    if _PORTABLE_TYPE.fullmatch(item_type.id):
        return column_sql
    return f"to_json({column_sql})" if column_type.id in _NESTED_TYPES else f"{column_sql}::VARCHAR"


def _explain_catalog_error(
    error: duckdb.CatalogException, tables: list[str], open_errors: dict[str, CrawlbaseError]
) -> CrawlError:
    missing = re.search(r'Table with name "?(.+?)"? does not exist', str(error))
    if not missing:
        return CrawlError(str(error))
    name = missing[1].lower()
    return open_errors.get(name) or CrawlError(
        f"no site has published a table {name!r}; the tables are {', '.join(tables)}"
    )


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
