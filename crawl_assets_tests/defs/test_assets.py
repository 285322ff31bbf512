from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

from crawl_assets.definitions import defs
from crawl_assets.defs.console_logger import CONSOLE_RUN_CONFIG, describe_failure
from crawl_assets.defs.partitions import build_partition_key
from crawl_assets.defs.project_resource import shared_run_context
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets_tests.web_server import build_page

DAY = 86400
TITLES = "records: {titles: {fields: {title: title}}}"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def materialize(workspace, worker_pool, instance):
    def run(site="site", day=None):
        instance.add_dynamic_partitions("site", [site])
        key = build_partition_key(day or workspace.project.get_current_day(), site)
        with RunContext(workspace.project, worker_pool) as run_context:
            shared_run_context.set(run_context)
            job = defs.resolve_job_def("crawl")
            return job.execute_in_process(CONSOLE_RUN_CONFIG, instance, partition_key=key, raise_on_error=False)

    return run


def list_materializations(result):
    return {event.asset_key.path[-1]: event.materialization for event in result.get_asset_materialization_events()}


def list_failed_checks(result):
    return [check.check_name for check in result.get_asset_check_evaluations() if not check.passed]


def test_unreadable_seeds_fail_the_partitions_and_still_publish_the_urls(workspace, serve_site, materialize):
    workspace.write_site(serve_site({"/": 403}).url, TITLES)

    result = materialize()

    assert describe_failure(result.all_events).startswith("site failed: no seed could be read")
    assert ASSET_SCHEMAS.keys() & list_materializations(result) == {"seeds"}
    assert list_failed_checks(result) == ["seeds_readable"]
    assert workspace.read_urls()["/"]["status"] == 403
    assert "HTTP 403" in workspace.get_store().read_manifest().summary["last_run"]["error"]


def test_failed_list_page_fails_the_changes_partition_and_still_publishes(workspace, serve_site, materialize):
    site = serve_site({"/list/1": "<li>a</li>", "/list/2": 403})
    rules = "records: {items: {each: li, key: name, fields: {name: {xpath: .}}}}"
    workspace.write_site(site.url + "/list/{1..2}", rules)

    result = materialize()

    assert describe_failure(result.all_events).startswith("site is incomplete: items: 1 list page failed: HTTP 403")
    assert ("changes" in list_materializations(result), list_failed_checks(result)) == (False, ["error_rate"])
    assert [row["name"] for row in workspace.read_table("items")] == ["a"]
    assert "last_run" in workspace.get_store().read_manifest().summary


def test_hold_fails_the_changes_partition_without_a_retry(workspace, serve_site, instance, materialize):
    site = serve_site({"/": "".join(f"<li>{number}</li>" for number in range(200))})
    workspace.write_site(site.url, "records: {items: {each: li, key: name, fields: {name: {xpath: .}}}}")
    assert materialize().success
    site.pages["/"] = "<li>0</li>"

    result = materialize()

    assert describe_failure(result.all_events).startswith("site is held: ")
    assert "changes" not in list_materializations(result) and list_failed_checks(result) == ["row_count"]
    assert instance.get_run_by_id(result.run_id).tags["dagster/will_retry"] == "false"
    assert len(workspace.read_table("items")) == 200


def test_each_asset_materializes_alone_in_a_new_process(workspace, serve_site):
    site = serve_site({"/": build_page("/a", text="Home"), "/a": build_page(text="Other")})
    workspace.write_site(site.url, TITLES)

    for asset in ASSET_SCHEMAS:
        workspace.run_command("run", "--only", asset)
        assert workspace.read_partition(asset)

    assert sorted(row["title"] for row in workspace.read_table("titles")) == ["Home", "Other"]
    assert site.paths == ["/", "/a"]


def test_inputs_are_loaded_through_the_io_manager(workspace, serve_site, materialize):
    workspace.write_site(serve_site({"/": build_page()}).url, TITLES)
    events = [event for event in materialize().all_events if event.is_loaded_input]

    assert sorted((event.step_key, event.event_specific_data.input_name) for event in events) == [
        ("changes", "fetched_pages"),
        ("changes", "outlinks"),
        ("changes", "parsed_docs"),
        ("changes", "processed_output"),
        ("parsed_pages", "fetched_pages"),
        ("processed_output", "extractions"),
    ]


def test_asset_graph_has_the_true_edges():
    graph = defs.resolve_asset_graph()
    parents = {
        key.path[0]: sorted(p.path[0] for p in graph.get(key).parent_keys) for key in graph.materializable_asset_keys
    }

    assert parents == {
        "seeds": [],
        "fetched_pages": ["seeds"],
        "parsed_docs": ["fetched_pages"],
        "outlinks": ["fetched_pages"],
        "extractions": ["fetched_pages"],
        "processed_output": ["extractions"],
        "changes": ["fetched_pages", "outlinks", "parsed_docs", "processed_output"],
        "crawl_db": ["fetched_pages"],
    }


@pytest.mark.parametrize("name", ["dagster.yaml", "workspace.yaml"])
def test_the_checkout_and_the_package_ship_the_same_settings(name):
    assert (ROOT / name).read_text() == (ROOT / "crawl_assets/defs" / name).read_text()


def test_every_asset_is_stored_with_counts_schema_and_preview(workspace, serve_site, materialize):
    workspace.write_site(serve_site({"/": build_page("/a", text="![x](y)"), "/a": build_page()}).url, TITLES)

    result = materialize()

    assert result.success and all(check.passed for check in result.get_asset_check_evaluations())
    for asset, schema in ASSET_SCHEMAS.items():
        event = list_materializations(result)[asset]
        assert event.metadata["dagster/partition_row_count"].value == len(workspace.read_partition(asset)) > 0
        declared = defs.resolve_assets_def(asset).get_asset_spec(dg.AssetKey(asset)).metadata["dagster/column_schema"]
        assert [column.name for column in declared.columns] == schema.names
        assert isinstance(event.metadata["preview"], dg.TableMetadataValue) and event.metadata["preview"].records
    assert result.asset_materializations_for_node("changes")[0].metadata["titles rows"].value == 2


def test_a_past_day_without_a_crawl_is_empty_and_sends_nothing(workspace, serve_site, materialize):
    site = serve_site({"/": build_page()})
    workspace.write_site(site.url, TITLES)
    day = workspace.project.get_current_day()
    workspace.clock_offset = DAY

    result = materialize(day=day)

    assert result.success and site.log == [] and workspace.get_store().list_files("") == {}
    assert list_materializations(result)["extractions"].metadata["dagster/partition_row_count"].value == 0


def test_a_partition_key_cannot_lead_out_of_the_crawlbase(materialize):
    result = materialize("../elsewhere")

    assert "not a valid site name" in result.get_step_failure_events()[0].step_failure_data.error.to_string()


def test_changed_rules_mark_that_sites_history_stale_and_no_others(workspace, serve_site, instance, materialize):
    url = serve_site({"/": build_page()}).url
    workspace.clock_offset = -DAY
    yesterday = workspace.project.get_current_day()
    for name in ("edited", "other"):
        workspace.write_site(url, TITLES, name)
        materialize(name)
    workspace.clock_offset = 0
    workspace.write_site(url, "records: {titles: {fields: {title: title, text: p}}}", "edited")

    def stale():
        resolver = CachingStaleStatusResolver(instance, defs.resolve_asset_graph(), LoadingContextForTest(instance))
        statuses = {
            n: resolver.get_status(dg.AssetKey("fetched_pages"), build_partition_key(yesterday, n))
            for n in ("edited", "other")
        }
        return [name for name, status in statuses.items() if status == StaleStatus.STALE]

    assert stale() == []
    materialize("edited")
    assert stale() == ["edited"]
    materialize("edited", yesterday)
    assert stale() == []


@pytest.mark.parametrize(("settings", "retried"), [("concurency: 1", "false"), ("", "true")], ids=["file", "busy"])
def test_a_wrong_site_file_is_not_retried(workspace, worker_pool, instance, settings, retried):
    workspace.write_site("http://127.0.0.1:1/", settings)
    instance.add_dynamic_partitions("site", ["site"])
    key, tags = build_partition_key(workspace.project.get_current_day(), "site"), {"dagster/max_retries": "2"}
    with Lease(workspace.get_store(), "a test"), RunContext(workspace.project, worker_pool) as run_context:
        shared_run_context.set(run_context)
        job = defs.resolve_job_def("crawl")
        result = job.execute_in_process(
            CONSOLE_RUN_CONFIG, instance, partition_key=key, raise_on_error=False, tags=tags
        )

    assert instance.get_run_by_id(result.run_id).tags["dagster/will_retry"] == retried


def test_a_failed_run_writes_its_error_once(workspace, instance, monkeypatch, capsys):
    workspace.write_file("site.yaml", "urls: [oops")
    monkeypatch.chdir(workspace.path)
    shared_run_context.set(None)
    instance.add_dynamic_partitions("site", ["site"])
    key = build_partition_key(workspace.project.get_current_day(), "site")

    defs.resolve_job_def("crawl").execute_in_process(
        CONSOLE_RUN_CONFIG, instance, partition_key=key, raise_on_error=False
    )

    [line] = capsys.readouterr().err.splitlines()
    assert "seeds/site.yaml:1" in line
