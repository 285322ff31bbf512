"""One row of the fetch log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, Self

import orjson
import pyarrow as pa

from crawl_assets.crawldb.url_record import UNKNOWN_DEPTH, UrlRecord
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import FETCHED_PAGES

Outcome = Literal["new", "unchanged", "redirect", "gone", "retry", "failed", "rejected", "skipped", "step"]
SIZE_SKIP_REASON = "size"
"""The prefix of `FetchAttempt.error` for a body that was skipped as too large."""
_BODIES_PER_CHUNK = 128


@dataclass(slots=True)
class FetchAttempt:
    """`FETCHED_PAGES` describes the fields."""

    request: str
    url: str
    role: str
    reason: str
    referrer: str | None
    depth: int | None
    carried: str | None
    fetched_at: float
    id: int = 0
    elapsed_seconds: float | None = None
    outcome: Outcome = "failed"
    status: int | None = None
    headers: dict[str, str] | None = None
    error: str | None = None
    location: str | None = None
    body_id: int | None = None
    previous_body_id: int | None = None
    body_hash: str | None = None
    changed: bool | None = None
    new_links: int | None = None
    file: str | None = None
    body: bytes | None = None

    @classmethod
    def from_url_record(cls, url_record: UrlRecord, reason: str, now: float) -> Self:
        depth = None if url_record.depth == UNKNOWN_DEPTH else url_record.depth
        referrer = url_record.referrer
        return cls(
            url_record.request, url_record.url, url_record.role, reason, referrer, depth, url_record.carried, now
        )


def serialize_attempts(attempts: Sequence[FetchAttempt]) -> pa.Table:
    columns = {
        "id": [attempt.id for attempt in attempts],
        "request": [attempt.request for attempt in attempts],
        "url": [attempt.url for attempt in attempts],
        "role": [attempt.role for attempt in attempts],
        "why": [attempt.reason for attempt in attempts],
        "referrer": [attempt.referrer for attempt in attempts],
        "depth": [attempt.depth for attempt in attempts],
        "carried": [attempt.carried for attempt in attempts],
        "fetched_at": build_timestamp_array([attempt.fetched_at for attempt in attempts]),
        "seconds": [attempt.elapsed_seconds for attempt in attempts],
        "outcome": [attempt.outcome for attempt in attempts],
        "status": [attempt.status for attempt in attempts],
        "headers": [
            None if attempt.headers is None else orjson.dumps(attempt.headers).decode() for attempt in attempts
        ],
        "error": [attempt.error for attempt in attempts],
        "location": [attempt.location for attempt in attempts],
        "body_id": [attempt.body_id for attempt in attempts],
        "previous_body_id": [attempt.previous_body_id for attempt in attempts],
        "body_hash": [attempt.body_hash for attempt in attempts],
        "changed": [attempt.changed for attempt in attempts],
        "new_links": [attempt.new_links for attempt in attempts],
        "file": [attempt.file for attempt in attempts],
        "body": _build_body_column([attempt.body for attempt in attempts]),
    }
    return pa.table(columns, schema=FETCHED_PAGES)


def _build_body_column(bodies: list[bytes | None]) -> pa.ChunkedArray:
    """Build the column from chunks of known size. Arrow's builder would grow and copy one large buffer."""
    chunks = []
    for start in range(0, len(bodies), _BODIES_PER_CHUNK):
        chunk_bodies = bodies[start : start + _BODIES_PER_CHUNK]
        validity = pa.array([body is not None for body in chunk_bodies])
        offsets = pa.array(accumulate([len(body or b"") for body in chunk_bodies], initial=0), pa.int64())
        buffers = [validity.buffers()[1], offsets.buffers()[1], pa.py_buffer(b"".join(filter(None, chunk_bodies)))]
        chunks.append(pa.Array.from_buffers(pa.large_binary(), len(chunk_bodies), buffers))
    return pa.chunked_array(chunks, pa.large_binary())


def deserialize_attempts(batch: pa.RecordBatch) -> Iterator[FetchAttempt]:
    """`batch` has the columns of `FETCHED_PAGES`, of which `body` is optional."""
    for row in batch.to_pylist():
        yield FetchAttempt(
            id=row["id"],
            request=row["request"],
            url=row["url"],
            role=row["role"],
            reason=row["why"],
            referrer=row["referrer"],
            depth=row["depth"],
            carried=row["carried"],
            fetched_at=row["fetched_at"].timestamp(),
            elapsed_seconds=row["seconds"],
            outcome=row["outcome"],
            status=row["status"],
            headers=row["headers"] and orjson.loads(row["headers"]),
            error=row["error"],
            location=row["location"],
            body_id=row["body_id"],
            previous_body_id=row["previous_body_id"],
            body_hash=row["body_hash"],
            changed=row["changed"],
            new_links=row["new_links"],
            file=row["file"],
            body=row.get("body"),
        )
