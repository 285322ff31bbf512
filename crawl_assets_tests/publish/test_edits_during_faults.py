"""An edit of the site files excuses only the losses that it causes."""

import pytest

from crawl_assets_tests.catalog_site import render_cards

RULES = "follow: [a.next]\nrecords: {items: {each: .card, key: name, fields: {name: b}}}\n"
UNRELATED_EDIT = RULES.replace("[a.next]", "[a.next, a.category]")


@pytest.fixture
def shop(workspace, serve_site):
    pages = {
        f"/{page}": render_cards(
            *(f"item {page}-{index}" for index in range(8)),
            suffix=f"<a class=next href=/{page + 1}>Next</a>" * (page < 3),
        )
        for page in (1, 2, 3)
    }
    server = serve_site(pages)
    workspace.write_site(server.url + "/1", RULES)
    workspace.run_site()
    return server


@pytest.mark.parametrize("is_held_before_edit", [True, False])
def test_broken_next_link_is_held_despite_an_edit(workspace, shop, is_held_before_edit):
    shop.pages.update({path: body.replace("class=next", "class=forward") for path, body in shop.pages.items()})
    if is_held_before_edit:
        assert workspace.run_site(refetch=True).is_held
    workspace.write_site(shop.url + "/1", UNRELATED_EDIT)

    assert workspace.run_site(refetch=True).is_held
    assert workspace.run_site().is_held
    assert len(workspace.read_table("items")) == 24

    workspace.write_site(shop.url + "/1", RULES.replace("a.next", "a.forward"))
    assert not workspace.run_site().is_held
    assert [row["change"] for row in workspace.read_table("changes")] == ["added"] * 24


def test_deleting_the_pagination_rule_is_not_held(workspace, shop):
    workspace.write_site(shop.url + "/1", RULES.replace("[a.next]", "none"))

    assert not workspace.run_site(refetch=True).is_held
    assert [row["cause"] for row in workspace.read_table("changes") if row["change"] == "removed"] == ["scope"] * 16
