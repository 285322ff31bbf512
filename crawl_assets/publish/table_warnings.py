"""Health warnings about a table, which do not hold a publication."""

from collections.abc import Iterator

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.core.formatters import format_count
from crawl_assets.extract.records import HOOK_DROP_REASON
from crawl_assets.publish.columnar import find_indices, get_filled_mask, take_or_null, to_mask
from crawl_assets.publish.health_issue import CheckName, HealthIssue

NO_RECORD_WARNING = "the rule finds no record on any page; try it with `crawl try`"


def find_table_warnings(table_name: str, page_records: pa.Table, unique_records: pa.Table) -> Iterator[HealthIssue]:
    """`page_records` has every record on the live pages, and `unique_records` has one per key."""

    def build_issue(check: CheckName, requests: list[str], description: str) -> HealthIssue:
        return HealthIssue(
            check, f"{table_name}: {format_count(len(requests), 'record')} {description}", urls=requests[:1]
        )

    if not len(page_records):
        yield HealthIssue("row_count", f"{table_name}: {NO_RECORD_WARNING}")
    failed: dict[str, list[str]] = {}
    examples: dict[str, object] = {}
    for request, failures in _iter_non_null(page_records, "failures"):
        for name, value in orjson.loads(failures).items():
            failed.setdefault(name, []).append(request)
            examples.setdefault(name, value)
    for name, requests in failed.items():
        description = f"could not convert {name}, such as {examples[name]!r:.80}; run `crawl try` for details"
        yield build_issue("conversions", requests, description)
    dropped: dict[str, list[str]] = {}
    for request, reason in _iter_non_null(page_records, "dropped"):
        dropped.setdefault(reason, []).append(request)
    for reason, requests in dropped.items():
        if not reason.startswith(HOOK_DROP_REASON):
            yield build_issue("row_count", requests, f"dropped, since {reason}")
    if len(page_records) - page_records["key"].null_count > len(unique_records):
        selected_records = take_or_null(
            unique_records["record"], find_indices(page_records["key"], unique_records["key"])
        )
        if (
            conflicting_requests := page_records["request"]
            .filter(to_mask(pc.not_equal(page_records["record"], selected_records)))
            .to_pylist()
        ):
            yield build_issue("row_count", conflicting_requests, "omitted: duplicate key with different values")


def find_empty_fields(table_name: str, fields: pa.Table) -> Iterator[HealthIssue]:
    for name in fields.column_names if len(fields) else ():
        if not get_filled_mask(fields[name]).any():
            yield HealthIssue("fill_rate", f"{table_name}.{name} is empty in every record")


def get_page_errors(index_rows: pa.Table) -> dict[str, str]:
    """Return, by request, the error of each live page that the rules or hooks could not read."""
    return dict(_iter_non_null(index_rows, "problem"))


def find_unreadable_pages(errors: dict[str, str]) -> Iterator[HealthIssue]:
    if errors:
        message = f"{format_count(len(errors), 'page')} kept earlier records: {next(iter(errors.values()))}"
        yield HealthIssue("error_rate", message, urls=list(errors))


def _iter_non_null(rows: pa.Table, column: str) -> Iterator[tuple[str, str]]:
    non_null_rows = rows.select(["request", column]).drop_null()
    return zip(*non_null_rows.to_pydict().values(), strict=True)
