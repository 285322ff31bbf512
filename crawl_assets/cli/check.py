"""`crawl check`, and `crawl check --repair`."""

from collections.abc import Callable, Sequence
from functools import partial

from crawl_assets.cli.materialize import open_run_context
from crawl_assets.cli.terminal import print_message, print_output
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.core.errors import CrawlError, DamagedFile
from crawl_assets.core.formatters import format_count
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.crawlbase import DOWNLOADS_DIRECTORY, SiteStore
from crawl_assets.tools.integrity.repair import repair_site
from crawl_assets.tools.integrity.verification import (
    QUARANTINE_DIRECTORY,
    FileFault,
    SiteInspection,
    find_stored_shard_count,
    locate_faults,
)


def check_sites(sites: Sequence[str], *, repair: bool) -> int:
    if not repair:
        project = Project.from_environment()
        return _apply_to_sites(project, sites, _check_site)
    with open_run_context() as run_context:
        return _apply_to_sites(run_context.project, sites, partial(_repair_site, run_context))


def _apply_to_sites(project: Project, sites: Sequence[str], action: Callable[[SiteStore], bool]) -> int:
    """Apply `action` to each site, continuing after errors. Return the exit code."""
    crawlbase = project.crawlbase
    names = list(dict.fromkeys(map(slugify, sites))) or crawlbase.list_site_names()
    if not names:
        raise CrawlError(f"{crawlbase.file_store.location} contains no site; `crawl run` crawls those in ./seeds")
    all_valid = True
    for name in names:
        try:
            if store := _find_site_store(project, name, explicit=bool(sites)):
                all_valid &= action(store)
        except CrawlError as error:
            print_message(f"{name}: {error}")
            all_valid = False
    crawlbase.read_first_day()  # Verify the only file outside the sites: reading raises if it is damaged.
    return int(not all_valid)


def _find_site_store(project: Project, name: str, *, explicit: bool) -> SiteStore | None:
    store = project.crawlbase.get_site_store(name)
    try:
        if store.read_versioned_manifest()[1] is None:
            return project.get_site_store(name) if explicit else None
    except DamagedFile:
        return store
    return store


def _check_site(store: SiteStore) -> bool:
    stores = [store, *store.list_shard_stores(find_stored_shard_count(store))]
    inspections = {checked_store: SiteInspection(checked_store) for checked_store in stores}
    faults = [
        fault
        for checked_store, inspection in inspections.items()
        for fault in locate_faults(checked_store, inspection.faults)
    ]
    _print_faults(store, faults)
    if faults:
        advice = (
            "Restore the missing parts of the logs from a backup if you can, then run"
            if any(any(inspection.lost_ranges.values()) for inspection in inspections.values())
            else "Run"
        )
        print_message(
            f"{store.name}: {format_count(len(faults), 'fault')}. {advice} `crawl check --repair {store.name}`."
        )
    else:
        sizes = [size for inspection in inspections.values() for size in inspection.file_sizes.values()]
        size = f"{format_count(len(sizes), 'file')}, {sum(sizes) / 1e6:,.1f} MB"
        status = (
            "readable; it is being written, so missing files cannot be detected"
            if any(inspection.concurrently_modified for inspection in inspections.values())
            else "valid"
        )
        print_output(f"{store.name}: {status} ({size})")
    return not faults


def _repair_site(run_context: RunContext, store: SiteStore) -> bool:
    result = repair_site(run_context, store.name)
    _print_faults(store, result.faults)
    print_output(f"{store.name}: rebuilt from its logs")
    if result.manifest_was_lost:
        print_message(
            f"{store.name}: head.json was lost: any pause is cleared, and `deliver` resends every change with its id."
        )
    for log, id_ranges in result.lost_ranges.items():
        description = "downloads" if log == DOWNLOADS_DIRECTORY else f"rows of {log}"
        print_message(f"{store.name}: {description} are lost: {', '.join(map(str, id_ranges))}.")
    if result.lost_ranges:
        print_message(
            f"{store.name}: the site continues without them. Unreadable files "
            f"are kept in {store.get_location(QUARANTINE_DIRECTORY)}."
        )
    return not result.lost_ranges


def _print_faults(store: SiteStore, faults: list[FileFault]) -> None:
    for fault in faults:
        print_output(f"{store.get_location(fault.path)} {fault.message}")
