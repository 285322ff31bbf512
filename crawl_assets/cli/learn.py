"""`crawl learn`: shows the learned rules, sample rows and fill rates."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from textwrap import indent
from typing import Any

from crawl_assets.cli.terminal import format_table, print_message, print_output
from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.core.formatters import format_count, truncate_text
from crawl_assets.learning.induction.field_types import is_amount
from crawl_assets.learning.yaml_editing import format_inline
from crawl_assets.tools.demo.site_file import serve_demo_if_selected
from crawl_assets.tools.learn.site_update import SiteUpdate, abbreviate_follow_rule, learn_site_table

_MAX_ROWS, _MAX_ROW_LENGTH = 5, 110


def learn_rules(
    site: str, table: str, url: str, values: list[str], *, each: str | None, body: str | None, dry_run: bool
) -> None:
    project = Project.from_environment()
    with ExitStack() as exit_stack:
        serve_demo_if_selected(project, [slugify(site)], exit_stack)
        update = learn_site_table(project, site, table, url, values, each=each, body=body, notify=print_message)
    if not dry_run:
        update.document.save()
    print_output("\n".join(format_update(update, table)))
    path = format_path(update.document.path)
    print_message(
        f"\nDry run: {path} is unchanged." if dry_run else f"\nWrote {path}. Next: `crawl run {slugify(site)}`."
    )


def format_update(update: SiteUpdate, table_name: str) -> Iterator[str]:
    yield from _format_rules(update, table_name)
    rows_by_page = update.table.rows_by_page
    rows = [row for page_rows in rows_by_page for row in page_rows]
    names = list(update.table.rule["fields"])
    yield f"\n{format_count(len(rows), 'record')} from {format_count(len(rows_by_page), 'page')}:"
    width = max(12, 2 * _MAX_ROW_LENGTH // (len(names) + 1))
    yield indent(
        format_table(names, [[_format_cell(row[name], width) for name in names] for row in rows[:_MAX_ROWS]]), "  "
    )
    yield ""
    fill_rows: list[list[object]] = []
    for name, rule in update.table.rule["fields"].items():
        values = [row[name] for row in rows if row[name] is not None]
        fill = f"{len(values) / max(len(rows), 1):.0%}"
        fill_rows.append([name, rule.get("type", "text"), fill, _describe_values(name, rule, values)])
    yield indent(format_table(["field", "type", "filled", ""], fill_rows), "  ")
    if len(rows) < 2:
        yield "\nNo other page of this type was found, so the rules are tested only on the example."
    if update.suggested_follow_rules:
        yield "\nThe site does not follow these links. To crawl the whole list, add to `follow`:"
        yield from (f"  - {format_inline(abbreviate_follow_rule(rule))}" for rule in update.suggested_follow_rules)


def _format_rules(update: SiteUpdate, table_name: str) -> Iterator[str]:
    if update.added_follow_rules:
        yield "follow:"
        yield from (f"  - {format_inline(abbreviate_follow_rule(rule))}" for rule in update.added_follow_rules)
    rule = update.document.parse_values()["records"][table_name]
    yield f"records:\n  {table_name}:"
    yield from (f"    {key}: {format_inline(value)}" for key, value in rule.items() if key != "fields")
    yield "    fields:"
    yield from (f"      {format_inline(name)}: {format_inline(field)}" for name, field in rule["fields"].items())


def _format_cell(value: Any, width: int) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return truncate_text(text, width)


def _describe_values(name: str, rule: dict[str, Any], values: list[Any]) -> str:
    if len(values) > 2 and all(value == values[0] for value in values):
        return "the same value in every record"
    if "type" not in rule and values and isinstance(values[0], str) and is_amount(values[0]):
        return f"for a number, give {name} without its currency"
    return ""
