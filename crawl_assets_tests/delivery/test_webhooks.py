import json
import logging
import re
from pathlib import Path
from random import Random
from threading import Event

from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog, get_delivered_changes
from crawl_assets_tests.web_server import MockResponse, RawResponse, build_redirect

RETRY_IMMEDIATELY = {"Retry-After": "0"}
DOCS_PATH = Path(__file__).parents[2] / "docs/delivery.md"


def get_ids(changes):
    return [change["id"] for change in changes]


def get_cursor_positions(workspace):
    return [cursor.get("change_id", 0) for cursor in workspace.get_store().read_manifest().delivery_cursors.values()]


def test_each_webhook_has_its_own_cursor(workspace, serve_site):
    first, second = serve_site({"*": 200}), serve_site({"*": MockResponse(status=503, headers=RETRY_IMMEDIATELY)})
    catalog = crawl_catalog(workspace, serve_site, 2, CatalogSite.RULES + f"deliver: {first.url}")
    workspace.write_site(catalog.url + "/", CatalogSite.RULES + f"deliver: ['{second.url}', '{first.url}']")
    catalog.set_product(1, 5)
    notes = workspace.run_site(refetch=True).notes
    assert notes == ["changes wait for delivery: webhook 1: the endpoint returned HTTP 503"]
    second.pages["*"] = 200
    second.log.clear()
    assert workspace.run_site(assets=["changes"]).notes == []
    journal_ids = get_ids(workspace.read_table("changes"))
    assert get_ids(get_delivered_changes(first)) == get_ids(get_delivered_changes(second)) == journal_ids


def test_stalled_destination_does_not_delay_the_next(workspace, serve_site):
    second_was_called = Event()
    first = serve_site({"*": lambda _: 200 if second_was_called.wait(10) else 400})
    second = serve_site({"*": lambda _: second_was_called.set() or 200})
    crawl_catalog(workspace, serve_site, 2, CatalogSite.RULES + f"deliver: ['{first.url}', '{second.url}']")
    assert len(first.log) == 1
    assert get_cursor_positions(workspace) == [workspace.read_table("changes")[-1]["id"]] * 2


def test_unreliable_receiver_gets_every_change_across_restart(workspace, serve_site):
    random, received = Random(5), []

    def respond_unreliably(request):
        draw = random.random()
        if draw > 0.3:
            received.extend(json.loads(request.body)["changes"])
        # Some batches are processed, but the response is lost.
        return (
            204
            if draw > 0.5
            else RawResponse(b"")
            if draw > 0.45
            else MockResponse(status=503, headers=RETRY_IMMEDIATELY)
        )

    first_receiver = serve_site({"*": respond_unreliably})
    workspace.environ["BACKEND"] = first_receiver.url
    catalog = crawl_catalog(workspace, serve_site, 20, CatalogSite.RULES + "deliver: {url: '${BACKEND}', batch: 3}")
    first_receiver.close()
    catalog.replace("price>", "price>1")
    assert "changes wait for delivery: the endpoint is unreachable" in workspace.run_command("run", "--refetch").stderr
    assert workspace.read_table("products")[0]["price"] == 110

    workspace.environ["BACKEND"] = serve_site({"*": respond_unreliably}).url
    for _ in range(10):
        workspace.run_site()
    journal = workspace.read_table("changes")
    assert len(received) > len(journal) == 40
    assert list(dict.fromkeys(get_ids(received))) == get_ids(journal)
    assert not workspace.get_store().read_manifest().summary["undelivered"]


def test_documented_receiver_verifies_signature(workspace, serve_site):
    receiver, example = serve_site({"/in": 200}), {}
    exec(re.search(r"```python\n(.*?)```", DOCS_PATH.read_text(), re.DOTALL)[1], example)
    workspace.environ["KEY"] = "a long secret"
    crawl_catalog(
        workspace,
        serve_site,
        2,
        CatalogSite.RULES + f"deliver: {{url: '{receiver.url}/in', secret: '${{KEY}}', headers: {{X-Team: data}}}}",
    )
    [request] = receiver.log
    signature = request.headers["X-Crawl-Signature"]
    assert example["is_authentic"](request.body, signature, "a long secret")
    assert not example["is_authentic"](request.body + b" ", signature, "a long secret")
    assert request.headers["X-Team"] == "data"
    assert get_delivered_changes(receiver)[0]["after"] == {"name": "Product 0", "price": 10}
    workspace.run_site()
    assert len(receiver.log) == 1


def test_batch_is_split_on_413(workspace, serve_site):
    receiver = serve_site({"*": lambda request: 413 if len(json.loads(request.body)["changes"]) > 3 else 200})
    crawl_catalog(workspace, serve_site, 10, CatalogSite.RULES + f"deliver: {receiver.url}")
    assert get_cursor_positions(workspace) == [workspace.read_table("changes")[-1]["id"]]
    assert get_ids(get_delivered_changes(receiver))[-10:] == get_ids(workspace.read_table("changes"))


def test_redirect_is_not_followed(workspace, serve_site):
    redirect_target = serve_site({"*": 200})
    receiver = serve_site({"*": build_redirect(redirect_target.url, 307, **RETRY_IMMEDIATELY)})
    crawl_catalog(workspace, serve_site, 1, CatalogSite.RULES + f"deliver: {receiver.url}")
    assert (redirect_target.log, get_cursor_positions(workspace)) == ([], [0])


def test_hold_notifies_once_and_delivers_nothing(workspace, serve_site):
    chat, receiver = serve_site({"*": 200}), serve_site({"*": 200})
    catalog = crawl_catalog(
        workspace, serve_site, settings=CatalogSite.RULES + f"notify: {chat.url}\ndeliver: {receiver.url}"
    )
    block = "<title>&lt;!channel&gt; Access denied</title>"
    for page in (block, block, catalog.pages["/p/1"], block):
        catalog.pages["/p/1"] = page
        workspace.run_site(refetch=True)
    texts = [json.loads(request.body)["text"] for request in chat.log]
    assert len(texts) == 2
    assert "site is held" in texts[0]
    assert "&lt;!channel&gt;" in texts[0]
    assert len(get_delivered_changes(receiver)) == 10


def test_failed_notification_is_retried_in_next_run(workspace, serve_site):
    chat = serve_site({"*": MockResponse(status=429, headers={"Retry-After": "3600"})})
    crawl_catalog(workspace, serve_site, settings=CatalogSite.RULES + f"notify: {chat.url}").replace("class=price", "")
    assert workspace.run_site(refetch=True).notes == [
        "the hold could not be sent to `notify`: the endpoint returned HTTP 429"
    ]
    chat.pages["*"] = 200
    workspace.run_site()
    workspace.run_site()
    assert len(chat.log) == 2


def test_webhook_url_is_not_logged_or_stored(workspace, serve_site, caplog):
    caplog.set_level(logging.DEBUG)
    hook = serve_site(
        {"*": [200, lambda request: MockResponse(request.path, 500, {"X-Path": request.path, **RETRY_IMMEDIATELY})]}
    )
    catalog = crawl_catalog(
        workspace, serve_site, settings=CatalogSite.RULES + f"deliver: {hook.url}/T0KEN\nnotify: {hook.url}/?key=T0KEN"
    )
    catalog.set_product(1, 5)
    reports = [workspace.run_site(refetch=True)]
    catalog.replace("class=price", "")
    reports.append(workspace.run_site(refetch=True))
    assert set(hook.paths) == {"/T0KEN", "/?key=T0KEN"}
    assert "T0KEN" not in caplog.text + repr(reports) + repr(workspace.get_store().read_manifest()) + repr(
        workspace.read_partition("seeds")
    )
