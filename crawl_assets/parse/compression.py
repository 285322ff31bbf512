"""Content-Encoding decoders with a size limit, tolerant of incorrect headers."""

import io
from collections.abc import Callable
from compression import zstd
from typing import cast

import brotli
from isal import isal_zlib as zlib  # Three times as fast as the standard library's zlib.

ACCEPT_ENCODING = "gzip, deflate, br, zstd"
GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_GZIP_HEADER_SIZE = 10
# The type stub declares this class as an instance.
_ZlibError = cast(type[Exception], zlib.error)
_MAX_CODINGS = 4
_MAX_GZIP_MEMBERS = 1000


class BodyTooLarge(Exception):
    def __init__(self, max_size: int, setting: str = "max_size") -> None:
        super().__init__(f"larger than {max_size / 1e6:g} MB; increase `{setting}` to allow it")


class DecodingError(Exception):
    """The compressed data is truncated or corrupt."""


def decompress_body(body: bytes, content_encoding: str, max_size: int) -> bytes:
    """Decode `body`, up to `max_size` bytes. Skip a coding that is unknown or was evidently not applied."""
    for coding in reversed(content_encoding.lower().split(",")[:_MAX_CODINGS]):
        if body and (decoder := _DECODERS.get(coding.strip())):
            body = decoder(body, max_size)
            if len(body) > max_size:
                raise BodyTooLarge(max_size)
    return body


def _inflate_stream(body: bytes, max_size: int, window_bits: int) -> tuple[bytes, bytes]:
    decoder = zlib.decompressobj(window_bits)
    decoded = decoder.decompress(body, max_size + 1)
    if not decoder.eof and len(decoded) <= max_size:
        raise _ZlibError("unexpected end of stream")
    return decoded, decoder.unused_data


def _decode_gzip(body: bytes, max_size: int) -> bytes:
    members: list[bytes] = []
    # Trailing data after the last member is ignored, as in browsers.
    remaining_size = max_size
    while body.startswith(GZIP_MAGIC):
        if remaining_size < 0 or len(members) == _MAX_GZIP_MEMBERS:
            raise BodyTooLarge(max_size)
        try:
            decoded, body = _inflate_stream(body, remaining_size, 31)
        except _ZlibError:
            decoded, body = _inflate_gzip_member(body, remaining_size), b""
        members.append(decoded)
        remaining_size -= len(decoded)
    return b"".join(members) if members else body


def _inflate_gzip_member(member: bytes, max_size: int) -> bytes:
    """Browsers accept a complete deflate stream even if the gzip trailer is missing or wrong."""
    try:
        return _inflate_stream(member[_GZIP_HEADER_SIZE:], max_size, -15)[0]
    except _ZlibError as error:
        raise DecodingError(f"damaged gzip data: {error}") from None


def _decode_deflate(body: bytes, max_size: int) -> bytes:
    # RFC 9110 specifies the zlib format, but many servers send raw deflate.
    for window_bits in (47, -15):
        try:
            return _inflate_stream(body, max_size, window_bits)[0]
        except _ZlibError:
            continue
    return _require_uncompressed(body, "deflate")


def _decode_brotli(body: bytes, max_size: int) -> bytes:
    decoder = brotli.Decompressor()
    try:
        decoded: bytes = decoder.process(body, output_buffer_limit=max_size + 1)
    except brotli.error:
        return _require_uncompressed(body, "brotli")
    return decoded if decoder.is_finished() or len(decoded) > max_size else _require_uncompressed(body, "brotli")


def _decode_zstd(body: bytes, max_size: int) -> bytes:
    if not body.startswith(_ZSTD_MAGIC):
        return body
    try:
        with zstd.ZstdFile(io.BytesIO(body)) as file:
            return file.read(max_size + 1)
    except (zstd.ZstdError, EOFError) as error:
        raise DecodingError(f"damaged zstd data: {error}") from None


def _require_uncompressed(body: bytes, coding: str) -> bytes:
    """Return `body` if it looks like markup or JSON, else raise. Deflate and brotli have no magic number to check."""
    if body[:100].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<", b"{", b"[")) and b"\0" not in body[:1000]:
        return body
    raise DecodingError(f"damaged {coding} data")


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _decode_gzip,
    "x-gzip": _decode_gzip,
    "deflate": _decode_deflate,
    "br": _decode_brotli,
    "zstd": _decode_zstd,
}
