import json

import dagster as dg

from crawl_assets.definitions import defs
from crawl_assets.defs.automation import recrawl
from crawl_assets.defs.maintenance import update_site_status
from crawl_assets.defs.site_status import CHECK_NAME, build_site_status_definitions
from crawl_assets_tests.web_server import build_page

KEY = dg.AssetKey(["web", "site_status"])
RULES = "records: {items: {fields: {name: {css: h1, required: true}}}}"


def tick_sensor(workspace, instance):
    """Return the table's rows by site, the check's result and the materialization's id."""
    update_site_status(instance, workspace.project, ["web"])
    [record] = instance.fetch_materializations(KEY, limit=9).records
    [execution] = instance.event_log_storage.get_asset_check_execution_history(dg.AssetCheckKey(KEY, CHECK_NAME), 9)
    assert execution.evaluation.target_materialization_data.storage_id == record.storage_id
    rows = {row.data["site"]: row.data for row in record.asset_materialization.metadata["sites"].records}
    return rows, execution.evaluation, record.storage_id


def test_hold_stays_visible_while_other_sites_run(workspace, serve_site, instance):
    server = serve_site({"/ok": "<h1>A</h1>", "/shop": "<h1>B</h1>"})
    for name in ("ok", "shop"):
        workspace.write_site(f"{server.url}/{name}", RULES, name)
        workspace.run_site(name)
    assert tick_sensor(workspace, instance)[1].passed

    server.pages["/shop"] = "<h2>B</h2>"
    assert workspace.run_site("shop", refetch=True).is_held
    workspace.run_site("ok", refetch=True)
    rows, evaluation, _ = tick_sensor(workspace, instance)

    assert [(name, row["health"]) for name, row in rows.items()] == [("shop", "held"), ("ok", "ok")]
    assert rows["shop"]["notes"].startswith("HELD: ") and "http" not in rows["shop"]["notes"]
    assert (evaluation.passed, evaluation.description) == (False, "shop is held.")
    definitions = build_site_status_definitions(lambda: workspace.project, ["web"])
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process(instance=instance)
    assert [evaluation.description for evaluation in result.get_asset_check_evaluations()] == ["shop is held."]


def test_table_agrees_with_crawl_status(workspace, serve_site, instance):
    url = serve_site({"/": build_page()}).url
    for name in ("daily", "damaged"):
        workspace.write_site(url, "recrawl: 30d", name)
        workspace.run_site(name)
    (workspace.path / "crawlbase/damaged/head.json").write_text("{")
    workspace.write_site(url, name="new")
    workspace.write_site(url, "max_depth: deep", "wrong")

    rows, _, _ = tick_sensor(workspace, instance)

    statuses = json.loads(workspace.run_command("status", "--json", code=1).stdout)
    expected_health = {"damaged": "failing", "wrong": "failing", "daily": "ok", "new": "new"}
    assert [(name, row["health"]) for name, row in rows.items()] == list(expected_health.items())
    assert {status["site"]: status["health"] for status in statuses} == expected_health
    assert "wrong.yaml:2" in rows["wrong"]["notes"]
    assert rows["daily"]["next run"].endswith(" 03:00 UTC")
    assert [rows[name]["reason"] for name in ("daily", "new")] == ["it is scheduled", "it is new"]


def test_table_is_reported_only_when_it_changes(workspace, instance):
    workspace.write_site("http://127.0.0.1:1/")
    rows, _, storage_id = tick_sensor(workspace, instance)
    assert rows["site"]["next run"] == "now"
    workspace.clock_offset = 600
    assert tick_sensor(workspace, instance)[2] == storage_id

    recrawl(dg.build_sensor_context(instance, resources={"crawl_project": defs.resources["crawl_project"]}))

    assert tick_sensor(workspace, instance)[0]["site"]["reason"] == "it backs off"


def test_sensor_does_not_execute_hooks(workspace, instance):
    marker = workspace.path / "executed"
    workspace.write_site("http://127.0.0.1:1/")
    workspace.write_file("site.py", f"open({str(marker)!r}, 'w').close()")

    assert tick_sensor(workspace, instance)[0]["site"]["health"] == "new"
    assert not marker.exists()
