"""Set CRAWL_TEST_POSTGRES to the URL of a scratch database to include Postgres. Its tables are emptied."""

import os
import time
from pathlib import Path

import dagster as dg
import pytest
import sqlalchemy as sa
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.partition_status_cache import AssetPartitionStatus

from crawl_assets.defs.crawl_runs import CRAWL_RUN_TAGS
from crawl_assets.defs.run_retention import delete_earlier_runless_events, prune_runs

DAY = 86400
PARTITIONS = dg.StaticPartitionsDefinition(["a", "b"])
KEY = dg.AssetKey("pages")


@dg.asset(partitions_def=PARTITIONS, check_specs=[dg.AssetCheckSpec("is_valid", asset=KEY)])
def pages(context):
    if (version := context.run.tags["version"]) == "error":
        raise dg.Failure("the host is down")
    preview = dg.MetadataValue.table([dg.TableRecord({"title": "A"})])
    return dg.MaterializeResult(
        metadata={"preview": preview, "dagster/row_count": 1},
        data_version=dg.DataVersion(version),
        check_results=[dg.AssetCheckResult(passed=True)],
    )


@pytest.fixture(params=["sharded", "consolidated", *["postgres"] * ("CRAWL_TEST_POSTGRES" in os.environ)])
def instance(request, tmp_path):
    overrides = {"telemetry": {"enabled": False}}
    if request.param == "consolidated":
        overrides["event_log_storage"] = {
            "module": "dagster._core.storage.event_log",
            "class": "ConsolidatedSqliteEventLogStorage",
            "config": {"base_dir": str(tmp_path)},
        }
    elif request.param == "postgres":
        overrides["storage"] = {"postgres": {"postgres_url": os.environ["CRAWL_TEST_POSTGRES"]}}
    with dg.instance_for_test(overrides) as instance:
        instance.wipe()
        yield instance


def materialize_partition(instance, partition, version, tags=CRAWL_RUN_TAGS):
    tags = {"version": version, **tags}
    return dg.materialize([pages], instance=instance, partition_key=partition, tags=tags, raise_on_error=False).run_id


def prune_all(instance):
    while prune_runs(instance, time.time() + 31 * DAY):
        pass


def count_rows(instance, table):
    with instance.event_log_storage.index_connection() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(sa.table(table)))


def read_statuses(instance):
    instance.wipe_asset_cached_status([KEY])
    return instance.get_status_by_partition(KEY, ["a", "b"], PARTITIONS)


def test_only_old_finished_crawl_runs_are_pruned(instance):
    def add_run(status, tags):
        return instance.add_run(dg.DagsterRun(job_name="crawl", status=status, tags=tags)).run_id

    add_run(dg.DagsterRunStatus.SUCCESS, CRAWL_RUN_TAGS)
    kept_ids = {add_run(dg.DagsterRunStatus.STARTED, CRAWL_RUN_TAGS), add_run(dg.DagsterRunStatus.SUCCESS, {})}

    assert prune_runs(instance, time.time() + 29 * DAY) == 0
    assert prune_runs(instance, time.time() + 31 * DAY) == 1
    assert set(instance.get_run_ids()) == kept_ids


def test_latest_materialization_of_each_partition_is_kept_without_preview(instance):
    run_ids = [materialize_partition(instance, *arguments) for arguments in (("a", "1"), ("b", "2"), ("a", "3"))]
    expected_ids = [record.storage_id for record in instance.fetch_materializations(KEY, limit=2).records]

    prune_all(instance)

    assert instance.get_run_ids() == []
    assert set(read_statuses(instance).values()) == {AssetPartitionStatus.MATERIALIZED}
    records = instance.fetch_materializations(KEY, limit=9).records
    assert [record.storage_id for record in records] == expected_ids
    assert [list(record.asset_materialization.metadata) for record in records] == [["dagster/row_count"]] * 2
    storage = instance.event_log_storage
    tags = storage.get_latest_tags_by_partition(
        KEY, dg.DagsterEventType.ASSET_MATERIALIZATION, ["dagster/data_version"]
    )
    assert tags == {"a": {"dagster/data_version": "3"}, "b": {"dagster/data_version": "2"}}
    if isinstance(storage, SqliteEventLogStorage):
        assert not any(Path(storage.path_for_shard(run_id)).exists() for run_id in run_ids)

    tables = ("event_logs", "asset_event_tags", "asset_check_executions")
    row_counts = [count_rows(instance, table) for table in tables]
    assert row_counts[0] == 2
    instance.report_runless_asset_event(dg.AssetMaterialization(KEY, partition="a"))
    materialize_partition(instance, "a", "4")
    prune_all(instance)
    assert [count_rows(instance, table) for table in tables] == row_counts


def test_failed_partition_keeps_its_run_until_it_is_materialized_again(instance):
    materialize_partition(instance, "a", "1")
    failed_ids = [materialize_partition(instance, "a", "error") for _ in range(2)]

    prune_all(instance)

    assert read_statuses(instance) == {"a": AssetPartitionStatus.FAILED, "b": None}
    assert instance.get_run_ids() == failed_ids[1:]
    assert len(instance.all_logs(failed_ids[1], dg.DagsterEventType.STEP_FAILURE)) == 1

    materialize_partition(instance, "a", "2")
    prune_all(instance)

    assert read_statuses(instance)["a"] == AssetPartitionStatus.MATERIALIZED
    assert (instance.get_run_ids(), count_rows(instance, "event_logs")) == ([], 1)


def test_materializations_of_other_runs_are_not_deleted(instance):
    other_run_id = materialize_partition(instance, "a", "1", tags={})
    materialize_partition(instance, "a", "2")

    prune_all(instance)

    oldest_record = instance.fetch_materializations(KEY, limit=9).records[-1]
    assert oldest_record.run_id == other_run_id
    assert "preview" in oldest_record.asset_materialization.metadata


def test_earlier_runless_events_of_one_asset_are_deleted(instance):
    for key in (dg.AssetKey("other"), KEY, KEY):
        instance.report_runless_asset_event(dg.AssetMaterialization(key))
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(key, "is_valid", True))
    [latest] = instance.fetch_materializations(KEY, limit=1).records

    delete_earlier_runless_events(instance, KEY, latest.storage_id)

    assert instance.fetch_materializations(KEY, limit=9).records == [latest]
    assert (count_rows(instance, "event_logs"), count_rows(instance, "asset_check_executions")) == (4, 2)
