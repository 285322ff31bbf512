"""Keeps the manifests of idle sites between sensor ticks, since S3 charges for each request.

An entry is dropped as soon as this machine writes to the site, or a run of the site changes its status in the Dagster
instance. Only other writers, such as `crawl kick` on another machine, go unnoticed for `MAX_AGE_SECONDS`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.core.shards import parse_store_name
from crawl_assets.defs.partitions import SITE_TAG
from crawl_assets.pipeline.manifest_scan import ManifestScan, scan_manifests
from crawl_assets.storage.file_store import LocalFileStore
from crawl_assets.storage.lease import get_lease_holder
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.write_markers import read_write_marker

MAX_AGE_SECONDS = 180
LISTING_MAX_AGE_SECONDS = 3600


class _Activity(NamedTuple):
    write_marker: int | None
    recent_runs: set[tuple[str, dg.DagsterRunStatus]]

    def is_newer_than(self, other: _Activity) -> bool:
        return self.write_marker != other.write_marker or not self.recent_runs <= other.recent_runs


class _Entry(NamedTuple):
    manifest: SiteManifest
    read_at: float
    activity: _Activity


# By the crawlbase's location. The sensors are threads of one process, and a lost update costs only a request.
_entries: defaultdict[str, dict[str, _Entry]] = defaultdict(dict)
_listings: dict[str, tuple[float, set[str]]] = {}


def is_remote(project: Project) -> bool:
    return not isinstance(project.crawlbase.file_store, LocalFileStore)


def scan_cached_manifests(instance: dg.DagsterInstance, project: Project, names: Sequence[str]) -> ManifestScan:
    """Like `scan_manifests`. Errors and the manifests of leased sites are never cached."""
    if not is_remote(project):
        return scan_manifests(project.crawlbase, names)
    # Read before the manifests, so that a write during the scan invalidates its entry.
    now, activities = project.clock(), _read_activities(instance, project, names)
    entries = _entries[project.crawlbase.file_store.location]
    manifests = {
        name: entry.manifest
        for name in names
        if (entry := entries.get(name))
        and not activities[name].is_newer_than(entry.activity)
        and 0 <= now - entry.read_at < MAX_AGE_SECONDS
    }
    uncached_names = [name for name in names if name not in manifests]
    discard_manifests(project, uncached_names)
    try:
        scan = scan_manifests(project.crawlbase, uncached_names)
    except CrawlbaseError:
        entries.clear()
        if not manifests:
            raise
        # Errors of a few sites look like an outage if no other site is read.
        return scan_cached_manifests(instance, project, names)
    for name, manifest in scan.manifests.items():
        if not any(map(get_lease_holder, (manifest, *manifest.shards))):
            entries[name] = _Entry(manifest, now, activities[name])
    manifests |= scan.manifests
    return scan._replace(manifests={name: manifests[name] for name in names if name in manifests})


def discard_manifests(project: Project, names: Iterable[str]) -> bool:
    """Return whether any of `names` was cached."""
    entries = _entries[project.crawlbase.file_store.location]
    discarded_entries = [entries.pop(name, None) for name in names]
    return any(discarded_entries)


def list_sites_without_data(project: Project, names: set[str]) -> list[str]:
    """A cached listing is trusted only to show that a site has data."""
    location, now = project.crawlbase.file_store.location, project.clock()
    listed_at, stored_names = _listings.get(location, (now, set()))
    if names and not (is_remote(project) and names <= stored_names and 0 <= now - listed_at < LISTING_MAX_AGE_SECONDS):
        stored_names = set(project.crawlbase.list_site_names())
        _listings[location] = now, stored_names
    return sorted(names - stored_names)


def _read_activities(instance: dg.DagsterInstance, project: Project, names: Sequence[str]) -> dict[str, _Activity]:
    store = project.crawlbase.file_store
    activities = {
        name: _Activity(read_write_marker(store.work_directory, f"{store.location}/{name}"), set()) for name in names
    }
    recent_runs = dg.RunsFilter(updated_after=datetime.now(UTC) - timedelta(seconds=MAX_AGE_SECONDS))
    for run in instance.get_runs(recent_runs):
        if activity := activities.get(parse_store_name(run.tags.get(SITE_TAG, ""))[0]):
            activity.recent_runs.add((run.run_id, run.status))
    return activities
