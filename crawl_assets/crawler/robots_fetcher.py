"""Fetches robots.txt for each origin, before its first page and again every hour (RFC 9309)."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.crawler.host_queue import MAX_PAUSE_SECONDS, HostQueue, RequestSender
from crawl_assets.crawler.http_client import FetchResult
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.redirects import MAX_ROBOTS_REDIRECTS
from crawl_assets.crawler.retry_policy import compute_backoff, get_max_robots_retries
from crawl_assets.parse.compression import BodyTooLarge, DecodingError, decompress_body
from crawl_assets.parse.robots import RobotsFile

ROBOTS_TTL_SECONDS = 3600
_MAX_DECOMPRESSED_BYTES = 20_000_000


class RobotsRules(NamedTuple):
    expires_at: float
    robots_file: RobotsFile | None = None
    """None allows everything."""
    fetch_error: str | None = None
    """If set, nothing is fetched from the origin in this run."""
    address_error: str | None = None

    def is_allowed(self, url: str) -> bool:
        return self.robots_file is None or self.robots_file.can_fetch(url)


async def fetch_robots(
    host_queue: HostQueue,
    queued_request: QueuedRequest,
    send_request: RequestSender,
    log_attempt: Callable[[FetchAttempt], None],
) -> tuple[RobotsRules, FetchAttempt, FetchResult]:
    """Return the rules, and the last attempt with its result. Earlier attempts go to `log_attempt`."""
    redirect_count = 0
    while True:
        host_queue.throttle.last_request_at = time.monotonic()
        attempt, fetch_result = await send_request(host_queue, queued_request)
        if fetch_result.body is not None:
            try:
                encoding = (attempt.headers or {}).get("content-encoding", "")
                robots_file = RobotsFile(decompress_body(fetch_result.body, encoding, _MAX_DECOMPRESSED_BYTES))
            except (DecodingError, BodyTooLarge) as error:
                attempt.error, fetch_result = str(error), FetchResult(is_transient=True)
            else:
                host_queue.throttle.delay = max(host_queue.throttle.delay, robots_file.crawl_delay)
                return RobotsRules(time.monotonic() + ROBOTS_TTL_SECONDS, robots_file), attempt, fetch_result
        is_pause_short = host_queue.throttle.paused_until < time.monotonic() + MAX_PAUSE_SECONDS
        if attempt.outcome == "redirect" and redirect_count < MAX_ROBOTS_REDIRECTS:
            redirect_count, queued_request.override_url, delay_seconds = redirect_count + 1, fetch_result.location, 0.0
        elif (
            fetch_result.is_transient
            and is_pause_short
            and queued_request.retry_count < get_max_robots_retries(attempt)
        ):
            attempt.outcome, delay_seconds = "retry", compute_backoff(queued_request.retry_count)
            queued_request.retry_count += 1
        else:
            return (
                _build_fallback_rules(attempt, fetch_result, was_redirected=redirect_count > 0),
                attempt,
                fetch_result,
            )
        log_attempt(attempt)
        await asyncio.sleep(max(delay_seconds, host_queue.throttle.next_request_at - time.monotonic()))


def _build_fallback_rules(attempt: FetchAttempt, fetch_result: FetchResult, *, was_redirected: bool) -> RobotsRules:
    """Section 2.3.1: an unavailable file allows all, and an unreachable one nothing."""
    if attempt.outcome == "skipped" and attempt.status is None and not was_redirected:
        return RobotsRules(float("inf"), address_error=attempt.error)
    if fetch_result.is_transient or attempt.outcome == "skipped" or (attempt.status or 500) >= 500:
        return RobotsRules(float("inf"), fetch_error=f"robots.txt could not be read: {attempt.error}")
    return RobotsRules(time.monotonic() + ROBOTS_TTL_SECONDS)
