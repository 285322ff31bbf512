"""Fetch log rows with their bodies, whether stored inline or as separate files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.errors import DamagedFile
from crawl_assets.crawldb.fetch_attempt import FetchAttempt, deserialize_attempts
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.log_reader import read_fetches
from crawl_assets.storage.schemas import URLS


def read_published_urls(store: SiteStore) -> pa.Table:
    return store.read_table(
        get_current_table_path("urls"), URLS, ["request", "role", "live", "body_id", "redirects_to"]
    )


def get_live_body_ids(urls: pa.Table) -> list[int]:
    ids: list[int] = urls.filter(pc.field("live"))["body_id"].to_pylist()
    return ids


def iter_attempts_with_bodies(store: SiteStore, ids: list[int]) -> Iterator[FetchAttempt]:
    for table in read_fetches(store, ids):
        for batch in table.to_batches():
            yield from deserialize_attempts(batch)


@contextmanager
def open_body(store: SiteStore, attempt: FetchAttempt) -> Iterator[tuple[BinaryIO, int]]:
    """Yield the body of `attempt` as a binary stream, and its size in bytes."""
    if attempt.file is None:
        yield io.BytesIO(attempt.body or b""), len(attempt.body or b"")
        return
    try:
        file = store.open_bytes(attempt.file)
    except FileNotFoundError:
        raise DamagedFile(store.get_location(attempt.file), "is missing") from None
    with file:
        yield file, file.size()
