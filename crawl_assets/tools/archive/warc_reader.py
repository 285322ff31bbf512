"""The HTTP responses in a WARC or ARC file, each exposed as an httpx transport for the crawler's HTTP client."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from warcio.archiveiterator import ArchiveIterator
from warcio.bufferedreaders import ChunkedDataReader
from warcio.exceptions import ArchiveLoadFailed
from warcio.statusandheaders import StatusAndHeadersParserException

from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import Request, parse_form
from crawl_assets.core.urls import InvalidUrl, normalize_url
from crawl_assets.parse.compression import GZIP_MAGIC

_CHUNK_BYTES = 1 << 20
_MAX_REQUEST_BYTES = 1 << 20
# warcio raises AttributeError for a response without a URL.
_ARCHIVE_ERRORS = (ArchiveLoadFailed, StatusAndHeadersParserException, AttributeError, gzip.BadGzipFile, zlib.error)


class _TolerantGzipFile(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        """Treat a truncated gzip stream as end of file."""
        try:
            return self.read1(size or -1)
        except EOFError:
            return b""


@dataclass
class ArchivedResponse(httpx.AsyncBaseTransport, httpx.AsyncByteStream):
    """An archived response. Its body is readable only until the iterator advances."""

    request: Request
    fetched_at: float
    record: Any

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        http_headers = self.record.http_headers
        headers = [(name.encode(), value.encode(errors="replace")) for name, value in http_headers.headers]
        return httpx.Response(int(http_headers.get_statuscode()), headers=headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        http_headers, raw_stream = self.record.http_headers, self.record.raw_stream
        chunked = "chunked" in http_headers.get_header("transfer-encoding", "").lower()
        stream, size = ChunkedDataReader(raw_stream) if chunked else raw_stream, 0
        while chunk := stream.read(_CHUNK_BYTES):
            size += len(chunk)
            yield chunk
        content_length = "" if chunked else http_headers.get_header("content-length", "").strip()
        # Some archivers decompress a body but keep its headers, so Content-Length is unreliable with an encoding.
        is_truncated = (
            content_length.isdecimal()
            and size < int(content_length)
            and not http_headers.get_header("content-encoding")
        )
        if is_truncated or (raw_stream.limit and not chunked):
            raise httpx.ReadError("the archived body is truncated")


class ArchiveReader:
    def __init__(self, path: Path, skip_counts: Counter[str]) -> None:
        """Scan the file once, so that an invalid archive is rejected before anything is written."""
        self._path, self._skip_counts = path, skip_counts
        # Keyed by record id: a request may precede or follow its response, and either may reference the other.
        self._non_get_requests: dict[str, Request | None] = {}
        is_empty = True
        for record in self._iter_records():
            is_empty = False
            if record.rec_type == "request" and record.http_headers and record.http_headers.protocol != "GET":
                self._non_get_requests |= dict.fromkeys(_get_record_ids(record), _parse_request_with_body(record))
        if is_empty:
            raise CrawlError(f"{path} contains no WARC record")

    def iter_responses(self) -> Iterator[ArchivedResponse]:
        for record in self._iter_records():
            if record.rec_type == "revisit":
                self._skip_counts["revisit records, which have no body"] += 1
            elif record.rec_type == "response" and record.http_headers:
                if record.rec_headers.get_header("WARC-Truncated"):
                    self._skip_counts["truncated"] += 1
                elif response := self._parse_response(record):
                    yield response
                else:
                    self._skip_counts["with an unsupported URL, date, method or status"] += 1

    def _parse_response(self, record: Any) -> ArchivedResponse | None:
        request = next(
            (
                self._non_get_requests[record_id]
                for record_id in _get_record_ids(record)
                if record_id in self._non_get_requests
            ),
            Request(""),
        )
        with suppress(InvalidUrl, ValueError):
            url = normalize_url(record.rec_headers.get_header("WARC-Target-URI", ""))
            fetched_at = datetime.fromisoformat(record.rec_headers.get_header("WARC-Date", ""))
            if request and record.http_headers.get_statuscode().isdecimal():
                return ArchivedResponse(
                    request._replace(url=url), fetched_at.replace(tzinfo=fetched_at.tzinfo or UTC).timestamp(), record
                )
        return None

    def _iter_records(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            # Decompress here: warcio rejects a file that was gzipped as a whole rather than per record.
            stream = _TolerantGzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
            try:
                yield from ArchiveIterator(stream, arc2warc=True)
            except _ARCHIVE_ERRORS as error:
                cause = " ".join(str(error).split())[:100]
                raise CrawlError(f"{self._path} is not a WARC file, or is damaged: {cause}") from None


def _get_record_ids(record: Any) -> list[str]:
    headers = record.rec_headers.headers
    return [value for name, value in headers if name.lower() in ("warc-record-id", "warc-concurrent-to")]


def _parse_request_with_body(record: Any) -> Request | None:
    method, media_type = record.http_headers.protocol, record.http_headers.get_header("content-type", "").lower()
    content = record.content_stream().read(_MAX_REQUEST_BYTES + 1)
    if method not in ("POST", "PUT", "PATCH") or len(content) > _MAX_REQUEST_BYTES:
        return None
    with suppress(ValueError):
        if "json" in media_type:
            return Request("", method, json=json.loads(content))
        if "x-www-form-urlencoded" in media_type:
            return Request("", method, form=parse_form(content.decode()))
    return None
