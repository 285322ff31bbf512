"""Executes the `crawl` job in this process, recorded in the same instance as the UI's runs."""

from collections.abc import Iterable, Sequence
from datetime import date

import dagster as dg

from crawl_assets.core.shards import parse_store_name
from crawl_assets.defs.builder import build_unbounded_crawl_job
from crawl_assets.defs.console_logger import CONSOLE_RUN_CONFIG, describe_failure
from crawl_assets.defs.dagster_home import open_instance, prepare_dagster_home
from crawl_assets.defs.partitions import build_partition_key
from crawl_assets.defs.project_resource import shared_run_context
from crawl_assets.pipeline.run_context import RunContext

DAYS_PER_BACKFILL_RUN = 100


class JobExecutor:
    def __init__(self, sites: Iterable[str]) -> None:
        self.instance = open_instance(prepare_dagster_home())
        self.instance.add_dynamic_partitions("site", list(sites))
        self._job = build_unbounded_crawl_job()

    def close(self) -> None:
        self.instance.dispose()

    def execute_job(
        self, run_context: RunContext, site: str, days: Sequence[date], assets: Sequence[str] = (), **config: bool
    ) -> None:
        """Materialize consecutive days. A failure is left in the site's report."""
        shared_run_context.set(run_context)
        report = run_context.get_report(site)
        if parse_store_name(site)[1]:
            self.instance.add_dynamic_partitions("site", [site])
        for start in range(0, len(days), DAYS_PER_BACKFILL_RUN):
            first, *rest = (build_partition_key(day, site) for day in days[start : start + DAYS_PER_BACKFILL_RUN])
            range_tags = (
                {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": rest[-1]}
                if rest
                else {}
            )
            result = self._job.execute_in_process(
                {"resources": {"crawler": {"config": config}}, **CONSOLE_RUN_CONFIG},
                self.instance,
                partition_key=None if rest else first,
                asset_selection=[dg.AssetKey(asset) for asset in assets] or None,
                raise_on_error=False,
                # The daemon cannot retry a run that it did not launch.
                tags={"dagster/max_retries": "0", "launched_by": "crawl", "site": site, **range_tags},
            )
            if not (result.success or report.is_held or (report.is_incomplete and not report.seed_error)):
                failure = describe_failure(result.all_events) or "the run was interrupted"
                report.error = failure.removeprefix(f"{site} failed: ")
                return
