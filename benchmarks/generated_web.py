"""A web of many loopback hosts, served by one process that records when each page is requested.

A host has a home page and nine sections. A section is a tree with ten children per page. Four sections of each host
are linked only from other hosts, and every page links to the page with its path on a random other host.
"""

import asyncio
import multiprocessing
import resource
import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import uvloop

from benchmarks.servers import find_free_port

_TEXT = "<p>" + "The quick brown fox jumps over the lazy dog. " * 20 + "</p>"
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
# A page has up to this many recorded requests.
_MAX_REQUESTS = 2


class GeneratedWeb(NamedTuple):
    host_count: int
    pages_per_host: int
    """A power of ten. Page 0 is the home page, and the children of page n are 10n to 10n + 9."""
    port: int
    request_counts: np.ndarray
    """By host and page."""
    request_times: np.ndarray
    """By host, page and request. Zero if there was none."""

    def get_address(self, host):
        return f"127.1.{host // 250}.{host % 250 + 1}"

    def get_url(self, host, page=0):
        return f"http://{self.get_address(host % self.host_count)}:{self.port}/{page}"

    def build_page(self, host, page):
        children = range(10 * page, min(10 * page + 10, self.pages_per_host)) if page else range(1, 6)
        foreign_pages = {0: (6, 7), 1: (8,), 6: (9,)}.get(page, ())
        links = [
            "/0",
            *(f"/{child}" for child in children),
            *(self.get_url(host + 37 * section, section) for section in foreign_pages),
            self.get_url(hash((host, page)), page),
        ]
        anchors = "".join(f'<a href="{link}">link</a>' for link in links)
        # All home pages have the same key.
        key = f"{host}-{page}" if page else "home"
        return f"<title>{key}</title><h1>{key}</h1><b>{host + page}</b>{_TEXT}{anchors}".encode()


class _Connection(asyncio.Protocol):
    def __init__(self, web, host, latency):
        self._web, self._host, self._latency = web, host, latency

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        web, host, path = self._web, self._host, data.split(b" ", 2)[1][1:]
        if not path.isdigit():
            self._transport.write(_NOT_FOUND)
            return
        page = int(path)
        request_count = web.request_counts[host, page]
        web.request_times[host, page, min(request_count, _MAX_REQUESTS - 1)] = time.time()
        web.request_counts[host, page] = request_count + 1
        body = web.build_page(host, page)
        response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        if self._latency:
            asyncio.get_running_loop().call_later(self._latency, self._send_if_open, response)
        else:
            self._transport.write(response)

    def _send_if_open(self, response):
        if not self._transport.is_closing():
            self._transport.write(response)


async def _serve_web(web, latency, is_ready):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    loop = asyncio.get_running_loop()
    servers = [
        await loop.create_server(lambda host=host: _Connection(web, host, latency), web.get_address(host), web.port)
        for host in range(web.host_count)
    ]
    is_ready.set()
    await servers[0].serve_forever()


@contextmanager
def run_generated_web(host_count, pages_per_host, latency=0.0):
    """Enter it before any thread is started, since it forks."""
    context, page_count = multiprocessing.get_context("fork"), host_count * pages_per_host
    request_counts = np.frombuffer(context.RawArray("i", page_count), np.int32).reshape(host_count, -1)
    request_times = np.frombuffer(context.RawArray("d", page_count * _MAX_REQUESTS))
    request_times = request_times.reshape(host_count, -1, _MAX_REQUESTS)
    web, is_ready = (
        GeneratedWeb(host_count, pages_per_host, find_free_port(), request_counts, request_times),
        context.Event(),
    )
    process = context.Process(target=lambda: uvloop.run(_serve_web(web, latency, is_ready)), daemon=True)
    process.start()
    try:
        if not is_ready.wait(60):
            raise TimeoutError("the generated web did not start within 60 s")
        yield web
    finally:
        process.kill()
        process.join()
