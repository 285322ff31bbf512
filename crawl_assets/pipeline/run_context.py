"""What the runs of one process share: the project, the workers, the event loop and temporary files."""

from dataclasses import dataclass, field
from functools import cached_property

from crawl_assets.config.project import Project
from crawl_assets.config.site import Site
from crawl_assets.config.site_files import has_site_files
from crawl_assets.config.site_suggestions import format_unknown_site_error
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.shards import parse_store_name
from crawl_assets.crawler.event_loop import CrawlEngine
from crawl_assets.crawler.fetcher import TransportOpener
from crawl_assets.pipeline.run_report import RunReport
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.storage.temporary_parts import TemporaryParts


@dataclass
class RunContext:
    project: Project
    worker_pool: WorkerPool
    transport_factory: TransportOpener | None = None
    """Replaces the network."""
    reports: dict[str, RunReport] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)
    site_versions: dict[str, str] = field(default_factory=dict)

    def __enter__(self) -> RunContext:
        self.temporary_parts = TemporaryParts(self.project.crawlbase.file_store.work_directory)
        return self

    def __exit__(self, *_: object) -> None:
        if "engine" in vars(self):
            self.engine.close()
        self.temporary_parts.close()

    @cached_property
    def engine(self) -> CrawlEngine:
        """Started on first use, since a process that forks must have no other thread."""
        return CrawlEngine(self.worker_pool)

    def load_site(self, name: str) -> Site:
        """A site's files are read once, so that all assets of a run agree."""
        site_name, shard = parse_store_name(name)
        if shard and name not in self.sites:
            self.sites[name] = self.load_site(site_name).restrict_to_shard(shard)
            self.site_versions[name] = self.site_versions[site_name]
        elif name not in self.sites:
            # The version comes first, so that an edit between the two reads still triggers a run.
            self.site_versions[name] = self.project.get_site_version(name)
            self.sites[name] = self.project.load_site(name)
        return self.sites[name]

    def check_site_exists(self, name: str) -> None:
        """A run that was queued before `crawl rename` must not create the site again under its old name."""
        directory, name = self.project.seeds_directory, parse_store_name(name)[0]
        if name in self.site_versions and not has_site_files(directory, name):
            raise SiteFileError(format_unknown_site_error(directory, name))

    def get_report(self, name: str) -> RunReport:
        return self.reports.setdefault(name, RunReport())
