"""The `crawl_db` and `changes` assets, and what follows their commits: delivery and the end of the run."""

from contextlib import suppress

from crawl_assets.core.errors import CrawlError
from crawl_assets.crawldb.summary import build_site_summary
from crawl_assets.delivery.dispatch import Dispatcher
from crawl_assets.delivery.notifications import clear_notifications, notify_once
from crawl_assets.pipeline.repair_proposal import add_repair_proposal
from crawl_assets.pipeline.sharded_sites import merge_shards, summarize_shards
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.publish.publication import Publication
from crawl_assets.publish.url_table import URL_STATE_COLUMNS, iter_changed_urls
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import get_current_table_path
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import FailureRecord, LastRun
from crawl_assets.storage.partitions import PartitionOutput, PartitionPart, PartitionReader
from crawl_assets.storage.schemas import URLS


def publish_urls(context: SiteContext) -> PartitionOutput:
    """Return the URLs whose state changed. Committing them publishes the `urls` table and the site's summary."""
    if not (lease := context.lease):
        return context.build_output("crawl_db")
    if context.is_sharded_site:
        return context.build_output("crawl_db", summarize_shards(context, lease))
    now, statuses, report, store = context.clock(), context.build_url_statuses(), context.report, context.store
    urls = context.temporary_parts.write_part(URLS, statuses.build_url_tables())
    drained_from = context.started_at if report.has_fetched and not report.stats.stop_reason else None
    report.summary = build_site_summary(
        context.crawl_state, statuses, now, context.count_revisits_today(), drained_from
    )
    if dated_seeds := context.site.dated_seeds:
        report.summary["run_at"] = min(filter(None, [report.summary["run_at"], dated_seeds.expires_at]))
    settings = context.site.settings
    transaction = Transaction({get_current_table_path("urls"): urls})
    transaction.summary = report.summary | {"schedule": settings.schedule, "timezone": settings.timezone}
    changed_urls = iter_changed_urls(store.read_table(get_current_table_path("urls"), URLS, URL_STATE_COLUMNS), urls)
    part = PartitionPart(store, context.today, round(now * 1e6), changed_urls, (lease, transaction))
    return context.build_output("crawl_db", part)


def publish_changes(
    context: SiteContext,
    fetched_pages: PartitionReader,
    parsed_docs: PartitionReader,
    outlinks: PartitionReader,
    processed_output: PartitionReader,
) -> PartitionOutput:
    """Return the next part of the journal. Committing it publishes the current tables, or records a hold."""
    if not (lease := context.lease):
        return context.build_output("changes")
    if not context.store.shard:
        _create_dispatcher(context, lease).update_cursors()
    if context.is_sharded_site:
        return context.build_output("changes", merge_shards(context, lease))
    context.release_worker_memory()
    derived_rows = context.derived_rows.with_inputs(fetched_pages, parsed_docs, outlinks, processed_output)
    publication = Publication(context.site, lease, context.temporary_parts, derived_rows, context.clock())
    site_version = context.run_context.site_versions[context.store.name]
    part = publication.prepare(
        context.crawl_state.crawl_db, context.today, accept=context.options.accept, site_version=site_version
    )
    report = context.report
    report.health_issues, report.is_held, report.change_counts = (
        publication.issues,
        publication.held,
        publication.changes,
    )
    return context.build_output("changes", part)


def send_changes(context: SiteContext) -> None:
    """After `changes` is committed: notify of a hold or an incomplete table, then deliver changes and alerts."""
    if not (lease := context.lease):
        return
    site, report = context.site, context.report
    report.tables, report.is_published = lease.manifest.tables, not report.is_held
    if report.is_held and not context.is_sharded_site:
        add_repair_proposal(context, lease)
    if context.store.shard:  # The site's own run notifies and delivers.
        return
    if report.is_held:
        advice = f"Fix the rules, or run `crawl accept {site.name}`."
        text = "\n".join(["is held.", report.format_hold(), advice, *report.repair_lines])
        if error := notify_once(site, context.store, "hold", text):
            report.notes.append(f"the hold could not be sent to `notify`: {error}")
    else:
        clear_notifications(context.store, lease.manifest, "hold", *["incomplete"] * (not report.is_incomplete))
    if report.is_incomplete and not report.seed_error:  # A failed run has its own notification.
        text = f"is incomplete.\n{report.format_incomplete_tables()}"
        if error := notify_once(site, context.store, "incomplete", text):
            report.notes.append(f"the incomplete table could not be sent to `notify`: {error}")
    if site.settings.alerts and not site.settings.notify:
        report.notes.append("`alerts` are not sent, because `notify` is not set")
    report.notes += _create_dispatcher(context, lease).deliver_changes()


def _create_dispatcher(context: SiteContext, lease: Lease) -> Dispatcher:
    return Dispatcher(context.run_context.project, context.site, lease, context.temporary_parts)


def record_failure(context: SiteContext, error: str) -> None:
    """Record in the manifest why the run ends early, if it has the lease and storage still works."""
    if lease := context.acquired_lease:
        with suppress(CrawlError, OSError):
            lease.commit(Transaction(summary={"run_failure": FailureRecord(reason=error, at=context.clock())}))


def finalize_run(context: SiteContext) -> None:
    """Record the run in the manifest, after its last asset is stored."""
    if "crawl_db" not in context.stored_assets or not (lease := context.lease):
        return
    now, report, transaction = context.clock(), context.report, Transaction()
    if context.stored_assets >= DERIVED_SCHEMAS.keys():
        transaction.manifest_update["unparsed_days"] = []
    if report.has_fetched:
        transaction.summary["version"] = context.run_context.site_versions[context.store.name]
        transaction.summary["last_run"] = LastRun(
            started=context.started_at,
            at=now,
            error=report.seed_error,
            pages=report.stats.page_count,
            failed=report.stats.failed_count,
            cut_short=report.stats.stop_reason,
        )
        if not report.seed_error:
            transaction.summary["succeeded_at"] = now
    lease.commit(transaction)
    if "succeeded_at" in transaction.summary:
        clear_notifications(context.store, lease.manifest, "failure", "silence")
