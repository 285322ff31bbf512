"""Stores downloads: a small body in the fetch log, like a page, and a large one as a separate file."""

import asyncio
import gzip
import uuid
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import xxhash

from crawl_assets.config.site import Site
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.parse.compression import GZIP_MAGIC, BodyTooLarge, DecodingError
from crawl_assets.storage.crawlbase import SiteStore, get_download_path
from crawl_assets.storage.ids import get_utc_day

MAX_INLINE_BYTES = 4_000_000
"""The largest unparsed file that is stored in the fetch log."""
STREAMABLE_ENCODINGS = ("", "identity", "gzip", "x-gzip")
_CHUNK_BYTES = 1 << 20
_MAX_GZIP_RATIO = 1032
# A secret may span two chunks.
_OVERLAP_BYTES = 1 << 16


class DownloadWriter:
    def __init__(self, site: Site, store: SiteStore, directory: Path) -> None:
        """`directory` is the run's directory for temporary parts."""
        self._site, self._store, self._directory = site, store, directory

    async def receive_body(
        self, stream: AsyncIterator[bytes], attempt: FetchAttempt, *, max_inline_size: int, stored_hash: str | None
    ) -> bytes:
        """Return the raw body if it fits `max_inline_size`. Else return b"", and set the file and hash of `attempt`."""
        headers, size_limit = attempt.headers or {}, self._site.settings.max_download
        if (content_length := int(headers.get("content-length", 0))) > size_limit:
            raise BodyTooLarge(size_limit, "max_download")
        is_gzipped = "gzip" in headers.get("content-encoding", "").lower()
        raw_path = self._directory / uuid.uuid4().hex
        buffer, size = bytearray(), 0
        try:
            with ExitStack() as exit_stack:
                file: BinaryIO | None = None
                async for chunk in stream:
                    buffer += chunk
                    if (size := size + len(chunk)) > size_limit:
                        raise BodyTooLarge(size_limit, "max_download")
                    if max(size, content_length) > max_inline_size and len(buffer) >= _CHUNK_BYTES:
                        file = file or exit_stack.enter_context(raw_path.open("wb"))
                        await asyncio.to_thread(file.write, buffer)
                        buffer = bytearray()
                if (
                    file is None
                    and max(size, _estimate_decompressed_size(buffer) if is_gzipped else 0) <= max_inline_size
                ):
                    return bytes(buffer)
                (file or exit_stack.enter_context(raw_path.open("wb"))).write(buffer)
            await asyncio.to_thread(self._store_file, raw_path, attempt, is_gzipped, stored_hash)
        finally:
            raw_path.unlink(missing_ok=True)
        return b""

    def _store_file(self, raw_path: Path, attempt: FetchAttempt, is_gzipped: bool, stored_hash: str | None) -> None:
        """The file is stored before its row is logged, so that no row refers to a missing file."""
        secrets, hasher = self._site.secrets, xxhash.xxh3_128()
        with ExitStack() as exit_stack:
            source = exit_stack.enter_context(raw_path.open("rb"))
            is_gzipped = is_gzipped and source.peek(2).startswith(GZIP_MAGIC)
            chunks = self._decompress_chunks(source) if is_gzipped else iter(lambda: source.read(_CHUNK_BYTES), b"")
            final_path, output_file = raw_path, None
            if is_gzipped or secrets.credentials:
                final_path = raw_path.with_suffix(".plain")
                exit_stack.callback(final_path.unlink, missing_ok=True)
                output_file = exit_stack.enter_context(final_path.open("wb"))
                chunks = _redact_chunks(chunks, secrets.redact)
            for chunk in chunks:
                hasher.update(chunk)
                if output_file:
                    output_file.write(chunk)
            if output_file:
                output_file.close()
            attempt.body_hash = hasher.hexdigest()
            if attempt.body_hash != stored_hash:
                path = get_download_path(get_utc_day(attempt.fetched_at), raw_path.name)
                self._store.put_file(final_path, path)
                attempt.file = path

    def _decompress_chunks(self, source: BinaryIO) -> Iterator[bytes]:
        size_limit = self._site.settings.max_download
        try:
            with gzip.GzipFile(fileobj=source) as gzip_file:
                while chunk := gzip_file.read(_CHUNK_BYTES):
                    if gzip_file.tell() > size_limit:
                        raise BodyTooLarge(size_limit, "max_download")
                    yield chunk
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DecodingError(f"damaged gzip data: {error}") from None


def _estimate_decompressed_size(compressed: bytearray) -> int:
    """Return the size in the gzip trailer, capped by the maximum compression ratio."""
    declared_size = int.from_bytes(compressed[-4:], "little") if compressed.startswith(GZIP_MAGIC) else 0
    return min(declared_size, len(compressed) * _MAX_GZIP_RATIO)


def _redact_chunks(chunks: Iterator[bytes], redact: Callable[[bytes], bytes]) -> Iterator[bytes]:
    tail = b""
    for chunk in chunks:
        # The extra byte prevents a chunk from being detected as the start of UTF-16 text.
        redacted = redact(b"\0" + tail + chunk)[1:]
        tail = redacted[-_OVERLAP_BYTES:]
        yield redacted[:-_OVERLAP_BYTES]
    yield tail
