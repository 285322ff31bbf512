"""Values that an earlier parser published are corrected from the stored bodies, without a hold."""

import shutil

import pytest

from crawl_assets_tests.formats.parser_fixture import ARCHIVE_PATH, SITE_FILE, build_list, build_pages

PUBLISHED_CHANGE_COUNT = 72


@pytest.fixture
def proxy(workspace, serve_site):
    shutil.unpack_archive(ARCHIVE_PATH, workspace.path)
    proxy = serve_site(build_pages())
    workspace.environ["PROXY_URL"] = proxy.url
    return proxy


def read_houses(workspace):
    return {row["id"]: (row["fee"], row["price"]) for row in workspace.read_table("houses")}


def test_values_and_keys_are_corrected_from_stored_bodies(workspace, proxy):
    assert read_houses(workspace)["a\u00ad1"] == (1999, 1.2)
    proxy.pages = {"*": 304}

    assert workspace.run_site().is_successful

    houses = read_houses(workspace)
    assert (len(houses), houses["a1"]) == (24, (19.99, None))
    assert [row["price"] for row in workspace.read_table("sales")] == [None] * 24
    assert len(workspace.read_table("lots")) == 4
    assert {row["cause"] for row in workspace.read_table("changes")[PUBLISHED_CHANGE_COUNT:]} == {"rules"}


def test_corrections_on_pages_that_also_changed_cause_no_hold(workspace, proxy):
    proxy.pages = {f"http://shop.test/{letter}": build_list(letter, range(1, 14)) for letter in "ab"}

    assert workspace.run_site(refetch=True).is_successful

    assert read_houses(workspace).keys() == {f"{letter}{number}" for letter in "ab" for number in range(1, 14)}


def test_redesign_in_same_run_is_held_until_it_ends(workspace, proxy):
    proxy.pages = {url: page.replace("<i>", "<em>") for url, page in build_pages().items()}
    report = workspace.run_site(refetch=True)
    assert [issue.message.partition(":")[0] for issue in report.health_issues if issue.is_blocking] == ["houses.fee"]

    proxy.pages = build_pages()
    assert workspace.run_site(refetch=True).is_successful


def test_rule_edit_in_same_run_is_checked_against_published_table(workspace, proxy):
    workspace.write_file("site.yaml", SITE_FILE.replace("css: i", "css: em"))
    assert [workspace.run_site().is_held for _ in range(2)] == [True, True]
