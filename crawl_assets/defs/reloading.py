"""Decides when `crawl ui` reloads its code location, whose tables and first day are fixed at load time."""

from collections.abc import Callable
from contextlib import suppress

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError
from crawl_assets.defs.manifest_cache import LISTING_MAX_AGE_SECONDS, is_remote
from crawl_assets.defs.partitions import get_window_start
from crawl_assets.query.table_union import list_table_names

MAX_RELOAD_DELAY_SECONDS = 60
_WINDOW_CHECK_INTERVAL_SECONDS = 60
_ACTIVE_RUNS = dg.RunsFilter(
    statuses=[dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
)


class DefinitionsReloader:
    """Create it before the code location loads. `reload_definitions` returns whether it succeeded."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, reload_definitions: Callable[[], bool]) -> None:
        self._project, self._instance, self._reload_definitions = project, instance, reload_definitions
        self._known_tables = self._list_materialized_tables().union(list_table_names(project))
        self._window_start, self._window_checked_at = get_window_start(project), project.clock()
        self._outdated_since: float | None = None

    def reload_if_outdated(self) -> None:
        now = self._project.clock()
        has_changed = self._detect_new_tables() | self._detect_window_move(now)
        if self._outdated_since is None:
            if not has_changed:
                return
            self._outdated_since = now
        # A reload takes CPU from active runs, which may also add more tables.
        is_overdue = now >= self._outdated_since + MAX_RELOAD_DELAY_SECONDS
        if (is_overdue or not self._instance.get_runs_count(_ACTIVE_RUNS)) and self._reload_definitions():
            self._outdated_since = None

    def _detect_new_tables(self) -> bool:
        new_tables = self._list_materialized_tables() - self._known_tables
        self._known_tables |= new_tables
        return bool(new_tables)

    def _detect_window_move(self, now: float) -> bool:
        previous_start = self._window_start
        interval = LISTING_MAX_AGE_SECONDS if is_remote(self._project) else _WINDOW_CHECK_INTERVAL_SECONDS
        if now >= self._window_checked_at + interval:
            self._window_checked_at = now
            with suppress(CrawlError, OSError):  # The sensors report an unreachable crawlbase.
                self._window_start = get_window_start(self._project)
        return self._window_start != previous_start

    def _list_materialized_tables(self) -> set[str]:
        return {key.path[-1] for key in self._instance.get_asset_keys() if list(key.path[-2:-1]) == ["tables"]}
