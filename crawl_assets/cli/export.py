"""`crawl export` and `crawl sql`: tables and query results as files, a batch at a time."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from crawl_assets.cli.terminal import format_table, print_message, print_output
from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count, sanitize_text, truncate_text
from crawl_assets.query.json_encoding import encode_json_array, encode_json_lines
from crawl_assets.query.spreadsheets import encode_csv, write_xlsx
from crawl_assets.query.table_union import ALL_SITES, map_sites, stream_site_or_union
from crawl_assets.query.tables import count_outdated_days
from crawl_assets.storage.parquet import ROW_GROUP_BYTES, coalesce_batches

_FORMATS_BY_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".xlsx": "xlsx"}
# Suffixes that imply an unsupported format.
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(xls[mb]?|ods|numbers|tsv|xml|html?|ya?ml|pdf|docx?|db|sqlite3?|duckdb|sql|feather|arrow|avro|orc|pkl"
    r"|pq|warc|zip|tar|gz|bz2|xz|zst)"
)
_MAX_TERMINAL_ROWS = 100
_MAX_TERMINAL_CELL_LENGTH = 80


def export_table(
    site: str,
    table: str,
    format: str | None,
    output: Path | None,
    *,
    history: bool,
    since: datetime | None,
    raw: bool = False,
) -> None:
    project = Project.from_environment()
    format = format or _infer_format(output)
    reader = stream_site_or_union(project, site, table, history=history, since=since)
    if history:
        _warn_of_outdated_history(project, site, table)
    _write_rows(reader, format, output, sheet_name=table, raw=raw)


def export_query(query: str, format: str | None, output: Path | None, *, raw: bool = False) -> None:
    from crawl_assets.query.sql import run_query

    is_interactive = format is None and output is None and not raw and sys.stdout.isatty()
    format = format or _infer_format(output)
    with run_query(Project.from_environment().crawlbase, query) as reader:
        if reader is not None and is_interactive:
            _print_first_rows(reader)
        elif reader is not None:
            _write_rows(reader, format, output, sheet_name="query", raw=raw)


def _warn_of_outdated_history(project: Project, site: str, table: str) -> None:
    if site == ALL_SITES:
        day_counts = map_sites(project.crawlbase, lambda store: count_outdated_days(store, table))
    else:
        store = project.get_site_store(site)
        day_counts = {store.name: count_outdated_days(store, table)}
    for name, day_count in day_counts.items():
        if day_count:
            print_message(
                f"{format_count(day_count, 'day')} of this history had other rules; "
                f"`crawl backfill {name}` applies today's."
            )


def _write_rows(reader: pa.RecordBatchReader, format: str, output: Path | None, *, sheet_name: str, raw: bool) -> None:
    with open_output(output) as file:
        if format in ("parquet", "xlsx") and file.isatty():
            raise CrawlError(f"cannot write {format} to a terminal; set an output file with -o")
        if format == "parquet":
            with pq.ParquetWriter(file, reader.schema, compression="zstd") as writer:
                for rows in coalesce_batches(reader, 8 * ROW_GROUP_BYTES):
                    writer.write_table(rows)
            return
        if format == "xlsx":
            write_xlsx(reader, file, sheet_name, warn=print_message)
            return
        if format == "csv":
            chunks = encode_csv(reader, raw=raw, warn=print_message)
            # Excel needs a byte order mark to detect UTF-8. Omit it for pipes, whose readers do not expect one.
            file_stat = os.fstat(file.fileno())
            if not raw and stat.S_ISREG(file_stat.st_mode) and not file_stat.st_size:
                chunks = chain([b"\xef\xbb\xbf"], chunks)
        else:
            chunks = encode_json_array(reader) if format == "json" else encode_json_lines(reader)
        for chunk in chunks:
            file.write(sanitize_text(chunk.decode()).encode() if file.isatty() else chunk)


def _print_first_rows(reader: pa.RecordBatchReader) -> None:
    def shorten_cell(value: object) -> object:
        return None if value is None else truncate_text(str(value), _MAX_TERMINAL_CELL_LENGTH)

    row_limit = _MAX_TERMINAL_ROWS + 1
    rows = list(islice((row for batch in reader for row in batch[:row_limit].to_pylist()), row_limit))
    cells = [list(map(shorten_cell, row.values())) for row in rows[:_MAX_TERMINAL_ROWS]]
    print_output(format_table(reader.schema.names, cells))
    if len(rows) > _MAX_TERMINAL_ROWS:
        print_message(f"These are the first {_MAX_TERMINAL_ROWS} rows; --format, -o or a pipe gives all.")


def _infer_format(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if _UNSUPPORTED_SUFFIX.fullmatch(suffix):
        raise CrawlError(
            f"cannot export a table as {suffix}; name the file .csv, .xlsx, .json, .jsonl or .parquet, or keep its "
            "name and set --format"
        )
    return _FORMATS_BY_SUFFIX.get(suffix, "csv")


@contextmanager
def open_output(output: Path | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif output.exists() and not output.is_file():
        with output.open("wb") as device:
            yield device
    else:  # Write atomically, so that a failure leaves an existing file intact.
        output = output.resolve()
        output.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = output.with_name(f".{output.name}.{os.getpid()}")
        try:
            with temporary_path.open("wb") as file:
                yield file
            temporary_path.replace(output)
        finally:
            temporary_path.unlink(missing_ok=True)
