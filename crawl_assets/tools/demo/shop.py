"""A small shop on loopback whose prices change, so that the first crawl works offline."""

import hashlib
import json
import math
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from crawl_assets.tools.demo import pages
from crawl_assets.tools.demo.catalog import list_products

DEMO_PORT = 18642
EDITION_SECONDS = 300
PAGE_SIZE = 8

_HTML_CONTENT_TYPE = "text/html; charset=utf-8"


class ShopResponse(NamedTuple):
    status: int
    content_type: str
    text: str


class DemoShop:
    def __init__(self, edition: int | None = 0, *, clock: Callable[[], float] = time.time) -> None:
        self.edition = edition
        """None derives the edition from `clock`."""
        self.is_redesigned = False
        self._clock = clock

    def build_response(self, target: str) -> ShopResponse:
        """Return the response to a GET of `target`, a path and query."""
        path, _, query = target.partition("?")
        # Cycle through four editions, so that any two crawls see nearly the same products.
        edition = int(self._clock() // EDITION_SECONDS) % 4 if self.edition is None else self.edition
        catalog = list_products(edition)
        if path == "/robots.txt":
            return ShopResponse(200, "text/plain", "User-agent: *\nDisallow: /cart\n")
        if path == "/api/offers":
            items = [
                {"id": product.number, "sku": product.sku, "price": product.price, "stock": product.stock}
                for product in catalog
                if product.number % 3
            ]
            return ShopResponse(200, "application/json", json.dumps({"items": items}, indent=2))
        if path in ("/", "/catalogue"):
            page_count = math.ceil(len(catalog) / PAGE_SIZE)
            for page_number in range(1, page_count + 1):
                if parse_qs(query).get("page", ["1"]) == [str(page_number)]:
                    page_products = catalog[(page_number - 1) * PAGE_SIZE : page_number * PAGE_SIZE]
                    return ShopResponse(
                        200, _HTML_CONTENT_TYPE, pages.render_list_page(page_products, page_number, page_count)
                    )
        for product in catalog:
            if path == product.path:
                render = pages.render_redesigned_product_page if self.is_redesigned else pages.render_product_page
                return ShopResponse(200, _HTML_CONTENT_TYPE, render(product))
        return ShopResponse(404, _HTML_CONTENT_TYPE, pages.render_not_found_page())


@contextmanager
def serve_shop(shop: DemoShop, port: int = 0) -> Iterator[str]:
    """Serve `shop` in a thread and yield its base URL. Port 0 picks a free port; a port in use raises OSError."""
    with _ShopServer(shop, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), name="demo-shop", daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()
            # Handler threads would otherwise keep serving keep-alive connections.
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


# Not http.server.HTTPServer, which resolves its host name and can block without a network.
class _ShopServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, shop: DemoShop, port: int) -> None:
        self.shop = shop
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _ShopRequestHandler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _ShopRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Headers and body are separate writes; Nagle's algorithm would delay each response by 40 ms.
    disable_nagle_algorithm = True
    server: _ShopServer

    def do_GET(self) -> None:
        response = self.server.shop.build_response(self.path)
        body = response.text.encode()
        etag = f'"{hashlib.blake2b(body, digest_size=8).hexdigest()}"'
        not_modified = response.status == 200 and etag in self.headers.get("If-None-Match", "")
        self.send_response(304 if not_modified else response.status)
        if response.status == 200:
            self.send_header("ETag", etag)
        if not not_modified:
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if not not_modified and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log, which would interleave with the crawl's output."""
