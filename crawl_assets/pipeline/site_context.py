"""What the assets of one site's run share: its lease, URL state and parse cache. Each is opened on first use.

Only a run that includes today takes the lease. Any other recomputes from stored bodies, and does nothing else.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from crawl_assets.config.site import Site
from crawl_assets.core.errors import SiteBusy
from crawl_assets.crawldb.crawl_state import CrawlState
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.crawldb.url_status import UrlStatusResolver
from crawl_assets.crawler.log_writer import recover_wal
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.processing.parse_cache import ParseCache
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.partitions import PartitionOutput, PartitionPart
from crawl_assets.storage.schemas import ASSET_SCHEMAS

_LARGE_SITE_URL_COUNT, _LARGE_SHARD_URL_COUNT = 500_000, 100_000


@dataclass(frozen=True)
class RunOptions:
    refetch: bool = False
    accept: bool = False
    purpose: str = "a run"
    """Describes the lease holder in messages."""
    recompute: bool = False
    """Derive today's rows again, as for a past day."""
    is_continuation: bool = False
    """For a shard: fetch nothing that its runs have fetched since the last one without this option."""


class SiteContext:
    def __init__(self, run_context: RunContext, name: str, days: Sequence[date], options: RunOptions) -> None:
        self.run_context, self.options, self.days = run_context, options, days
        self.today = run_context.project.get_current_day()
        self.clock = run_context.project.clock
        self.started_at = self.clock()
        self.report, self.temporary_parts = run_context.get_report(name), run_context.temporary_parts
        self.store = run_context.project.crawlbase.get_site_store(name)
        self.stored_assets: set[str] = set()
        self._exit_stack = ExitStack()

    def close(self) -> None:
        self._exit_stack.close()

    @property
    def site(self) -> Site:
        return self.run_context.load_site(self.store.name)

    @property
    def is_sharded_site(self) -> bool:
        """Whether the run is of a site with shards, as opposed to one of those shards or an unsharded site."""
        return self._read_manifest().shard_count > 1

    def read_site_manifest(self) -> SiteManifest:
        return replace(self._read_manifest(), shards=self.store.read_shard_manifests())

    @cached_property
    def lease(self) -> Lease | None:
        """None if the run does not include today, or was queued for a shard that no longer exists."""
        shard = self.store.shard
        if self.today not in self.days or (
            shard and self.store.get_site_store().read_manifest().shard_count != shard.total
        ):
            return None
        self.run_context.load_site(self.store.name)  # An invalid site file is refused before anything is written.
        self.run_context.check_site_exists(self.store.name)
        try:
            lease = self._exit_stack.enter_context(Lease(self.store, self.options.purpose))
        except SiteBusy:
            self.report.is_busy = True
            raise
        if not lease.manifest.last_fetch_id:
            self.run_context.project.crawlbase.update_first_day(self.today)
        recover_wal(lease, self.temporary_parts)
        return lease

    @property
    def acquired_lease(self) -> Lease | None:
        """The lease if it has been taken. Unlike `lease`, this does not take it."""
        return vars(self).get("lease")

    @cached_property
    def derived_rows(self) -> DerivedRows:
        return DerivedRows(
            self.site,
            self.store,
            ParseCache(self.site, self.temporary_parts),
            self.run_context.worker_pool,
            initial_fetch_id=self._read_manifest().last_fetch_id,
        )

    @cached_property
    def crawl_state(self) -> CrawlState:
        return CrawlState(self.site, self.store, self._read_manifest(), self.derived_rows, self.clock())

    def discard_cached_state(self) -> None:
        """Call when the stored state is about to be replaced."""
        for name in ("crawl_state", "derived_rows"):
            vars(self).pop(name, None)

    def build_url_statuses(self) -> UrlStatusResolver:
        return UrlStatusResolver(self.site, self.crawl_state.crawl_db, self.crawl_state.link_graph, self.clock())

    def build_output(self, asset: str, *parts: PartitionPart) -> PartitionOutput:
        return PartitionOutput(ASSET_SCHEMAS[asset], parts, self.temporary_parts)

    def list_due_urls(self) -> list[tuple[UrlRecord, FetchReason]]:
        """Return each due URL with its reason. This takes no lease and writes nothing."""
        return self.crawl_state.get_due_urls(self.clock(), self.count_revisits_today(), refetch=self.options.refetch)

    def count_revisits_today(self) -> int:
        day, revisit_count = self._read_manifest().summary.get("revisits", (None, 0))
        return revisit_count if day == str(self.today) else 0

    def release_worker_memory(self) -> None:
        """Call before a pass over all URLs, which is the memory peak of a large site."""
        min_url_count = _LARGE_SHARD_URL_COUNT if self.store.shard else _LARGE_SITE_URL_COUNT
        if len(self.crawl_state.crawl_db.url_records) > min_url_count:
            self.run_context.worker_pool.stop_idle_workers()

    def _read_manifest(self) -> SiteManifest:
        return self.acquired_lease.manifest if self.acquired_lease else self.store.read_manifest()
