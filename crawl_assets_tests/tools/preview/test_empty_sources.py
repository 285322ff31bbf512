import pytest
import yaml

from crawl_assets.cli.preview import format_preview
from crawl_assets.config.rules import RecordRule
from crawl_assets.core.request import Request
from crawl_assets.parse.page import Page
from crawl_assets.tools.preview.empty_sources import explain_empty_sources
from crawl_assets.tools.preview.page_preview import preview_page

BODY = """<h1 id=title>Cups</h1><ul class=products><li class=card><b class=Card_price__x1>5</b><img data-id=1>
<li class=card><i class=sale>Sale</i></ul><table><tr><th>City<th>Price<tr><td>Oslo<td>4</table>
<script type=application/ld+json>{"@type": "Store"}</script>"""


def explain_rule(text):
    rule = RecordRule.model_validate(yaml.safe_load(f"{{key: f, {text}}}"))
    return explain_empty_sources(rule, Page(Request("http://shop.test/"), BODY.encode()))


@pytest.mark.parametrize(
    ("rule", "name", "hint"),
    [
        ("each: table>tr, fields: {f: td}", "each", "write `table > tbody > tr`"),
        ("each: {xpath: //table/tr}, fields: {f: td}", "each", "write `//table/tbody/tr`"),
        ("each: [ul, .cards], fields: {f: b}", "each", "the nearest to `.cards`: `.card`"),
        ("fields: {f: 'ul li.card.new > b'}", "f", "`ul li.card` matches 2 elements"),
        ("fields: {f: 'li:has(> b) [title=\"a b\"]'}", "f", "`li:has(> b)` matches 1 element"),
        ("fields: {f: .price}", "f", "`.Card_price__x1`"),
        ("fields: {f: .title}", "f", "`#title`"),
        ("fields: {f: products}", "f", "`.products`"),
        ("each: li, fields: {f: h1}", "f", "add `from: page`"),
        ("each: li, fields: {f: .card}", "f", "the `each` match itself"),
        ("fields: {f: {css: img, attr: src}}", "f", "it has data-id"),
        ("fields: {f: {structured: Product.name}}", "f", "its types: Store"),
        ("each: {table: ul}, fields: {f: {column: City}}", "each", "<ul>, which is no table"),
        ("each: {table: table}, fields: {f: {column: Town}}", "each", "the header has 'City', 'Price'"),
        ("each: {table: table}, fields: {g: {column: City}, f: {column: Prize}}", "f", "did you mean 'Price'"),
    ],
)
def test_empty_source_is_explained(rule, name, hint):
    hints = explain_rule(rule)
    assert list(hints) == [name] and hint in hints[name]


@pytest.mark.parametrize("rule", ["each: li, fields: {f: .sale}", "match: /other, fields: {f: .absent}"])
def test_rule_that_matches_or_does_not_apply_has_no_hint(rule):
    assert explain_rule(rule) == {}


@pytest.mark.parametrize(
    "rule",
    [
        "records: {items: {fields: {name: '#titel'}}}",
        "records: {items: {expect: '#titel', fields: {name: h1}}}",
        "follow: ['#titel']",
    ],
)
def test_hint_is_printed(workspace, rule):
    workspace.write_site("https://shop.example/", rule)
    (path := workspace.path / "saved.html").write_text(BODY)
    lines = format_preview(preview_page(workspace.project, "site", str(path)), show_all=False)
    assert ": `#titel` matches nothing; the nearest to `#titel`: `#title`" in "\n".join(lines)
