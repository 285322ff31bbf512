"""Reads a response whose head libcurl rejects but browsers accept.

libcurl still makes the connection, with its proxy, TLS and address guard. The head is normalized, and h11 frames the
body.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable

import h11
import httpx
import pycurl

from crawl_assets.http.curl_transfer import INCOMPLETE_BODY, NO_RESPONSE, CurlTransfer, HeaderList

MAX_HEAD_SIZE = 256 * 1024
_READ_SIZE = 256 * 1024
_FRAMING_HEADERS = (b"content-length", b"transfer-encoding")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)? +([1-9]\d\d)", re.IGNORECASE)
_HEADER_LINE = re.compile(rb"([\w!#$%&'*+.^`|~-]+)[ \t]*:([^\0\r]*)")


class LenientResponseStream(httpx.AsyncByteStream):
    def __init__(self, connection: CurlTransfer) -> None:
        """`connection` is a completed transfer with the CONNECT_ONLY option."""
        self.status = 0
        self.headers: HeaderList = []
        self._connection = connection
        self._parser = h11.Connection(h11.CLIENT)

    async def send_request(self, method: str, target: bytes, headers: dict[bytes, bytes], body: bytes) -> None:
        """Send the request and read the response head."""
        try:
            request = h11.Request(
                method=method, target=target, headers=[*(headers | {b"connection": b"close"}).items()]
            )
            data = b"".join(self._parser.send(event) or b"" for event in (request, h11.Data(body), h11.EndOfMessage()))
            while data:
                data = data[await self._call_when_ready(self._connection.handle.send, data, is_write=True) :]
            await self._read_head()
        except h11.LocalProtocolError:
            raise ValueError("a header name or value is invalid") from None
        except h11.RemoteProtocolError:
            raise httpx.RemoteProtocolError("the response has conflicting Content-Length headers") from None

    async def _read_head(self) -> None:
        buffer, searched_size = b"", 0
        while self.status < 200:
            if end := _END_OF_HEAD.search(buffer, searched_size, MAX_HEAD_SIZE):
                self.status, self.headers = parse_head(buffer[: end.start()])
                buffer, searched_size = buffer[end.end() :], 0
            elif len(buffer) > MAX_HEAD_SIZE:
                raise httpx.RemoteProtocolError(f"the response headers are too large: over {MAX_HEAD_SIZE:,} bytes")
            elif data := await self._receive_data():
                searched_size = max(len(buffer) - 2, 0)
                buffer = (buffer + data).lstrip(b"\r\n")
            else:
                raise httpx.ReadError(NO_RESPONSE)
        framing = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] in _FRAMING_HEADERS)
        self._parser.receive_data(b"HTTP/1.1 %d\r\n%b\r\n%b" % (self.status, framing, buffer))
        self._parser.next_event()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while not isinstance(event := self._parser.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Data):
                    yield bytes(event.data)
                else:
                    self._parser.receive_data(await self._receive_data())
        except h11.RemoteProtocolError:
            raise httpx.ReadError(INCOMPLETE_BODY) from None

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _receive_data(self) -> bytes:
        await asyncio.sleep(0)  # A fast server would otherwise keep timeouts and other transfers from running.
        return await self._call_when_ready(self._connection.handle.recv, _READ_SIZE, is_write=False)

    async def _call_when_ready[A, R](self, operation: Callable[[A], R], argument: A, *, is_write: bool) -> R:
        loop = asyncio.get_running_loop()
        watch, unwatch = (loop.add_writer, loop.remove_writer) if is_write else (loop.add_reader, loop.remove_reader)
        while True:
            try:
                return operation(argument)
            except BlockingIOError:
                descriptor, is_ready = self._connection.handle.getinfo(pycurl.ACTIVESOCKET), asyncio.Event()
            except pycurl.error:
                raise httpx.ReadError(INCOMPLETE_BODY if self.status else NO_RESPONSE) from None
            watch(descriptor, is_ready.set)
            try:
                await is_ready.wait()
            finally:
                unwatch(descriptor)


def parse_head(head: bytes) -> tuple[int, HeaderList]:
    """Return the status and headers. Like browsers, skip malformed lines and prefer chunking to Content-Length."""
    status_line, *lines = re.split(rb"\r*\n|\r", re.sub(rb"\r?\n[ \t]+", b" ", head))
    if not (status := _STATUS_LINE.match(status_line)):
        raise httpx.RemoteProtocolError("not a valid HTTP response")
    headers = [(match[1].lower(), match[2].strip()) for line in lines if (match := _HEADER_LINE.fullmatch(line))]
    if any(name == b"transfer-encoding" and b"chunked" in value.lower() for name, value in headers):
        framing = [(b"transfer-encoding", b"chunked")]
    else:  # Differing lengths all stay, and fail the response (RFC 9112 section 6.3).
        lengths = {part.strip() for name, value in headers if name == b"content-length" for part in value.split(b",")}
        framing = [(b"content-length", length) for length in lengths if length.isdigit()]
    return int(status[1]), [header for header in headers if header[0] not in _FRAMING_HEADERS] + framing
