"""The summary of a finished run: what was fetched, what failed and why, and where the tables are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crawl_assets.core.formatters import format_count, format_duration
from crawl_assets.pipeline.run_report import RunReport
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.storage.manifest import UrlProblem

_MAX_FAILURE_LINES = 5
_STOP_MESSAGES = {
    "max_time": "stopped at `max_time` with {} queued; the next run goes on",
    "paused": "paused with {} queued; `crawl resume` lets it go on",
}


def build_finished_event(name: str, report: RunReport) -> dict[str, Any]:
    return {
        "event": "finished",
        "site": name,
        "level": "info" if report.is_successful else "error",
        "succeeded": report.is_successful,
        "error": report.error or report.seed_error,
        "held": report.is_held,
        "incomplete": report.is_incomplete,
        "requests": report.stats.request_count,
        "outcomes": report.stats.outcome_counts,
        "cut_short": report.stats.stop_reason,
        "changes": report.change_counts,
        "rows": {table: description["rows"] for table, description in report.tables.items()},
    }


def format_outcome(store: SiteStore, report: RunReport, seconds: float) -> Iterator[str]:
    name = store.name
    if error := report.error or report.seed_error:
        yield f"{name} failed: {error}"
        return
    stats = report.stats
    if report.headline or not report.has_fetched:
        yield f"{name}: {report.headline or 'done'} in {format_duration(seconds)}"
    else:
        kinds = {"new": "stored", "unchanged": "unchanged", "redirect": "redirected", "gone": "gone"}
        parts = [
            f"{stats.outcome_counts[kind]:,} {label}" for kind, label in kinds.items() if stats.outcome_counts[kind]
        ]
        parts += [f"{stats.failed_count:,} failed"] * bool(stats.failed_count)
        yield (
            f"{name}: {format_count(stats.page_count, 'page')} fetched in {format_duration(seconds)}"
            + f" ({', '.join(parts)})" * bool(parts)
        )
    for line in _format_details(store, report):
        yield "  " + line.replace("\n", "\n    ")


def _format_details(store: SiteStore, report: RunReport) -> Iterator[str]:
    name = store.site_name
    if stop_reason := report.stats.stop_reason:
        template = _STOP_MESSAGES.get(stop_reason, "interrupted with {} queued; what was fetched is kept")
        yield template.format(format_count(report.stats.queued_count, "URL"))
    yield from format_url_problems(report.summary.get("problems", []))
    yield from report.notes
    for issue in report.health_issues:
        yield f"{issue.label}: {issue}"
    if report.is_held:
        yield f"the tables stay as they were; fix the rules, or publish with `crawl accept {name}`"
        if report.repair_lines:
            yield "\n".join(report.repair_lines)
    elif report.is_published:
        changes = [
            f"{report.change_counts[kind]:,} {kind}"
            for kind in ("added", "changed", "removed")
            if report.change_counts[kind]
        ]
        yield f"changes: {', '.join(changes) or 'none'}"
    for table, description in report.tables.items():
        yield (
            f"{table}: {format_count(description['rows'], 'row')} in "
            f"{_shorten_location(store.get_location(get_current_table_path(table)))}"
        )
        if unlinked_count := description.get("unlinked"):
            yield (
                f"{table}: {format_count(unlinked_count, 'row')} no longer linked; "
                "see the column `last_linked`, or set `remove_when: unlinked`"
            )
    if report.summary and not report.tables:
        from crawl_assets.publish import page_ledger  # It is slow to import, and `crawl status` needs none of it.

        location = _shorten_location(store.get_location(""))
        # Downloads and pages with `noindex` are live too, but are no rows of that table.
        page_count = sum(
            crawl_store.read_table(page_ledger.LEDGER_PATH, page_ledger.LEDGER_SCHEMA, ["indexed"])["indexed"]
            .to_pylist()
            .count(True)
            for crawl_store in store.list_shard_stores(report.shard_count) or [store]
        )
        yield f"pages: {format_count(page_count, 'row')} in {location}; see them with `crawl export {name} pages`"


def format_url_problems(problems: list[UrlProblem]) -> Iterator[str]:
    failures = [problem for problem in problems if problem["kind"] in ("failed", "waiting")]
    for problem in failures[:_MAX_FAILURE_LINES]:
        example = "such as " * (problem["count"] > 1) + problem["url"]
        yield f"{problem['count']:,} {problem['kind']}: {problem['reason']} ({example})"
    if others := failures[_MAX_FAILURE_LINES:]:
        yield f"{sum(problem['count'] for problem in others):,} more failed; the `urls` table has each reason"
    if skipped := [problem for problem in problems if problem["kind"] == "skipped"]:
        yield "skipped: " + ", ".join(f"{problem['count']:,} for {problem['reason']}" for problem in skipped)
    for problem in skipped:
        if problem["reason"] in ("budget", "trap", "size", "address"):
            yield f"limit: {problem['detail']} ({problem['url']})"


def _shorten_location(location: str) -> str:
    return location.removeprefix(f"{Path.cwd()}/")
