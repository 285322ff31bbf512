"""When each URL is due, under the site's `recrawl` settings."""

from itertools import chain

import numpy as np

from crawl_assets.config.patterns import UrlPattern
from crawl_assets.config.site import Site
from crawl_assets.crawldb.change_rate import FloatArray, unpack_statistics_rows
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.pagination_chains import find_chain_passes
from crawl_assets.crawldb.recrawl_planner import (
    DAY,
    compute_freshness,
    compute_revisit_value,
    get_url_group,
    plan_revisits,
)
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord

# A run also fetches what is nearly due, so with `max: 1d` a page fetched at 03:05 is due in the next 03:00 run.
EARLY_FRACTION = 0.05
# To batch runs, due pages may be delayed by this fraction of their interval, but never past `max`.
LATE_FRACTION = 0.25
BATCH_PAGES, BATCH_FRACTION = 500, 0.05
HOST_RETRY_SECONDS = 900.0


class RecrawlSchedule:
    def __init__(self, site: Site, crawl_db: CrawlDb) -> None:
        self._crawl_db = crawl_db
        recrawl = site.settings.recrawl
        self._budget = recrawl.budget
        max_interval = (
            recrawl.max if recrawl.max is not None else max(DAY if site.has_records else 30 * DAY, recrawl.min)
        )
        self._default_bounds = min(recrawl.min, max_interval), max_interval
        self._bounds_by_pattern = [
            (UrlPattern(rule.match), _override_bounds(self._default_bounds, rule.min, rule.max))
            for rule in recrawl.pages
        ]
        self._seed_metadata = {seed.request: seed.metadata for seed in site.seeds if seed.metadata}

    def get_bounds(self, url_record: UrlRecord) -> tuple[float, float]:
        """Return the minimum and maximum revisit interval."""
        bounds = self._default_bounds
        for pattern, matched in self._bounds_by_pattern:
            if pattern.search(url_record.request):
                bounds = matched
                break
        if metadata := self._seed_metadata.get(url_record.request):
            if fixed := metadata.get("nutch.fetchInterval.fixed"):
                return float(fixed), float(fixed)
            # `nutch.fetchInterval` only sets the initial interval.
            if url_record.change_statistics is None and (initial := metadata.get("nutch.fetchInterval")):
                return float(initial), float(initial)
        return bounds

    def _get_bounds_array(self, url_records: list[UrlRecord]) -> FloatArray:
        if not self._bounds_by_pattern and not self._seed_metadata:
            return np.tile(self._default_bounds, (len(url_records), 1))
        return np.fromiter(chain.from_iterable(map(self.get_bounds, url_records)), float).reshape(-1, 2)

    def _get_weights(self, url_records: list[UrlRecord]) -> FloatArray:
        if not self._seed_metadata:
            return np.ones(len(url_records))
        return np.array(
            [float(self._seed_metadata.get(url_record.request, {}).get("nutch.score", 1)) for url_record in url_records]
        )

    def plan_fetches(self, now: float) -> float | None:
        """Set every `next_fetch`. Return the expected fraction of time that a page is up to date."""
        succeeded = []
        for url_record in self._crawl_db:
            if url_record.skip_reason or url_record.role == "robots":
                url_record.next_fetch = None
            elif url_record.last_fetch_succeeded:
                succeeded.append(url_record)
            else:
                url_record.next_fetch = self._get_next_attempt_time(url_record, now)
        mean_freshness = self._plan_revisits(succeeded) if succeeded else None
        for url_record in self._crawl_db:
            if url_record.next_fetch is None:
                continue
            if url_record.due_reason or (url_record.needs_recheck and not url_record.failure_count):
                url_record.next_fetch = min(url_record.next_fetch, now)
            if url_record.wait_reason:
                url_record.next_fetch = max(
                    url_record.next_fetch, now + min(self.get_bounds(url_record)[0], HOST_RETRY_SECONDS)
                )
        return mean_freshness

    def _plan_revisits(self, url_records: list[UrlRecord]) -> float:
        groups: dict[str, int] = {}
        bounds = np.maximum(self._get_bounds_array(url_records), 1e-3)
        plan = plan_revisits(
            unpack_statistics_rows(url_record.change_statistics for url_record in url_records),
            np.array([groups.setdefault(get_url_group(url_record.url), len(groups)) for url_record in url_records]),
            bounds[:, 0],
            bounds[:, 1],
            self._get_weights(url_records),
            self._budget,
        )
        distinct, rate_indexes = np.unique(plan.rate, return_inverse=True)
        rates = distinct.tolist()  # Pages with the same history share one object.
        for url_record, interval, rate_index in zip(url_records, plan.interval.data, rate_indexes.data, strict=True):
            url_record.next_fetch, url_record.change_rate = (url_record.last_checked or 0) + interval, rates[rate_index]
        return float(compute_freshness(plan.rate, plan.interval).mean())

    def _get_next_attempt_time(self, url_record: UrlRecord, now: float) -> float | None:
        if url_record.last_fetched is None:
            return now
        min_interval, max_interval = self.get_bounds(url_record)
        if url_record.is_buried:
            return url_record.last_fetched + max(max_interval, min(7 * max_interval, 30 * DAY))
        if url_record.failure_count:
            return url_record.last_fetched + min(
                min(min_interval, 3600) * 4 ** (url_record.failure_count - 1), max_interval
            )
        return (
            url_record.last_fetched + max_interval
            if (url_record.is_linked or url_record.is_live) and not url_record.is_disallowed
            else None
        )

    def get_due_reason(self, url_record: UrlRecord, now: float) -> FetchReason | None:
        if url_record.skip_reason or url_record.role == "robots":
            return None
        if url_record.is_root:
            return FetchReason.SEED if url_record.role == "page" else FetchReason.SITEMAP
        if url_record.last_fetched is None:
            return FetchReason.NEW
        if url_record.due_reason or url_record.needs_recheck or url_record.wait_reason:
            return url_record.due_reason or (FetchReason.RECHECK if url_record.needs_recheck else FetchReason.WAITING)
        if url_record.is_disallowed and (url_record.is_linked or url_record.is_live):
            return FetchReason.ROBOTS_ALLOWED  # No request is sent if it is still disallowed.
        if (
            url_record.next_fetch is None
            or url_record.next_fetch - EARLY_FRACTION * (url_record.next_fetch - url_record.last_fetched) > now
        ):
            return None
        return (
            FetchReason.PROBE
            if url_record.is_buried
            else FetchReason.RETRY
            if url_record.failure_count
            else FetchReason.REVISIT
        )

    def select_within_budget(self, due: list[UrlRecord], now: float, revisits_today: int) -> list[UrlRecord]:
        """Select the revisits that fit today's remaining budget, and all that have reached `max`."""
        if self._budget is None or len(due) <= self._budget - revisits_today:
            return due
        ages = np.array([now - (url_record.last_fetched or 0) for url_record in due])
        values = compute_revisit_value(
            np.array([url_record.change_rate or 0.0 for url_record in due]), ages, self._get_weights(due)
        )
        values[ages >= (1 - EARLY_FRACTION) * self._get_bounds_array(due)[:, 1]] = np.inf
        count = max(self._budget - revisits_today, int(np.isinf(values).sum()))
        return [due[index] for index in np.argsort(-values, kind="stable")[:count]]

    def get_next_run_time(
        self, url_records: list[UrlRecord], now: float, revisits_today: int, drained_crawl_started_at: float | None
    ) -> float | None:
        """Return when a batch of `url_records` is due, or one of them reaches its deadline.

        `drained_crawl_started_at` is set if a crawl has just emptied its queue. URLs that were due then and still are,
        such as the rest of a broken chain, would not be fetched by another run either, and must not trigger runs in a
        loop.
        """
        if not url_records:
            return None
        # With the day's budget spent, only `max` and new pages start a run before midnight.
        earliest = (now // DAY + 1) * DAY if self._budget is not None and revisits_today >= self._budget else 0.0
        due_times = np.array([url_record.next_fetch or now for url_record in url_records])
        last_checked = np.array([url_record.last_checked or now for url_record in url_records])
        max_interval = self._get_bounds_array(url_records)[:, 1]
        pending_pages = {page for chain in find_chain_passes(self._crawl_db).values() for page in chain.pending_pages}
        # The rest of a partly fetched chain is due at once, before its cursor expires.
        resumes_chain = np.array(
            [url_record in pending_pages and not url_record.wait_reason for url_record in url_records]
        ) & (drained_crawl_started_at is None)
        due_times[resumes_chain] = now
        is_forced = resumes_chain | np.array(
            [
                url_record.outcome is None or url_record.due_reason is not None or url_record.needs_recheck
                for url_record in url_records
            ]
        )
        is_planned = ~is_forced & np.array(
            [url_record.last_fetch_succeeded and not url_record.wait_reason for url_record in url_records]
        )
        if drained_crawl_started_at:
            is_stalled = (is_forced | (due_times <= drained_crawl_started_at)) & ~np.array(
                [url_record.is_visited for url_record in url_records]
            )
            due_times = np.where(is_stalled, np.maximum(due_times, now + np.minimum(max_interval, 3600)), due_times)
            is_planned = is_planned & ~is_stalled
        times, deadlines = (
            np.where(
                is_planned, np.minimum(np.maximum(candidate_times, earliest), last_checked + max_interval), due_times
            )
            for candidate_times in (due_times, due_times + LATE_FRACTION * (due_times - last_checked))
        )
        batch_size = max(1, min(BATCH_PAGES, round(BATCH_FRACTION * len(url_records))))
        return float(min(deadlines.min(), np.partition(times, batch_size - 1)[batch_size - 1]))


def _override_bounds(
    default: tuple[float, float], min_interval: float | None, max_interval: float | None
) -> tuple[float, float]:
    """An explicit bound overrides a default that conflicts with it."""
    if max_interval is None:
        return (default[0], default[1]) if min_interval is None else (min_interval, max(min_interval, default[1]))
    return min(default[0] if min_interval is None else min_interval, max_interval), max_interval
