"""A scriptable web site on a real socket, with a request log."""

import json
import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler


@dataclass
class MockResponse:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    type: str | None = "text/html; charset=utf-8"
    delay: float = 0


@dataclass
class RawResponse:
    """Bytes, or an iterable of bytes, written verbatim before the connection is closed."""

    data: object


@dataclass
class LoggedRequest:
    method: str
    path: str
    headers: Message
    body: bytes
    started_at: float
    ended_at: float | None = None


def build_page(*hrefs, text="page"):
    return f"<title>{text}</title><p>{text}</p>" + "".join(f'<a href="{href}">link</a>' for href in hrefs)


def build_redirect(location, status=302, **headers):
    return MockResponse(status=status, headers={"Location": location, **headers})


class MockSite:
    """`pages` maps a path with its query to HTML, a dict (JSON), a status, a `MockResponse`, a `RawResponse`, a list
    of these (one per request; the last repeats) or a function of the request. The key "*" matches all other paths."""

    def __init__(self, pages=None, address="127.0.0.1", tls=None):
        self.pages = {} if pages is None else pages
        self.log = []
        self._server = _Server((address, 0), _Handler)
        self._server.site, self._server.tls, self._server.connections = self, tls, set()
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://{address}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def paths(self):
        """The requested paths, in order, without robots.txt."""
        return [request.path for request in self.log if request.path != "/robots.txt"]

    def build_response(self, request):
        page = self.pages.get(request.path, 404 if request.path == "/robots.txt" else self.pages.get("*", 404))
        if isinstance(page, list):
            page = page.pop(0) if len(page) > 1 else page[0]
        if callable(page):
            page = page(request)
        if isinstance(page, int):
            return MockResponse(status=page)
        if isinstance(page, dict):
            return MockResponse(json.dumps(page), type="application/json")
        return MockResponse(page) if isinstance(page, str | bytes) else page


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def finish_request(self, request, client_address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            self.connections.add(connection)
            try:
                super().finish_request(connection, client_address)
            finally:
                self.connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = LoggedRequest(self.command, self.requestline.split()[1], self.headers, body, time.time())
        self.server.site.log.append(request)
        reply = self.server.site.build_response(request)
        if isinstance(reply, RawResponse):
            self.close_connection = True
            for chunk in [reply.data] if isinstance(reply.data, bytes) else reply.data:
                self.wfile.write(chunk)
            request.ended_at = time.time()
            return
        time.sleep(reply.delay)
        content = reply.body.encode() if isinstance(reply.body, str) else reply.body
        fresh = "ETag" in reply.headers and self.headers.get("If-None-Match") == reply.headers["ETag"]
        status, content = (304, b"") if fresh else (reply.status, content)
        headers = {"Content-Type": reply.type, "Content-Length": len(content), **reply.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
        request.ended_at = time.time()
        self.wfile.write(f"HTTP/1.1 {status} Status\r\n{head}\r\n".encode() + content * (self.command != "HEAD"))

    do_POST = do_PUT = do_HEAD = do_GET

    def log_message(self, *_):
        pass
