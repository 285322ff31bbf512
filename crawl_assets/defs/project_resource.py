"""The resource that tells assets, sensors and the IO manager which project they belong to."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.crawlbase import Crawlbase

shared_run_context: ContextVar[RunContext | None] = ContextVar("shared_run_context", default=None)
"""Set by a caller that executes several runs in one process, such as `crawl run`."""


def open_crawlbase(location: str) -> Crawlbase:
    return Crawlbase(location, _create_s3_client)


def _create_s3_client() -> Any:
    from dagster_aws.s3 import S3Resource  # Its import takes half a second.

    return S3Resource(max_attempts=0).get_client()  # `RetryPolicy` retries.


@dataclass(frozen=True)
class ProjectResource:
    directory: Path = field(default_factory=Path)
    key_prefix: tuple[str, ...] = ()
    is_standalone: bool = False
    """Whether the code location is `crawl_assets.definitions`, with its console logger and in-process executor."""

    def open_project(self) -> Project:
        if run_context := shared_run_context.get():
            return run_context.project
        return Project.from_environment(open_crawlbase, self.directory)

    def get_asset_key(self, *path: str) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, *path])

    def get_asset_name(self, key: dg.AssetKey) -> str:
        """Return `key` without the key prefix, as it appears in stored paths."""
        length = len(self.key_prefix)
        return "/".join(key.path[length:] if tuple(key.path[:length]) == self.key_prefix else key.path)
