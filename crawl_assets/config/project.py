"""A user's project: the seeds directory, the crawlbase and the environment."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from crawl_assets.config.environment import get_project_environ
from crawl_assets.config.site_files import SEEDS_DIRECTORY, get_site_paths, hash_site_files, list_site_files, slugify
from crawl_assets.config.site_suggestions import suggest_site_fix
from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.storage.crawlbase import Crawlbase, SiteStore
from crawl_assets.storage.ids import get_utc_day

if TYPE_CHECKING:
    from crawl_assets.config.site import Site


@dataclass
class Project:
    seeds_directory: Path
    crawlbase: Crawlbase
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    clock: Callable[[], float] = time.time

    @classmethod
    def from_environment(
        cls, open_crawlbase: Callable[[str], Crawlbase] = Crawlbase, directory: Path = Path()
    ) -> Project:
        """Open the project in `directory`, against which a relative CRAWLBASE is resolved."""
        environ = get_project_environ(directory)
        location = environ.get("CRAWLBASE") or "crawlbase"
        if "://" not in location:
            location = str(directory / Path(location).expanduser())
        return cls(directory / SEEDS_DIRECTORY, open_crawlbase(location), environ)

    def get_site_store(self, name: str) -> SiteStore:
        """Return the store of the site with the user-entered `name`. Raises CrawlbaseError if it was never crawled."""
        site, crawled_names = slugify(name), self.crawlbase.list_site_names()
        if (
            site in crawled_names
            and (store := self.crawlbase.get_site_store(site)).read_versioned_manifest()[1] is not None
        ):
            return store
        if site in self.list_site_names():
            hint = f"; `crawl run {site}` crawls it"
        else:
            other_names = ", ".join(other for other in crawled_names if other != site)
            hint = suggest_site_fix(self.seeds_directory, site, crawled_names) or (
                f". It holds {other_names}." if other_names else ""
            )
        raise CrawlbaseError(f"{self.crawlbase.file_store.location} has no site {site!r}{hint}")

    def get_current_day(self) -> date:
        return get_utc_day(self.clock())

    def list_site_names(self) -> list[str]:
        return list(list_site_files(self.seeds_directory))

    def get_site_versions(self) -> dict[str, str]:
        """Return a digest of each site's files, by site name."""
        return {
            name: hash_site_files(self.seeds_directory, paths)
            for name, paths in list_site_files(self.seeds_directory).items()
        }

    def get_site_version(self, name: str) -> str:
        return hash_site_files(self.seeds_directory, get_site_paths(self.seeds_directory, name))

    def load_site(self, name: str) -> Site:
        from crawl_assets.config.loader import load_site  # Slow to import; read-only commands do not need it.

        return load_site(self.seeds_directory, name, self.environ, now=self.clock())
