import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest

from crawl_assets.delivery.table_sync import TableSync
from crawl_assets.pipeline.run_planning import TriggerReason, get_next_trigger
from crawl_assets.tools.clean import delete_site
from crawl_assets.tools.status import get_site_status
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog
from crawl_assets_tests.database_servers import PASSWORD, execute_sql
from crawl_assets_tests.delivery.api_shop import ApiShop
from crawl_assets_tests.web_server import build_page

on_every_database = pytest.mark.parametrize("url", ["postgresql", "mysql", "sqlite", "duckdb"], indirect=True)


@pytest.fixture
def url(request, workspace, get_database_server):
    kind = getattr(request, "param", "sqlite")
    workspace.environ["PASSWORD"] = PASSWORD
    if kind in ("sqlite", "duckdb"):
        return f"{kind}:///{workspace.path}/warehouse.db"
    return get_database_server(kind).create_database()


@pytest.fixture
def make_shop(workspace, serve_site, url):
    return lambda *arguments, **options: ApiShop(workspace, serve_site, f"deliver: '{url}'", *arguments, **options)


def select_rows(url, columns='site, "key", price', table="products"):
    return [tuple(row.values()) for row in execute_sql(url, f"SELECT {columns} FROM {table} ORDER BY 1, 2")]


def list_expected_rows(*shops):
    return sorted((shop.name, product["id"], product["price"]) for shop in shops for product in shop.products)


@on_every_database
def test_values_keep_their_types(make_shop, url):
    types = {"count": "integer", "sold": "boolean", "day": "date", "at": "datetime", "specs": "json", "tags": "text[]"}
    odd_fields = {"key": "text", "50% :x": "text", "n" * 80: "text", "parts": "json[]", "days": "date[]"}
    shop = make_shop(fields={"id": "text", "price": "number", **types, **odd_fields})
    text = "'); DROP TABLE products; -- %s :x \\N \\u0000 é😀"
    values = [2**62 + 1, True, "2027-01-31", "2027-01-31T18:30:00+01:00", {"a": [1, text]}, [text, "{b}"]]
    odd_values = [text, "x", "y", [{"a": 1}, 2], ["2027-01-31"]]
    shop.products = [{"id": "a", "price": 0.1, **dict(zip(types | odd_fields, values + odd_values, strict=True))}]
    keys = ["A", "á", "nul\0", "nul\ufffd", *("😀" * 3000 + suffix for suffix in "12")]
    shop.products += [{"id": key, "specs": [key]} for key in keys]
    assert shop.crawl() == []

    [row] = execute_sql(url, "SELECT * FROM products WHERE \"key\" = 'a'")
    at = datetime.fromisoformat(str(row["at"]))
    assert at.replace(tzinfo=at.tzinfo or UTC) == datetime(2027, 1, 31, 17, 30, tzinfo=UTC)
    assert (row["price"], row["count"], row["sold"], str(row["day"])) == (0.1, *values[:2], str(date(2027, 1, 31)))
    assert [parse_json(row[name]) for name in ("specs", "tags")] == values[4:]
    assert list(map(parse_json, parse_json(row["parts"]))) == [{"a": 1}, 2]
    assert (row["record_key"], row["50% :x"], row["url"]) == (text, "x", shop.server.url + "/")
    assert len(select_rows(url)) == len(shop.workspace.read_table("products")) >= 6

    del shop.products[1:]
    assert (shop.crawl(), select_rows(url)) == ([], list_expected_rows(shop))


def parse_json(value):
    return json.loads(value) if isinstance(value, str) else value


@on_every_database
def test_sites_share_a_table_through_a_change_of_type(make_shop, url):
    first, second = (make_shop(name, {"id": "text", "price": "text"}) for name in ("first", "second"))
    for shop in (first, second):
        shop.settings, deliver_setting = "", shop.settings
        shop.crawl()
        shop.settings = deliver_setting
    if url.startswith("duckdb"):  # Its lock excludes other processes only.
        assert first.deliver() == second.deliver() == []
    else:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(ApiShop.deliver, (first, second))) == [[], []]

    first.fields |= {"price": "number", "stock": "integer"}
    first.products = [{"id": "a", "price": 9, "stock": 4}, {"id": "d", "price": 1}]
    [note] = first.crawl()
    assert "for site second, so the number values of first are in price__number" in note
    assert select_rows(url, "site, price, price__number, stock")[2:] == [
        ("second", price, None, None) for price in ("10", "20", "30")
    ]
    second.fields["price"] = "number"
    assert second.crawl() == first.deliver() == []
    assert select_rows(url) == list_expected_rows(first, second)
    assert "price__number" not in execute_sql(url, "SELECT * FROM products")[0]

    execute_sql(url, "DROP TABLE products")
    assert first.deliver() == second.deliver() == []
    assert select_rows(url) == list_expected_rows(first, second)


def test_only_changed_rows_are_written(make_shop, url):
    shop = make_shop()
    shop.crawl()
    execute_sql(url, "ALTER TABLE products ADD COLUMN marker text")
    execute_sql(url, "UPDATE products SET marker = 'old'")
    shop.products[1:] = [{"id": "b", "price": 5}, {"id": "d", "price": 6}]
    shop.crawl()
    assert select_rows(url, "key, price, marker") == [("a", 10, "old"), ("b", 5, None), ("d", 6, None)]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM products WHERE key = 'b'",
        "ALTER TABLE products DROP COLUMN price",
        "UPDATE products SET price = 1, last_changed = '2020-01-01'",
    ],
    ids=["lost row", "lost column", "restored backup"],
)
def test_damage_in_the_database_is_repaired(make_shop, url, damage):
    shop = make_shop()
    shop.crawl()
    execute_sql(url, damage)
    assert (shop.deliver(), select_rows(url)) == ([], list_expected_rows(shop))


def test_edits_of_key_fields_and_table_leave_no_stale_data(make_shop, url):
    shop = make_shop()
    shop.crawl()
    shop.key = "price"
    del shop.fields["id"]
    shop.crawl()
    assert [(float(key), value) for key, value in select_rows(url, "key, id")] == [(10, None), (20, None), (30, None)]
    shop.table = "offers"
    shop.crawl()
    assert (select_rows(url), len(select_rows(url, table="offers"))) == ([], 3)


def test_renamed_or_cleaned_site_leaves_no_stale_rows(make_shop, url, workspace):
    shop = make_shop()
    shop.crawl()
    (workspace.path / "crawlbase/site").rename(workspace.path / "crawlbase/renamed")
    shop.name = "renamed"
    assert (shop.deliver(), select_rows(url)) == ([], list_expected_rows(shop))
    delete_site(workspace.get_store("renamed"))
    shop.products.pop()
    assert (shop.crawl(), select_rows(url)) == ([], list_expected_rows(shop))


def test_record_that_moves_gets_its_new_url(make_shop, url):
    shop = make_shop()
    shop.crawl()
    shop.server = make_shop().server
    shop.crawl()
    assert select_rows(url, "key, url") == [(key, shop.server.url + "/") for key in "abc"]


def test_kill_between_the_two_commits_leaves_no_gap(make_shop, url, monkeypatch):
    def kill_run(*_):
        raise KeyboardInterrupt

    shop = make_shop()
    shop.crawl()
    original_products, shop.products = shop.products, [*shop.products[1:], {"id": "d", "price": 1}]
    with monkeypatch.context() as patch:
        patch.setattr(TableSync, "_delete_rows", kill_run)
        with pytest.raises(KeyboardInterrupt):
            shop.crawl()
    assert select_rows(url) == list_expected_rows(shop)
    shop.products = original_products
    assert (shop.crawl(), select_rows(url)) == ([], list_expected_rows(shop))


def test_new_destination_of_a_held_site_gets_the_published_table(workspace, serve_site, url):
    catalog = crawl_catalog(workspace, serve_site)
    catalog.replace("class=price", "")
    workspace.write_site(catalog.url + "/", CatalogSite.RULES + "deliver: sqlite:///warehouse.db")
    assert workspace.run_site(refetch=True).is_held
    assert [price for *_, price in select_rows(url)] == list(range(10, 20))


def test_site_without_rules_delivers_its_pages(workspace, serve_site, url):
    def check_pages(settings=""):
        workspace.write_site(site.url + "/", f"deliver: '{url}'\n{settings}")
        assert workspace.run_site(refetch=True, accept=True).notes == []
        pages = sorted((page["url"], page["title"], page["text"]) for page in workspace.read_table("pages"))
        assert select_rows(url, "url, title, text", "pages") == pages
        return len(pages)

    noindex = "<meta name=robots content=noindex>"
    site = serve_site({"/": build_page("/a", "/b", "/c"), "/a": build_page(), "/b": build_page(), "/c": noindex})
    assert check_pages() == 3
    site.pages |= {"/a": build_page(text="edited"), "/b": 410}
    assert check_pages("ignore: a") == 2


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_failing_destination_delays_only_itself(make_shop, url, workspace):
    shop = make_shop()
    shop.settings = f"deliver: ['{url}', 'sqlite:///warehouse.db']"
    workspace.environ["PASSWORD"] = "wrong/p@ssw0rd"
    [note] = shop.crawl()
    assert "changes wait for delivery: postgresql://127.0.0.1" in note and "authentication failed" in note
    assert select_rows(f"sqlite:///{workspace.path}/warehouse.db") == list_expected_rows(shop)
    manifest = workspace.get_store().read_manifest()
    assert "ssw0rd" not in repr(manifest)
    status = get_site_status("site", manifest, manifest.summary["version"], 0)
    assert (status["health"], status["notes"]) == ("warning", [note])
    assert [destination["is_current"] for destination in status["destinations"]] == [False, True]
    assert get_next_trigger(manifest, manifest.summary["version"]).reason is TriggerReason.UNDELIVERED

    workspace.environ["PASSWORD"] = PASSWORD
    assert (shop.deliver(), select_rows(url)) == ([], list_expected_rows(shop))


def test_unrelated_table_is_not_modified(make_shop, url):
    execute_sql(url, "CREATE TABLE products AS SELECT 1 AS a, 2 AS b")
    assert "table products exists without the columns site, key" in make_shop().crawl()[0]
    assert select_rows(url, "*") == [(1, 2)]
