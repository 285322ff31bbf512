import json

import httpx

from crawl_assets_tests.delivery.api_shop import ApiShop
from crawl_assets_tests.web_server import MockResponse


def test_index_follows_the_tables_of_two_sites(workspace, serve_site, get_database_server):
    def search_documents(query="*"):
        httpx.post(f"{index_url}/_refresh", timeout=60)
        hits = httpx.get(f"{index_url}/_search", params={"q": query}, timeout=60).json()["hits"]["hits"]
        return sorted((hit["_source"]["site"], hit["_source"]["key"], hit["_source"]["price"]) for hit in hits)

    def check_index():
        rows = [(shop.name, product["id"], product["price"]) for shop in (first, second) for product in shop.products]
        assert search_documents() == sorted(rows)

    server_url = f"http://127.0.0.1:{get_database_server('opensearch').port}"
    index_url, settings = f"{server_url}/products", f"deliver: {{url: 'elasticsearch+{server_url}', batch: 2}}"
    first, second = (ApiShop(workspace, serve_site, settings, name) for name in ("shop", "shop-2"))
    assert first.crawl() == second.crawl() == []
    check_index()

    first.fields |= {"_id": "text", "specs": "json", "at": "datetime", "tags": "text[]"}
    first.products[1:] = [
        {"id": "b", "price": 20.5, "_id": "x", "specs": {"a": 1}, "at": "2027-01-31T18:30:00Z", "tags": ["green tea"]},
        {"id": "long" * 9000, "price": 1, "specs": "text"},
    ]
    assert first.crawl() == []
    check_index()
    assert search_documents("price:{20 TO 21} AND tags:tea AND at:2027-01-31") == [("shop", "b", 20.5)]

    (workspace.path / "crawlbase/shop").rename(workspace.path / "crawlbase/renamed")
    first.name = "renamed"
    assert first.deliver() == []
    check_index()

    httpx.delete(index_url, timeout=60)
    assert first.deliver() == second.deliver() == []
    check_index()


def test_rejected_actions_are_sent_again(workspace, serve_site, monkeypatch):
    def respond_to_bulk(request):
        ids = [line["index"]["_id"] for line in map(json.loads, request.body.splitlines()) if "index" in line]
        batches.append(ids)
        error = {"status": statuses.pop(0), "error": {"reason": "refused"}} if statuses else {}
        items = [{"index": {"_id": id, "status": 201} | (error if id == "site:b" else {})} for id in ids]
        return {"errors": bool(error), "items": items}

    monkeypatch.setattr("crawl_assets.delivery.search_index.compute_backoff", lambda attempt: 0)
    batches, statuses = [], [429, 400]
    server = serve_site({"/_bulk": respond_to_bulk, "*": MockResponse("{}")})
    shop = ApiShop(workspace, serve_site, f"deliver: elasticsearch+{server.url}")
    assert "document site:b was rejected: refused" in shop.crawl()[0]
    assert shop.deliver() == shop.deliver() == []
    assert batches == [["site:a", "site:b", "site:c"], ["site:b"], ["site:a", "site:b", "site:c"]]
