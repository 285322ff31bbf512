"""Restores what other processes did for a run, from its materialization events.

A multiprocess executor starts a process for each step, and a retry from failure omits the steps that succeeded.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.storage.schemas import ASSET_SCHEMAS

FETCH_STATE_LABEL = "fetch state"


def build_fetch_state(site_context: SiteContext) -> dict[str, Any]:
    """Return what the steps after `fetched_pages` need from it that the crawlbase does not store."""
    stats = site_context.report.stats
    return {
        "started_at": site_context.started_at,
        "site_version": site_context.run_context.site_versions[site_context.store.name],
        "last_fetch_id": site_context.store.cached_manifest.last_fetch_id,
        "request_count": stats.request_count,
        "outcome_counts": dict(stats.outcome_counts),
        "queued_count": stats.queued_count,
        "stop_reason": stats.stop_reason and str(stats.stop_reason),
    }


def restore_progress(
    context: dg.AssetExecutionContext,
    project: ProjectResource,
    site_context: SiteContext,
    selected_assets: Collection[str],
) -> set[str]:
    """Return the assets that other processes stored for this run. The caller holds the lease, so none is writing."""
    assets_by_key = {project.get_asset_key(asset): asset for asset in ASSET_SCHEMAS}
    stored_assets: set[str] = set()
    fetch_state: Any = None
    for run_id, event in _iter_materializations(context.instance, context.run):
        asset = assets_by_key.get(event.asset_key)
        if asset and (run_id == context.run.run_id or asset not in selected_assets):
            stored_assets.add(asset)
            if fetch_state is None and FETCH_STATE_LABEL in event.metadata:
                fetch_state = event.metadata[FETCH_STATE_LABEL].value
    if fetch_state is None:
        site_context.stored_assets |= stored_assets
    elif _is_awaiting_finalization(site_context, fetch_state):
        site_context.stored_assets |= stored_assets
        _restore_fetch_state(site_context, fetch_state)
    return stored_assets


def _iter_materializations(
    instance: dg.DagsterInstance, run: dg.DagsterRun | None
) -> Iterator[tuple[str, dg.AssetMaterialization]]:
    """Yield the materializations of `run` and of the runs that it retries, with their run ids."""
    while run:
        for record in instance.get_records_for_run(
            run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION
        ).records:
            if record.asset_materialization:
                yield run.run_id, record.asset_materialization
        run = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None


def _is_awaiting_finalization(site_context: SiteContext, fetch_state: dict[str, Any]) -> bool:
    """False if the fetch is already recorded as the last run, or another run has fetched since."""
    manifest = site_context.store.cached_manifest
    last_run = manifest.summary.get("last_run")
    is_recorded = last_run is not None and last_run["started"] >= fetch_state["started_at"]
    return not is_recorded and manifest.last_fetch_id == fetch_state["last_fetch_id"]


def _restore_fetch_state(site_context: SiteContext, fetch_state: dict[str, Any]) -> None:
    report, stats = site_context.report, site_context.report.stats
    report.has_fetched, site_context.started_at = True, fetch_state["started_at"]
    site_context.run_context.site_versions[site_context.store.name] = fetch_state["site_version"]
    stats.request_count, stats.outcome_counts = fetch_state["request_count"], Counter(fetch_state["outcome_counts"])
    stats.queued_count, stats.stop_reason = fetch_state["queued_count"], fetch_state["stop_reason"]
