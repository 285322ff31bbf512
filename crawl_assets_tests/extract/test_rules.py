import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from crawl_assets.config.hooks import load_hooks
from crawl_assets.config.rules import FollowRule, RecordRule
from crawl_assets.config.settings import Settings


def get_validation_error(model, text):
    with pytest.raises(ValidationError) as exc_info:
        model.model_validate(yaml.safe_load(text))
    [error] = exc_info.value.errors()
    return ".".join(map(str, error["loc"])), error["msg"]


@pytest.mark.parametrize(
    ("field", "key", "hint"),
    [
        ("'h1::text'", ".css", "leave out ::text"),
        ("'a::attr(href)'", ".css", "attr: href"),
        ("//h1", ".css", "looks like XPath"),
        ("'a['", ".css", "brackets"),
        ("[data-id]", "", "needs quotes"),
        ("null", "", "needs quotes"),
        ("{xpath: '//a['}", ".xpath", "not XPath"),
        ("{xpath: '//a[has-class(\"x\")]'}", ".xpath", "no function has-class"),
        ("{json: $.a}", ".json", "leading $"),
        ("{json: a-b}", ".json", "double quotes"),
        ("{json: 'lenght(a)'}", ".json", "no function lenght"),
        ("{json: 'join(a)'}", ".json", "takes 2"),
        ("{regex: '('}", ".regex", "not a regular expression"),
        ("{structured: og.title}", ".structured", "og:title"),
        ("{css: a, type: float}", ".type", "called number"),
        ("{css: a, xpath: //a}", ".xpath", "keep one"),
        ("{css: a, format: '%Y'}", ".format", "add type: date"),
        ("{css: a, type: date, format: DD/MM/YYYY}", ".format", "strptime"),
        ("{css: a, locale: german}", ".locale", "de_DE"),
        ("{css: a, type: integer, default: none}", ".default", "not of type integer"),
        ("{css: a, from: parent}", ".from", "needs each"),
        ("{attr: href}", ".attr", "add css"),
        ("{type: number}", "", "has no source"),
        ("{template: '{uri}'}", ".template", "did you mean url"),
    ],
)
def test_invalid_field_is_rejected(field, key, hint):
    location, message = get_validation_error(RecordRule, f"fields: {{f: {field}}}")
    assert location == f"fields.f{key}"
    assert hint in message


@pytest.mark.parametrize(
    ("model", "text", "expected_location", "hint"),
    [
        (RecordRule, "{each: li, fields: {a: b}}", "each", "add a key"),
        (RecordRule, "{each: li, key: url, fields: {a: b}}", "each", "add a key"),
        (RecordRule, "{key: skus, fields: {sku: b}}", "key", "did you mean sku"),
        (RecordRule, "{fields: {URL: a}}", "fields.URL", "such as link"),
        (RecordRule, "{fields: {name: a, Name: b}}", "fields.Name", "only in case"),
        (RecordRule, "{each: {json: items}, key: a, fields: {a: id}}", "fields.a", "{json: id}"),
        (RecordRule, "{each: li, key: a, fields: {a: {xpath: //b}}}", "fields.a.xpath", "with a dot"),
        (RecordRule, "{fields: {a: h1, b: {json: b}}}", "fields.b", "either HTML or JSON"),
        (RecordRule, "{keep: forever, remove_when: unlinked}", "remove_when", "one of the two"),
        (FollowRule, "{match: /product/}", "", "to: PATTERN"),
        (FollowRule, "{count: p, css: a}", "count", "no source"),
        (FollowRule, "{set: cursor}", "set", "from a source"),
        (FollowRule, "{css: a, step: 2}", "step", "go with count"),
        (FollowRule, "{css: a, carry: {n: {css: b, type: number}}}", "carry.n", "carried raw"),
        (Settings, "records: {pages: {}}", "records.pages.[key]", "built-in table"),
        (Settings, "records: {My Table: {}}", "records.My Table.[key]", "my_table"),
    ],
)
def test_invalid_rule_is_rejected(model, text, expected_location, hint):
    location, message = get_validation_error(model, text)
    assert location == expected_location
    assert hint in message


def test_json_schema_has_shorthands_and_aliases():
    definitions = Settings.model_json_schema()["$defs"]
    assert {"type": "string"} in definitions["RecordRule"]["properties"]["fields"]["additionalProperties"]["anyOf"]
    assert {"json", "from"} <= definitions["FieldRule"]["properties"].keys()
    shorthand, full_form = definitions["FollowRule"]["anyOf"]
    assert shorthand == {"type": "string"}
    assert "while" in full_form["properties"]


def test_reference_examples_load(make_scraper):
    reference = (Path(__file__).parents[2] / "docs/rules.md").read_text()
    sites = [make_scraper(text).site for text in re.findall(r"```yaml\n(.*?)```", reference, re.DOTALL)]
    hooks = [make_scraper(hooks=text).site.hooks for text in re.findall(r"```python\n(.*?)```", reference, re.DOTALL)]
    assert sites and hooks
    assert all(load_hooks(source).hook_names for source in hooks)
    assert all(site.has_records or site.settings.follow for site in sites)
