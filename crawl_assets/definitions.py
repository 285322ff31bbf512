"""The Dagster code location of `crawl ui`. Another Dagster project uses `crawl_assets.build_definitions` instead."""

import dagster as dg

from crawl_assets.defs.builder import build_project_definitions
from crawl_assets.defs.console_logger import console
from crawl_assets.defs.io_manager import ParquetIOManager
from crawl_assets.defs.partitions import build_partitions, get_window_start
from crawl_assets.defs.project_resource import ProjectResource

_project = ProjectResource(is_standalone=True)

partitions = build_partitions(get_window_start(_project.open_project()))

defs = dg.Definitions.merge(
    build_project_definitions(_project, partitions),
    dg.Definitions(
        resources={"io_manager": ParquetIOManager(_project)},
        loggers={"console": console},
        # For the Materialize button, which does not use the `crawl` job.
        executor=dg.in_process_executor,
    ),
)
