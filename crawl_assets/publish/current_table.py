"""The layout of a record table in current/."""

from typing import Any

import pyarrow as pa

from crawl_assets.publish.columnar import get_filled_mask
from crawl_assets.publish.reconciliation import get_request_urls
from crawl_assets.storage.schemas import TIMESTAMP_TYPE


def build_current_table(
    columns: dict[str, str], fields: pa.Table, records: pa.Table, *, with_last_linked: bool
) -> tuple[pa.Table, dict[str, Any]]:
    """Return `fields` with the built-in columns of `records` appended, and the table's entry for the manifest."""
    time_columns = ["first_seen", "last_changed", "last_checked", *["last_linked"] * with_last_linked]
    built_in_columns = [
        get_request_urls(records["request"]),
        *(records[name].cast(TIMESTAMP_TYPE) for name in time_columns),
    ]
    table = pa.table([*fields.columns, *built_in_columns], [*columns, "url", *time_columns])
    filled_counts = {column: int(get_filled_mask(fields[column]).sum()) for column in columns}
    return table, {"columns": columns, "rows": len(table), "filled": filled_counts}
