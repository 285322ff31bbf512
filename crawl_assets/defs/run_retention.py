"""Deletes old runs, and keeps the status of their partitions.

Dagster derives a partition's status and data version from the event log, and `delete_run` deletes all events of a run.
It has no API that deletes some events, so this module uses SQL on the storage's own connections.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    SqlEventLogStorageTable,
)

from crawl_assets.defs.crawl_runs import CRAWL_RUN_TAGS

RUN_RETENTION = timedelta(days=30)
_PRUNED_PER_TICK = 50
_IDS_PER_STATEMENT = 500
_FINISHED_STATUSES = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
# `RunsFilter` cannot exclude a tag, so a retained run gets another value for the tag that selects runs for pruning.
_RETAINED_RUN_TAGS = dict.fromkeys(CRAWL_RUN_TAGS, "retained")
_RUNLESS_RUN_ID = ""

_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value
_PLANNED = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED.value
_STATUS_TYPES = [_MATERIALIZATION, _PLANNED, dg.DagsterEventType.ASSET_OBSERVATION.value]
_FAILURE_TYPES = [dg.DagsterEventType.STEP_FAILURE.value, dg.DagsterEventType.RUN_FAILURE.value]
_PREVIEW_TYPES = (dg.TableMetadataValue, dg.MarkdownMetadataValue)

_events, _checks = SqlEventLogStorageTable.c, AssetCheckExecutionsTable.c


def prune_runs(instance: dg.DagsterInstance, now: float) -> int:
    """Prune a batch of the crawl runs that are older than `RUN_RETENTION`, and return their number."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        return 0
    # Only runs of these assets: the instance may be shared.
    run_filter = dg.RunsFilter(
        tags=CRAWL_RUN_TAGS,
        statuses=_FINISHED_STATUSES,
        created_before=datetime.fromtimestamp(now, UTC) - RUN_RETENTION,
    )
    runs = instance.get_runs(run_filter, limit=_PRUNED_PER_TICK, ascending=True)
    for run in runs:
        _prune_run(instance, storage, run)
    return len(runs)


def delete_earlier_runless_events(instance: dg.DagsterInstance, asset_key: dg.AssetKey, storage_id: int) -> None:
    """Delete the runless events and check results of `asset_key` that precede the event `storage_id`."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        return
    key = asset_key.to_string()
    is_earlier_check = sa.and_(
        _checks.asset_key == key, _checks.run_id == _RUNLESS_RUN_ID, _checks.evaluation_event_storage_id < storage_id
    )
    query = sa.union(
        sa.select(_events.id).where(
            _events.asset_key == key, _events.run_id == _RUNLESS_RUN_ID, _events.id < storage_id
        ),
        sa.select(_checks.evaluation_event_storage_id).where(is_earlier_check),
    )
    with storage.index_transaction() as connection:
        _delete_events(connection, connection.scalars(query).all())
        connection.execute(AssetCheckExecutionsTable.delete().where(is_earlier_check))
    if isinstance(storage, SqliteEventLogStorage):
        # The shard has a copy of each runless event, which no query reads.
        with storage.run_connection(_RUNLESS_RUN_ID) as connection:
            is_check_result = _events.dagster_event_type == dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
            connection.execute(SqlEventLogStorageTable.delete().where((_events.asset_key == key) | is_check_result))


def _prune_run(instance: dg.DagsterInstance, storage: SqlEventLogStorage, run: dg.DagsterRun) -> None:
    """The run's row is changed last, so that the next tick repeats an interrupted call."""
    with storage.index_connection() as connection:
        status_events = list(_list_status_events(connection, run.run_id))
    current_events = [event for event, is_current in status_events if is_current and event.run_id == run.run_id]
    # Dagster shows a partition as failed only while the failed run that planned it exists.
    is_retained = run.is_failure and any(event.dagster_event_type == _PLANNED for event in current_events)
    kept_ids = {event.id for event in current_events if is_retained or event.dagster_event_type != _PLANNED}

    superseded_events = [event for event, is_current in status_events if not is_current and event.run_id != run.run_id]
    earlier_run_ids = list({event.run_id for event in superseded_events})
    earlier_runs = instance.get_runs(dg.RunsFilter(run_ids=earlier_run_ids)) if earlier_run_ids else []
    existing_run_ids = {earlier_run.run_id for earlier_run in earlier_runs}
    orphan_ids = [event.id for event in superseded_events if event.run_id not in existing_run_ids]
    for earlier_run in earlier_runs:
        if _RETAINED_RUN_TAGS.items() <= earlier_run.tags.items():
            instance.add_run_tags(earlier_run.run_id, CRAWL_RUN_TAGS)

    is_deletable = _events.run_id == run.run_id
    if is_retained:
        is_deletable &= sa.func.coalesce(_events.dagster_event_type, "").not_in(_FAILURE_TYPES)
    with storage.index_transaction() as connection:
        run_event_ids = set(connection.scalars(sa.select(_events.id).where(is_deletable)))
        _delete_events(connection, [*(run_event_ids - kept_ids), *orphan_ids])
        _remove_previews(connection, run.run_id)
        _delete_superseded_check_results(connection, run.run_id)
    if isinstance(storage, SqliteEventLogStorage):
        if is_retained:
            with storage.run_connection(run.run_id) as connection:
                connection.execute(SqlEventLogStorageTable.delete().where(is_deletable))
        else:
            for suffix in ("", "-wal", "-shm"):
                Path(storage.path_for_shard(run.run_id) + suffix).unlink(missing_ok=True)
    if is_retained:
        instance.add_run_tags(run.run_id, _RETAINED_RUN_TAGS)
    else:
        instance.run_storage.delete_run(run.run_id)


def _list_status_events(connection: sa.Connection, run_id: str) -> Iterator[tuple[Any, bool]]:
    """Yield the events of the run's partitions up to the run's last one, and whether each determines the status."""
    is_status_event = _events.dagster_event_type.in_(_STATUS_TYPES)
    partitions_query = (
        sa.select(_events.asset_key, _events.partition, sa.func.max(_events.id))
        .where(_events.run_id == run_id, is_status_event)
        .group_by(_events.asset_key, _events.partition)
    )
    for asset_key, partition, last_id in connection.execute(partitions_query).all():
        is_in_partition = sa.and_(_events.asset_key == asset_key, _events.partition == partition, is_status_event)
        latest_query = sa.select(_events.dagster_event_type, sa.func.max(_events.id)).where(is_in_partition)
        latest_ids = {row[0]: row[1] for row in connection.execute(latest_query.group_by(_events.dagster_event_type))}
        if latest_ids.get(_PLANNED, 0) < latest_ids.get(_MATERIALIZATION, 0):
            latest_ids.pop(_PLANNED, None)
        query = sa.select(_events.id, _events.run_id, _events.dagster_event_type)
        for event in connection.execute(query.where(is_in_partition, _events.id <= last_id)).all():
            yield event, event.id in latest_ids.values()


def _delete_events(connection: sa.Connection, event_ids: Collection[int]) -> None:
    for batch in batched(event_ids, _IDS_PER_STATEMENT, strict=False):
        connection.execute(AssetEventTagsTable.delete().where(AssetEventTagsTable.c.event_id.in_(batch)))
        connection.execute(SqlEventLogStorageTable.delete().where(_events.id.in_(batch)))


def _remove_previews(connection: sa.Connection, run_id: str) -> None:
    query = sa.select(_events.id, _events.event).where(
        _events.run_id == run_id, _events.dagster_event_type == _MATERIALIZATION
    )
    rows: Sequence[Any] = connection.execute(query).all()
    for event_id, serialized_entry in rows:
        entry = dg.deserialize_value(serialized_entry, dg.EventLogEntry)
        event = entry.get_dagster_event()
        event_data = event.step_materialization_data
        metadata = event_data.materialization.metadata
        kept_metadata = {name: value for name, value in metadata.items() if not isinstance(value, _PREVIEW_TYPES)}
        if len(kept_metadata) < len(metadata):
            event_data = event_data._replace(materialization=event_data.materialization.with_metadata(kept_metadata))
            entry = entry._replace(dagster_event=event._replace(event_specific_data=event_data))
            update = SqlEventLogStorageTable.update().where(_events.id == event_id)
            connection.execute(update.values(event=dg.serialize_value(entry)))


def _delete_superseded_check_results(connection: sa.Connection, run_id: str) -> None:
    """Delete the results that precede those of `run_id`, for the same check and partition."""
    query = sa.select(_checks.id, _checks.asset_key, _checks.check_name, _checks.partition)
    for result in connection.execute(query.where(_checks.run_id == run_id)).all():
        connection.execute(
            AssetCheckExecutionsTable.delete().where(
                _checks.asset_key == result.asset_key,
                _checks.check_name == result.check_name,
                _checks.partition == result.partition,
                _checks.id < result.id,
            )
        )
