"""Orders new URLs by link score while `max_pages` or `max_time` cannot cover them all. Otherwise it only counts them.

Each host has its own queue, so the fastest host would use up `max_pages`. New URLs therefore wait here, and only the
best few are in the host queues at any time.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection
from itertools import chain
from operator import attrgetter

from crawl_assets.core.urls import get_host
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_ranking import rank_for_page_limit, rank_for_time_limit
from crawl_assets.crawler.host_queue import HostQueue
from crawl_assets.crawler.queued_request import QueuedRequest

# The fraction of the page limit that may be in the host queues.
_WINDOW_FRACTION = 0.05
# A ranking scans every link. Repeating it only when the crawl has grown by this fraction keeps the total cost linear.
_RANKING_GROWTH_FRACTION = 0.15
_MIN_BATCH_SIZE = 8
# The fraction of `max_time` over which the request rate is measured.
_RATE_INTERVAL_FRACTION = 0.02


class NewUrlSelector:
    def __init__(
        self,
        crawl_db: CrawlDb,
        host_queues: Collection[HostQueue],
        route_request: Callable[[QueuedRequest], None],
        *,
        max_time: float,
        is_time_limited: bool,
    ) -> None:
        """`is_time_limited` holds until this run has measured its own request rate."""
        self._crawl_db, self._host_queues, self._route_request = crawl_db, host_queues, route_request
        self._is_time_limited, self._is_page_limited, self._is_ranking = is_time_limited, False, False
        # These are routed in this order. Excess requests are past their host's share.
        self._ranked_requests: deque[QueuedRequest] = deque()
        self._unranked_requests: deque[QueuedRequest] = deque()
        self._excess_requests: deque[QueuedRequest] = deque()
        self._hosts_with_excess: set[str] = set()
        self._allows_excess = False
        self._routed_count = 0
        self._window_size = self._page_budget = 0
        self._finished_count = self._next_ranking_count = 0
        self._max_time = max_time
        self._rate_sample = max_time, 0

    @property
    def held_count(self) -> int:
        """The number of requests that are in no host queue."""
        return len(self._ranked_requests) + len(self._unranked_requests) + len(self._excess_requests)

    @property
    def over_budget_count(self) -> int:
        return min(self.held_count, max(0, self.held_count + self._routed_count - self._page_budget))

    def add_request(self, queued_request: QueuedRequest, page_budget: int) -> None:
        self._page_budget = page_budget
        if not self._is_page_limited and self._routed_count >= page_budget:
            self._is_page_limited, self._next_ranking_count = True, 0
            self._unranked_requests.extend(self._recall_requests())
        if not self._is_page_limited:
            self._submit_request(queued_request)
        elif get_host(queued_request.url_record.request) in self._hosts_with_excess:
            self._excess_requests.append(queued_request)
        else:
            self._unranked_requests.append(queued_request)

    def record_dequeue(self, queued_request: QueuedRequest, page_budget: int, *, is_finished: bool) -> None:
        """Call when any request is admitted, and when it is finished."""
        self._finished_count += is_finished
        if queued_request.is_selected:
            queued_request.is_selected = False
            self._routed_count -= 1
        self._page_budget = page_budget
        if self._is_page_limited:
            self._fill_window()

    def route_held_requests(self, page_budget: int, remaining_seconds: float) -> None:
        """Call periodically. Excess requests wait while other hosts may find links, for up to half of `max_time`."""
        self._page_budget = page_budget
        self._allows_excess = bool(self._excess_requests) and (
            remaining_seconds < self._max_time / 2
            or not any(queue.is_running and queue.name not in self._hosts_with_excess for queue in self._host_queues)
        )
        self._fill_window()

    def _fill_window(self) -> None:
        # Under a time limit no host may be idle, so all that the page budget covers is routed.
        is_unbounded = self._is_time_limited and self._window_size
        while self._routed_count < (self._page_budget if is_unbounded else min(self._page_budget, self._window_size)):
            requests = self._ranked_requests or self._unranked_requests
            if requests:
                self._allows_excess = False
            elif not (self._allows_excess and (requests := self._excess_requests)):
                return
            self._submit_request(requests.popleft())

    def update_time_limit(self, remaining_seconds: float, queued_count: int) -> None:
        """Estimate from the recent request rate whether `queued_count` requests take longer than the run has left."""
        previous_seconds, previous_count = self._rate_sample
        elapsed_seconds, finished_count = previous_seconds - remaining_seconds, self._finished_count - previous_count
        if elapsed_seconds > self._max_time * _RATE_INTERVAL_FRACTION and finished_count:
            self._is_time_limited = queued_count * elapsed_seconds / finished_count > remaining_seconds
            self._rate_sample = remaining_seconds, self._finished_count

    @property
    def is_ranking_due(self) -> bool:
        return (
            not self._is_ranking
            and self._page_budget > 0
            and self._finished_count >= self._next_ranking_count
            and (self.held_count > 0 or (self._is_time_limited and self._routed_count > 1))
        )

    def rank_requests(self) -> None:
        self._apply_ranking(*self._assign_priorities(*self._list_candidates()))

    async def rank_requests_on_thread(self) -> None:
        """The crawl continues meanwhile, in the previous order."""
        self._is_ranking = True
        self._apply_ranking(*await asyncio.to_thread(self._assign_priorities, *self._list_candidates()))
        self._is_ranking = False

    def _list_candidates(self) -> tuple[list[QueuedRequest], list[str] | None]:
        """Return the requests to rank and, if `max_pages` binds, the hosts that share it."""
        requests = [request for queue in self._host_queues for request in queue.list_selected_requests()]
        requests += chain(self._ranked_requests, self._unranked_requests, self._excess_requests)
        return requests, [queue.name for queue in self._host_queues] if self._is_page_limited else None

    def _assign_priorities(self, requests: list[QueuedRequest], hosts: list[str] | None) -> tuple[int, int]:
        """Return the number of requests until the next ranking, and the window size: 0 without `hosts`."""
        crawl_db, candidates = self._crawl_db, [request.url_record for request in requests]
        page_count, page_budget = sum(record.body_id is not None for record in list(crawl_db)), self._page_budget
        batch_size = max(_MIN_BATCH_SIZE, math.ceil(page_count * _RANKING_GROWTH_FRACTION))
        window_size = 0
        if hosts is None:
            ranks = rank_for_time_limit(crawl_db, candidates)
        else:
            window_size = max(_MIN_BATCH_SIZE, math.ceil((page_count + page_budget) * _WINDOW_FRACTION))
            ranks, excess_flags = rank_for_page_limit(
                crawl_db, candidates, hosts, page_budget=page_budget, batch_size=batch_size + window_size
            )
            for request, is_excess in zip(requests, excess_flags.tolist(), strict=True):
                request.is_excess = is_excess
        for request, priority in zip(requests, (ranks - ranks.max(initial=0) - 1).tolist(), strict=True):
            request.priority = priority
        return batch_size, window_size

    def _apply_ranking(self, batch_size: int, window_size: int) -> None:
        requests = [*self._recall_requests(), *self._ranked_requests, *self._unranked_requests, *self._excess_requests]
        requests.sort(key=attrgetter("priority"))
        if not self._is_page_limited:
            for request in requests:
                self._submit_request(request)
        else:
            self._ranked_requests = deque(request for request in requests if not request.is_excess)
            self._excess_requests = deque(request for request in requests if request.is_excess)
            self._unranked_requests.clear()
            self._hosts_with_excess = {get_host(request.url_record.request) for request in self._excess_requests}
            self._window_size, self._allows_excess = window_size, False
            self._fill_window()
        # If `max_pages` began to bind during this ranking, the next is due at once.
        self._next_ranking_count = self._finished_count + batch_size if window_size or not self._is_page_limited else 0

    def _submit_request(self, queued_request: QueuedRequest) -> None:
        queued_request.is_selected = True
        self._routed_count += 1
        self._route_request(queued_request)

    def _recall_requests(self) -> list[QueuedRequest]:
        requests = [request for queue in self._host_queues for request in queue.remove_selected_requests()]
        self._routed_count -= len(requests)
        return requests
