"""Finds the changes that meet a site's `alerts`, and describes them in one message."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.alerts import (
    PAGE_CHANGE_COLUMNS,
    AlertRule,
    ConditionError,
    find_matching_ids,
    open_change_table,
)
from crawl_assets.core.formatters import format_count, sanitize_text, truncate_text
from crawl_assets.delivery.notifications import MAX_MESSAGE_LENGTH
from crawl_assets.extract.columns import build_typed_table
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.parquet import coalesce_batches

_MAX_LISTED_CHANGES, _MAX_LISTED_FIELDS, _MAX_VALUE_LENGTH = 20, 4, 80


@dataclass
class _AlertMatches:
    rule: AlertRule
    count: int = 0
    lines: list[str] = field(default_factory=list)
    error: str | None = None

    def format_section(self, max_length: int) -> str:
        heading = self.rule.name or f"{self.rule.table} where {' '.join(self.rule.when.split())}"
        if self.error:
            return f"{heading}: cannot be evaluated: {self.error}"
        lines = [f"{heading}: {format_count(self.count, 'change')}"]
        for line in self.lines:
            if sum(map(len, lines)) + len(lines) + len(line) < max_length:
                lines.append(line)
        omitted_count = self.count - len(lines) + 1
        return "\n".join(lines + [f"- and {omitted_count:,} more"] * bool(omitted_count))


def build_alert_message(rules: list[AlertRule], store: SiteStore, manifest: SiteManifest, after_id: int) -> str | None:
    """Describe the changes after `after_id` that the site caused, each under the first rule that it meets."""
    alerts = [_AlertMatches(rule) for rule in rules]
    tables = {name: table["columns"] for name, table in manifest.tables.items()} or {"pages": PAGE_CHANGE_COLUMNS}
    for changes in coalesce_batches(read_rows_after(store, "changes", after_id), 16 << 20):
        for table in tables.keys() & {rule.table for rule in rules}:
            rows = changes.filter((pc.field("table") == table) & (pc.field("cause") == "site"))
            if len(rows):
                _match_changes([alert for alert in alerts if alert.rule.table == table], rows, tables[table])
    if not (alerts := [alert for alert in alerts if alert.count or alert.error]):
        return None
    heading = f"has {format_count(sum(alert.count or 1 for alert in alerts), 'alert')}."
    section_length = (MAX_MESSAGE_LENGTH - 200) // len(alerts) - 30
    return "\n".join([heading, *(alert.format_section(section_length) for alert in alerts)])


def _match_changes(alerts: list[_AlertMatches], changes: pa.Table, columns: dict[str, str]) -> None:
    typed_changes = changes.select(["id", "change", "key", "url", "fields", "diff"])
    for side in ("before", "after") if columns else ():
        fields = [column.combine_chunks() for column in build_typed_table(columns, changes[side]).columns]
        is_absent = pc.is_null(changes[side]).combine_chunks()
        typed_changes = typed_changes.append_column(side, pa.StructArray.from_arrays(fields, columns, mask=is_absent))
    with open_change_table(columns) as connection:
        connection.register("typed_changes", typed_changes).execute("INSERT INTO changes BY NAME FROM typed_changes")
        for alert in alerts:
            try:
                matching_ids = find_matching_ids(connection, alert.rule.when)
            except ConditionError as error:  # Only a field of a hook can be wrong after the site was loaded.
                alert.error = str(error)
                continue
            is_match = pc.is_in(changes["id"], pa.array(matching_ids, pa.int64()))
            matches, changes = changes.filter(is_match), changes.filter(pc.invert(is_match))
            alert.count += len(matches)
            alert.lines += map(_format_change, matches.slice(0, _MAX_LISTED_CHANGES - len(alert.lines)).to_pylist())


def _format_change(change: dict[str, Any]) -> str:
    details = ", ".join(list(_iter_details(change))[:_MAX_LISTED_FIELDS])
    label = "" if change["key"] == change["url"] else f"{_format_value(change['key'])} "
    return f"- {label}{change['change']}{details and ': '}{details} {change['url']}"


def _iter_details(change: dict[str, Any]) -> Iterator[str]:
    before, after = (orjson.loads(change[side] or "{}") for side in ("before", "after"))
    changed_names = change["fields"] or ()
    for name in changed_names:
        if name in before or name in after:
            yield f"{name} {_format_value(before.get(name))} → {_format_value(after.get(name))}"
    if change["diff"]:
        yield _format_value(" ".join(line for line in change["diff"].splitlines() if line.startswith(("+", "-"))))
    for name, value in (after or before).items():
        if name not in changed_names and value is not None and str(value) != change["key"]:
            yield f"{name} {_format_value(value)}"


def _format_value(value: Any) -> str:
    """Return one line, so that page text cannot imitate other lines of the message."""
    text = sanitize_text(" ".join((value if isinstance(value, str) else orjson.dumps(value).decode()).split()))
    return truncate_text(text, _MAX_VALUE_LENGTH)
