"""The eight assets. Each calls one function of `crawl_assets.pipeline` with the inputs that the IO manager loaded."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from crawl_assets.defs.checks import build_check_results, build_check_specs
from crawl_assets.defs.metadata import build_column_schema
from crawl_assets.defs.project_resource import ProjectResource
from crawl_assets.defs.resources import CrawlerResource
from crawl_assets.defs.staleness import compute_rules_version, mark_history_stale
from crawl_assets.defs.table_assets import build_table_events
from crawl_assets.pipeline.direct_execution import materialize_assets
from crawl_assets.pipeline.fetching import fetch_pages, list_seeds
from crawl_assets.pipeline.parsing import parse_bodies, process_records
from crawl_assets.pipeline.publishing import publish_changes, publish_urls, send_changes
from crawl_assets.processing.parse_results import PARSED_SCHEMAS
from crawl_assets.storage.partitions import PartitionReader
from crawl_assets.storage.schemas import ASSET_SCHEMAS

type Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult | dg.AssetMaterialization | dg.AssetObservation]

IO_MANAGER_KEY = "crawl_io_manager"
_ASSET_TAG = "crawl_assets/built_in"
CRAWL_ASSETS = dg.AssetSelection.tag(_ASSET_TAG, "")
"""The eight assets, under any key prefix."""

_DESCRIPTIONS = {
    "seeds": "One row per start request, with its metadata and the fingerprints of the site's settings.",
    "fetched_pages": "The fetch log: one row per attempt or redirect hop, with the body if it is new. "
    "Materializing today's partition crawls the site; a past day is kept as it is.",
    "parsed_docs": "One row per new body: title, description, language, visible text and structured data.",
    "outlinks": "One row per link in a new body, in scope or not, with its text and rel.",
    "extractions": "One row per record that the site's rules find in a new body, as raw values.",
    "processed_output": "One row per extracted record: typed, validated, keyed and passed through the process hook.",
    "crawl_db": "One row per URL whose state changed. Materializing it publishes the current state of every URL.",
    "changes": "The journal: one row per record added, changed or removed. "
    "Materializing it publishes the current tables.",
}


def seeds(context: dg.AssetExecutionContext, crawler: CrawlerResource) -> Events:
    with crawler.open_site(context) as site_context:
        output = list_seeds(site_context)
        mark_history_stale(context, site_context)
        yield crawler.build_result(context, "seeds", output, compute_rules_version(site_context.site))


def fetched_pages(context: dg.AssetExecutionContext, crawler: CrawlerResource) -> Events:
    with crawler.open_site(context) as site_context:
        output = fetch_pages(site_context)
        if not site_context.report.seed_error:
            yield crawler.build_result(context, "fetched_pages", output)
        else:
            # Yielding would show the partitions as materialized. What was fetched is still stored and published.
            output.save("fetched_pages")
            previous_manifest = site_context.store.cached_manifest
            materialize_assets(site_context, crawler.selected_assets - {"seeds", "fetched_pages"})
            yield from build_table_events(context, crawler.project, site_context, previous_manifest)
        yield from build_check_results(context, site_context.report)


def parsed_pages(context: dg.AssetExecutionContext, crawler: CrawlerResource, fetched_pages: PartitionReader) -> Events:
    with crawler.open_site(context) as site_context:
        selected_assets = [
            asset for asset in PARSED_SCHEMAS if crawler.project.get_asset_key(asset) in context.selected_asset_keys
        ]
        for asset, output in parse_bodies(site_context, fetched_pages, selected_assets).items():
            yield crawler.build_result(context, asset, output)


def processed_output(
    context: dg.AssetExecutionContext, crawler: CrawlerResource, extractions: PartitionReader
) -> Events:
    with crawler.open_site(context) as site_context:
        yield crawler.build_result(context, "processed_output", process_records(site_context, extractions))


def crawl_db(context: dg.AssetExecutionContext, crawler: CrawlerResource) -> Events:
    with crawler.open_site(context) as site_context:
        yield crawler.build_result(context, "crawl_db", publish_urls(site_context))


def changes(
    context: dg.AssetExecutionContext,
    crawler: CrawlerResource,
    fetched_pages: PartitionReader,
    parsed_docs: PartitionReader,
    outlinks: PartitionReader,
    processed_output: PartitionReader,
) -> Events:
    with crawler.open_site(context) as site_context:
        output = publish_changes(site_context, fetched_pages, parsed_docs, outlinks, processed_output)
        report, previous_manifest = site_context.report, site_context.store.cached_manifest
        if report.is_held or report.is_incomplete:  # The hold or the tables are committed, and the partition fails.
            output.save("changes")
            site_context.stored_assets.add("changes")
        else:
            yield crawler.build_result(context, "changes", output)
        if not report.is_held:
            yield from build_table_events(context, crawler.project, site_context, previous_manifest)
        send_changes(site_context)
        yield from build_check_results(context, site_context.report)


_OPERATIONS: list[tuple[Any, dict[str, list[str]]]] = [
    (seeds, {"seeds": []}),
    (fetched_pages, {"fetched_pages": ["seeds"]}),
    (parsed_pages, {asset: ["fetched_pages"] for asset in PARSED_SCHEMAS}),
    (processed_output, {"processed_output": ["extractions"]}),
    (crawl_db, {"crawl_db": ["fetched_pages"]}),
    (changes, {"changes": ["fetched_pages", "parsed_docs", "outlinks", "processed_output"]}),
]
"""Each function, its assets, and the upstream assets of each."""


def build_assets(project: ProjectResource, partitions: dg.PartitionsDefinition) -> list[dg.AssetsDefinition]:
    def build_spec(asset: str, upstream_assets: list[str]) -> dg.AssetSpec:
        return dg.AssetSpec(
            project.get_asset_key(asset),
            deps=[project.get_asset_key(upstream) for upstream in upstream_assets],
            description=_DESCRIPTIONS[asset],
            group_name="crawl",
            kinds={"parquet"},
            tags={_ASSET_TAG: ""},
            partitions_def=partitions,
            metadata={"dagster/column_schema": build_column_schema(ASSET_SCHEMAS[asset])},
            skippable=asset in PARSED_SCHEMAS,
        ).with_io_manager_key(IO_MANAGER_KEY)

    def build_inputs(function: Any) -> dict[str, dg.AssetIn]:
        parameters = inspect.signature(function).parameters
        return {name: dg.AssetIn(project.get_asset_key(name)) for name in parameters if name in ASSET_SCHEMAS}

    # Partitioned checks are a preview feature, which users cannot act on.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.multi_asset(
                specs=[build_spec(*item) for item in upstream_by_asset.items()],
                ins=build_inputs(function),
                check_specs=[
                    spec
                    for asset in upstream_by_asset
                    for spec in build_check_specs(project.get_asset_key(asset), partitions)
                ],
                can_subset=len(upstream_by_asset) > 1,
            )(function)
            for function, upstream_by_asset in _OPERATIONS
        ]
