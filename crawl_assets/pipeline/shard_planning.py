"""Which runs a sharded site needs next: those of its shards, and then its own, which merges them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from crawl_assets.core.errors import CrawlError
from crawl_assets.core.shards import list_shard_names
from crawl_assets.crawler.stats import CrawlStats
from crawl_assets.pipeline.run_planning import LaunchRecord, RunTrigger, TriggerReason, get_next_trigger
from crawl_assets.pipeline.run_report import RunReport
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.lease import get_lease_holder
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.shard_progress import has_unmerged_runs, list_waiting_shards


def get_shard_manifests(name: str, site: SiteManifest) -> dict[str, SiteManifest]:
    """Return the manifests of the site's shards by their names, which is empty for an unsharded site."""
    return dict(zip(list_shard_names(name, len(site.shards)), site.shards, strict=True))


def list_sharded_triggers(
    name: str,
    site: SiteManifest,
    version: str,
    launches: Mapping[str, LaunchRecord],
    busy_names: Collection[str],
    now: float,
) -> list[tuple[RunTrigger, str]]:
    """Return the triggers of a sharded site and of its idle shards. `busy_names` have an unfinished run."""
    shards = get_shard_manifests(name, site)
    idle_names = {
        store_name
        for store_name, manifest in (shards | {name: site}).items()
        if store_name not in busy_names and not get_lease_holder(manifest)
    }
    triggers: dict[str, RunTrigger | None] = {}
    is_edited = site.summary.get("version") != version  # The site's run goes first, since `shards` may have changed.
    waiting_numbers = list_waiting_shards(site)
    for number, (shard_name, shard) in enumerate(shards.items(), 1):
        if shard_name in idle_names and not (is_edited or site.is_paused):
            links_trigger = RunTrigger(now, TriggerReason.LINKS) if number in waiting_numbers else None
            triggers[shard_name] = get_next_trigger(shard, version, launches.get(shard_name), now, links_trigger)
    is_crawling = not idle_names.issuperset(shards) or any(
        trigger and trigger.due_at <= now for trigger in triggers.values()
    )
    if name in idle_names and not (is_edited and is_crawling):
        merge_trigger = RunTrigger(_get_merge_deadline(site, now) if is_crawling else now, TriggerReason.UNMERGED)
        merge_trigger_if_needed = merge_trigger if has_unmerged_runs(site) else None
        triggers[name] = get_next_trigger(site, version, launches.get(name), now, merge_trigger_if_needed)
    return [(trigger, store_name) for store_name, trigger in triggers.items() if trigger]


def _get_merge_deadline(site: SiteManifest, now: float) -> float:
    """A crawl that does not end is merged `max_time` after the previous merge, and after its own start."""
    site_deadline = site.summary.get("merge_deadline", 0)
    deadlines = (shard.shard_state.get("merge_deadline", 0) for shard in site.shards)
    return min((deadline for deadline in deadlines if deadline > site_deadline), default=max(site_deadline, now))


class PlannedRun(NamedTuple):
    name: str
    """Of a site or a shard."""
    is_continuation: bool = False


class SiteRunSequence:
    """The runs of one site within a command, with one report for all of them. An unsharded site has one run.

    Every shard runs once, and again whenever links wait for it, unless it failed or was cut short.
    """

    def __init__(self, store: SiteStore, version: str | None) -> None:
        self._store, self._version = store, version
        self._running: dict[str, RunReport] = {}
        self._finished: list[tuple[str, RunReport]] = []
        self._stopped_names: set[str] = set()

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def take_ready_runs(self) -> list[PlannedRun]:
        """Return the runs to start now. The site is done if there are none and none is running."""
        runs = self._list_ready_runs()
        self._running |= {run.name: RunReport() for run in runs}
        return runs

    def _list_ready_runs(self) -> list[PlannedRun]:
        name = self._store.name
        if name in self._running or name in self._stopped_names:
            return []
        is_merged = bool(self._finished) and self._finished[-1][0] == name
        site_runs = [] if is_merged or self._running else [PlannedRun(name)]
        try:
            site = self._store.read_site_manifest()
        except CrawlError, OSError:  # The site's run reports it.
            return site_runs
        if not (self._finished or self._running) and site.summary.get("version") != self._version:
            return site_runs
        finished_names = {finished_name for finished_name, _ in self._finished}
        has_crawled = any(report.has_fetched for finished_name, report in self._finished if finished_name != name)
        waiting_numbers = list_waiting_shards(site) if has_crawled else []
        return [
            PlannedRun(shard_name, is_continuation=shard_name in finished_names)
            for number, shard_name in enumerate(get_shard_manifests(name, site), 1)
            if shard_name not in self._running and shard_name not in self._stopped_names
            if shard_name not in finished_names or number in waiting_numbers
        ] or site_runs

    def update_report(self, name: str, report: RunReport, *, is_finished: bool) -> None:
        self._running[name] = report
        if is_finished:
            self._finished.append((name, self._running.pop(name)))
            if (report.error and not report.seed_error) or report.stats.stop_reason:
                self._stopped_names.add(name)

    def build_report(self) -> RunReport:
        """Return the report of the site's latest run, with the fetches, changes and errors of all runs."""
        runs = [*self._finished, *self._running.items()]
        if len(runs) < 2:
            return runs[0][1] if runs else RunReport()
        site_report = runs[-1][1] if runs[-1][0] == self._store.name else RunReport(step="fetched_pages")
        report = replace(site_report, stats=CrawlStats(), change_counts=site_report.change_counts.copy())
        for name, run_report in runs:
            report.stats.outcome_counts += run_report.stats.outcome_counts
            report.stats.request_count += run_report.stats.request_count
            report.stats.stop_reason = report.stats.stop_reason or run_report.stats.stop_reason
            report.stop_reason = report.stop_reason or run_report.stop_reason
            report.has_fetched |= run_report.has_fetched
            if name == self._store.name and run_report is not site_report:
                report.change_counts += run_report.change_counts
        shard_reports = {name: run_report for name, run_report in runs if name != self._store.name}
        report.notes = list(dict.fromkeys(note for other in (*shard_reports.values(), report) for note in other.notes))
        for name, shard_report in shard_reports.items():
            report.stats.queued_count += shard_report.stats.queued_count
            report.repair_lines = report.repair_lines or shard_report.repair_lines
            if shard_report.error and not report.error:
                report.error, report.is_busy = f"{name}: {shard_report.error}", shard_report.is_busy
        report.headline = None if report.has_fetched else report.headline
        return report
