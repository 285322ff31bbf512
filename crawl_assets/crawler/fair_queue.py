"""The order of one host's requests: round robin across request classes, and the longest wait first within a class.

The order is derived from stored URL state, so it continues across runs that end at `max_time`.
"""

import heapq
import itertools

from crawl_assets.crawldb.url_record import FetchReason
from crawl_assets.crawler.queued_request import QueuedRequest

_IN_PROGRESS, _ROOT, _NEXT_PAGE, _NEW, _FORCED, _REVISIT, _FAILED = _REQUEST_CLASSES = range(7)
# URLs that failed in an earlier run get few turns, so that they neither get the host aborted nor use up `max_time`.
TURNS = (*(_NEXT_PAGE, _NEW, _FORCED, _REVISIT, _ROOT) * 4, _FAILED)


class FairQueue:
    def __init__(self, first_turn: int = 0) -> None:
        """`first_turn` differs between consecutive unfinished runs, so that even very short ones serve every class."""
        self._heaps: list[list[tuple[float, int, QueuedRequest]]] = [[] for _ in _REQUEST_CLASSES]
        self._sequence_counter = itertools.count()
        self._turn = first_turn % len(TURNS)
        self._has_started = False
        self._request_count = 0

    def __len__(self) -> int:
        return self._request_count

    def push_request(self, queued_request: QueuedRequest) -> None:
        request_class, priority = _classify_request(queued_request)
        heapq.heappush(self._heaps[request_class], (priority, next(self._sequence_counter), queued_request))
        self._request_count += 1

    def peek_request(self) -> QueuedRequest:
        return self._heaps[self._select_class()[0]][0][2]

    def pop_request(self) -> QueuedRequest:
        request_class, self._turn = self._select_class()
        self._has_started = True
        self._request_count -= 1
        return heapq.heappop(self._heaps[request_class])[2]

    def list_selected_requests(self) -> list[QueuedRequest]:
        return [request for _, _, request in sorted(self._heaps[_NEW]) if request.is_selected]

    def remove_selected_requests(self) -> list[QueuedRequest]:
        requests = self.list_selected_requests()
        self._heaps[_NEW] = sorted(entry for entry in self._heaps[_NEW] if not entry[2].is_selected)
        self._request_count -= len(requests)
        return requests

    def _select_class(self) -> tuple[int, int]:
        """Return the class of the next request, and the turn after it."""
        heaps, turn = self._heaps, self._turn
        if heaps[_IN_PROGRESS]:
            return _IN_PROGRESS, turn
        if not self._has_started and heaps[_ROOT]:  # A seed may set a cookie that the other pages need.
            return _ROOT, turn
        for index in range(turn, turn + len(TURNS)):
            if heaps[request_class := TURNS[index % len(TURNS)]]:
                return request_class, (index + 1) % len(TURNS)
        raise IndexError("the request queue is empty")


def _classify_request(queued_request: QueuedRequest) -> tuple[int, float]:
    """Return the request's class, and its priority in that class: lowest first."""
    url_record, reason = queued_request.url_record, queued_request.reason
    if queued_request.redirect_chain or queued_request.retry_count:
        return _IN_PROGRESS, 0
    if reason == FetchReason.NEXT_PAGE and url_record.parent:
        return _FAILED if url_record.failure_count else _NEXT_PAGE, url_record.parent.last_fetched or 0
    if url_record.failure_count:
        return _FAILED, url_record.last_fetched or 0
    if url_record.is_root:
        return _ROOT, url_record.last_fetched or 0
    if url_record.last_fetched is None:
        # The backlog keeps its discovery order, or a steady supply of shallow URLs would starve the deeper ones.
        return _NEW, queued_request.priority or (0 if queued_request.is_backlog else url_record.depth)
    if reason == FetchReason.REVISIT:
        return _REVISIT, url_record.next_fetch or 0
    return _FORCED, url_record.last_fetched
