"""The `seeds` and `fetched_pages` assets."""

from itertools import batched, chain

import orjson

from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.request import get_identity_url
from crawl_assets.crawldb.crawl_state import compute_seed_metadata_digest
from crawl_assets.crawldb.summary import get_scope_hint, get_seed_error, list_seed_records
from crawl_assets.crawler.crawl_loop import CrawlLoop
from crawl_assets.crawler.downloads import DownloadWriter
from crawl_assets.crawler.http_client import HttpClient
from crawl_assets.crawler.log_writer import LogWriter
from crawl_assets.crawler.shard_sync import ShardSync
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.pipeline.browser_factory import create_browser_client, create_transport_factory
from crawl_assets.pipeline.run_report import StopReason
from crawl_assets.pipeline.sharded_sites import apply_shard_count, report_shard_runs
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.storage.parquet import build_table
from crawl_assets.storage.partitions import PartitionOutput, PartitionPart
from crawl_assets.storage.schemas import SEEDS

_SEEDS_PER_BATCH = 5_000


def list_seeds(context: SiteContext) -> PartitionOutput:
    if not context.lease:
        return context.build_output("seeds")
    site = context.site
    fingerprints = orjson.dumps(site.fingerprints.to_dict()).decode()
    seeds = chain(site.seeds, ((sitemap, {}) for sitemap in site.settings.sitemaps or ()))
    # Decoded, because each bytes object from orjson keeps a buffer of 4 kB.
    rows = (
        (request, get_identity_url(request), orjson.dumps(metadata).decode(), fingerprints)
        for request, metadata in seeds
    )
    tables = (build_table(SEEDS, batch) for batch in batched(rows, _SEEDS_PER_BATCH, strict=False))
    # Named after its content, so that further runs on a day add nothing unless the files were edited.
    local_day_end = [site.dated_seeds.expires_at] if site.dated_seeds else []
    name = compute_fingerprint(fingerprints, compute_seed_metadata_digest(site), *local_day_end)
    return context.build_output("seeds", PartitionPart(context.store, context.today, name, tables))


def fetch_pages(context: SiteContext) -> PartitionOutput:
    """Crawl the site. The log is committed during the crawl, except for the returned last part."""
    if not (lease := context.lease):
        return context.build_output("fetched_pages")
    apply_shard_count(context, lease)
    if context.is_sharded_site:
        report_shard_runs(context)
        return context.build_output("fetched_pages")
    state, report = context.crawl_state, context.report
    state.start_pass(context.started_at, is_continuation=context.options.is_continuation)
    shard_sync = None
    if exchange := state.link_exchange:
        max_pages = context.site.settings.max_pages
        shard_sync = ShardSync(
            lease, state, exchange, context.temporary_parts, max_pages=max_pages, clock=context.clock
        )
    log_writer = LogWriter(lease, context.today, context.temporary_parts, context.derived_rows)
    crawl_loop = _build_crawl_loop(context, log_writer, shard_sync)

    def get_stop_reason() -> str | None:
        reason = report.stop_reason or (StopReason.PAUSED if lease.manifest.is_paused else None)
        return reason.value if reason else None  # It ends up in Dagster events, which take no enum.

    def cancel_crawl() -> None:
        report.stop_reason = StopReason.CANCELLED

    report.has_fetched = True
    try:
        context.run_context.engine.run_coroutine(
            crawl_loop.run(context.list_due_urls(), state.update_link_graph, get_stop_reason), cancel_crawl
        )
    except BaseException:  # Cancellation is not an Exception.
        log_writer.flush_after_error()
        raise
    if report.stats.stop_reason:
        state.update_link_graph()
    part, transaction = log_writer.build_last_part()
    context.release_worker_memory()
    if shard_sync:
        shard_sync.release_claim()
    statuses = context.build_url_statuses()
    seed_error = None if report.stats.stop_reason else get_seed_error(state, statuses)
    if state.link_exchange:  # The seeds of other shards may be readable, so the site's run decides.
        state.link_exchange.state["seed_error"] = (seed_error or "") if list_seed_records(state) else None
    else:
        report.seed_error = seed_error
    state.write_checkpoint(transaction, lease.manifest, context.temporary_parts, context.clock())
    transaction.summary["revisits"] = (str(context.today), context.count_revisits_today() + report.stats.revisit_count)
    transaction.summary["fetch_started_at"] = context.started_at
    is_unfinished = report.stats.stop_reason or any(url_record.wait_reason for url_record in state.crawl_db)
    transaction.summary["unfinished_runs"] = state.unfinished_run_count + 1 if is_unfinished else 0
    report.notes += filter(None, [get_scope_hint(state, statuses)])
    if state.crawl_db.is_full:
        report.notes.append(f"links past the first {state.crawl_db.url_limit:,} URLs were dropped; narrow the scope")
    return context.build_output("fetched_pages", part)


def _build_crawl_loop(context: SiteContext, log_writer: LogWriter, shard_sync: ShardSync | None) -> CrawlLoop:
    site, state, run_context = context.site, context.crawl_state, context.run_context
    scope = state.link_graph.scope
    host_locks = HostLockManager(context.store.file_store.work_directory, run_context.engine.connection_limiter)
    transport_factory = create_transport_factory(site, scope)
    return CrawlLoop(
        site,
        state.crawl_db,
        state.link_graph,
        log_writer,
        context.report.stats,
        worker_pool=run_context.worker_pool,
        host_locks=host_locks,
        open_transport=run_context.transport_factory or transport_factory,
        http_client=HttpClient(site, scope, DownloadWriter(site, context.store, context.temporary_parts.directory)),
        browser_client=create_browser_client(site, scope, transport_factory, host_locks, context.clock),
        clock=context.clock,
        unfinished_run_count=state.unfinished_run_count,
        shard_sync=shard_sync,
    )
