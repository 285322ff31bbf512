"""Reads a table across all sites that have it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from crawl_assets.config.diagnostics import DiagnosticCollector
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import list_site_files
from crawl_assets.config.table_names import BUILT_IN_COLUMNS, validate_table_name
from crawl_assets.core.errors import CrawlbaseError, SiteFileError
from crawl_assets.query.tables import BUILT_IN_TABLES, get_type_name, is_json_field, list_tables, stream_table
from crawl_assets.storage.crawlbase import Crawlbase, SiteStore

ALL_SITES = "*"
SITE_COLUMN = "site"
_READER_THREAD_COUNT = 8


def map_sites[T](crawlbase: Crawlbase, read_site: Callable[[SiteStore], T | None]) -> dict[str, T]:
    """Return the results of `read_site` that are not None, by site name. Threads overlap the latency of S3."""
    names = crawlbase.list_site_names()
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        results = pool.map(read_site, map(crawlbase.get_site_store, names))
        return {name: result for name, result in zip(names, results, strict=True) if result is not None}


def list_table_names(project: Project) -> list[str]:
    """Return the records tables that any site declares or has published. Invalid files are skipped."""
    # Lazy: the rule models are slow to import, and reading a table does not need them.
    from crawl_assets.config.inheritance import read_site_mapping

    names = set(list_published_tables(project.crawlbase))
    for paths in list_site_files(project.seeds_directory).values():
        try:
            records = read_site_mapping(project.seeds_directory, paths, DiagnosticCollector()).get("records")
        except SiteFileError:  # The site's run reports its errors.
            continue
        for name in records if isinstance(records, dict) else ():
            with suppress(ValueError):
                names.add(validate_table_name(name))
    return sorted(names)


def stream_site_or_union(
    project: Project, site: str, table: str, *, history: bool = False, since: datetime | None = None
) -> pa.RecordBatchReader:
    if site == ALL_SITES:
        return stream_table_union(project.crawlbase, table, history=history, since=since)
    return stream_table(project.get_site_store(site), table, history=history, since=since)


def stream_table_union(
    crawlbase: Crawlbase, table: str, *, history: bool = False, since: datetime | None = None
) -> pa.RecordBatchReader:
    union = TableUnion(crawlbase, table, history=history, since=since)
    return pa.RecordBatchReader.from_batches(union.schema, union.iter_batches())


class TableUnion:
    """The rows of `table` from every site, with a `site` column. A column that a site lacks is null.

    Columns are matched without regard to case, as SQL does. The constructor raises CrawlbaseError on a type conflict.
    """

    def __init__(
        self, crawlbase: Crawlbase, table: str, *, history: bool = False, since: datetime | None = None
    ) -> None:
        self._crawlbase, self._table, self._history, self._since = crawlbase, table, history, since
        self._site_schemas = map_sites(crawlbase, self._read_schema)
        if not self._site_schemas:
            raise CrawlbaseError(describe_missing_table(crawlbase, table))
        self._fields = self._unite_fields()
        names = rename_reserved_fields([field.name for field in self._fields])
        self.schema = pa.schema(
            [(SITE_COLUMN, pa.string()), *map(pa.Field.with_name, self._fields, names, strict=True)]
        )

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
            readers = pool.map(self._open_site, self._site_schemas, buffersize=_READER_THREAD_COUNT)
            for (site, site_schema), reader in zip(self._site_schemas.items(), readers, strict=True):
                # Files are not kept open, so a site can publish between the read of its schema and that of its rows.
                if reader.schema != site_schema:
                    raise CrawlbaseError(f"{site} changed the columns of {self._table} during the read; read it again")
                indexes = {(field.name.lower(), field.type): index for index, field in enumerate(site_schema)}
                column_indexes = [indexes.get((field.name.lower(), field.type)) for field in self._fields]
                for batch in reader:
                    columns = (
                        pa.nulls(len(batch), field.type) if index is None else batch[index]
                        for field, index in zip(self._fields, column_indexes, strict=True)
                    )
                    yield pa.record_batch([pa.repeat(site, len(batch)), *columns], schema=self.schema)

    def _open_site(self, site: str) -> pa.RecordBatchReader:
        store = self._crawlbase.get_site_store(site)
        return stream_table(store, self._table, history=self._history, since=self._since)

    def _read_schema(self, store: SiteStore) -> pa.Schema | None:
        if self._table in BUILT_IN_TABLES:
            has_table = store.read_versioned_manifest()[1] is not None
        else:
            has_table = self._table in list_tables(store, history=self._history)
        return self._open_site(store.name).schema if has_table else None

    def _unite_fields(self) -> list[pa.Field]:
        fields_by_name: dict[str, dict[str, pa.Field]] = {}
        for site, schema in self._site_schemas.items():
            for field in schema:
                fields_by_name.setdefault(field.name.lower(), {})[site] = field
        names = list(fields_by_name) if self._table in BUILT_IN_TABLES else order_columns(fields_by_name)
        return [self._choose_field(fields_by_name[name]) for name in names]

    def _choose_field(self, site_fields: dict[str, pa.Field]) -> pa.Field:
        if _find_type_conflict(site_fields):
            # The type of a hook's field is inferred from its values, so a column of nulls has an arbitrary one.
            filled_fields = {site: field for site, field in site_fields.items() if self._has_values(site, field.name)}
            if conflict := _find_type_conflict(filled_fields):
                (site, field), (other_site, other_field) = conflict
                raise CrawlbaseError(
                    f"column {field.name!r} of table {self._table} is {get_type_name(field)} in site {site} and "
                    f"{get_type_name(other_field)} in site {other_site}; give the field the same `type` in both, "
                    "or rename one"
                )
            site_fields = filled_fields or site_fields
        return next(iter(site_fields.values()))

    def _has_values(self, site: str, column: str) -> bool:
        return any(batch[column].null_count < len(batch) for batch in self._open_site(site))


def order_columns(names: Iterable[str]) -> list[str]:
    """Put the fields first. One that only a later site has would otherwise follow the built-in columns."""
    return sorted(names, key=lambda name: name in BUILT_IN_COLUMNS)


def _find_type_conflict(site_fields: Mapping[str, pa.Field]) -> list[tuple[str, pa.Field]]:
    """Return two (site, field) pairs of different types, or an empty list."""
    first_by_type: dict[tuple[pa.DataType, bool], tuple[str, pa.Field]] = {}
    for site, field in site_fields.items():
        first_by_type.setdefault((field.type, is_json_field(field)), (site, field))
    return list(first_by_type.values())[:2] if len(first_by_type) > 1 else []


def list_published_tables(crawlbase: Crawlbase) -> list[str]:
    """Return the records tables of all sites whose manifest is readable."""

    def list_site_tables(store: SiteStore) -> list[str] | None:
        with suppress(CrawlbaseError, OSError):
            return list(list_tables(store))
        return None

    return sorted({name for tables in map_sites(crawlbase, list_site_tables).values() for name in tables})


def describe_missing_table(crawlbase: Crawlbase, table: str) -> str:
    location = crawlbase.file_store.location
    if not crawlbase.list_site_names():
        return f"no site in {location} has published a table {table!r}; `crawl run` crawls the sites"
    names = ", ".join([*list_published_tables(crawlbase), *BUILT_IN_TABLES])
    return f"no site in {location} has published a table {table!r}; the tables are {names}"


def rename_reserved_fields(names: list[str], reserved_names: Container[str] = (SITE_COLUMN,)) -> list[str]:
    """Return `names` with a record's own fields renamed where the caller adds a column of that name."""
    folded_names = {name.lower() for name in names}

    def rename_field(name: str) -> str:
        while name.lower() in folded_names:
            name = f"record_{name}"
        return name

    return [rename_field(name) if name.lower() in reserved_names else name for name in names]
