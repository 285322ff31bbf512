import json
import logging
from datetime import timedelta

import pytest

from crawl_assets.core.errors import SiteFileError
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog
from crawl_assets_tests.delivery.api_shop import ApiShop
from crawl_assets_tests.web_server import MockResponse, build_page

ALERTS = """
alerts:
  - {table: products, when: 'after.price < 0.9 * before.price', name: Price drop}
  - {table: products, when: "change = 'added' or after.price = 5"}
  - {table: products, when: 'after.id::int = 7'}  # The cast fails for every row.
"""
UNAVAILABLE = MockResponse(status=503, headers={"Retry-After": "3600"})


def get_texts(chat):
    return [json.loads(request.body)["text"] for request in chat.log]


def test_each_change_alerts_once_in_one_message(workspace, serve_site):
    chat = serve_site({"*": 200})
    shop = ApiShop(workspace, serve_site, f"notify: {chat.url}{ALERTS}")
    shop.crawl()
    shop.products = [{"id": "a", "price": 5}, {"id": "b", "price": 19}, {"id": "<!channel>' or 1=1 --", "price": 1}]
    assert shop.crawl() == shop.crawl() == []
    assert get_texts(chat)[0].splitlines() == [
        "crawl-assets: site has 2 alerts.",
        "Price drop: 1 change",
        f"- a changed: price 10.0 → 5.0 {shop.server.url}/",
        "products where change = 'added' or after.price = 5: 1 change",
        f"- &lt;!channel&gt;' or 1=1 -- added: price 1.0 {shop.server.url}/",
    ]
    shop.key = "price"
    shop.crawl()
    workspace.run_site(day=workspace.project.get_current_day() - timedelta(days=1))
    assert len(chat.log) == 1


def test_new_alert_skips_history_and_failed_message_is_retried(workspace, serve_site):
    chat, failing_chat = serve_site({"*": 200}), serve_site({"*": [UNAVAILABLE, 200]})
    shop = ApiShop(workspace, serve_site, "")
    shop.crawl()
    shop.settings = f"notify: ['{failing_chat.url}', '{chat.url}']{ALERTS}"
    shop.products += [{"id": f"new {number}", "price": 1} for number in range(500)]
    assert shop.crawl() == ["changes wait for delivery: alerts to `notify` URL 1: the endpoint returned HTTP 503"]
    assert shop.deliver() == []
    [text] = get_texts(chat)
    assert "500 alerts" in text and text.endswith("- and 480 more")
    assert get_texts(failing_chat) == [text, text]


def test_page_alert_is_sent_by_apprise(workspace, serve_site, caplog):
    caplog.set_level(logging.DEBUG)
    chat, site = serve_site({"*": [500, 200]}), serve_site({"/": build_page(text="sold out")})
    alerts = "alerts: {table: pages, when: \"diff like '%+in stock%'\", name: Restock}"
    workspace.write_site(site.url + "/", f"notify: json://127.0.0.1:{chat.port}/T0KEN\n{alerts}")
    workspace.run_site()
    site.pages["/"] = build_page(text="in stock @everyone")
    [note] = workspace.run_site(refetch=True).notes
    assert "Apprise could not send it by json" in note
    assert workspace.run_site(assets=["changes"]).notes == []
    message = json.loads(chat.log[1].body)
    assert message["title"] == "crawl-assets: site has 1 alert."
    assert "sold out → in stock @\u200beveryone" in message["message"]
    assert "T0KEN" not in caplog.text + repr(workspace.get_store().read_manifest())


def test_hold_is_sent_once_to_each_url(workspace, serve_site):
    chat, failing_chat = serve_site({"*": 200}), serve_site({"*": [UNAVAILABLE, 200]})
    settings = CatalogSite.RULES + f"notify: ['{chat.url}', '{failing_chat.url}']"
    crawl_catalog(workspace, serve_site, settings=settings).replace("class=price", "")
    workspace.run_site(refetch=True)
    for _ in range(2):
        workspace.run_site(assets=["changes"])
    assert (len(chat.log), len(failing_chat.log)) == (1, 2)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("alerts: {table: product, when: 'true'}", "no table 'product'; did you mean"),
        ("alerts: {table: products, when: 'after.prize < 1'}", 'Could not find key "prize"'),
        ("alerts: {table: products, when: 'price < 1'}", '"price" not found'),
        ("alerts: {table: products, when: 'after.price <'}", "syntax error"),
        ("alerts: {table: products, when: 'after.price'}", "the result is DOUBLE"),
        ("alerts: {table: products, when: 'after.name < 5'}", "Cannot compare"),
        ("alerts: {table: products, when: 'true; select 1'}", "more than one statement"),
        ("alerts: {table: products, when: 'sum(after.price) > 1'}", "aggregates"),
        ("alerts: {table: products, when: \"exists (from read_text('pyproject.toml'))\"}", "cannot read files"),
        ("alerts: {table: products}", "'when' is missing"),
        ("notify: ['https://chat.example', 'telegraph://T0KEN']", "nor a valid Apprise URL"),
        ("deliver: ['https://backend.example', none]", "not an http or https URL"),
        ("deliver: postgresq://me:T0KEN@db.example/a", "did you mean 'postgresql'"),
        ("deliver: postgresql://me:T0KEN@db.example", "names no database"),
        ("deliver: mysql://me:T0KEN/x@db.example/a", "percent-encode"),
        ("deliver: sqlite://warehouse.db", "sqlite:///relative/path.db"),
        ("deliver: 'duckdb:///:memory:'", "duckdb:///relative/path.db"),
        ("deliver: {url: 'sqlite:///a.db', secret: T0KEN}", "`secret` does not apply"),
        ("deliver: elasticsearch+https:///products", "write a host"),
    ],
)
def test_invalid_setting_is_refused_at_load(workspace, setting, expected):
    workspace.write_site("https://shop.example/", setting + CatalogSite.RULES)
    with pytest.raises(SiteFileError, match=r"site\.yaml:2") as error:
        workspace.project.load_site("site")
    assert expected in str(error.value) and "T0KEN" not in str(error.value)
