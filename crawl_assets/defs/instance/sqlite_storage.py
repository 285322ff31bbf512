"""SQLite storages that keep their connections.

The stock ones open the database, inspect its tables and compile each statement anew for every event, which costs a
second of CPU per run. They also create a database per run. These use the same files, with all events in index.db.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import dagster as dg
import sqlalchemy
from dagster._core.event_api import EventLogCursor
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS
from dagster._core.storage.event_log import AssetKeyTable, SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.event_log.sqlite.consolidated_sqlite_event_log import ConsolidatedSqliteEventLogStorage
from dagster._core.storage.runs import SqliteRunStorage
from dagster._serdes import ConfigurableClassData, deserialize_value
from sqlalchemy.dialects import sqlite

_BUSY_TIMEOUT_SECONDS = 60
_PARTITION_CACHE_SECONDS = 1
_MATERIALIZATION_CACHE_SECONDS = 5
_INSERT_EVENT = SqlEventLogStorageTable.insert()


class _Materialization(NamedTuple):
    record: dg.EventLogRecord
    serialized_record: str
    stored_at: float


@cache
def _build_asset_upsert(*columns: str) -> sqlite.Insert:
    statement = sqlite.insert(AssetKeyTable)
    return statement.on_conflict_do_update(["asset_key"], set_={name: statement.excluded[name] for name in columns})


@cache
def _get_engine(url: str) -> sqlalchemy.Engine:
    options = {"timeout": _BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
    engine = sqlalchemy.create_engine(url, pool_size=2, max_overflow=-1, connect_args=options)

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous=NORMAL")  # In WAL mode this risks the last events, not the database.

    # SQLite connections must not cross a fork. The engine keeps its compiled statements.
    os.register_at_fork(before=engine.dispose)
    return engine


def _cache_per_database[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """For a schema lookup, whose result changes only in a migration. Only positive results are cached."""
    results: dict[tuple[Any, ...], R] = {}

    def get_cached_result(*arguments: P.args, **options: P.kwargs) -> R:
        storage, *parameters = arguments
        key = vars(storage)["_conn_string"], *(parameter for parameter in parameters if isinstance(parameter, str))
        if not results.get(key):
            results[key] = method(*arguments, **options)
        return results[key]

    return get_cached_result


class PooledRunStorage(SqliteRunStorage):
    """Takes no config: like the stock storage by default, it is in the instance's directory."""

    @classmethod
    def config_type(cls) -> Mapping[str, Any]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> Self:
        return cls("", inst_data)

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        super().register_instance(instance)
        path = Path(instance.root_directory, "history/runs.db").absolute()
        self._conn_string = f"sqlite:///{path}"
        if not path.exists():
            SqliteRunStorage.from_local(str(path.parent))

    def connect(self) -> AbstractContextManager[sqlalchemy.Connection]:  # type: ignore[override]
        return _get_engine(self._conn_string).begin()

    has_built_index = _cache_per_database(SqliteRunStorage.has_built_index)
    has_run_stats_index_cols = _cache_per_database(SqliteRunStorage.has_run_stats_index_cols)
    has_backfill_id_column = _cache_per_database(SqliteRunStorage.has_backfill_id_column)


class PooledEventLogStorage(ConsolidatedSqliteEventLogStorage):
    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        super().__init__("", inst_data)
        self._partition_seen_at: dict[tuple[str, str], float] = {}
        # The latest of each asset in the active run. Later steps and checks read them back some 25 times.
        self._materializations: dict[dg.AssetKey, _Materialization] = {}

    @classmethod
    def config_type(cls) -> Mapping[str, Any]:
        return {}

    def _init_db(self) -> None:
        """Deferred to `register_instance`, which knows the directory."""

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        super().register_instance(instance)
        path = Path(instance.root_directory, "history/runs/index.db").absolute()
        self._conn_string = f"sqlite:///{path}"
        if not path.exists():
            SqliteEventLogStorage(str(path.parent)).dispose()

    @contextmanager
    def _connect(self) -> Iterator[sqlalchemy.Connection]:
        with _get_engine(self._conn_string).begin() as connection:
            yield connection

    has_table = _cache_per_database(ConsolidatedSqliteEventLogStorage.has_table)  # type: ignore[arg-type]
    _has_asset_key_col_on_connection = _cache_per_database(
        ConsolidatedSqliteEventLogStorage._has_asset_key_col_on_connection
    )

    def store_event(self, event: dg.EventLogEntry) -> None:
        """Uses prepared statements, since building one costs more than executing it."""
        row = self._event_to_row(event)
        with self._connect() as connection:
            event_id = connection.execute(_INSERT_EVENT, row).lastrowid
            if event.dagster_event_type in ASSET_EVENTS and row["asset_key"]:
                self._store_asset_event_tags(connection, [event], [event_id])
                if values := self._build_asset_values(event, event_id, row["event"]):
                    connection.execute(_build_asset_upsert(*values), {"asset_key": row["asset_key"], **values})
        if event.dagster_event_type in ASSET_CHECK_EVENTS:
            self.store_asset_check_event(event, event_id)
        elif event.dagster_event and event.dagster_event.is_job_event:
            self._materializations.clear()

    def _build_asset_values(self, event: dg.EventLogEntry, event_id: int, serialized_event: str) -> dict[str, Any]:
        """Like `_get_asset_entry_values`, which would serialize a materialization and its preview a second time."""
        if not event.asset_materialization:
            return self._get_asset_entry_values(event, event_id, has_asset_key_index_cols=True)
        serialized_record = (
            f'{{"__class__": "EventLogRecord", "event_log_entry": {serialized_event}, "storage_id": {event_id}}}'
        )
        key, record = event.asset_materialization.asset_key, dg.EventLogRecord(event_id, event)
        if event.run_id:
            self._materializations[key] = _Materialization(record, serialized_record, time.monotonic())
        else:
            self._materializations.pop(key, None)
        return {
            "last_materialization": serialized_record,
            "last_run_id": event.run_id,
            "last_materialization_timestamp": datetime.fromtimestamp(event.timestamp, UTC),
        }

    def _get_latest_materialization_records(
        self, raw_asset_rows: Sequence[Mapping[str, Any]]
    ) -> Mapping[dg.AssetKey, dg.EventLogRecord | None]:
        """The stock method also queries the event log, which only wiped or unmaterialized assets need."""
        own_records = {own.serialized_record: own.record for own in list(self._materializations.values())}
        records: dict[dg.AssetKey, dg.EventLogRecord | None] = {}
        other_rows = []
        for row in raw_asset_rows:
            text = None if row["asset_details"] else row["last_materialization"]
            record = text and (own_records.get(text) or deserialize_value(text))
            if isinstance(record, dg.EventLogRecord) and record.asset_key:
                records[record.asset_key] = record
            else:
                other_rows.append(row)
        return {**records, **(super()._get_latest_materialization_records(other_rows) if other_rows else {})}

    def _get_own_record(self, asset_key: dg.AssetKey, partitions: Sequence[str] | None) -> dg.EventLogRecord | None:
        """Return the materialization of the only one of `partitions`, if the active run has just stored it."""
        own = self._materializations.get(asset_key)
        if not own or time.monotonic() > own.stored_at + _MATERIALIZATION_CACHE_SECONDS:
            return None
        return own.record if list(partitions or ()) == [own.record.partition_key] else None

    def fetch_materializations(
        self,
        records_filter: dg.AssetKey | dg.AssetRecordsFilter,
        limit: int,
        cursor: str | None = None,
        ascending: bool = False,
    ) -> dg.EventRecordsResult:
        if isinstance(records_filter, dg.AssetRecordsFilter) and (limit, cursor, ascending) == (1, None, False):
            key, partitions = records_filter.asset_key, records_filter.asset_partitions
            if records_filter == dg.AssetRecordsFilter(key, partitions) and (
                record := self._get_own_record(key, partitions)
            ):
                next_cursor = EventLogCursor.from_storage_id(record.storage_id).to_string()
                return dg.EventRecordsResult([record], next_cursor, has_more=True)
        return super().fetch_materializations(records_filter, limit, cursor, ascending)

    def get_latest_tags_by_partition(
        self,
        asset_key: dg.AssetKey,
        event_type: dg.DagsterEventType,
        tag_keys: Sequence[str],
        asset_partitions: Sequence[str] | None = None,
        before_cursor: int | None = None,
        after_cursor: int | None = None,
    ) -> Mapping[str, Mapping[str, str]]:
        if (event_type, before_cursor, after_cursor) == (dg.DagsterEventType.ASSET_MATERIALIZATION, None, None) and (
            record := self._get_own_record(asset_key, asset_partitions)
        ):
            tags = self._tags_for_asset_event(record.event_log_entry)
            if tag_keys and tags.keys() >= set(tag_keys):
                return {str(record.partition_key): {key: tags[key] for key in tag_keys}}
        return super().get_latest_tags_by_partition(
            asset_key, event_type, tag_keys, asset_partitions, before_cursor, after_cursor
        )

    def wipe_asset(self, asset_key: dg.AssetKey) -> None:
        self._materializations.pop(asset_key, None)
        super().wipe_asset(asset_key)

    def has_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> bool:
        """Dagster asks this some 70 times per run, so a positive result is reused for a moment."""
        if (
            self._partition_seen_at.get((partitions_def_name, partition_key), 0)
            > time.time() - _PARTITION_CACHE_SECONDS
        ):
            return True
        if exists := super().has_dynamic_partition(partitions_def_name, partition_key):
            self._partition_seen_at[partitions_def_name, partition_key] = time.time()
        return exists

    # The stock watcher waits for a change of the database file, but open connections write to its WAL.
    @cached_property
    def _event_watcher(self) -> SqlPollingEventWatcher:
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._event_watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._event_watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        if event_watcher := vars(self).pop("_event_watcher", None):
            event_watcher.close()
