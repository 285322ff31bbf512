"""Marks a site's partitions stale in the UI when its rules change."""

from collections.abc import Mapping

import dagster as dg

from crawl_assets.config.site import Site
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.defs.partitions import build_partition_key
from crawl_assets.pipeline.site_context import SiteContext


def compute_rules_version(site: Site) -> dg.DataVersion:
    """Return a version for this site alone. A code version would mark every site stale."""
    return dg.DataVersion(_digest_rules(site.fingerprints.to_dict()))


def mark_history_stale(context: dg.AssetExecutionContext, site_context: SiteContext) -> None:
    """Dagster compares versions within a partition, so the new version is reported for each past day."""
    previous_fingerprints = site_context.lease.manifest.checkpoint_fingerprints if site_context.lease else {}
    version = compute_rules_version(site_context.site).value
    if previous_fingerprints and _digest_rules(previous_fingerprints) != version:
        for day in set(site_context.store.list_days("fetched_pages")) - {site_context.today}:
            event = dg.AssetMaterialization(
                context.asset_key,
                "The site's rules have changed. A backfill applies them to this day.",
                partition=build_partition_key(day, site_context.store.name),
                tags={"dagster/data_version": version},
            )
            context.instance.report_runless_asset_event(event)


def _digest_rules(fingerprints: Mapping[str, str]) -> str:
    return compute_fingerprint(fingerprints["documents"], fingerprints["links"], fingerprints["records"])
