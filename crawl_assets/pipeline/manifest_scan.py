"""Reads many sites' manifests, and distinguishes one site's error from an outage of the crawlbase."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from crawl_assets.core.errors import CrawlbaseError, DamagedFile, RenameInProgress
from crawl_assets.storage.crawlbase import FIRST_DAY_PATH, Crawlbase
from crawl_assets.storage.file_store import LocalFileStore
from crawl_assets.storage.manifest import SiteManifest

_THREAD_COUNT = 8


class ManifestScan(NamedTuple):
    manifests: dict[str, SiteManifest]
    errors: dict[str, str]
    """The error message of each site whose manifest is unreadable."""
    renaming_sites: set[str]
    """The keys of `errors` that are unreadable only until a running `crawl rename` ends."""


def scan_manifests(crawlbase: Crawlbase, names: Sequence[str]) -> ManifestScan:
    """Raises CrawlbaseError if the crawlbase as a whole is inaccessible."""

    def read_manifest(name: str) -> SiteManifest | Exception:
        try:
            return crawlbase.get_site_store(name).read_site_manifest()
        except DamagedFile as error:
            return error
        except (CrawlbaseError, OSError) as error:
            # In an outage this raises, which cancels the remaining reads and their retries.
            _check_access(crawlbase)
            return error

    if isinstance(crawlbase.file_store, LocalFileStore):  # Threads only help with network latency.
        results = list(map(read_manifest, names))
    else:
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            results = list(pool.map(read_manifest, names))
    if len(results) > 1 and not any(
        isinstance(result, SiteManifest | DamagedFile | RenameInProgress) for result in results
    ):
        raise CrawlbaseError(str(results[0]))
    scan = ManifestScan({}, {}, set())
    for name, result in zip(names, results, strict=True):
        if isinstance(result, SiteManifest):
            scan.manifests[name] = result
        else:
            scan.errors[name] = str(result)
            if isinstance(result, RenameInProgress):
                scan.renaming_sites.add(name)
    return scan


def _check_access(crawlbase: Crawlbase) -> None:
    try:
        crawlbase.file_store.read(FIRST_DAY_PATH)
    except OSError as error:
        raise CrawlbaseError(f"cannot use {crawlbase.file_store.location}: {error}") from error
