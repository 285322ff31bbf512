import copy
import json
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import dagster as dg
import pytest

from crawl_assets.definitions import defs
from crawl_assets.defs.automation import daily_crawl, recrawl
from crawl_assets.defs.heartbeat import HEARTBEAT_TAG
from crawl_assets.defs.maintenance import fail_dead_runs, notify_failure, upkeep
from crawl_assets.defs.manifest_cache import MAX_AGE_SECONDS
from crawl_assets.defs.partitions import DAY_TAG, SITE_TAG, build_partition_key
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.process_identity import get_process_identity
from crawl_assets_tests.pipeline.sharded_web import ShardedWeb
from crawl_assets_tests.s3_server import TcpRelay, create_bucket, create_s3_client
from crawl_assets_tests.web_server import build_page

HOUR, DAY = 3600, 86400
RESOURCES = {"crawl_project": defs.resources["crawl_project"]}


@pytest.fixture
def evaluate_sensor(instance):
    """Evaluates the sensor with its cursor kept, and gives the sites that it asks for, or its skip reason."""
    cursor = None

    def evaluate():
        nonlocal cursor
        result = recrawl(dg.build_sensor_context(instance, cursor, resources=RESOURCES))
        cursor = result.cursor
        for request in result.dynamic_partitions_requests:
            if isinstance(request, dg.AddDynamicPartitionsRequest):
                instance.add_dynamic_partitions("site", request.partition_keys)
            else:
                for key in request.partition_keys:
                    instance.delete_dynamic_partition("site", key)
        sites = [request.partition_key.split("|")[1] for request in result.run_requests]
        return sites or result.skip_reason.skip_message

    return evaluate


def add_run(instance, status, tags):
    return instance.add_run(dg.DagsterRun(job_name="crawl", status=status, tags=tags))


def test_a_removed_site_stays_a_partition_only_if_it_has_data(workspace, serve_site, instance, evaluate_sensor):
    for name in ("crawled", "mistake"):
        workspace.write_site(serve_site({"/": build_page()}).url, name=name)
    evaluate_sensor()
    workspace.run_site("crawled")
    for name in ("crawled", "mistake"):
        (workspace.project.seeds_directory / f"{name}.yaml").unlink()

    evaluate_sensor()

    assert instance.get_dynamic_partitions("site") == ["crawled"]


def test_a_new_seed_file_is_registered_and_crawled_and_so_is_an_edited_one(
    workspace, serve_site, instance, evaluate_sensor
):
    site = serve_site({"/": build_page("/a"), "/a": build_page()})
    workspace.write_site(site.url, "schedule: none")
    assert evaluate_sensor() == ["site"]
    assert instance.get_dynamic_partitions("site") == ["site"]

    workspace.run_site()
    assert evaluate_sensor().startswith("Next is site at ") and evaluate_sensor().endswith("when pages are due.")

    workspace.write_site(site.url, "schedule: none\nrecords: {titles: {fields: {title: title}}}")
    assert evaluate_sensor() == ["site"]


def test_shards_run_while_links_wait_and_then_their_site_merges_them(workspace, serve_site, instance, evaluate_sensor):
    web = ShardedWeb(workspace, serve_site)
    web.set_page("c/", "a/1")
    web.set_page("a/1")
    web.write_sites("schedule: none", seeds=["c/"])
    (workspace.project.seeds_directory / "reference.yaml").unlink()
    shards = ["site.1-of-3", "site.2-of-3", "site.3-of-3"]
    for expected_names in (["site"], shards, shards[:1], ["site"]):
        assert evaluate_sensor() == expected_names
        for name in expected_names:
            workspace.run_site(name, is_continuation=True)
    assert evaluate_sensor().endswith("when pages are due.")
    assert sorted(instance.get_dynamic_partitions("site")) == ["site", *shards]

    workspace.write_site(web.get_url("c/"))
    assert evaluate_sensor() == ["site"]
    workspace.run_site()
    evaluate_sensor()
    assert instance.get_dynamic_partitions("site") == ["site"]


def test_sites_are_ordered_by_due_time_and_busy_ones_skipped(workspace, serve_site, instance, evaluate_sensor):
    url = serve_site({"/": build_page()}).url
    for name, every in (("a", "3h"), ("b", "1h"), ("c", "2h"), ("leased", "1h"), ("queued", "1h"), ("rare", "9d")):
        workspace.write_site(url, f"recrawl: {every}\nschedule: none", name)
        workspace.run_site(name)
    workspace.clock_offset = 4 * HOUR
    add_run(
        instance,
        dg.DagsterRunStatus.STARTED,
        {
            "dagster/partition": build_partition_key(workspace.project.get_current_day(), "queued"),
            "dagster/partition/site": "queued",
            "dagster/partition/day": str(workspace.project.get_current_day()),
        },
    )

    with Lease(workspace.get_store("leased"), "a test"):
        assert evaluate_sensor() == ["b", "c", "a"]


def test_unfinished_crawl_is_resumed(workspace, serve_site, evaluate_sensor):
    workspace.write_site(serve_site({"/": build_page("/a"), "/a": build_page()}).url, "delay: 0.2s\nmax_time: 0.3s")
    assert workspace.run_site().stats.stop_reason == "max_time"

    assert evaluate_sensor() == ["site"]


def test_pages_that_no_run_can_reach_do_not_start_run_after_run(workspace, serve_site, evaluate_sensor):
    site = serve_site({"/": "<a class=next href=/2>", "/2": ["<a class=next href=/3>", 403], "/3": "end"})
    workspace.write_site(site.url, "follow: {css: a.next}\nrecrawl: 1d\nschedule: none")
    workspace.run_site()
    workspace.clock_offset = 2 * DAY
    workspace.run_site()

    assert evaluate_sensor().startswith("Next is site")


def test_a_site_that_keeps_failing_backs_off_until_it_is_edited(workspace, evaluate_sensor):
    workspace.write_file("site.yaml", "urls: nonsense: here")
    launches = []
    for minute in range(120):
        workspace.clock_offset = 61 * minute
        launches += [minute] * (evaluate_sensor() == ["site"])
    assert launches == [0, 1, 3, 7, 15, 31, 63]
    assert "backs off after 7 failed runs" in evaluate_sensor()

    workspace.write_file("site.yaml", "urls: http://127.0.0.1:1/")
    assert evaluate_sensor() == ["site"]


def test_sensor_handles_custom_schedules_only(workspace, serve_site, instance, evaluate_sensor):
    url = serve_site({"/": build_page()}).url
    workspace.clock_offset = DAY - time.time() % DAY + 12 * HOUR  # Noon in UTC is 21:00 in Tokyo.
    for name, schedule in (("daily", ""), ("tokyo", "schedule: 0 22 * * *\ntimezone: Asia/Tokyo"), ("paused", "")):
        workspace.write_site(url, f"recrawl: 30d\n{schedule}", name)
        workspace.run_site(name)
    workspace.get_store("paused").update_manifest(lambda head: setattr(head, "is_paused", True))
    assert "tokyo" in evaluate_sensor() and "13:00:00 UTC" in evaluate_sensor()

    workspace.clock_offset += 1.1 * HOUR
    assert evaluate_sensor() == ["tokyo"]
    assert [request.run_key for request in daily_crawl(dg.build_schedule_context(instance, resources=RESOURCES))] == [
        "daily"
    ]


def test_run_queued_across_midnight_is_requested_again(workspace, serve_site, evaluate_sensor):
    site = serve_site({"/": build_page()})
    workspace.write_site(site.url, "recrawl: 30d\nschedule: 59 23 * * *")
    workspace.clock_offset = DAY - time.time() % DAY + 12 * HOUR
    workspace.run_site()
    workspace.clock_offset += 11.995 * HOUR
    yesterday = workspace.project.get_current_day()
    assert evaluate_sensor() == ["site"]

    workspace.clock_offset += 120
    site.log.clear()
    workspace.run_site(day=yesterday)

    assert site.log == []
    assert evaluate_sensor() == ["site"]


def test_automation_is_on_by_default():
    assert {sensor.default_status.value for sensor in defs.sensors} == {"RUNNING"}
    assert daily_crawl.default_status.value == "RUNNING"


def test_runs_whose_process_or_machine_died_are_failed(instance):
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    now = time.time()
    beats = {
        "alive": get_process_identity() | {"at": now},
        "killed": get_process_identity() | {"at": now, "pid": ended.pid},
        "retry of the killed": get_process_identity() | {"at": now, "pid": ended.pid, "run": "the killed"},
        "elsewhere": get_process_identity() | {"at": now - 20, "host": "another"},
        "elsewhere and silent": get_process_identity() | {"at": now - 600, "host": "another"},
    }
    runs = {
        name: add_run(instance, dg.DagsterRunStatus.STARTED, {HEARTBEAT_TAG: json.dumps(beat)})
        for name, beat in beats.items()
    }

    fail_dead_runs(instance, now)

    failed = {name for name, run in runs.items() if instance.get_run_by_id(run.run_id).is_failure}
    assert failed == {"killed", "elsewhere and silent"}


def test_a_run_that_a_worker_takes_after_a_long_wait_gets_time_to_start(instance, monkeypatch):
    run = add_run(instance, dg.DagsterRunStatus.STARTING, {"dagster-celery/task_id": "1"})
    health = SimpleNamespace(status=SimpleNamespace(name="RUNNING"))
    monkeypatch.setattr(type(instance.run_launcher), "check_run_worker_health", lambda *_: health)
    assert [fail_dead_runs(instance, time.time() + HOUR) for _ in range(2)] == [0, 1]
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_silent_site_is_reported_once_even_if_its_file_is_broken(workspace, serve_site, instance):
    hook = serve_site({"/hook": "ok"})
    workspace.write_site(serve_site({"/": build_page()}).url, f"recrawl: 30d\nnotify: {hook.url}/hook")
    workspace.run_site()
    workspace.write_file("site.yaml", f"notify: {hook.url}/hook\nmax_depth: deep")

    for days, messages in ((1, 0), (3, 1), (4, 1)):
        workspace.clock_offset = days * DAY
        upkeep(dg.build_sensor_context(instance, resources=RESOURCES))
        assert len(hook.log) == messages
    assert "no successful run since" in json.loads(hook.log[0].body)["text"]


def list_messages(server, path):
    return [json.loads(request.body)["text"] for request in server.log if request.path == path]


def evaluate_schedule(instance):
    return [request.run_key for request in daily_crawl(dg.build_schedule_context(instance, resources=RESOURCES))]


@pytest.fixture
def s3_relay(workspace, s3_endpoint, short_s3_retries):
    """Moves the crawlbase of `workspace` to S3, behind a relay."""
    location = create_bucket(s3_endpoint)[1]["CRAWLBASE"]
    with closing(TcpRelay(s3_endpoint)) as relay, closing(create_s3_client(relay.endpoint)) as client:
        workspace.project.crawlbase = Crawlbase(location, lambda: client)
        yield relay


def test_s3_outage_fails_ticks_and_notifies_each_endpoint_once(
    workspace, serve_site, instance, evaluate_sensor, s3_relay
):
    hook = serve_site({"*": "ok"})
    workspace.environ["HOOK"] = f"{hook.url}/shared"
    for name, endpoint in (("a", f"{hook.url}/shared"), ("b", "${HOOK}"), ("c", f"{hook.url}/own")):
        workspace.write_site(hook.url, f"notify: {endpoint}", name)
    ticks = [evaluate_sensor, lambda: evaluate_schedule(instance)]

    for outage_count in (1, 2):
        s3_relay.is_down = True
        for evaluate_tick in [*ticks, lambda: upkeep(dg.build_sensor_context(instance, resources=RESOURCES)), *ticks]:
            with pytest.raises(dg.Failure, match="crawlbase is inaccessible: cannot use s3://"):
                evaluate_tick()
            workspace.clock_offset += HOUR
            assert [len(list_messages(hook, path)) for path in ("/shared", "/own")] == [outage_count] * 2
        assert instance.get_latest_materialization_event(dg.AssetKey("site_status")).asset_materialization.metadata[
            "failing"
        ] == dg.MetadataValue.int(3)
        s3_relay.is_down = False
        assert evaluate_sensor() == ["a", "b", "c"]
        ticks.reverse()
        workspace.clock_offset += MAX_AGE_SECONDS


def set_paused(workspace, is_paused, work_directory=None):
    """With another `work_directory`, the write appears to come from another machine."""
    store = workspace.get_store()
    store.file_store = copy.copy(store.file_store)
    store.file_store.work_directory = work_directory or store.file_store.work_directory
    store.update_manifest(lambda manifest: setattr(manifest, "is_paused", is_paused))


def test_idle_site_on_s3_is_read_once_per_max_age(workspace, serve_site, instance, evaluate_sensor, s3_relay):
    for name in ("site", "removed"):
        workspace.write_site(serve_site({"/": build_page()}).url, "schedule: none", name)
    workspace.get_store("removed").update_manifest(lambda _: None)
    assert evaluate_sensor() == ["removed", "site"]
    (workspace.project.seeds_directory / "removed.yaml").unlink()
    workspace.run_site()
    evaluate_sensor()

    for elapsed_seconds, expected_count in ((5, 0), (MAX_AGE_SECONDS, 1), (5, 0)):
        workspace.clock_offset += elapsed_seconds
        s3_relay.requests.clear()
        assert evaluate_sensor().startswith("Next is site")
        upkeep(dg.build_sensor_context(instance, resources=RESOURCES))
        assert len(s3_relay.requests) == expected_count

    workspace.write_site("http://127.0.0.1:1/")
    assert evaluate_sensor() == ["site"]


@pytest.mark.parametrize("event", ["local write", "run of site", "run of site.1-of-2", "max age"])
def test_cached_manifest_is_read_again_after(workspace, instance, evaluate_sensor, s3_relay, tmp_path, event):
    workspace.write_site("http://127.0.0.1:1/")
    set_paused(workspace, True)
    evaluate_sensor()
    set_paused(workspace, False, tmp_path)
    assert evaluate_sensor() == "No site is waiting for a run."

    if event == "local write":
        set_paused(workspace, False)
    elif event.startswith("run of "):
        add_run(instance, dg.DagsterRunStatus.FAILURE, {SITE_TAG: event.removeprefix("run of ")})
    else:
        workspace.clock_offset = MAX_AGE_SECONDS
    assert evaluate_sensor() == ["site"]


def test_no_run_is_requested_from_a_cached_manifest(workspace, evaluate_sensor, s3_relay, tmp_path):
    workspace.write_site("http://127.0.0.1:1/")
    assert evaluate_sensor() == ["site"]
    set_paused(workspace, True, tmp_path)
    workspace.clock_offset = 61  # The backoff has ended.

    assert evaluate_sensor() == "No site is waiting for a run."


def test_unreadable_sites_beside_a_cached_one_are_no_outage(workspace, evaluate_sensor, s3_relay):
    for name in ("site", "a", "b"):
        workspace.write_site("http://127.0.0.1:1/", name=name)
    set_paused(workspace, True)
    for name in ("a", "b"):
        workspace.project.crawlbase.file_store.compare_and_swap(f"{name}/head.json", b'{"format": 99}', None)

    assert all(evaluate_sensor().startswith("Skipped 2 sites") for _ in range(2))


def test_undelivered_outage_notification_is_retried(workspace, serve_site, evaluate_sensor, s3_relay, monkeypatch):
    monkeypatch.setattr("crawl_assets.delivery.webhook_client.MAX_ATTEMPTS", 1)
    hook = serve_site({"/hook": [500, "ok"]})
    workspace.write_site(hook.url, f"notify: {hook.url}/hook")
    s3_relay.is_down = True

    for workspace.clock_offset, expected_count in ((0, 1), (5, 1), (400, 2), (800, 2)):
        with pytest.raises(dg.Failure):
            evaluate_sensor()
        assert len(hook.log) == expected_count


@pytest.mark.parametrize(("content", "message"), [("{", "is damaged"), ('{"format": 99}', "upgrade crawl-assets")])
def test_unreadable_manifest_stops_only_its_site_and_is_notified_once(
    workspace, serve_site, instance, evaluate_sensor, content, message
):
    hook = serve_site({"*": "ok"})
    for name in ("damaged", "intact"):
        workspace.write_site(hook.url, f"notify: {hook.url}/{name}", name)
    manifest_path = workspace.path / "crawlbase/damaged/head.json"
    manifest_path.parent.mkdir(parents=True)
    manifest_path.write_text(content)

    assert evaluate_sensor() == ["intact"]
    assert message in evaluate_sensor()
    workspace.clock_offset = HOUR
    assert evaluate_schedule(instance) == ["intact"]
    assert [message in text for text in list_messages(hook, "/damaged")] == [True]
    assert list_messages(hook, "/intact") == []

    manifest_path.unlink()
    assert "damaged" in evaluate_sensor()
    manifest_path.write_text(content)
    evaluate_sensor()
    assert len(list_messages(hook, "/damaged")) == 2


@pytest.mark.parametrize("has_day", [False, True])
def test_runs_and_partitions_of_other_jobs_are_ignored(workspace, serve_site, instance, evaluate_sensor, has_day):
    hook = serve_site({"/hook": "ok"})
    workspace.write_site(hook.url, f"notify: {hook.url}/hook")
    tags = {SITE_TAG: "site"} | ({DAY_TAG: str(workspace.project.get_current_day())} if has_day else {})
    instance.add_dynamic_partitions("site", ["warehouse"])
    run = instance.add_run(dg.DagsterRun(job_name="inventory", status=dg.DagsterRunStatus.STARTED, tags=tags))

    assert evaluate_sensor() == ["site"]
    assert evaluate_schedule(instance) == ["site"]
    assert sorted(instance.get_dynamic_partitions("site")) == ["site", "warehouse"]
    workspace.clock_offset = HOUR
    assert upkeep(dg.build_sensor_context(instance, resources=RESOURCES)).skip_message.startswith("Failed 0 dead runs")
    evaluate_failure_sensor(instance, run)
    assert hook.log == []


def evaluate_failure_sensor(instance, run):
    event = instance.report_run_failed(run, "the login was rejected")
    notify_failure(
        dg.build_run_status_sensor_context(
            "notify_failure", event, instance, run, resources=RESOURCES
        ).for_run_failure()
    )


def test_failed_run_is_notified_and_shown_until_a_run_succeeds(workspace, serve_site, instance):
    server = serve_site({"*": build_page()})
    workspace.write_site(server.url, f"notify: {server.url}/hook")
    workspace.run_site()
    tags = {SITE_TAG: "site", DAY_TAG: str(workspace.project.get_current_day())}

    def read_status_row():
        upkeep(dg.build_sensor_context(instance, resources=RESOURCES))
        event = instance.get_latest_materialization_event(dg.AssetKey("site_status"))
        row = event.asset_materialization.metadata["sites"].records[0].data
        return row["health"], row["notes"]

    evaluate_failure_sensor(instance, add_run(instance, dg.DagsterRunStatus.STARTED, tags))

    assert list_messages(server, "/hook") == ["crawl-assets: site failed: the login was rejected"]
    assert read_status_row() == ("failing", "the login was rejected")
    workspace.run_site()
    assert read_status_row() == ("ok", "")
