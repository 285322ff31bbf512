"""One libcurl transfer: its response as a stream, and its errors as httpx exceptions."""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx
import pycurl

from crawl_assets.http.address_guard import AddressRefusedError, is_public_address
from crawl_assets.http.curl_driver import CurlDriver

CONNECT_TIMEOUT_SECONDS = 10
_MAX_BUFFER_SIZE = 1 << 20
# libcurl result codes that pycurl does not name.
_E_WEIRD_SERVER_REPLY, _E_HTTP2_STREAM, _E_PROXY, _E_TOO_LARGE = 8, 92, 97, 100
# Before the end of the head, these mean that libcurl rejects the response's syntax.
_SYNTAX_ERROR_CODES = frozenset(
    {
        pycurl.E_UNSUPPORTED_PROTOCOL,
        _E_WEIRD_SERVER_REPLY,
        pycurl.E_BAD_CONTENT_ENCODING,
        pycurl.E_FILESIZE_EXCEEDED,
        _E_TOO_LARGE,
        pycurl.E_HTTP2,
        _E_HTTP2_STREAM,
    }
)
_HEADER_LINE = re.compile(rb"\n([^:\n]+):[ \t]*((?:[^\r\n]*\S)?)")
_FRAMING_LINE = re.compile(rb"\n((?:content-length|transfer-encoding)[ \t]*:[^\r\n]*)")
# libcurl misreads other spellings: it ignores a header with whitespace before its colon, which browsers apply.
_STANDARD_FRAMING_LINE = re.compile(rb"content-length: *\d+ *|transfer-encoding: *chunked *")
NO_RESPONSE = "the connection closed without a response"
INCOMPLETE_BODY = "the connection closed before the body was complete"

type HeaderList = list[tuple[bytes, bytes]]


class MalformedHeadError(httpx.RemoteProtocolError):
    """libcurl rejects the response head, or could misread how it frames the body."""


class UnknownIssuerError(httpx.ConnectError):
    """The server's certificate chain does not reach a trusted root."""


class CurlTransfer(httpx.AsyncByteStream):
    def __init__(
        self,
        driver: CurlDriver,
        handle: pycurl.Curl,
        release: Callable[[pycurl.Curl], None],
        *,
        is_listed: bool,
        uses_proxy: bool,
    ) -> None:
        """Start the transfer. Unless `is_listed` or `uses_proxy`, it connects to public addresses only."""
        self.handle = handle
        self.status = 0
        self.headers: HeaderList = []
        self._driver, self._uses_proxy = driver, uses_proxy
        self._awaits_tunnel = uses_proxy
        self._release: Callable[[pycurl.Curl], None] | None = release
        self._head_lines: list[bytes] = []
        self._chunks: list[bytes] = []
        self._buffer_size = 0
        self._is_paused = self._is_complete = self._has_socket = False
        self._refused_address: str | None = None
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        if not (is_listed or uses_proxy):
            handle.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        handle.setopt(pycurl.HEADERFUNCTION, self._receive_head_line)
        handle.setopt(pycurl.WRITEFUNCTION, self._receive_chunk)
        if uses_proxy:
            handle.setopt(pycurl.PREREQFUNCTION, self._confirm_tunnel)
        driver.add_handle(handle, self._complete)

    async def wait_for_head(self) -> None:
        while not (self.status or self._is_complete):
            await self._create_waiter()
        if not self.status:
            raise self._error or httpx.ReadError(NO_RESPONSE)

    async def wait_for_completion(self) -> None:
        while not self._is_complete:
            await self._create_waiter()
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._chunks or not self._is_complete:
            if not self._chunks:
                await self._create_waiter()
                continue
            data, self._chunks, self._buffer_size = b"".join(self._chunks), [], 0
            if self._is_paused and not self._is_complete:
                self._is_paused = False
                self.handle.pause(pycurl.PAUSE_CONT)
            yield data
        if self._error:
            raise self._error

    async def aclose(self) -> None:
        if release := self._release:
            self._release, self._chunks = None, []
            self._driver.remove_handle(self.handle)
            release(self.handle)

    def _open_socket(self, _purpose: int, address: Any) -> socket.socket | int:
        # libcurl connects to exactly this address, so a second DNS answer cannot bypass the guard.
        if not is_public_address(address.addr[0]):
            self._refused_address = self._refused_address or address.addr[0]
            return pycurl.SOCKET_BAD
        try:
            connection = socket.socket(address.family, address.socktype, address.protocol)
        except OSError:
            return pycurl.SOCKET_BAD
        self._has_socket = True
        # pycurl duplicates the descriptor.
        asyncio.get_running_loop().call_soon(connection.close)
        return connection

    def _confirm_tunnel(self, *_addresses: object) -> int:
        self._awaits_tunnel = False
        return pycurl.PREREQFUNC_OK

    def _receive_head_line(self, line: bytes) -> int | None:
        if self.status or self._awaits_tunnel:  # A trailer, or the proxy's response to CONNECT.
            return None
        if line not in (b"\r\n", b"\n"):
            self._head_lines.append(line)
            return None
        head, self._head_lines = b"".join(self._head_lines), []
        if (status := int(head.split(None, 2)[1][:3])) < 200:  # An interim response, such as 103 Early Hints.
            return None
        framing = set(_FRAMING_LINE.findall(head.lower()))
        if len(framing) > 1 or not all(map(_STANDARD_FRAMING_LINE.fullmatch, framing)):
            self._error = MalformedHeadError("the response has ambiguous framing headers")
            return 0  # Aborts the transfer.
        self.status, self.headers = status, _HEADER_LINE.findall(head)
        self._wake_waiter()
        return None

    def _receive_chunk(self, chunk: bytes) -> int | None:
        if self._buffer_size > _MAX_BUFFER_SIZE:
            self._is_paused = True
            return pycurl.WRITEFUNC_PAUSE  # libcurl delivers `chunk` again after the pause.
        self._chunks.append(chunk)
        self._buffer_size += len(chunk)
        self._wake_waiter()
        return None

    def _complete(self, code: int, message: str) -> None:
        self._is_complete = True
        if code and not self._error:
            self._error = self._convert_error(code, message)
        self._wake_waiter()

    def _create_waiter(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _convert_error(self, code: int, message: str) -> Exception:
        """The exception never quotes the URL, which may contain a secret."""
        if self.status:
            return httpx.ReadError(INCOMPLETE_BODY)
        if self._refused_address and not self._has_socket:
            return AddressRefusedError(httpx.URL(self.handle.getinfo(pycurl.EFFECTIVE_URL)).host, self._refused_address)
        if (tunnel_status := self.handle.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
            return httpx.ProxyError(f"the proxy answered HTTP {tunnel_status}")
        match code:
            case pycurl.E_URL_MALFORMAT:
                return httpx.InvalidURL(message)
            case pycurl.E_COULDNT_RESOLVE_HOST:
                return httpx.ConnectError("host name not found")
            case pycurl.E_COULDNT_RESOLVE_PROXY | pycurl.E_COULDNT_CONNECT if self._uses_proxy:
                return httpx.ProxyError("cannot connect to the proxy")
            case pycurl.E_COULDNT_CONNECT if error_number := self.handle.getinfo(pycurl.OS_ERRNO):
                return httpx.ConnectError(os.strerror(error_number).lower())
            case _ if code == _E_PROXY:
                return httpx.ProxyError(f"the SOCKS proxy refused the connection: {message}")
            case pycurl.E_OPERATION_TIMEDOUT:
                return httpx.ConnectTimeout(f"no connection within {CONNECT_TIMEOUT_SECONDS} s")
            case pycurl.E_PEER_FAILED_VERIFICATION:
                error_type = UnknownIssuerError if "local issuer" in message else httpx.ConnectError
                return error_type(f"TLS certificate refused: {message}; for a private authority set `ca_file`")
            case pycurl.E_SSL_CONNECT_ERROR:
                return httpx.ConnectError(f"TLS failed: {message}")
            case pycurl.E_GOT_NOTHING | pycurl.E_RECV_ERROR | pycurl.E_SEND_ERROR | pycurl.E_PARTIAL_FILE:
                return httpx.ReadError(NO_RESPONSE)
        return (MalformedHeadError if code in _SYNTAX_ERROR_CODES else httpx.NetworkError)(message)
