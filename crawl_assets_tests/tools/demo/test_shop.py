import http.client
import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from crawl_assets.config.loader import load_site
from crawl_assets.tools.demo.catalog import list_products
from crawl_assets.tools.demo.shop import DEMO_PORT, EDITION_SECONDS, DemoShop, serve_shop
from crawl_assets.tools.demo.site_file import render_demo_site_file


def open_connection(base_url):
    return closing(http.client.HTTPConnection(base_url.removeprefix("http://"), timeout=10))


def send_request(connection, path, headers=(), method="GET"):
    connection.request(method, path, headers=dict(headers))
    response = connection.getresponse()
    return response, response.read().decode()


def test_all_products_are_reachable_over_one_connection(capfd):
    with serve_shop(DemoShop(), 0) as base_url, open_connection(base_url) as connection:
        paths, sockets = ["/catalogue"], set()
        for path in paths:
            response, text = send_request(connection, path)
            assert response.status == 200
            sockets.add(connection.sock)
            paths += [link for link in dict.fromkeys(re.findall(r'<a [^>]*href="(.*?)"', text)) if link not in paths]
        assert len(json.loads(send_request(connection, "/api/offers")[1])["items"]) == 16
        assert send_request(connection, "/robots.txt")[1].startswith("User-agent: *")
        assert send_request(connection, "/catalogue?page=4")[0].status == 404
    assert (len(paths), len(sockets)) == (3 + 24, 1)
    assert capfd.readouterr() == ("", "")


def test_unchanged_pages_return_304():
    shop = DemoShop()
    with serve_shop(shop, 0) as base_url, open_connection(base_url) as connection:
        etags = {
            product.path: send_request(connection, product.path, method="HEAD")[0].headers["ETag"]
            for product in list_products(0)
        }
        shop.edition = 1
        statuses = [send_request(connection, path, {"If-None-Match": etag})[0].status for path, etag in etags.items()]
    assert [statuses.count(status) for status in (200, 304, 404)] == [3, 20, 1]


def test_each_edition_reprices_adds_and_removes_products():
    for edition in range(300):
        before, after = (
            {product.sku: product for product in list_products(number)} for number in (edition, edition + 1)
        )
        assert len(before.keys() - after.keys()) == len(after.keys() - before.keys()) == 1
        assert 2 <= sum(before[sku].price != after[sku].price for sku in before.keys() & after.keys()) <= 3


def test_edition_none_is_derived_from_clock():
    shop = DemoShop(None, clock=lambda: 2.5 * EDITION_SECONDS)
    assert (
        shop.build_response("/catalogue")
        == DemoShop(2).build_response("/catalogue")
        != DemoShop(3).build_response("/catalogue")
    )


def test_port_is_released_on_shutdown():
    with serve_shop(DemoShop(), 0) as base_url:
        port = int(base_url.rpartition(":")[2])
        with pytest.raises(OSError, match="in use"), serve_shop(DemoShop(), port):
            pass
    with serve_shop(DemoShop(), port) as second_url:
        assert second_url == base_url


def test_repository_site_file_equals_packaged_file():
    shipped = (Path(__file__).parents[3] / "seeds/demo.yaml").read_text(encoding="utf-8")
    assert shipped == render_demo_site_file(f"http://127.0.0.1:{DEMO_PORT}")


def test_site_file_uses_given_base_url(tmp_path):
    (tmp_path / "demo.yaml").write_text(render_demo_site_file("http://127.0.0.1:5"))
    site = load_site(tmp_path, "demo", {})
    assert [seed.request for seed in site.seeds] == ["http://127.0.0.1:5/catalogue", "http://127.0.0.1:5/api/offers"]
    assert (list(site.settings.records), site.settings.delay) == (["products", "offers"], 0)
