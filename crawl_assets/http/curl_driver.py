"""Runs libcurl's transfers on the asyncio event loop.

pycurl's AsyncCurlMulti costs twice the CPU per request, because it registers each socket with the event loop. Here the
sockets are in one selector, and the loop watches only that.
"""

import asyncio
import ctypes
import math
import selectors
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pycurl

type CompletionCallback = Callable[[int, str], None]
"""Receives libcurl's result code and error message."""


@cache
def _configure_openssl() -> None:
    """Apply openssl.cnf to the OpenSSL that pycurl links, which reads no configuration file by itself."""
    # A lookup in the extension module also finds the symbols of its dependencies.
    library = ctypes.CDLL(pycurl._pycurl.__file__)
    library.CONF_modules_load_file(bytes(Path(__file__).with_name("openssl.cnf")), None, ctypes.c_ulong(0))


class CurlDriver:
    def __init__(self) -> None:
        _configure_openssl()
        self._loop = asyncio.get_running_loop()
        self._selector = selectors.DefaultSelector()
        self._watched_descriptors: set[int] = set()  # The selector's own lookup raises for each request.
        self._timer: asyncio.Handle | None = None
        self._timer_deadline = math.inf
        self._callbacks: dict[pycurl.Curl, CompletionCallback] = {}
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch_socket)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        # The default shrinks with the number of running transfers, and would close reusable connections.
        self._multi.setopt(pycurl.M_MAXCONNECTS, 1024)
        self._loop.add_reader(self._selector.fileno(), self._process_sockets)

    def add_handle(self, handle: pycurl.Curl, on_complete: CompletionCallback) -> None:
        self._callbacks[handle] = on_complete
        self._multi.add_handle(handle)

    def remove_handle(self, handle: pycurl.Curl) -> None:
        if self._callbacks.pop(handle, None):
            self._multi.remove_handle(handle)

    def close(self) -> None:
        for handle in list(self._callbacks):
            self.remove_handle(handle)
        self._multi.close()
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self._selector.fileno())
        self._selector.close()

    def _watch_socket(self, events: int, descriptor: int, _multi: object, _data: object) -> None:
        if descriptor in self._watched_descriptors:
            self._watched_descriptors.remove(descriptor)
            self._selector.unregister(descriptor)
        if events & pycurl.POLL_INOUT:  # libcurl and selectors use the same bits for reading and writing.
            self._selector.register(descriptor, events)
            self._watched_descriptors.add(descriptor)

    def _set_timer(self, timeout_ms: int) -> None:
        # libcurl moves its deadline three times per request. A timer that fires early is cheaper than a new one.
        if timeout_ms >= 0 and (deadline := self._loop.time() + timeout_ms / 1000) < self._timer_deadline:
            if self._timer:
                self._timer.cancel()
            self._timer_deadline = deadline
            self._timer = self._loop.call_at(self._timer_deadline, self._process_timeout)

    def _process_timeout(self) -> None:
        self._timer_deadline = math.inf
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        self._set_timer(self._multi.timeout())
        self._report_completions()

    def _process_sockets(self) -> None:
        for key, events in self._selector.select(0):
            self._multi.socket_action(key.fd, events)
        self._report_completions()

    def _report_completions(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for handle in succeeded:
            self._callbacks[handle](pycurl.E_OK, "")
        for handle, code, message in failed:
            self._callbacks[handle](code, message)
