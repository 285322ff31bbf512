"""Worker calls that split their batch after a crash or timeout, to isolate the page that caused it."""

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.processing.parse_results import ParseBatch, ParseInput
from crawl_assets.processing.worker_process import WorkerDied, WorkerProcess


def parse_bodies(worker: WorkerProcess, site: Site, bodies: list[ParseInput], assets: frozenset[str]) -> ParseBatch:
    try:
        batch: ParseBatch = worker.call_method(site, "parse_bodies", bodies, assets)
    except WorkerDied as error:
        return reparse_after_crash(error, site, bodies, assets, worker)
    return batch


def reparse_after_crash(
    error: WorkerDied, site: Site, bodies: list[ParseInput], assets: frozenset[str], worker: WorkerProcess
) -> ParseBatch:
    if bodies[0].crash_reason:
        raise CrawlError(f"a worker process {error} without parsing any page") from None
    if len(bodies) == 1:
        return parse_bodies(worker, site, [bodies[0]._replace(crash_reason=f"parsing the page {error}")], assets)
    batches = [parse_bodies(worker, site, [body], assets) for body in bodies]
    rows = {asset: pa.concat_tables([batch.tables_by_asset[asset] for batch in batches]) for asset in assets}
    return ParseBatch([batch.results[0] for batch in batches], rows)


def process_extractions(worker: WorkerProcess, site: Site, extractions: pa.Table) -> pa.Table:
    try:
        return worker.call_method(site, "process_extractions", extractions)
    except WorkerDied as error:
        body_ids = pc.unique(extractions["body_id"])
        if extractions["table"].null_count == len(extractions):
            raise CrawlError(f"a worker process {error} without processing any record") from None
        if len(body_ids) == 1:
            error_row = extractions.slice(0, 1).to_pylist()[0] | {"table": None, "problem": f"processing {error}"}
            return process_extractions(worker, site, pa.Table.from_pylist([error_row], extractions.schema))
        in_first_half = pc.is_in(extractions["body_id"], body_ids[: len(body_ids) // 2])
        halves = extractions.filter(in_first_half), extractions.filter(pc.invert(in_first_half))
        return pa.concat_tables([process_extractions(worker, site, half) for half in halves])
