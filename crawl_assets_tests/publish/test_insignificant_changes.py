import json

import pytest

from crawl_assets.core.invisible_text import remove_invisible_characters
from crawl_assets.processing.content_digest import normalize_text
from crawl_assets_tests.catalog_site import get_changes
from crawl_assets_tests.web_server import MockResponse

POST_RULES = """
records:
  posts:
    each: li
    key: title
    fields: {title: b, posted: {css: i, type: datetime}, day: {css: i, type: date}, likes: {css: u, type: integer}}
"""
FEED = '<feed xmlns="http://www.w3.org/2005/Atom"><title>Status</title><updated>{}</updated>{}</feed>'
ENTRY = '<entry><title>{}</title><summary type="html">&lt;p&gt;See &lt;b&gt;log&lt;/b&gt;</summary></entry>'


def get_change_flags(workspace):
    """Return whether each later body of the start page counted as a change for the recrawl schedule."""
    rows = workspace.read_partition("fetched_pages")
    return [row["changed"] for row in rows if row["outcome"] == "new" and row["role"] == "page"][1:]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tee\u00adkanne\ufeff", "Teekanne"),
        ("\u200e Green \u200b tea\u200d \u2060", "Green tea"),
        ("a  b\u200b", "a  b"),
        ("👩\u200d💻 می\u200cروم", "👩\u200d💻 می\u200cروم"),
    ],
)
def test_invisible_characters_are_removed(text, expected):
    assert remove_invisible_characters(text) == expected


def test_json_text_is_compared_by_value():
    assert normalize_text('{"a": {"x": 1, "y": "\\u200b"}}') == normalize_text('{"a":{"y":"","x":1}}')
    assert normalize_text("[1, 2]") != normalize_text("[2, 1]")
    assert normalize_text(f"[{2**64 + 1}]") != normalize_text(f"[{2**64 + 2}]")
    assert normalize_text("[" * 100_000) == "[" * 100_000


def test_key_order_and_invisible_characters_in_records_are_no_change(workspace, serve_site):
    items = [{"id": "A1", "size": {"w": 3, "h": "4"}}, {"size": {"h": "4\u200e", "w": 3}, "id": "A\u200b1"}]
    site = serve_site({"/": [MockResponse(json.dumps([item]), type="application/json") for item in items]})
    rules = "records: {t: {each: {json: '@'}, key: id, fields: {id: {json: id}, size: {json: size, type: json}}}}"
    workspace.write_site(site.url + "/", rules)
    for _ in items:
        workspace.run_site(refetch=True)
    assert get_changes(workspace) == [("added", "A1", "site")]
    assert get_change_flags(workspace) == [False]


def test_relative_date_changes_only_beyond_its_rounding(workspace, serve_site):
    site = serve_site()
    workspace.write_site(site.url + "/", POST_RULES)

    def publish_post(hours, age, likes=1):
        workspace.clock_offset, site.pages["/"] = hours * 3600, f"<li><b>Tea</b><i>{age}</i><u>{likes}</u>"
        workspace.run_site(refetch=True)
        return workspace.read_table("posts")[0]["posted"]

    posted = publish_post(0, "3 hours ago")
    assert publish_post(0.1, "3 hours ago ") == posted
    assert not any(get_change_flags(workspace))
    assert publish_post(30, "1 day ago") == publish_post(31, "1 day ago") == posted
    assert publish_post(200, "1 week ago", likes=2) == posted
    assert publish_post(201, "5 minutes ago", likes=2) > posted
    assert [row["fields"] for row in workspace.read_table("changes")] == [None, ["likes"], ["posted", "day"]]


def test_feed_changes_with_its_entries_only(workspace, serve_site):
    entries = [ENTRY.format("Up"), ENTRY.format("Up"), ENTRY.format("Down") + ENTRY.format("Up")]
    site = serve_site({"/": [FEED.format(f"2027-01-0{day}", text) for day, text in enumerate(entries, 1)]})
    workspace.write_site(site.url + "/")
    for _ in entries:
        workspace.run_site(refetch=True)
    assert [row["diff"] for row in workspace.read_table("changes")] == [None, "+Down | See log\n Up | See log"]
    assert get_change_flags(workspace) == [False, True]
    assert workspace.read_pages()["/"]["title"] == "Status"
