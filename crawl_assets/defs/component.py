"""`build_definitions` as a Dagster component, for a defs.yaml."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from crawl_assets.defs.builder import build_definitions


class CrawlComponent(dg.Component, dg.Model, dg.Resolvable):
    """Crawls the sites in a seeds directory, and provides each records table as an asset `tables/TABLE`."""

    project_directory: str = Field(
        default=".", description="The directory that contains seeds/, relative to the root of the Dagster project."
    )
    key_prefix: str | list[str] | None = Field(default=None, description="Prepended to every asset key.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.project_root / Path(self.project_directory).expanduser(), self.key_prefix)
