"""The run-scoped resource through which the assets share a site's lease, URL state and workers."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import dagster as dg
import pyarrow as pa
from pydantic import Field, PrivateAttr

from crawl_assets.core.errors import CrawlError, SiteBusy, SiteFileError
from crawl_assets.core.process_tuning import raise_gc_threshold
from crawl_assets.defs.crawl_runs import CRAWL_JOB_NAME, list_executed_assets
from crawl_assets.defs.heartbeat import send_heartbeats
from crawl_assets.defs.metadata import build_partition_metadata, build_run_metadata
from crawl_assets.defs.partitions import build_partition_key, parse_partition_keys
from crawl_assets.defs.project_resource import ProjectResource, shared_run_context
from crawl_assets.defs.run_progress import restore_progress
from crawl_assets.pipeline.publishing import finalize_run, record_failure
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.run_summary import build_finished_event, format_outcome
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.partitions import PartitionOutput
from crawl_assets.storage.schemas import ASSET_SCHEMAS

HELD_TAG, INCOMPLETE_TAG = "held", "incomplete"
HEALTH_TAGS = frozenset([HELD_TAG, INCOMPLETE_TAG])
"""A run with one of these tags has stored `changes` and sent its notification, although that step failed."""
_NO_RETRIES = {"dagster/max_retries": "0"}
_LONG_STEP_SECONDS = 2
_LEASE_POLL_SECONDS = 0.1

shared_worker_pool: ContextVar[WorkerPool | None] = ContextVar("shared_worker_pool", default=None)
"""Set in a process that executes one launched run after another."""


@dataclass
class AssetOutput:
    """The value of a built-in asset."""

    parts: PartitionOutput
    record_metadata: Callable[[], None]
    """The IO manager calls it once the parts are stored, since the metadata describes the stored partitions."""


@contextmanager
def convert_errors(site_name: str | None = None) -> Iterator[None]:
    """Turn an error that a user can act on into a failure whose description names the site and the cause."""
    try:
        yield
    except (CrawlError, OSError) as error:
        raise dg.Failure(f"{site_name} failed: {error}" if site_name else str(error), allow_retries=False) from None


class CrawlerResource(dg.ConfigurableResource["CrawlerResource"]):
    """Options and shared state of a site's run."""

    project: dg.ResourceDependency[ProjectResource]
    refetch: bool = Field(default=False, description="Fetch every page, whether it is due or not.")
    accept: bool = Field(default=False, description="Publish even if a health check would hold the tables.")
    recompute: bool = Field(default=False, description="Derive today's rows again, as for a past day.")

    is_continuation: bool = Field(default=False, description="For a shard: fetch nothing again that its crawl has.")
    _exit_stack: ExitStack = PrivateAttr()
    _site_context: SiteContext | None = PrivateAttr()
    _selected_assets: frozenset[str] = PrivateAttr()
    _assets_stored_elsewhere: set[str] = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[CrawlerResource]:
        with ExitStack() as self._exit_stack:
            self._site_context, self._assets_stored_elsewhere = None, set()
            # Under another executor this process can exit before the run ends, which `upkeep` would take for a crash.
            run = context.run
            if run and context.instance and (self.project.is_standalone or run.job_name == CRAWL_JOB_NAME):
                self._exit_stack.enter_context(send_heartbeats(context.instance, run.run_id))
            yield self

    @property
    def selected_assets(self) -> frozenset[str]:
        """The assets that the run materializes, in this process or in others."""
        return self._selected_assets

    @contextmanager
    def open_site(self, context: dg.AssetExecutionContext) -> Iterator[SiteContext]:
        """Enclose one step. After the last one, this finalizes the run, and fails it if the site is not ok."""
        name, days = parse_partition_keys(context.partition_keys)
        started_at = time.monotonic()
        with convert_errors(name):
            is_first_step = self._site_context is None
            if self._site_context is None:
                self._selected_assets = self._list_selected_assets(context)
                options = RunOptions(
                    self.refetch, self.accept, f"run {context.run.run_id[:8]}", self.recompute, self.is_continuation
                )
                site_context = SiteContext(shared_run_context.get() or self._open_run_context(), name, days, options)
                self._site_context = self._exit_stack.enter_context(closing(site_context))
            site_context, report = self._site_context, self._site_context.report
            report.step = min(context.selected_asset_keys).path[-1]
            try:
                if is_first_step:
                    self._join_run(context, site_context)
                yield site_context
            except CrawlError as error:
                report.error = str(error)
                record_failure(site_context, report.error)
                if isinstance(error, SiteFileError):  # A retry would read the same file.
                    context.instance.add_run_tags(context.run.run_id, _NO_RETRIES)
                raise
            if time.monotonic() > started_at + _LONG_STEP_SECONDS:
                pa.default_memory_pool().release_unused()  # It would count toward the next step's peak.
            if report.seed_error:
                _log_outcome(context, site_context)
                raise CrawlError(report.seed_error)
            is_last_step = site_context.stored_assets | self._assets_stored_elsewhere >= self._selected_assets
            if is_last_step or report.is_held or report.is_incomplete:
                finalize_run(site_context)
                _log_outcome(context, site_context)
            if report.is_held:
                context.instance.add_run_tags(context.run.run_id, {HELD_TAG: "true", **_NO_RETRIES})
                raise dg.Failure(f"{name} is held: {report.format_hold()}", allow_retries=False)
            if report.is_incomplete:  # The failed pages have their own retry schedule.
                context.instance.add_run_tags(context.run.run_id, {INCOMPLETE_TAG: "true", **_NO_RETRIES})
                raise dg.Failure(f"{name} is incomplete: {report.format_incomplete_tables()}", allow_retries=False)

    def build_result(
        self,
        context: dg.AssetExecutionContext,
        asset: str,
        parts: PartitionOutput,
        version: dg.DataVersion | None = None,
    ) -> dg.MaterializeResult[AssetOutput]:
        site_context, key = self._site_context, self.project.get_asset_key(asset)
        assert site_context

        def record_metadata() -> None:
            site_context.stored_assets.add(asset)
            for day in site_context.days:
                metadata = build_partition_metadata(site_context.store, asset, day, ASSET_SCHEMAS[asset])
                if day == site_context.today:
                    metadata |= build_run_metadata(site_context, asset, metadata)
                context.add_asset_metadata(metadata, key, build_partition_key(day, site_context.store.name))

        return dg.MaterializeResult(asset_key=key, value=AssetOutput(parts, record_metadata), data_version=version)

    def _list_selected_assets(self, context: dg.AssetExecutionContext) -> frozenset[str]:
        keys = context.run.asset_selection or context.job_def.asset_layer.executable_asset_keys
        assets = list_executed_assets(context.run)
        return frozenset(asset for asset in assets if self.project.get_asset_key(asset) in keys)

    def _join_run(self, context: dg.AssetExecutionContext, site_context: SiteContext) -> None:
        """Take the lease, and continue from the steps that other processes executed."""
        if not _wait_for_lease(site_context) or site_context.report.step == "seeds":
            return
        stored_assets = restore_progress(context, self.project, site_context, self._selected_assets)
        # A held or incomplete `changes` has no materialization, and can precede `crawl_db`.
        run = context.instance.get_run_by_id(context.run.run_id)
        if site_context.report.step == "crawl_db" and run and HEALTH_TAGS & run.tags.keys() and not run.parent_run_id:
            stored_assets.add("changes")
        self._assets_stored_elsewhere = stored_assets

    def _open_run_context(self) -> RunContext:
        if not (worker_pool := shared_worker_pool.get()):
            worker_pool = self._exit_stack.enter_context(closing(WorkerPool()))
            worker_pool.warm_up()
        raise_gc_threshold()
        return self._exit_stack.enter_context(RunContext(self.project.open_project(), worker_pool))


def _wait_for_lease(site_context: SiteContext) -> bool:
    """Wait while a concurrent step of the same run holds the lease. Return False if the run needs no lease."""
    while True:
        try:
            return site_context.lease is not None
        except SiteBusy:
            holder = site_context.store.cached_manifest.lease  # As read by the failed attempt.
            if not holder or holder["purpose"] != site_context.options.purpose:
                raise
        site_context.report.is_busy = False
        time.sleep(_LEASE_POLL_SECONDS)


def _log_outcome(context: dg.AssetExecutionContext, site_context: SiteContext) -> None:
    if "crawl_db" in site_context.stored_assets and site_context.lease:
        store, report = site_context.store, site_context.report
        lines = format_outcome(store, report, time.time() - site_context.started_at)
        context.log.info("\n".join(lines), extra={"crawl_event": build_finished_event(store.name, report)})
