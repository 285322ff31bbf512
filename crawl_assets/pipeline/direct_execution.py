"""Materializes assets without Dagster, for the tools that rebuild or import a site."""

from collections.abc import Collection

from crawl_assets.pipeline.fetching import fetch_pages, list_seeds
from crawl_assets.pipeline.parsing import parse_bodies, process_records
from crawl_assets.pipeline.publishing import finalize_run, publish_changes, publish_urls, send_changes
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.processing.parse_results import PARSED_SCHEMAS
from crawl_assets.storage.partitions import PartitionOutput, PartitionReader


def materialize_assets(context: SiteContext, assets: Collection[str]) -> None:
    """Compute and store `assets` in dependency order, then finalize the run."""

    def open_input(asset: str) -> PartitionReader:
        return PartitionReader(context.store, asset, context.days)

    def save_output(asset: str, output: PartitionOutput) -> None:
        output.save(asset)
        context.stored_assets.add(asset)

    if "seeds" in assets:
        save_output("seeds", list_seeds(context))
    if "fetched_pages" in assets:
        save_output("fetched_pages", fetch_pages(context))
    if parsed_assets := [asset for asset in PARSED_SCHEMAS if asset in assets]:
        for asset, output in parse_bodies(context, open_input("fetched_pages"), parsed_assets).items():
            save_output(asset, output)
    if "processed_output" in assets:
        save_output("processed_output", process_records(context, open_input("extractions")))
    if "crawl_db" in assets:
        save_output("crawl_db", publish_urls(context))
    if "changes" in assets:
        inputs = map(open_input, ("fetched_pages", "parsed_docs", "outlinks", "processed_output"))
        save_output("changes", publish_changes(context, *inputs))
        send_changes(context)
    finalize_run(context)
