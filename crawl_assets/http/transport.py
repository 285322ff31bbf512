"""An httpx transport on libcurl, at a fraction of the CPU that httpx's own transport costs."""

import asyncio
import base64
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import IO, Any

import httpx
import pycurl

from crawl_assets.core.urls import get_origin, resolve_url
from crawl_assets.http.address_guard import AddressRefusedError, resolve_public_address
from crawl_assets.http.certificates import load_trusted_certificates
from crawl_assets.http.cookies import CookieJar
from crawl_assets.http.curl_driver import CurlDriver
from crawl_assets.http.curl_transfer import (
    CONNECT_TIMEOUT_SECONDS,
    CurlTransfer,
    MalformedHeadError,
    UnknownIssuerError,
)
from crawl_assets.http.lenient_response import LenientResponseStream
from crawl_assets.http.prepared_request import encode_headers, get_address
from crawl_assets.http.proxy_pool import ProxyPool
from crawl_assets.parse.compression import BodyTooLarge

_INVALID_HEADER_CHARACTER = re.compile(rb"[\0\r\n]")
_MAX_CERTIFICATE_SIZE = 100_000
# An HTTP proxy reports with these that it could not reach the server.
_GATEWAY_STATUSES = (502, 503, 504)
_COMMON_OPTIONS: dict[int, Any] = {
    pycurl.NOSIGNAL: True,
    pycurl.HTTP_CONTENT_DECODING: False,
    pycurl.CONNECTTIMEOUT: CONNECT_TIMEOUT_SECONDS,
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.PROXY: "",  # Ignores the environment's proxy.
    pycurl.NOPROXY: "",  # Ignores the environment's no_proxy.
    # Browsers do not offer finite-field Diffie-Hellman, so servers with weak parameters go unnoticed.
    pycurl.SSL_CIPHER_LIST: "DEFAULT:!DHE",
}

type _ResponseStream = CurlTransfer | LenientResponseStream


class TransportFactory:
    """Creates a site's transports, and holds what they share: cookies, proxies and trusted certificates."""

    def __init__(self, proxies: list[str], ca_certificates: str | None, is_listed: Callable[[str], bool]) -> None:
        """`is_listed` returns whether the user listed the host of a URL, which exempts it from the address guard."""
        self.cookie_jar = CookieJar()
        self.proxy_pool = ProxyPool(proxies)
        self.lenient_origins: set[str] = set()
        """Origins that have sent a response head that libcurl rejects."""
        self.completed_chains: dict[str, bytes | None] = {}
        """By origin: the issuers that its server omits."""
        self.chain_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.ca_certificates, self.is_listed = ca_certificates, is_listed
        self._driver: CurlDriver | None = None
        self._ca_bundle: IO[bytes] | None = None
        self._transport_count = 0

    def __call__(self, *, listed: bool) -> httpx.AsyncBaseTransport:
        self._driver = self._driver or CurlDriver()
        self._transport_count += 1
        return CurlTransport(self, self._driver, is_listed=listed)

    def get_ca_bundle_path(self) -> str:
        # libcurl caches parsed certificates only if they come from a single file.
        if self._ca_bundle is None:
            self._ca_bundle = tempfile.NamedTemporaryFile(prefix="crawl-ca-", suffix=".pem")  # noqa: SIM115
            self._ca_bundle.write(b"\n".join(load_trusted_certificates(self.ca_certificates)))
            self._ca_bundle.flush()
        return self._ca_bundle.name

    def release_transport(self) -> None:
        self._transport_count -= 1
        if not self._transport_count:
            for resource in (self._driver, self._ca_bundle):
                if resource:
                    resource.close()
            self._driver = self._ca_bundle = None


class CurlTransport(httpx.AsyncBaseTransport):
    """Follows no redirect and decodes no body. Its connections are its own, and close with it."""

    def __init__(self, factory: TransportFactory, driver: CurlDriver, *, is_listed: bool) -> None:
        self._factory, self._driver, self._is_listed = factory, driver, is_listed
        self._connection_pool = pycurl.CurlShare()
        for shared_data in (pycurl.LOCK_DATA_CONNECT, pycurl.LOCK_DATA_SSL_SESSION):
            self._connection_pool.setopt(pycurl.SH_SHARE, shared_data)
        self._handles: set[pycurl.Curl] = set()
        self._idle_handles: list[pycurl.Curl] = []
        self._is_closed = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers, factory = get_address(request), encode_headers(request), self._factory
        if cookie_header := factory.cookie_jar.build_header(url, headers.get(b"cookie", b"")):
            headers[b"cookie"] = cookie_header
        if _INVALID_HEADER_CHARACTER.search(b"".join(headers.values())):
            raise ValueError("a header value contains a line break")
        stream = await (
            self._send_through_proxies(request, url, headers)
            if factory.proxy_pool
            else self._send_completing_chain(request, url, headers, None)
        )
        for name, value in stream.headers:
            if name.lower() == b"set-cookie":
                factory.cookie_jar.store_cookie(url, value.decode("latin-1"))
        return httpx.Response(stream.status, headers=stream.headers, stream=stream, request=request)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            for handle in self._handles:
                self._driver.remove_handle(handle)
                handle.close()
            self._connection_pool.close()
            self._factory.release_transport()

    async def _send_through_proxies(
        self, request: httpx.Request, url: str, headers: dict[bytes, bytes]
    ) -> _ResponseStream:
        """Fail over to the next proxy only if the request cannot have reached the server."""
        *other_proxies, last_proxy = self._factory.proxy_pool.select_proxies()
        for proxy in other_proxies:
            with suppress(httpx.ProxyError, httpx.ConnectError, httpx.ConnectTimeout):
                stream = await self._send_through_proxy(request, url, headers, proxy)
                if stream.status != 407:
                    return stream
                await stream.aclose()
        return await self._send_through_proxy(request, url, headers, last_proxy)

    async def _send_through_proxy(
        self, request: httpx.Request, url: str, headers: dict[bytes, bytes], proxy: httpx.URL
    ) -> _ResponseStream:
        self._factory.proxy_pool.record_use(proxy)
        try:
            stream = await self._send_completing_chain(request, url, headers, proxy)
        except httpx.TransportError, asyncio.CancelledError:  # The site's `timeout` cancels the request.
            self._factory.proxy_pool.record_result(proxy, has_failed=True)
            raise
        self._factory.proxy_pool.record_result(proxy, has_failed=stream.status in (407, *_GATEWAY_STATUSES))
        return stream

    async def _send_completing_chain(
        self, request: httpx.Request, url: str, headers: dict[bytes, bytes], proxy: httpx.URL | None
    ) -> _ResponseStream:
        factory = self._factory
        try:
            return await self._send_request(request, url, headers, proxy)
        except UnknownIssuerError:
            async with factory.chain_locks[origin := get_origin(url)]:
                if origin not in factory.completed_chains:
                    factory.completed_chains[origin] = await self._complete_chain(url, proxy)
            if not factory.completed_chains[origin]:
                raise
            return await self._send_request(request, url, headers, proxy)

    async def _send_request(
        self, request: httpx.Request, url: str, headers: dict[bytes, bytes], proxy: httpx.URL | None
    ) -> _ResponseStream:
        lenient_origins = self._factory.lenient_origins
        # An HTTP proxy takes the whole URL, except through the tunnel of an https URL.
        is_forwarded = proxy and proxy.scheme != "socks5" and url.startswith("http:")
        target = (url if is_forwarded else url[url.index("/", 8) :]).encode()
        if not (lenient_origins and get_origin(url) in lenient_origins):
            with suppress(MalformedHeadError):
                return await self._start_transfer(url, proxy, _build_request_options(request, target, headers))
        stream = LenientResponseStream(await self._open_connection(url, proxy))
        try:
            headers = {b"host": request.url.netloc} | headers
            if is_forwarded and proxy and proxy.userinfo:
                login = f"{proxy.username}:{proxy.password}".encode()
                headers[b"proxy-authorization"] = b"Basic " + base64.b64encode(login)
            body = b""
            if request.method not in ("GET", "HEAD"):
                body = request.read()
                headers[b"content-length"] = b"%d" % len(body)
            await stream.send_request(request.method, target, headers, body)
        except BaseException:
            await stream.aclose()
            raise
        lenient_origins.add(get_origin(url))
        return stream

    async def _open_connection(
        self, url: str, proxy: httpx.URL | None, options: dict[int, Any] | None = None
    ) -> CurlTransfer:
        """Open a connection, including its tunnel and TLS handshake, without sending a request."""
        connect_options = {pycurl.CONNECT_ONLY: True, pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1}
        return await self._start_transfer(url, proxy, connect_options | (options or {}))

    async def _start_transfer(self, url: str, proxy: httpx.URL | None, options: dict[int, Any]) -> CurlTransfer:
        factory = self._factory
        if proxy and not self._is_listed:
            options |= await _guard_proxied_request(proxy, url)
        if factory.completed_chains and (chain := factory.completed_chains.get(get_origin(url))):
            options |= {pycurl.CAINFO_BLOB: chain}
        # A handle with any other option is not reused, so no option carries over to another request.
        is_reusable = options.keys() == {pycurl.HTTPHEADER, pycurl.REQUEST_TARGET}
        handle = self._idle_handles.pop() if is_reusable and self._idle_handles else self._create_handle()
        if url.startswith("https:"):
            options |= {pycurl.CAINFO: factory.get_ca_bundle_path(), pycurl.PIPEWAIT: True}
        if proxy:  # socks5h lets the proxy resolve names.
            options |= {pycurl.PROXY: str(proxy).replace("socks5://", "socks5h://", 1)}
            if proxy.scheme == "https":
                options |= {pycurl.PROXY_CAINFO: factory.get_ca_bundle_path()}
        handle.setopt(pycurl.URL, url)
        for option, value in options.items():
            handle.setopt(option, value)
        release = self._idle_handles.append if is_reusable else self._close_handle
        transfer = CurlTransfer(self._driver, handle, release, is_listed=self._is_listed, uses_proxy=bool(proxy))
        try:
            await (transfer.wait_for_completion() if pycurl.CONNECT_ONLY in options else transfer.wait_for_head())
        except BaseException:
            await transfer.aclose()
            raise
        return transfer

    def _create_handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        self._handles.add(handle)
        for option, value in _COMMON_OPTIONS.items():
            handle.setopt(option, value)
        handle.setopt(pycurl.SHARE, self._connection_pool)
        handle.unsetopt(pycurl.CAPATH)
        return handle

    def _close_handle(self, handle: pycurl.Curl) -> None:
        self._handles.discard(handle)
        handle.close()

    async def _complete_chain(self, url: str, proxy: httpx.URL | None) -> bytes | None:
        from crawl_assets.http.chain_completion import complete_chain

        # This connection only reads the certificates. It carries no request, and its session is not resumed.
        options = {pycurl.SSL_VERIFYPEER: False, pycurl.OPT_CERTINFO: True, pycurl.SSL_SESSIONID_CACHE: False}
        with suppress(httpx.HTTPError, httpx.InvalidURL, AddressRefusedError, BodyTooLarge, TimeoutError):
            async with asyncio.timeout(2 * CONNECT_TIMEOUT_SECONDS):
                async with aclosing(await self._open_connection(url, proxy, options)) as connection:
                    server_pems = [
                        dict(fields)[b"Cert"] for fields in connection.handle.getinfo_raw(pycurl.INFO_CERTINFO)
                    ]
                trusted_pems = load_trusted_certificates(self._factory.ca_certificates)
                return await complete_chain(httpx.URL(url).host, server_pems, trusted_pems, self._download_certificate)
        return None

    async def _download_certificate(self, url: str) -> bytes:
        request = httpx.Request("GET", url := resolve_url(url))
        async with (
            self._factory(listed=self._factory.is_listed(url)) as transport,
            aclosing(await transport.handle_async_request(request)) as response,
        ):
            return await read_body(response, _MAX_CERTIFICATE_SIZE)


async def read_body(response: httpx.Response, size_limit: int) -> bytes:
    """Return the body, still content-encoded. Raises TooLarge."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    chunks = []
    size = 0
    async for chunk in response.stream:
        chunks.append(chunk)
        size += len(chunk)
        if size > size_limit:
            raise BodyTooLarge(size_limit)
    return b"".join(chunks)


def _build_request_options(request: httpx.Request, target: bytes, headers: dict[bytes, bytes]) -> dict[int, Any]:
    # For libcurl, "name;" is a header with an empty value, and "name:" suppresses a default header.
    lines = [b"%b: %b" % header if header[1].strip() else header[0] + b";" for header in headers.items()]
    # Without REQUEST_TARGET libcurl normalizes the path, such as the case of its percent escapes.
    options: dict[int, Any] = {pycurl.HTTPHEADER: lines, pycurl.REQUEST_TARGET: target}
    if request.method == "HEAD":
        options[pycurl.NOBODY] = True
    elif request.method != "GET":
        lines += [name + b":" for name in (b"expect", b"content-type") if name not in headers]
        options |= {pycurl.CUSTOMREQUEST: request.method, pycurl.COPYPOSTFIELDS: request.read()}
    return options


async def _guard_proxied_request(proxy: httpx.URL, url: str) -> dict[int, Any]:
    """Check the address of `url`, and return the options that pin it. Raises AddressRefusedError."""
    # A name that only the proxy can resolve is left to the proxy's own rules.
    address = await resolve_public_address(httpx.URL(url).raw_host.decode())
    if address is None or proxy.scheme != "socks5":  # An HTTP proxy needs the name.
        return {}
    return {pycurl.CONNECT_TO: [f"::[{address}]:" if ":" in address else f"::{address}:"]}
