"""Rotates requests over a site's proxies, and skips those that have recently failed."""

import time
from collections import deque
from collections.abc import Iterable

import httpx

SKIP_SECONDS = 60.0


class ProxyPool:
    def __init__(self, urls: Iterable[str]) -> None:
        self._proxies = deque(map(httpx.URL, dict.fromkeys(urls)))
        self._skipped_until: dict[httpx.URL, float] = {}

    def __bool__(self) -> bool:
        return bool(self._proxies)

    def select_proxies(self) -> list[httpx.URL]:
        """Return the proxies in the order in which one request tries them: least recently used first, skipped last."""
        now = time.monotonic()
        return sorted(self._proxies, key=lambda proxy: max(self._skipped_until.get(proxy, now), now))

    def record_use(self, proxy: httpx.URL) -> None:
        self._proxies.remove(proxy)
        self._proxies.append(proxy)

    def record_result(self, proxy: httpx.URL, *, has_failed: bool) -> None:
        if has_failed:
            self._skipped_until[proxy] = time.monotonic() + SKIP_SECONDS
        else:
            self._skipped_until.pop(proxy, None)
