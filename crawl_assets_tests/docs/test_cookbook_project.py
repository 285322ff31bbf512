"""Runs the cookbook's project of three shops against a mock platform and a real PostgreSQL."""

import json

from crawl_assets_tests.database_servers import execute_sql, substitute_password
from crawl_assets_tests.docs import examples
from crawl_assets_tests.docs.cookbook_sites import PROJECT_FILE_STEMS

PAGE = "cookbook.md"


def test_three_shops_are_tested_delivered_and_alerted(workspace, serve_site, get_database_server):
    def select_rows():
        rows = execute_sql(url, "SELECT site, key, name, price, currency FROM products ORDER BY site")
        return [{name: str(value) for name, value in row.items()} for row in rows]

    url, chat = get_database_server("postgresql").create_database(), serve_site({"*": 200})
    products = {
        "alder": {"sku": "T-1", "title": "Oolong", "price": "12.50"},
        "birch-uk": {"sku": "T-1", "title": "Assam", "price": "8.00"},
        "cedar": {"sku": "C-7", "title": "Sencha", "price": "14.00"},
    }
    platform = serve_site({f"/{shop}/products.json": {"products": [product]} for shop, product in products.items()})
    examples.install_site_files(workspace, PAGE, platform, *PROJECT_FILE_STEMS)
    workspace.environ |= {"WAREHOUSE_URL": substitute_password(url), "SLACK_WEBHOOK": chat.url}

    assert [workspace.run_site(name).notes for name in PROJECT_FILE_STEMS[1:]] == [[], [], []]
    expected_rows = examples.parse_expected_rows(PAGE, "cedar", platform)
    assert select_rows() == expected_rows

    products["alder"]["price"], expected_rows[0]["price"] = "9.90", "9.9"
    workspace.run_site("alder", refetch=True)
    assert select_rows() == expected_rows
    message = [block.text for block in examples.parse_blocks(PAGE) if block.language == "text"][-1]
    expected_text = message.strip().replace("https://platform.example", platform.url)
    assert [json.loads(request.body)["text"] for request in chat.log] == [expected_text]

    workspace.run_command("test", "--update")
    workspace.run_command("test")
    examples.edit_site_file(workspace, "_platform.yaml", "json: title", "json: name")
    result = workspace.run_command("test", code=1)
    assert (result.stdout + result.stderr).count("].name: expected") == 3
