import queue

import dagster as dg
from dagster._core.storage.event_log import SqlEventLogStorage

from crawl_assets.defs.dagster_home import open_instance, prepare_dagster_home


def test_pooled_storage_opens_a_stock_instance_and_streams_new_events(tmp_path, monkeypatch):
    @dg.asset
    def numbers(): ...

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with open_instance(prepare_dagster_home()) as stock_instance:
        run_id = dg.materialize([numbers], instance=stock_instance).run_id
    (tmp_path / "dagster.yaml").unlink()

    with open_instance(prepare_dagster_home()) as instance:
        assert type(instance.event_log_storage).__name__ == "PooledEventLogStorage"
        assert instance.get_latest_materialization_event(numbers.key).run_id == run_id
        events = queue.SimpleQueue()
        cursor = instance.get_records_for_run(run_id).cursor
        instance.watch_event_logs(run_id, cursor, lambda event, _: events.put(event))
        instance.report_engine_event("news", instance.get_run_by_id(run_id))
        assert events.get(timeout=30).message == "news"


def test_cached_materializations_equal_those_of_the_stock_queries(tmp_path, monkeypatch):
    def query_storage(storage_class, storage, partition):
        tags = ["dagster/data_version"]
        return (
            storage_class.fetch_materializations(storage, dg.AssetRecordsFilter(source.key, [partition]), 1),
            storage_class.get_latest_tags_by_partition(
                storage, source.key, dg.DagsterEventType.ASSET_MATERIALIZATION, tags, [partition]
            ),
            storage_class._get_latest_materialization_records(storage, storage._fetch_asset_rows()),
        )

    partitions = dg.StaticPartitionsDefinition(["a", "b"])

    @dg.asset(partitions_def=partitions)
    def source():
        return dg.MaterializeResult(metadata={"text": 'é"'})

    @dg.asset(partitions_def=partitions, deps=[source])
    def comparison(context):
        storage = context.instance.event_log_storage
        for _ in range(2):
            for partition in ("a", "b"):
                expected = query_storage(SqlEventLogStorage, storage, partition)
                assert query_storage(type(storage), storage, partition) == expected
            context.instance.wipe_assets([source.key])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with open_instance(prepare_dagster_home()) as instance:
        dg.materialize([source], instance=instance, partition_key="a")
        assert dg.materialize([source, comparison], instance=instance, partition_key="b").success
