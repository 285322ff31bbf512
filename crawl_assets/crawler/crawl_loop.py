"""The crawl loop of one site. It ends when the queue is empty, at `max_time`, or when a stop is requested."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from crawl_assets.config.site import Site
from crawl_assets.core.urls import get_host
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_graph import LinkGraph
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.fetcher import BrowserClientProtocol, SiteFetcher, TransportOpener
from crawl_assets.crawler.frontier import Frontier
from crawl_assets.crawler.host_queue import HostQueue
from crawl_assets.crawler.http_client import HttpClient
from crawl_assets.crawler.log_writer import LogWriter
from crawl_assets.crawler.new_url_selector import NewUrlSelector
from crawl_assets.crawler.queued_request import QueuedRequest
from crawl_assets.crawler.shard_sync import ShardSync
from crawl_assets.crawler.stats import CrawlStats
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.processing.worker_pool import WorkerPool

_POLL_SECONDS = 0.05
# How long in-flight requests may continue after `max_time`.
_GRACE_SECONDS = 5.0


class CrawlLoop:
    def __init__(
        self,
        site: Site,
        crawl_db: CrawlDb,
        link_graph: LinkGraph,
        log_writer: LogWriter,
        stats: CrawlStats,
        *,
        worker_pool: WorkerPool,
        host_locks: HostLockManager,
        open_transport: TransportOpener,
        http_client: HttpClient,
        browser_client: BrowserClientProtocol | None,
        clock: Callable[[], float],
        unfinished_run_count: int,
        shard_sync: ShardSync | None,
    ) -> None:
        """`unfinished_run_count` counts the consecutive runs before this one that left due URLs unfetched."""
        self._clock, self._unfinished_run_count = clock, unfinished_run_count
        self._site, self._log_writer, self._stats, self._host_locks = site, log_writer, stats, host_locks
        self._browser_client, self._shard_sync = browser_client, shard_sync
        self._host_queues: dict[str, HostQueue] = {}
        self._selector = NewUrlSelector(
            crawl_db,
            self._host_queues.values(),
            self._route_request,
            max_time=site.settings.max_time,
            is_time_limited=unfinished_run_count > 0,
        )
        self._frontier = Frontier(site, crawl_db, link_graph, self._selector, self._route_request)
        self._fetcher = SiteFetcher(
            site,
            crawl_db,
            link_graph,
            self._frontier,
            log_writer,
            stats,
            worker_pool=worker_pool,
            start_task=lambda coroutine: self._start_task(coroutine, self._parse_tasks),
            open_transport=open_transport,
            http_client=http_client,
            browser_client=browser_client,
            clock=clock,
        )
        self._host_tasks: set[asyncio.Task[None]] = set()
        self._parse_tasks: set[asyncio.Task[None]] = set()
        self._commit_tasks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._task_ended = asyncio.Event()

    async def run(
        self,
        due_urls: Iterable[tuple[UrlRecord, str]],
        get_due_urls: Callable[[], Iterable[tuple[UrlRecord, str]]],
        get_stop_reason: Callable[[], str | None],
    ) -> None:
        """`get_due_urls` is called whenever the queue is empty. The caller commits the rest of the log."""
        try:
            if self._unfinished_run_count:
                self._frontier.resume_chains()
            self._frontier.add_due_urls(due_urls)
            if self._selector.is_ranking_due:  # Before the first request, since the run may have time for few.
                self._selector.rank_requests()
            while self._error is None and (self._route_new_urls() or await self._refill_frontier(get_due_urls)):
                is_past_deadline = time.monotonic() > self._fetcher.deadline and self._frontier.remaining_count > 0
                if reason := get_stop_reason() or ("max_time" if is_past_deadline else None):
                    self._stats.stop_reason = reason
                    break
                await self._poll_tasks()
        finally:
            await self._close()
        if self._error:
            raise self._error
        if overdue_count := self._frontier.count_overdue_chains(self._clock()):
            self._stats.stop_reason = self._stats.stop_reason or "max_time"
            self._stats.queued_count += overdue_count

    def _route_new_urls(self) -> bool:
        """Return whether the crawl has work in progress."""
        self._frontier.route_new_urls(self._fetcher.deadline - time.monotonic())
        if self._selector.is_ranking_due:
            self._start_task(self._selector.rank_requests_on_thread(), self._parse_tasks)
        return bool(self._host_tasks or self._parse_tasks)

    async def _refill_frontier(self, get_due_urls: Callable[[], Iterable[tuple[UrlRecord, str]]]) -> bool:
        if self._shard_sync:
            await self._shard_sync.sync_links(self._frontier, is_idle=True)
            if self._route_new_urls():
                return True
        # On a thread, since it scans every URL and would block the crawls of other sites.
        self._frontier.add_due_urls(await asyncio.to_thread(get_due_urls))
        self._frontier.restart_chains(self._fetcher.deadline - time.monotonic())
        return self._route_new_urls()

    async def _poll_tasks(self) -> None:
        self._stats.queued_count = self._frontier.remaining_count
        if self._log_writer.is_flush_due and not self._commit_tasks:
            self._start_task(asyncio.to_thread(self._log_writer.prepare_flush()), self._commit_tasks)
        if self._shard_sync and self._shard_sync.poll_due():
            self._start_task(self._shard_sync.sync_links(self._frontier), self._parse_tasks)
        timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._task_ended.set)
        await self._task_ended.wait()
        self._task_ended.clear()
        timer.cancel()

    async def _close(self) -> None:
        self._fetcher.is_closing = True
        for host_queue in self._host_queues.values():
            host_queue.wake_dispatcher()
        if self._host_tasks and self._stats.stop_reason == "max_time":
            await asyncio.wait(self._host_tasks, timeout=_GRACE_SECONDS)
        for task in self._host_tasks:
            task.cancel()
        while True:
            self._fetcher.parse_queue.dispatch_batches()
            if not (tasks := self._host_tasks | self._parse_tasks | self._commit_tasks):
                break
            await asyncio.wait(tasks)
        if self._browser_client:
            await self._browser_client.close()
        self._stats.queued_count = self._frontier.remaining_count

    def _route_request(self, queued_request: QueuedRequest) -> None:
        host_name = get_host(queued_request.url_record.request)
        host_queue = self._host_queues.get(host_name) or self._host_queues.setdefault(
            host_name, HostQueue(host_name, self._site.settings, self._host_locks, self._unfinished_run_count)
        )
        host_queue.push_request(queued_request)
        if not host_queue.is_running and not self._fetcher.is_closing:
            host_queue.is_running = True
            self._start_task(host_queue.process_queue(self._fetcher), self._host_tasks)

    def _start_task(self, coroutine: Coroutine[Any, Any, None], task_set: set[asyncio.Task[None]]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            task_set.discard(task)
            if not task.cancelled() and (error := task.exception()) and self._error is None:
                self._error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error
            if self._error or not task_set or self._log_writer.is_part_full:
                self._task_ended.set()

        task = asyncio.create_task(coroutine)
        task_set.add(task)
        task.add_done_callback(on_done)
