"""Identifies crawl runs and their steps. The run launcher imports it, so it must not import the assets or pyarrow."""

from collections.abc import Iterable

import dagster as dg

CRAWL_JOB_NAME = "crawl"
CRAWL_RUN_TAGS = {".dagster/crawl": "true"}
STEP_BY_ASSET = {
    **{asset: asset for asset in ("seeds", "fetched_pages", "processed_output", "crawl_db", "changes")},
    **dict.fromkeys(("parsed_docs", "outlinks", "extractions"), "parsed_pages"),
}


def is_crawl_run(run: dg.DagsterRun) -> bool:
    """Other jobs in the instance can have partition dimensions named `site` and `day`."""
    # A run gets `CRAWL_RUN_TAGS` only when it starts.
    return (
        CRAWL_RUN_TAGS.keys() <= run.tags.keys()
        or run.job_name == CRAWL_JOB_NAME
        or any(key.path[-1] in STEP_BY_ASSET for key in run.asset_selection or ())
    )


def has_only_crawl_steps(step_keys: Iterable[str]) -> bool:
    return set(step_keys) <= set(STEP_BY_ASSET.values())


def list_executed_assets(run: dg.DagsterRun) -> list[str]:
    """Return the built-in assets whose steps `run` may execute. A retry from failure executes only some steps."""
    steps = run.step_keys_to_execute or STEP_BY_ASSET.values()
    return [asset for asset, step in STEP_BY_ASSET.items() if step in steps]
