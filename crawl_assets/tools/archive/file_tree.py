"""Incremental export of every live page's body to a directory tree, with a CSV index."""

import csv
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from crawl_assets.core.errors import CrawlError
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.tools.archive.bodies import (
    get_live_body_ids,
    iter_attempts_with_bodies,
    open_body,
    read_published_urls,
)
from crawl_assets.tools.archive.file_names import reserve_path

INDEX_FILE_NAME = "index.csv"
_INDEX_COLUMNS = ["url", "path", "size", "content_type", "fetched_at", "live", "body_hash", "request"]
_MEDIA_TYPE = re.compile(r"\s*(\w[\w.+-]*/[\w.+-]+)")


class IndexEntry(NamedTuple):
    """A row of the index, in the order of `_INDEX_COLUMNS`."""

    url: str
    path: str
    size: str
    content_type: str
    fetched_at: str
    live: str
    body_hash: str
    request: str


def export_files(store: SiteStore, output_directory: Path, since: datetime | None = None) -> tuple[int, int]:
    """Return the counts of written files and of unchanged files."""
    output_directory.mkdir(parents=True, exist_ok=True)
    output_directory = output_directory.resolve()
    live_urls = {
        crawl_store: read_published_urls(crawl_store).filter((pc.field("role") == "page") & pc.field("live"))
        for crawl_store in store.list_crawl_stores()
    }
    live_requests = {request for urls in live_urls.values() for request in urls["request"].to_pylist()}
    attempts = (
        (crawl_store, attempt)
        for crawl_store, urls in live_urls.items()
        for attempt in iter_attempts_with_bodies(crawl_store, get_live_body_ids(urls))
    )
    entries = _read_index(output_directory)
    _write_index(output_directory, entries, live_requests)  # Reserve the name before a host directory can.
    written_count = unchanged_count = 0
    try:
        for crawl_store, attempt in attempts:
            if since and attempt.fetched_at < since.timestamp():
                continue
            previous_entry = entries.get(attempt.request)
            if previous_entry and (previous_entry.body_hash, previous_entry.size) == (
                attempt.body_hash,
                _get_size_text(output_directory / previous_entry.path),
            ):
                unchanged_count += 1
                continue
            media_type = _get_media_type(attempt)
            path = (
                output_directory / previous_entry.path
                if previous_entry
                else reserve_path(output_directory, attempt.request, media_type)
            )
            fetched_at = f"{datetime.fromtimestamp(attempt.fetched_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
            # Record the hash only after the write, so that a file from an interrupted export is rewritten.
            entry = IndexEntry(
                attempt.url,
                path.relative_to(output_directory).as_posix(),
                "",
                media_type,
                fetched_at,
                "",
                "",
                attempt.request,
            )
            entries[attempt.request] = entry
            with open_body(crawl_store, attempt) as (body, size), path.open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)
            entries[attempt.request] = entry._replace(size=str(size), body_hash=attempt.body_hash or "")
            written_count += 1
    finally:
        _write_index(output_directory, entries, live_requests)
    return written_count, unchanged_count


def _get_media_type(attempt: FetchAttempt) -> str:
    match = _MEDIA_TYPE.match((attempt.headers or {}).get("content-type", ""))
    return match[1].lower() if match else ""


def _get_size_text(path: Path) -> str:
    return str(path.stat().st_size)


def _read_index(output_directory: Path) -> dict[str, IndexEntry]:
    """Return the entries of an existing index whose files still exist, keyed by request."""
    if not (index_path := output_directory / INDEX_FILE_NAME).exists():
        return {}
    csv.field_size_limit(2**31 - 1)
    with index_path.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = csv.reader(file)
        if next(rows, None) != _INDEX_COLUMNS:
            raise CrawlError(
                f"{index_path} is not the index of an earlier export; move it, or choose another directory"
            )
        entries = [IndexEntry(*row) for row in rows if len(row) == len(_INDEX_COLUMNS)]
    return {
        entry.request: entry
        for entry in entries
        if _is_regular_file_in(output_directory, output_directory / entry.path)
    }


def _is_regular_file_in(output_directory: Path, path: Path) -> bool:
    return path.is_file() and path.is_relative_to(output_directory) and path.resolve() == path


def _write_index(output_directory: Path, entries: dict[str, IndexEntry], live_requests: set[str]) -> None:
    temporary_path = output_directory / f".{INDEX_FILE_NAME}"
    try:
        with temporary_path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(_INDEX_COLUMNS)
            writer.writerows(
                entry._replace(live=str(request in live_requests).lower()) for request, entry in entries.items()
            )
        temporary_path.replace(output_directory / INDEX_FILE_NAME)
    finally:
        temporary_path.unlink(missing_ok=True)
