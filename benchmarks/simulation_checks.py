"""The checks of `benchmarks.simulation`. A table's state is derived from the site model, never from the crawler's."""

from collections import Counter
from typing import NamedTuple

from benchmarks.simulation_sites import REVISIT_DAYS

_TIME_COLUMNS = ("first_seen", "last_changed", "last_checked", "last_linked", "fetched_at")


class TableState(NamedTuple):
    errors: list[str]
    """Differences from the site that no revisit interval explains. With any, the table is incomplete."""
    stale_row_count: int


def get_allowed_lag(model, table):
    """Return the days by which a value, and a removal, may lag behind the site in a complete table."""
    if table == "offers":
        return 0, 1  # Every run reads the lists. The next run confirms that a missing key has not moved.
    # A sitemap's `lastmod` announces each change, but not a removal.
    return (0 if model.shape == "sitemap" else REVISIT_DAYS - 1), REVISIT_DAYS - 1


def classify_table(model, table, catalog_history, rows):
    """Compare `rows` with the current rules applied to the catalog of today, and of the days of the allowed lag."""
    value_lag_days, removal_lag_days = get_allowed_lag(model, table)
    versions = [
        model.build_expected_rows(table, products)
        for products in reversed(catalog_history[-1 - max(value_lag_days, removal_lag_days) :])
    ]
    expected_rows, key_counts = versions[0], Counter(row["sku"] for row in rows)
    errors = [f"{table}: {key} is missing" for key in expected_rows if key not in key_counts]
    errors += [f"{table}: {key} has {count} rows" for key, count in key_counts.items() if count > 1]
    stale_row_count = 0
    for row in rows:
        key, fields = row["sku"], {name: row[name] for name in row if name not in ("url", *_TIME_COLUMNS)}
        if fields == expected_rows.get(key):
            continue
        was_just_removed = key not in expected_rows and any(key in old for old in versions[: removal_lag_days + 1])
        if was_just_removed or any(fields == version.get(key) for version in versions[: value_lag_days + 1]):
            stale_row_count += 1
        else:
            errors.append(f"{table}: {key} is {fields}, expected {expected_rows.get(key)}")
    return TableState(errors, stale_row_count)


def find_differences(table, rows, fresh_rows):
    """Compare all columns but the timestamps, and return a line for each row that only one side has."""

    def count_rows(table_rows):
        return Counter(
            repr({name: row[name] for name in sorted(row) if name not in _TIME_COLUMNS}) for row in table_rows
        )

    counts, fresh_counts = count_rows(rows), count_rows(fresh_rows)
    return [f"{table}: only the incremental crawl has {row}" for row in counts - fresh_counts] + [
        f"{table}: only the fresh crawl has {row}" for row in fresh_counts - counts
    ]
