import json

import pytest

RULES = "robots: ignore\nrecords: {products: {each: {json: %s}, key: %s, fields: {id: {json: id}, %s}}}"
OLD_ITEMS = [{"id": "a", "price": 10, "net": 8}, {"id": "b", "price": 20, "net": 16}]
NEW_ITEMS = [{"id": "a", "price": 5, "net": 4}, OLD_ITEMS[1]]
PRICE = "price: {json: price, type: integer}"


@pytest.mark.parametrize(
    ("new_rules", "new_body", "expected"),
    [
        pytest.param(
            ("items", "id", "price: {json: net, type: integer}"),
            {"items": NEW_ITEMS},
            [("a", "rules", 10, 8), ("a", "site", 8, 4), ("b", "rules", 20, 16)],
            id="edited field",
        ),
        pytest.param(
            ("items", "code", PRICE + ", code: {template: 'x{id}'}"),
            {"items": NEW_ITEMS},
            [
                *[("a", "rules", 10, None), ("b", "rules", 20, None)],
                *[("xa", "rules", None, 10), ("xa", "site", 10, 5), ("xb", "rules", None, 20)],
            ],
            id="edited key",
        ),
        pytest.param(
            ("items", "id", "price: {json: cost, type: integer}"),
            {"items": [{"id": "a", "cost": 5}, {"id": "c", "cost": 1}]},
            [("b", "site", 20, None), ("a", "site", 10, 5), ("c", "site", None, 1)],
            id="repaired field",
        ),
        pytest.param(
            ("results", "id", PRICE),
            {"results": NEW_ITEMS[:1]},
            [("b", "site", 20, None), ("a", "site", 10, 5)],
            id="repaired each",
        ),
    ],
)
def test_edit_and_site_change_in_one_run_have_separate_causes(workspace, serve_site, new_rules, new_body, expected):
    server = serve_site({"/": {"items": OLD_ITEMS}})
    workspace.write_site(server.url + "/", RULES % ("items", "id", PRICE))
    workspace.run_site()
    server.pages["/"] = new_body
    workspace.write_site(server.url + "/", RULES % new_rules)
    workspace.run_site(accept=True)
    assert [
        (row["key"], row["cause"], *(json.loads(row[side] or "{}").get("price") for side in ("before", "after")))
        for row in workspace.read_table("changes")[2:]
    ] == expected
