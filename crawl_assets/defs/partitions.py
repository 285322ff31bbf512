"""Every asset is partitioned by day and site."""

from collections.abc import Iterable
from datetime import date, timedelta

import dagster as dg

from crawl_assets.config.project import Project

SITE_TAG, DAY_TAG = "dagster/partition/site", "dagster/partition/day"
# Some days before the first crawl, so that a range or a run that starts a little early is empty rather than invalid.
_LEAD_TIME = timedelta(days=7)
# Dagster's advised limit for one asset.
_MAX_PARTITION_COUNT = 100_000
_MIN_WINDOW = timedelta(days=30)

site_partitions = dg.DynamicPartitionsDefinition(name="site")


def get_history_start(project: Project) -> date:
    """Dagster counts partitions from their start, so that belongs to the crawlbase and not to the code."""
    today = project.get_current_day()  # It is before the first day if the clock was set back.
    return min(project.crawlbase.read_first_day() or today, today) - _LEAD_TIME


def get_window_start(project: Project) -> date:
    """Return the first day that keeps days x sites within `_MAX_PARTITION_COUNT`, or else covers `_MIN_WINDOW`."""
    today = project.get_current_day()
    site_count = len({*project.list_site_names(), *project.crawlbase.list_site_names()})
    last_excluded_day = today - timedelta(days=_MAX_PARTITION_COUNT // max(site_count, 1))
    # A month start, since each move makes Dagster rebuild its cache of partition statuses.
    next_month_start = (last_excluded_day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return max(get_history_start(project), min(next_month_start, (today - _MIN_WINDOW).replace(day=1)))


def build_partitions(start: date) -> dg.MultiPartitionsDefinition:
    days = dg.DailyPartitionsDefinition(start_date=str(start), end_offset=1)
    return dg.MultiPartitionsDefinition({"day": days, "site": site_partitions})


def build_partition_key(day: date, site: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"day": str(day), "site": site})


def parse_partition_key(key: str) -> tuple[date, str]:
    # Dagster passes some keys as plain strings.
    day, _, site = key.partition("|")
    return date.fromisoformat(day), site


def parse_partition_keys(keys: Iterable[str]) -> tuple[str, list[date]]:
    """Return the site and the days of a run."""
    partitions = sorted(map(parse_partition_key, keys))
    if len(names := {site for _, site in partitions}) != 1:
        raise dg.Failure(f"a run takes one site, not {len(names)}; launch a backfill instead", allow_retries=False)
    return names.pop(), [day for day, _ in partitions]
