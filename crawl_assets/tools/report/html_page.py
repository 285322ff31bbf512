"""The report's HTML. It has no scripts or external resources, and its Content-Security-Policy forbids both."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from crawl_assets.core.formatters import format_count
from crawl_assets.tools.report.charts import (
    Axis,
    escape_text,
    format_compact_number,
    format_percent,
    render_bar_chart,
    render_curve_chart,
    render_line_chart,
    render_strip_chart,
)
from crawl_assets.tools.report.freshness import CHANGE_INTERVAL_BINS, BudgetTradeoff
from crawl_assets.tools.report.history import SECONDS_PER_DAY, BucketCounts, Timeline
from crawl_assets.tools.report.recent_changes import RecentChanges, RecordChange
from crawl_assets.tools.report.site_report import SiteReport

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_BUCKET_NAMES = {60: "minute", 3600: "hour", 6 * 3600: "6 hours", SECONDS_PER_DAY: "day", 7 * SECONDS_PER_DAY: "week"}
_TABLE_COLORS = ("blue", "amber", "green", "purple", "red", "grey")
_CHANGE_COLORS = {"added": "green", "changed": "blue", "removed": "red"}
_FETCH_COLORS = {"changed": "blue", "first visit": "green", "unchanged": "grey", "other": "purple", "failed": "red"}
_ERROR_COLORS = {
    "5xx": "red",
    "4xx": "amber",
    "429": "purple",
    "no response": "grey",
    "bad body": "blue",
    "redirect": "green",
}
_HISTOGRAM_COLORS = {"seen to change": "blue", "no change seen": "grey", "not revisited": "grey faint"}
_HEALTH_COLORS = {
    "ok": "green",
    "held": "red",
    "failing": "red",
    "incomplete": "red",
    "unreadable": "red",
    "unfinished": "amber",
    "warning": "amber",
}
_CAUSE_LABELS = {"site": "the site changed", "rules": "the rules changed", "scope": "the scope changed"}
_TICK_COUNT, _MAX_PROBLEMS = 5, 8


def render_page(reports: list[SiteReport], site_errors: dict[str, str], now: float, days: int) -> str:
    style = files("crawl_assets.tools.report").joinpath("report.css").read_text(encoding="utf-8")
    sections = [_render_section(name, "unreadable", _render_notes([reason])) for name, reason in site_errors.items()]
    sections += map(_render_site, reports)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Crawl report</title>
<style>{style}</style>
<h1>Crawl report <small>{format_count(days, "day")} up to
{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M} UTC</small></h1>
{_render_overview(reports) if len(reports) > 1 else ""}
{"".join(sections)}
</html>
"""


def _format_metrics(report: SiteReport) -> dict[str, str]:
    history, status = report.history, report.status
    fetches, changes = (sum(map(sum, counts.values())) for counts in (history.fetches, history.changes))
    return {
        "rows": f"{sum(row_counts[-1] or 0 for row_counts in history.row_counts.values()):,}",
        "live pages": f"{status['live']:,}",
        "fresh": format_percent(status["freshness"]) if status["freshness"] else "–",
        "changes": f"{changes:,}",
        "fetches": f"{fetches:,}",
        "failed": format_percent(sum(history.fetches.get("failed", ())) / fetches) if fetches else "–",
        "last run": (status["last_run"] or "–")[:16].replace("T", " "),
    }


def _render_overview(reports: list[SiteReport]) -> str:
    rows = []
    for report in reports:
        name = escape_text(report.status["site"])
        cells = "".join(f'<td class="number">{metric}' for metric in _format_metrics(report).values())
        rows.append(f'<tr><td><a href="#{name}">{name}</a><td>{_render_health_badge(report.status["health"])}{cells}')
    header = "".join(f'<th class="number">{name}' for name in _format_metrics(reports[0]))
    return f'<div class="card wide"><table><tr><th>site<th>health{header}{"".join(rows)}</table></div>'


def _render_health_badge(health: str) -> str:
    return f'<span class="chip {_HEALTH_COLORS.get(health, "grey")}">{escape_text(health)}</span>'


def _render_notes(notes: Iterable[str]) -> str:
    return "".join(f'<p class="note">{escape_text(note)}</p>' for note in notes)


def _render_section(name: str, health: str, content: str) -> str:
    return (
        f'<section id="{escape_text(name)}"><h2>{escape_text(name)} '
        f"{_render_health_badge(health)}</h2>{content}</section>\n"
    )


def _render_site(report: SiteReport) -> str:
    status = report.status
    metrics = "".join(f"<div><dt>{name}<dd>{metric}</div>" for name, metric in _format_metrics(report).items())
    cards = "".join(
        f'<figure class="card"><figcaption><h3>{title}</h3>{escape_text(description)}</figcaption>{chart}</figure>'
        for title, description, chart in _render_charts(report)
    )
    cards += _render_problems(status) + _render_recent_changes(report.recent_changes)
    content = f'{_render_notes(status["notes"])}<dl>{metrics}</dl><div class="cards">{cards}</div>'
    if status["last_run"] is None and not report.history.fetches:
        content = _render_notes(status["notes"]) + _render_placeholder("This site has not been crawled.")
    return _render_section(status["site"], status["health"], content)


def _render_charts(report: SiteReport) -> Iterator[tuple[str, str, str]]:
    history, axis = report.history, _build_time_axis(report.history.timeline)
    bucket_name = _BUCKET_NAMES.get(history.timeline.bucket_seconds, f"{history.timeline.bucket_seconds // 60} minutes")

    def render_stacked_bars(
        title: str, axis: Axis, counts: BucketCounts, colors: dict[str, str], empty_message: str
    ) -> str:
        return render_bar_chart(title, axis, counts, colors) if counts else _render_placeholder(empty_message)

    unpublished = _render_placeholder("Nothing has been published.")
    yield (
        "Records",
        "Rows in each table",
        render_line_chart("Records", axis, history.row_counts, _TABLE_COLORS) if history.row_counts else unpublished,
    )
    changes = render_stacked_bars("Changes", axis, history.changes, _CHANGE_COLORS, "No changes in this period.")
    yield "Changes", f"Per {bucket_name}, after the first crawl", changes
    rates = {
        name if len(history.row_counts) == 1 else f"{table}.{name}": ratios
        for (table, name), ratios in history.fill_rates.items()
    }
    yield (
        "Fill rates",
        "Share of rows with a value",
        render_strip_chart("Fill rates", axis, rates) if rates else unpublished,
    )
    fetches = render_stacked_bars("Fetches", axis, history.fetches, _FETCH_COLORS, "No fetches in this period.")
    yield "Fetches", f"Per {bucket_name}, by outcome", fetches
    errors = render_stacked_bars("Errors", axis, history.errors, _ERROR_COLORS, "No errors in this period.")
    yield "Errors", f"Failed requests per {bucket_name}, retries included", errors
    histogram = render_stacked_bars(
        "Change rates",
        Axis(list(CHANGE_INTERVAL_BINS), dict(enumerate(CHANGE_INTERVAL_BINS))),
        report.rate_histogram,
        _HISTOGRAM_COLORS,
        "No live page.",
    )
    yield "Change rates", "Pages by their estimated time between changes", histogram
    yield (
        "Freshness against budget",
        "Share of time that a page is up to date, by fetches a day",
        _render_budget_chart(report.tradeoff),
    )


def _render_budget_chart(tradeoff: BudgetTradeoff | str) -> str:
    if isinstance(tradeoff, str):
        return _render_placeholder(tradeoff)
    current_label = (
        f"current plan: {format_percent(tradeoff.current.freshness)} with "
        f"{format_compact_number(tradeoff.current.fetches_per_day)} a day"
    )
    series = {
        ("all pages equally often", "grey"): tradeoff.uniform,
        ("with recrawl.budget", "blue"): tradeoff.planned,
        (current_label, "amber"): [tradeoff.current],
    }
    return render_curve_chart("Freshness against budget", series, "fetches a day")


def _render_problems(status: dict[str, Any]) -> str:
    rows = "".join(
        f'<tr><td class="number">{problem["count"]:,}<td>'
        f"{escape_text(problem['kind'])}<td>{escape_text(problem['reason'])}"
        f'<td class="url">{escape_text(problem["url"])}'
        for problem in status["problems"][:_MAX_PROBLEMS]
    )
    table = f'<table><tr><th class="number">URLs<th>state<th>reason<th>example{rows}</table>'
    content = table if rows else _render_placeholder("Every known URL was read.")
    caption = (
        "<figcaption><h3>Unread URLs</h3>As of the last run; <code>crawl why URL</code> shows details</figcaption>"
    )
    return f'<figure class="card rest">{caption}{content}</figure>'


def _render_recent_changes(changes: RecentChanges) -> str:
    if not changes.latest:
        return ""
    causes = ", ".join(
        f"{count:,} because {_CAUSE_LABELS.get(cause, cause)}" for cause, count in changes.cause_counts.most_common()
    )
    description = (
        f"The latest {len(changes.latest)} of {format_count(changes.cause_counts.total(), 'change')}: {causes}"
    )
    header = "".join(
        f"<th>{name}" for name in ("UTC", "table", "record", "change", "cause", "field", "before", "after")
    )
    return (
        f'<figure class="card changes"><figcaption><h3>Changed records</h3>{escape_text(description)}</figcaption>'
        f"<table><thead><tr>{header}{''.join(map(_render_record_change, changes.latest))}</table></figure>"
    )


def _render_record_change(change: RecordChange) -> str:
    field_rows = [
        f'<td class="field">{escape_text(name)}{_render_value("del", before)}{_render_value("ins", after)}'
        for name, before, after in change.fields
    ] or ['<td colspan="3">']
    if change.omitted_field_count:
        field_rows.append(f'<td colspan="3" class="field">and {format_count(change.omitted_field_count, "more field")}')
    record_cells = (
        ("label", f"{change.changed_at:%Y-%m-%d %H:%M}"),
        ("label", escape_text(change.table)),
        ("value", escape_text(change.key)),
        (
            "label",
            f'<span class="chip {_CHANGE_COLORS.get(change.change, "grey")}">{escape_text(change.change)}</span>',
        ),
        ("label", escape_text(_CAUSE_LABELS.get(change.cause, change.cause))),
    )
    cells = "".join(f'<td class="{style}" rowspan="{len(field_rows)}">{content}' for style, content in record_cells)
    return f"<tbody><tr>{cells}{'<tr>'.join(field_rows)}</tbody>"


def _render_value(tag: str, value: str | None) -> str:
    return '<td class="value">' + ("–" if value is None else f"<{tag}>{escape_text(value)}</{tag}>")


def _render_placeholder(reason: str) -> str:
    return f'<p class="nothing">{escape_text(reason)}</p>'


def _build_time_axis(timeline: Timeline) -> Axis:
    bucket_times = [
        datetime.fromtimestamp(timeline.start + timeline.bucket_seconds * index, UTC)
        for index in range(timeline.bucket_count)
    ]
    names = [
        f"{bucket_time:%Y-%m-%d}" if timeline.bucket_seconds >= SECONDS_PER_DAY else f"{bucket_time:%Y-%m-%d %H:%M}"
        for bucket_time in bucket_times
    ]
    # Align ticks to round times.
    strides = (
        (1, 2, 3, 4, 6, 12, 24, 48)
        if 60 < timeline.bucket_seconds < SECONDS_PER_DAY
        else (1, 2, 5, 10, 15, 30, timeline.bucket_count // 4)
    )
    stride = next(stride for stride in strides if timeline.bucket_count <= stride * (_TICK_COUNT + 1))
    ticks = {
        index: f"{bucket_time:%H:%M}"
        if bucket_time.hour or bucket_time.minute
        else f"{bucket_time:%b} {bucket_time.day}"
        for index, bucket_time in enumerate(bucket_times)
        if (timeline.start // timeline.bucket_seconds + index) % stride == 0
    }
    return Axis(names, ticks)
