"""The run of a sharded site itself. It fetches nothing: it applies a change of `shards`, and merges the shards."""

from collections import Counter
from contextlib import ExitStack

from crawl_assets.core.shards import list_shard_names
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.table_warnings import NO_RECORD_WARNING
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import SiteManifest, SiteSummary
from crawl_assets.storage.partitions import PartitionPart
from crawl_assets.storage.shard_progress import get_merge_position, sum_url_counts

_MAX_WARNINGS = 20


def apply_shard_count(context: SiteContext, lease: Lease) -> None:
    """Move the site to the layout that its setting `shards` asks for, unless a hold postpones that."""
    if context.store.shard or context.site.settings.shards == lease.manifest.shard_count:
        return
    from crawl_assets.pipeline.resharding import Resharding  # Rarely needed.

    with ExitStack() as exit_stack:
        resharding = Resharding(context, lease, exit_stack)
        if context.is_sharded_site:
            context.build_output("changes", merge_shards(context, lease)).save("changes")
        if lease.manifest.hold_issues:
            context.report.notes.append("the change of `shards` waits until the hold is released")
            return
        resharding.move_state()
    context.report.health_issues = []


def report_shard_runs(context: SiteContext) -> None:
    """Stands in for the crawl. As for an unsharded site, it is an error only if no seed at all could be read."""
    site, report = context.read_site_manifest(), context.report
    version = context.run_context.site_versions[context.store.name]
    report.has_fetched, report.headline = True, f"updated from {len(site.shards)} shards"
    errors = [shard.shard_state.get("seed_error") for shard in site.shards]
    if "" not in errors and all(shard.summary.get("version") == version for shard in site.shards):
        report.seed_error = next(filter(None, errors), None)


def summarize_shards(context: SiteContext, lease: Lease) -> PartitionPart:
    """Return an empty part of `crawl_db`, whose commit stores the sum of the shards' counts."""
    context.report.summary, context.report.shard_count = (
        sum_url_counts(context.read_site_manifest()),
        lease.manifest.shard_count,
    )
    # The shards keep the schedule.
    summary = context.report.summary | SiteSummary(run_at=None, schedule=None, timezone=context.site.settings.timezone)
    return PartitionPart(context.store, context.today, 0, [], (lease, Transaction(summary=summary)))


def merge_shards(context: SiteContext, lease: Lease) -> PartitionPart:
    """Return the next part of the site's journal. If any shard is held, the site is, and publishes nothing."""
    from crawl_assets.publish.shard_merge import ShardMerge  # Only a sharded site needs it.

    site, report, now = context.read_site_manifest(), context.report, context.clock()
    holds = [
        HealthIssue.from_dict(issue | {"message": f"{issue['message']} (in {name})"})
        for name, shard in zip(list_shard_names(context.store.name, site.shard_count), site.shards, strict=True)
        for issue in shard.hold_issues
    ]
    warnings = _collect_warnings(site)
    incomplete = dict(item for shard in site.shards for item in shard.summary.get("incomplete", {}).items())
    report.is_held = bool(holds)
    report.health_issues = [
        *holds,
        *(HealthIssue("error_rate", message, incomplete_table=table) for table, message in incomplete.items()),
        *(HealthIssue("error_rate", message) for message in warnings),
    ]
    transaction = Transaction(
        manifest_update={"hold_issues": [issue.to_dict() for issue in holds]},
        summary={
            "warnings": warnings,
            "incomplete": incomplete,
            "merge_deadline": now + context.site.settings.max_time,
        },
    )
    positions = {
        str(number): site.get_merged_position(number) | {"run_at": get_merge_position(shard)["run_at"]}
        for number, shard in enumerate(site.shards, 1)
    }
    if holds or list(positions.values()) == list(map(get_merge_position, site.shards)):
        transaction.manifest_update["merged_positions"] = positions
        return PartitionPart(context.store, context.today, 0, [], (lease, transaction))
    merge = ShardMerge(lease, site, context.site.settings, context.temporary_parts, now)
    part = merge.prepare(transaction, context.today)
    report.change_counts = merge.change_counts
    return part


def _collect_warnings(site: SiteManifest) -> list[str]:
    """Omit what a shard says about a table that is empty there, if another shard has rows of it."""
    row_counts: Counter[str] = Counter()
    for shard in site.shards:
        row_counts.update({name: table["rows"] for name, table in shard.tables.items()})
    warnings = (
        warning
        for shard in site.shards
        for warning in shard.summary.get("warnings", ())
        if not (row_counts[warning.partition(":")[0]] and warning.endswith(NO_RECORD_WARNING))
    )
    return list(dict.fromkeys(warnings))[:_MAX_WARNINGS]
