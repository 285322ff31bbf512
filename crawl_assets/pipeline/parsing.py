"""The assets that are derived from bodies: `parsed_docs`, `outlinks`, `extractions` and `processed_output`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date

from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.processing.carried_history import CarriedHistory
from crawl_assets.processing.derived_rows import CarriedValues, DerivedRows
from crawl_assets.storage.crawlbase import get_part_name
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.log_reader import parse_first_id
from crawl_assets.storage.partitions import PartitionOutput, PartitionPart, PartitionReader


def parse_bodies(
    context: SiteContext, fetched_pages: PartitionReader, assets: Sequence[str]
) -> dict[str, PartitionOutput]:
    """Return a lazy output for each of `assets`. Saved in that order, they parse each body at most once."""
    derived_rows = context.derived_rows.with_inputs(fetched_pages)
    get_carried = _build_carried_lookup(context, derived_rows)

    def generate_parts(asset: str, remaining_assets: frozenset[str]) -> Iterator[PartitionPart]:
        for day, log_part in _list_outdated_parts(context, derived_rows, fetched_pages, asset):
            carried = {} if (asset, log_part) in derived_rows.cache.entries else get_carried(log_part)
            rows = derived_rows.derive_part(asset, log_part, remaining_assets, carried)
            yield PartitionPart(context.store, day, get_part_name(log_part), rows)
            del derived_rows.cache.entries[asset, log_part]

    return {
        asset: PartitionOutput(
            derived_rows.cache.get_schema(asset),
            generate_parts(asset, frozenset(assets[index:])),
            context.temporary_parts,
        )
        for index, asset in enumerate(assets)
    }


def process_records(context: SiteContext, extractions: PartitionReader) -> PartitionOutput:
    """Return the typed, validated and keyed records for `extractions`."""
    derived_rows = context.derived_rows.with_inputs(extractions)
    # Extractions that are missing or outdated are parsed again, so the fetch log lists the parts.
    fetch_log = replace(extractions, asset="fetched_pages")
    outdated_parts = _list_outdated_parts(context, derived_rows, fetch_log, "processed_output")
    get_carried = _build_carried_lookup(context, derived_rows)
    tables = derived_rows.process_tables(
        derived_rows.read_extractions(log_part, get_carried) for _, log_part in outdated_parts
    )
    parts = (
        PartitionPart(context.store, day, get_part_name(log_part), [table])
        for (day, log_part), table in zip(outdated_parts, tables, strict=True)
    )
    return PartitionOutput(derived_rows.cache.get_schema("processed_output"), parts, context.temporary_parts)


def _get_recomputed_days(context: SiteContext) -> set[date]:
    return {day for day in context.days if day != context.today or context.options.recompute}


def _build_carried_lookup(context: SiteContext, derived_rows: DerivedRows) -> Callable[[str], CarriedValues]:
    """Return a function from a log part to its recomputed carried values. Only a backfill replays the log for them."""
    if not (days := _get_recomputed_days(context)):
        return lambda _: {}
    history = CarriedHistory(derived_rows)
    return lambda log_part: history.compute_overrides(log_part) if get_id_day(parse_first_id(log_part)) in days else {}


def _list_outdated_parts(
    context: SiteContext, derived_rows: DerivedRows, fetch_log: PartitionReader, asset: str
) -> list[tuple[date, str]]:
    """Return the log parts for which to derive `asset`. A selected past day is always recomputed."""
    # The current tables are also read from the days on which a run died before it derived its rows.
    unparsed_days = map(date.fromisoformat, context.lease.manifest.unparsed_days if context.lease else ())
    log_parts = replace(fetch_log, days=sorted({*fetch_log.days, *unparsed_days})).list_parts()
    past_days = _get_recomputed_days(context)
    return [
        (day, log_part)
        for log_part in log_parts
        if (day := get_id_day(parse_first_id(log_part))) in past_days or not derived_rows.is_stored(asset, log_part)
    ]
