"""Assembles the definitions of one project."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from crawl_assets.core.errors import CrawlError
from crawl_assets.defs.assets import IO_MANAGER_KEY, build_assets
from crawl_assets.defs.automation import crawl_job, daily_crawl, recrawl
from crawl_assets.defs.console_logger import console
from crawl_assets.defs.io_manager import ParquetIOManager
from crawl_assets.defs.maintenance import notify_failure, upkeep
from crawl_assets.defs.partitions import build_partitions, get_history_start, get_window_start
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.defs.resources import CrawlerResource
from crawl_assets.defs.site_status import build_site_status_definitions
from crawl_assets.defs.table_assets import build_table_specs
from crawl_assets.query.table_union import list_table_names


def build_definitions(
    project_directory: str | os.PathLike[str] = ".", key_prefix: str | Sequence[str] | None = None
) -> dg.Definitions:
    """Return the assets, job, schedule and sensors for the sites in `project_directory`/seeds.

    The result has no `io_manager`, executor or logger, so it merges with definitions that have their own.
    `key_prefix` is prepended to every asset key: "web", "web/shops" or ["web", "shops"].
    """
    directory = Path(project_directory).expanduser()
    if not directory.is_dir():
        raise CrawlError(f"project_directory {str(directory.absolute())!r} is not a directory")
    prefix = filter(None, key_prefix.split("/")) if isinstance(key_prefix, str) else key_prefix or ()
    project = ProjectResource(directory, tuple(prefix))
    return build_project_definitions(project, build_partitions(get_window_start(project.open_project())))


def build_project_definitions(project: ProjectResource, partitions: dg.PartitionsDefinition) -> dg.Definitions:
    table_specs = build_table_specs(project, list_table_names(project.open_project()), IO_MANAGER_KEY)
    definitions = dg.Definitions(
        assets=[*build_assets(project, partitions), *table_specs],
        jobs=[crawl_job],
        schedules=[daily_crawl],
        sensors=[recrawl, upkeep, notify_failure],
        resources=_build_resources(project),
    )
    return dg.Definitions.merge(definitions, build_site_status_definitions(project.open_project, project.key_prefix))


def build_unbounded_crawl_job() -> dg.JobDefinition:
    """Return the `crawl` job of the current directory with a partition for every stored day, for the `crawl` command.

    It reads no site file and no manifest.
    """
    project = ProjectResource(is_standalone=True)
    return dg.Definitions(
        assets=build_assets(project, build_partitions(get_history_start(project.open_project()))),
        jobs=[crawl_job],
        resources=_build_resources(project),
        loggers={"console": console},
    ).resolve_job_def(crawl_job.name)


def _build_resources(project: ProjectResource) -> dict[str, Any]:
    return {
        "crawl_project": project,
        "crawler": CrawlerResource.configure_at_launch(project=project),
        IO_MANAGER_KEY: ParquetIOManager(project),
    }
