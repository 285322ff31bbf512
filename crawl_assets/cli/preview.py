"""`crawl try`. Values are shown as JSON, so that white space and types can be seen."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from textwrap import indent
from typing import Any

from crawl_assets.cli.terminal import format_table, print_message, print_output
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.core.formatters import format_count
from crawl_assets.extract.records import is_empty
from crawl_assets.tools.demo.site_file import serve_demo_if_selected
from crawl_assets.tools.preview.empty_sources import FOLLOW_HINTS_KEY
from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets.tools.preview.result import PreviewLink, PreviewRecord, PreviewResult, PreviewTable

_MAX_RECORDS, _MAX_LINKS, _MAX_SKIPPED_LINKS, _MAX_VALUE_LENGTH = 3, 12, 3, 60
_FOLLOWED_VERDICTS = ("next page", "follow")
_SKIP_REASONS = {
    "rules": "No `follow` rule takes it.",
    "nofollow": "The page asks robots not to follow it.",
    "scheme": "It is not http or https.",
    "invalid": "It is not a valid URL.",
    "limit": "The page has too many links.",
}


def show_preview(
    site: str, url: str | None, *, file: Path | None, body: str | None, live: bool, show_all: bool, as_json: bool
) -> int:
    project = Project.from_environment()
    with ExitStack() as exit_stack:
        serve_demo_if_selected(project, [slugify(site)], exit_stack)
        preview = preview_page(project, site, url, file=file, body=body, live=live, notify=print_message)
    print_output(
        json.dumps(preview.to_dict(), indent=2) if as_json else "\n".join(format_preview(preview, show_all=show_all))
    )
    return int(preview.error is not None)


def format_preview(preview: PreviewResult, *, show_all: bool) -> Iterator[str]:
    yield preview.request
    yield from (f"  {note}" for note in preview.notes)
    if preview.carried:
        yield f"  carried: {_format_value(preview.carried, show_all=True)}"
    if preview.error:
        yield "\nFAILED: " + preview.error.replace("\n", "\n  ")
        yield "  A crawl keeps the records that this page gave before."
        yield from (line for hints in preview.hints.values() for line in _format_hints(hints))
    for name, table in preview.tables.items():
        yield ""
        yield from _format_records(name, table, show_all)
        yield from _format_hints(preview.hints.get(name, {}))
    if preview.links or not preview.error:
        yield ""
        yield from _format_links(preview.links, show_all)
        yield from (f"  `follow` rule {rule} matched nothing on this page" for rule in preview.unmatched_rules)
        if not preview.error:
            yield from _format_hints(preview.hints.get(FOLLOW_HINTS_KEY, {}))


def _format_hints(hints: dict[str, str]) -> Iterator[str]:
    return (f"  {name}: {hint}" for name, hint in hints.items())


def _format_records(name: str, table: PreviewTable, show_all: bool) -> Iterator[str]:
    records = table.records
    if not records:
        yield f"{name}: no record; {table.empty_reason}"
        return
    drop_counts = Counter(record.drop_reason for record in records if record.drop_reason)
    dropped_note = f", {drop_counts.total():,} dropped" if drop_counts else ""
    yield f"{name}: {format_count(len(records) - drop_counts.total(), 'record')}{dropped_note}"
    # Always show the first record with each combination of drop reason and failed fields.
    first_index_by_error = {
        (record.drop_reason, *record.failures): index for index, record in reversed(list(enumerate(records)))
    }
    indexes = (
        range(len(records))
        if show_all
        else sorted({*range(len(records))[:_MAX_RECORDS], *first_index_by_error.values()})
    )
    for index in indexes:
        yield from _format_record(index, records[index], table.columns, show_all)
    if len(indexes) < len(records):
        yield f"  … and {len(records) - len(indexes):,} more; --all shows them"
    if len(records) > 1:
        yield from (
            f"  dropped: {record_count:,} of {len(records):,}, since {reason}"
            for reason, record_count in drop_counts.items()
        )
        for column in table.columns:
            failed_count = sum(column in record.failures for record in records)
            empty_count = sum(
                is_empty(record.values.get(column)) and column not in record.failures for record in records
            )
            for label, record_count in (("failed", failed_count), ("empty", empty_count)):
                if record_count:
                    yield f"  {label}: {column} in {record_count:,} of {len(records):,}"


def _format_record(index: int, record: PreviewRecord, types: dict[str, str], show_all: bool) -> Iterator[str]:
    yield f"  {index + 1}. " + (
        f"DROPPED, since {record.drop_reason}" if record.drop_reason else f"key {' '.join(str(record.key).split())}"
    )
    rows: list[list[object]] = []
    for name, column_type in types.items():
        value = record.values.get(name)
        raw_value = value if record.raw_values is None else record.raw_values.get(name, value)
        value_text = "EMPTY" if is_empty(value) else _format_value(value, show_all=show_all)
        if name in record.failures:
            value_text = f"FAILED: {record.failures[name]}"
        rows.append(
            [name, column_type, value_text, "" if raw_value == value else _format_value(raw_value, show_all=show_all)]
        )
    yield indent(format_table(["field", "type", "value", "raw"], rows), " " * 5)


def _format_links(links: list[PreviewLink], show_all: bool) -> Iterator[str]:
    followed = sorted(
        (link for link in links if link.verdict in _FOLLOWED_VERDICTS),
        key=lambda link: _FOLLOWED_VERDICTS.index(link.verdict),
    )
    yield f"links: {len(followed):,} followed" + f", {len(links) - len(followed):,} skipped" * (
        len(followed) < len(links)
    )
    for link in followed if show_all else followed[:_MAX_LINKS]:
        carry = f"  carries {_format_value(link.carry, show_all=show_all)}" if link.carry else ""
        yield f"  {link.verdict:9}  {link.request}{carry}"
    if len(followed) > _MAX_LINKS and not show_all:
        yield f"  … and {len(followed) - _MAX_LINKS:,} more; --all shows them"
    skipped: dict[str, list[PreviewLink]] = {}
    for link in links:
        if link.verdict not in _FOLLOWED_VERDICTS:
            skipped.setdefault(link.verdict, []).append(link)
    for verdict, group in skipped.items():
        yield f"  {len(group):,} skipped for {verdict}: {group[0].reason or _SKIP_REASONS.get(verdict, '')}"
        yield from (
            f"    {' '.join(link.request.split())}" for link in (group if show_all else group[:_MAX_SKIPPED_LINKS])
        )


def _format_value(value: Any, *, show_all: bool) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if show_all or len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"
