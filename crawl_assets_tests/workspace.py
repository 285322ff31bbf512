"""A project directory, driven through the `crawl` command or, faster, through the pipeline without Dagster."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import closing

from crawl_assets.config.project import Project
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.shard_planning import SiteRunSequence
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.query.tables import stream_table
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.partitions import PartitionReader
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets_tests.forked_command import run_forked_command

CRAWL = [sys.executable, "-m", "crawl_assets"]


class Workspace:
    def __init__(self, path, worker_pool, crawlbase=None):
        self.path, self.worker_pool = path, worker_pool
        self.environ = {}
        self.clock_offset = 0
        """Added to the project's clock."""
        crawlbase = crawlbase or Crawlbase(str(path / "crawlbase"))
        self.project = Project(path / "seeds", crawlbase, self.environ, lambda: time.time() + self.clock_offset)
        self.write_file("_defaults.yaml", "delay: 0")

    def write_file(self, name, text):
        self.project.seeds_directory.mkdir(parents=True, exist_ok=True)
        (self.project.seeds_directory / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def write_site(self, url, settings="", name="site"):
        self.write_file(f"{name}.yaml", f"urls: ['{url}']\n{textwrap.dedent(settings)}")

    def run_site(self, site="site", *, day=None, assets=tuple(ASSET_SCHEMAS), **options):
        """Return the run's report."""
        with (
            RunContext(self.project, self.worker_pool) as run_context,
            closing(
                SiteContext(run_context, site, [day or self.project.get_current_day()], RunOptions(**options))
            ) as context,
        ):
            materialize_assets(context, assets)
            return context.report

    def run_shards(self, site="site", **options):
        """Execute the runs that `crawl run` would, one at a time. Return their combined report."""
        sequence, runs = SiteRunSequence(self.get_store(site), self.project.get_site_version(site)), []
        while runs := runs + sequence.take_ready_runs():
            name, is_continuation = runs.pop(0)
            report = self.run_site(name, is_continuation=is_continuation, **options)
            sequence.update_report(name, report, is_finished=True)
        return sequence.build_report()

    def get_store(self, site="site"):
        return self.project.crawlbase.get_site_store(site)

    def read_table(self, name, site="site", **options):
        return stream_table(self.get_store(site), name, **options).read_all().to_pylist()

    def read_partition(self, asset, site="site", day=None):
        batches = PartitionReader(self.get_store(site), asset, [day or self.project.get_current_day()]).read_batches()
        return [row for batch in batches for row in batch.to_pylist()]

    def read_urls(self, site="site"):
        """The `urls` table, by path."""
        return {"/" + row["url"].split("/", 3)[3]: row for row in self.read_table("urls", site)}

    def read_pages(self, site="site"):
        """The `pages` table, by path."""
        return {"/" + row["url"].split("/", 3)[3]: row for row in self.read_table("pages", site)}

    def start_command(self, *arguments, **options):
        """Start a command in a new interpreter."""
        environ = {**os.environ, **self.environ}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*CRAWL, *arguments], cwd=self.path, env=environ, text=True, **(pipes | options))

    def run_command(self, *arguments, code=0, input=""):
        """Run a command to its end, and check its exit code."""
        result = run_forked_command(arguments, self.path, {**os.environ, **self.environ}, input)
        assert result.returncode == code, result.stderr
        return result
