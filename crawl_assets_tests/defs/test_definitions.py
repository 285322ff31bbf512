import dataclasses
import logging
import shutil
import threading
import time
from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest

import crawl_assets
from crawl_assets.core.errors import CrawlbaseError, CrawlError
from crawl_assets.defs.builder import build_unbounded_crawl_job
from crawl_assets.defs.heartbeat import HEARTBEAT_TAG
from crawl_assets.defs.partitions import build_partition_key, get_window_start
from crawl_assets.defs.reloading import MAX_RELOAD_DELAY_SECONDS, DefinitionsReloader
from crawl_assets.defs.resources import _wait_for_lease
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext
from crawl_assets.query.table_statistics import update_table_statistics
from crawl_assets.query.table_union import list_table_names, stream_table_union
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets_tests.forked_command import PRELOADED_MODULES

PRODUCTS = "records: {products: {key: name, fields: {name: h1, price: {css: b, type: number}}}}"
PRODUCTS_KEY = dg.AssetKey(["web", "tables", "products"])


def build_product_page(name, price):
    return f"<html><title>Shop</title><h1>{name}</h1><b>{price}</b></html>"


@dg.asset(ins={"products": dg.AssetIn(PRODUCTS_KEY)}, automation_condition=dg.AutomationCondition.eager())
def cheap_products(products: pd.DataFrame) -> list:
    return products[products["price"] < 10][["site", "name"]].to_numpy().tolist()


@dg.logger
def host_logger(context):
    return logging.Logger("host")


def build_host_definitions(directory):
    """A project with its own IO manager, executor and logger."""
    host_definitions = dg.Definitions(
        assets=[cheap_products],
        jobs=[dg.define_asset_job("host_job", dg.AssetSelection.groups("crawl"))],
        resources={"io_manager": dg.InMemoryIOManager()},
        executor=dg.multiprocess_executor.configured(
            {"max_concurrent": 2, "start_method": {"forkserver": {"preload_modules": PRELOADED_MODULES}}}
        ),
        loggers={"host": host_logger},
    )
    return dg.Definitions.merge(host_definitions, crawl_assets.build_definitions(directory, key_prefix="web"))


def load_host_job(directory):
    return build_host_definitions(directory).resolve_job_def("host_job")


@pytest.fixture
def instance():
    """Without a shared run context, so the definitions have to find the project by its directory."""
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        yield instance


@pytest.fixture
def add_shop(workspace, serve_site):
    def add_site(name, price, rules=PRODUCTS):
        pages = {"/": build_product_page(f"{name} kettle", price)}
        workspace.write_site(serve_site({"/": lambda request: pages["/"]}).url, rules, name)
        return pages

    return add_site


@pytest.fixture
def crawl_site(workspace, instance):
    def execute_crawl(site):
        instance.add_dynamic_partitions("site", [site])
        return (
            build_host_definitions(workspace.path)
            .resolve_job_def("crawl")
            .execute_in_process(
                {"resources": {"crawler": {"config": {"refetch": True}}}},
                instance,
                partition_key=build_partition_key(workspace.project.get_current_day(), site),
            )
        )

    return execute_crawl


def get_metadata(result, *path):
    """Return the metadata of each materialization of the asset."""
    events = [event.materialization for event in result.get_asset_materialization_events()]
    return [event.metadata for event in events if list(event.asset_key.path) == ["web", *path]]


def get_rows(preview):
    return [record.data for record in preview.records]


def test_merged_definitions_crawl_under_a_key_prefix_and_load_a_table(workspace, instance, add_shop, crawl_site):
    for site, price in [("a", 5), ("b", 50)]:
        add_shop(site, price)
        crawl_site(site)
    definitions = build_host_definitions(workspace.path)
    dg.Definitions.validate_loadable(definitions)

    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance, asset_selection=[cheap_products.key]
    )

    assert result.output_for_node("cheap_products") == [["a", "a kettle"]]
    job = definitions.resolve_job_def("crawl")
    assert job.executor_def.name == "in_process"
    op_names = {"seeds", "fetched_pages", "parsed_pages", "processed_output", "crawl_db", "changes"}
    assert {node.name for node in job.nodes} == op_names
    assert {path.name for path in (workspace.path / "crawlbase/a").iterdir()} >= ASSET_SCHEMAS.keys() - {"outlinks"}
    assert not list(workspace.path.rglob("web*"))
    assert definitions.load_asset_value(PRODUCTS_KEY, python_type=pa.Table)["price"].to_pylist() == [5, 50]
    assert isinstance(definitions.load_asset_value(PRODUCTS_KEY), pa.RecordBatchReader)


def test_sensor_and_schedule_request_runs_that_the_host_project_accepts(workspace, instance, add_shop):
    add_shop("a", 5)
    instance.add_dynamic_partitions("site", ["a"])
    definitions = build_host_definitions(workspace.path)
    repository = definitions.get_repository_def()
    resources = {"crawl_project": definitions.resources["crawl_project"]}
    sensor_context = dg.build_sensor_context(instance, repository_def=repository, resources=resources)
    schedule_context = dg.build_schedule_context(instance, resources=resources)

    [sensor_request] = definitions.resolve_sensor_def("recrawl")(sensor_context).run_requests
    [schedule_request] = definitions.resolve_schedule_def("daily_crawl")(schedule_context)

    for request in (sensor_request, schedule_request):
        assert request.partition_key.endswith("|a")
        assert dg.validate_run_config(repository.get_job("crawl"), request.run_config)


def test_the_failure_sensor_notifies_a_site_of_the_project_directory(workspace, instance, serve_site):
    receiver = serve_site({"/": "ok"})
    workspace.write_site("http://127.0.0.1:1/", f"notify: {receiver.url}\nconcurency: 1\n{PRODUCTS}", "a")
    instance.add_dynamic_partitions("site", ["a"])
    definitions, key = (
        build_host_definitions(workspace.path),
        build_partition_key(workspace.project.get_current_day(), "a"),
    )
    result = definitions.resolve_job_def("crawl").execute_in_process(
        instance=instance, partition_key=key, raise_on_error=False
    )
    resources = {"crawl_project": definitions.resources["crawl_project"]}
    context = dg.build_run_status_sensor_context(
        "notify_failure", result.get_run_failure_event(), instance, result.dagster_run, resources=resources
    )

    definitions.resolve_sensor_def("notify_failure")(context.for_run_failure())

    assert len(receiver.log) == 1


def test_a_missing_project_directory_is_an_error(tmp_path):
    with pytest.raises(CrawlError, match=r"project_directory .*scraper.* is not a directory"):
        crawl_assets.build_definitions(tmp_path / "scraper")


def test_component_resolves_its_directory_against_the_project_root(workspace, add_shop):
    add_shop("a", 5)
    component = crawl_assets.CrawlComponent(project_directory=workspace.path.name, key_prefix="web/shops")
    context = dataclasses.replace(dg.ComponentTree.for_test().load_context, project_root=workspace.path.parent)

    definitions = component.build_defs(context)

    assert dg.AssetKey(["web", "shops", "tables", "products"]) in definitions.resolve_all_asset_keys()
    assert "CrawlComponent" in dir(crawl_assets)


@pytest.mark.filterwarnings("ignore:Parameter `include_sources`")  # From `evaluate_automation_conditions` itself.
def test_a_table_is_materialized_only_when_it_changes(workspace, instance, add_shop, crawl_site):
    rules = PRODUCTS[:-1] + ", titles: {fields: {title: title}}}"
    pages = add_shop("a", 5, rules)
    add_shop("b", 50)
    crawl_site("b")

    def evaluate_conditions(cursor):
        return dg.evaluate_automation_conditions(build_host_definitions(workspace.path), instance, cursor=cursor)

    evaluation = evaluate_conditions(None)
    [metadata] = get_metadata(crawl_site("a"), "tables", "products")
    assert metadata["dagster/row_count"].value == 2
    columns = [(column.name, column.type) for column in metadata["dagster/column_schema"].value.columns]
    assert columns[:3] == [("site", "string"), ("name", "string"), ("price", "double")]
    assert get_rows(metadata["preview"])[0].items() >= {"site": "a", "name": "a kettle", "price": 5}.items()
    evaluation = evaluate_conditions(evaluation.cursor)
    assert evaluation.get_num_requested(cheap_products.key) == 1

    assert get_metadata(crawl_site("a"), "tables", "products") == []
    evaluation = evaluate_conditions(evaluation.cursor)
    assert evaluation.total_requested == 0

    pages["/"] = build_product_page("a kettle", 6)
    result = crawl_site("a")
    assert [len(get_metadata(result, "tables", table)) for table in ("products", "titles")] == [1, 0]
    assert evaluate_conditions(evaluation.cursor).get_num_requested(cheap_products.key) == 1


def test_record_assets_preview_fields_and_separate_their_row_counts(add_shop, crawl_site):
    add_shop("a", 5)

    first_result, second_result = crawl_site("a"), crawl_site("a")

    for asset in ("processed_output", "changes"):
        [metadata] = get_metadata(first_result, asset)
        assert get_rows(metadata["preview"])[0].items() >= {"table": "products", "name": "a kettle", "price": 5}.items()
        assert metadata["dagster/partition_row_count"].value == 1
        assert get_metadata(second_result, asset)[0]["dagster/row_count"].value == 1
    [event] = first_result.get_asset_observation_events()
    assert event.asset_key.path[-1] == "processed_output"
    assert event.asset_observation_data.asset_observation.metadata["dagster/row_count"].value == 1
    assert "dagster/row_count" not in get_metadata(first_result, "fetched_pages")[0]


def test_table_union_unites_columns_by_name(any_workspace, serve_site):
    url = serve_site({"/": build_product_page("kettle", 5)}).url
    any_workspace.write_site(url, PRODUCTS, "a")
    any_workspace.write_site(url, "records: {products: {fields: {site: title, name: h1}}}", "b")
    any_workspace.write_site(url, "", "c")
    for site in "abc":
        any_workspace.run_site(site)
    crawlbase = any_workspace.project.crawlbase

    statistics = update_table_statistics(crawlbase, "products", "c", None)
    table = stream_table_union(crawlbase, "products").read_all()

    assert table.select(["site", "name", "price", "record_site"]).to_pylist() == [
        {"site": "a", "name": "kettle", "price": 5, "record_site": None},
        {"site": "b", "name": "kettle", "price": None, "record_site": "Shop"},
    ]
    assert (statistics.row_count, list(statistics.column_types)) == (2, table.column_names)
    with pytest.raises(CrawlbaseError, match="has published a table 'stores'"):
        stream_table_union(crawlbase, "stores")


def test_a_type_conflict_names_both_sites(workspace, add_shop):
    add_shop("a", 5)
    add_shop("b", 5, "records: {products: {fields: {price: b}}}")
    for site in "ab":
        workspace.run_site(site)

    with pytest.raises(CrawlbaseError, match="'price' of table products is number in site a and text in site b"):
        stream_table_union(workspace.project.crawlbase, "products")


def test_cached_statistics_read_no_manifest_and_omit_deleted_sites(workspace, add_shop, monkeypatch):
    for site in "abc":
        add_shop(site, 5)
        workspace.run_site(site)
    crawlbase, entry = workspace.project.crawlbase, {"rows": 10, "columns": {"name": "string"}}
    (workspace.path / "crawlbase/statistics.products.json").write_text("{damaged")
    assert update_table_statistics(crawlbase, "products", "a", entry).row_count == 12
    shutil.rmtree(workspace.path / "crawlbase/b")
    monkeypatch.delattr(SiteStore, "read_manifest")

    assert update_table_statistics(crawlbase, "products", "a", entry | {"rows": 20}).row_count == 21


def test_table_names_come_from_site_files_and_manifests_despite_invalid_files(workspace, add_shop):
    add_shop("hooks", 5, "")
    workspace.write_file("hooks.py", "def extract(page):\n    yield 'stores', {'name': 'old town'}\n")
    workspace.run_site("hooks")
    add_shop("new", 5, "records: {sale-items: {fields: {name: h1}}}")
    for index, text in enumerate(["urls: [oops", "records: 3", "records: {Bad Name: {}, urls: {}, 7.5: {}}", "- 1"]):
        workspace.write_file(f"invalid{index}.yaml", text)
    (workspace.path / "crawlbase/damaged").mkdir()
    (workspace.path / "crawlbase/damaged/head.json").write_text("{")

    assert list_table_names(workspace.project) == ["sale-items", "stores"]
    keys = crawl_assets.build_definitions(workspace.path).resolve_all_asset_keys()
    assert {key.path[1] for key in keys if key.path[0] == "tables"} == {"sale-items", "stores"}


def assert_run_is_finalized(workspace):
    manifest = workspace.get_store("a").read_manifest()
    assert manifest.summary["last_run"]["pages"] == 1 and manifest.summary["succeeded_at"]
    assert manifest.summary["version"] == workspace.project.get_site_version("a")
    assert manifest.unparsed_days == [] and manifest.lease is None
    assert [row["price"] for row in workspace.read_table("products", "a")] == [5]


@pytest.fixture
def execute_host_job(workspace, instance):
    instance.add_dynamic_partitions("site", ["a"])
    tags = {"dagster/partition": build_partition_key(workspace.project.get_current_day(), "a")}

    def execute_job(**options):
        job = dg.build_reconstructable_job(__name__, "load_host_job", (str(workspace.path),))
        return dg.execute_job(job, instance, tags=tags, **options)

    return execute_job


def test_a_multiprocess_run_and_its_retry_from_failure_publish_and_finalize(
    workspace, instance, add_shop, execute_host_job
):
    add_shop("a", 5)
    obstacle = workspace.path / "crawlbase/a/processed_output"
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    with execute_host_job() as result:
        assert [event.step_key for event in result.get_step_failure_events()] == ["processed_output"]
    assert "last_run" not in workspace.get_store("a").read_manifest().summary
    obstacle.unlink()

    with execute_host_job(reexecution_options=dg.ReexecutionOptions.from_failure(result.run_id, instance)) as retry:
        assert retry.success
        assert [event.step_key for event in retry.get_step_success_events()] == ["processed_output", "changes"]
        assert len(get_metadata(retry, "tables", "products")) == 1

    assert_run_is_finalized(workspace)
    assert HEARTBEAT_TAG not in instance.get_run_by_id(retry.run_id).tags


def test_a_multiprocess_run_is_finalized_by_its_last_step(workspace, add_shop, execute_host_job):
    add_shop("a", 5)

    with execute_host_job() as result:
        assert result.success

    assert_run_is_finalized(workspace)


def test_a_step_waits_only_for_a_lease_of_its_own_run(workspace, worker_pool, add_shop):
    add_shop("a", 5)
    today, lease = workspace.project.get_current_day(), Lease(workspace.get_store("a"), "run 1")
    with RunContext(workspace.project, worker_pool) as run_context:
        with pytest.raises(CrawlError, match="in use by run 1"):
            _wait_for_lease(SiteContext(run_context, "a", [today], RunOptions(purpose="run 2")))
        site_context = SiteContext(run_context, "a", [today], RunOptions(purpose="run 1"))
        threading.Timer(0.3, lease.release).start()

        assert _wait_for_lease(site_context) and not site_context.report.is_busy
        site_context.close()


def set_current_day(workspace, day):
    workspace.clock_offset = datetime(day.year, day.month, day.day, 12, tzinfo=UTC).timestamp() - time.time()


@pytest.mark.parametrize(
    ("site_count", "today", "expected_start"),
    [
        (0, date(2027, 1, 7), date(2024, 1, 3)),
        (50, date(2027, 1, 7), date(2024, 1, 3)),
        (500, date(2027, 1, 7), date(2026, 7, 1)),
        (500, date(2027, 1, 16), date(2026, 7, 1)),
        (500, date(2027, 1, 17), date(2026, 8, 1)),
        (5000, date(2027, 1, 7), date(2026, 12, 1)),
    ],
)
def test_the_day_dimension_is_bounded_by_the_site_count(workspace, site_count, today, expected_start):
    workspace.project.crawlbase.update_first_day(date(2024, 1, 10))
    for index in range(site_count):
        workspace.write_file(f"s{index}.txt", "")
    set_current_day(workspace, today)

    assert get_window_start(workspace.project) == expected_start


def test_the_unbounded_job_reaches_a_day_before_the_window(workspace, instance, add_shop, monkeypatch):
    first_day = workspace.project.get_current_day() - timedelta(days=1000)
    workspace.project.crawlbase.update_first_day(first_day)
    add_shop("a", 5)
    for index in range(500):
        workspace.write_file(f"s{index}.txt", "")
    instance.add_dynamic_partitions("site", ["a"])
    monkeypatch.chdir(workspace.path)

    result = build_unbounded_crawl_job().execute_in_process(
        {"loggers": {"console": {}}}, instance, partition_key=build_partition_key(first_day, "a")
    )

    assert result.success and get_window_start(workspace.project) > first_day


def test_definitions_are_reloaded_for_a_new_table_or_a_moved_window(workspace, instance, add_shop):
    add_shop("a", 5)
    workspace.project.crawlbase.update_first_day(workspace.project.get_current_day() - timedelta(days=1000))
    reload_results = []

    def count_reloads(table=None, elapsed_seconds=0, is_successful=True):
        reload_results[:] = [is_successful]
        workspace.clock_offset += elapsed_seconds
        if table:
            instance.report_runless_asset_event(dg.AssetMaterialization(["tables", table]))
        reloader.reload_if_outdated()
        return 1 - len(reload_results)

    reloader = DefinitionsReloader(workspace.project, instance, reload_results.pop)
    assert count_reloads("products") == 0
    assert [count_reloads("stores", is_successful=False), count_reloads(), count_reloads("stores")] == [1, 1, 0]

    for index in range(500):
        workspace.write_file(f"s{index}.txt", "")
    assert [count_reloads(elapsed_seconds=60), count_reloads(elapsed_seconds=60)] == [1, 0]

    instance.add_run(dg.DagsterRun(job_name="crawl", status=dg.DagsterRunStatus.STARTED))
    assert [count_reloads("offers"), count_reloads(elapsed_seconds=MAX_RELOAD_DELAY_SECONDS)] == [0, 1]
