import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from crawl_assets.config.diagnostics import DiagnosticCollector
from crawl_assets.config.yaml_file import parse_yaml, strip_locations
from crawl_assets.core.errors import SiteFileError

FIELDS_PREFIX = "records:\n  t:\n    fields:\n      "


def parse_text(text):
    diagnostics = DiagnosticCollector()
    mapping = parse_yaml(text, "shop.yaml", diagnostics)
    diagnostics.raise_if_any()
    return strip_locations(mapping)


@pytest.mark.parametrize(
    ("text", "line", "expected_hint"),
    [
        ("delay: 1s\nscope: any\ndelay: 2s", 3, "'delay' is already set on line 1"),
        ("recrawl:\n\tmin: 1h", 2, "spaces, not tabs"),
        ("recrawl:\n\xa0\xa0min: 1h", 2, "non-breaking"),
        ("delay:\xa01s\nscope: any", 1, "non-breaking"),
        ("include: “/product/”", 1, "curly quotes"),
        ('include: "\\d+"', 1, "single quotes"),
        ('include: "\\bshoes"', 1, "single quotes"),
        ("exclude: [?&]sort=", 1, "quotes"),
        ("schedule: */5 * * * *", 1, "quotes"),
        ("include: 'open\nscope: any\ndelay: 0", 1, "close the quote"),
        ("urls: [https://shop.example/?page={1..3}]", 1, "quotes"),
        ("headers: {Authorization: Bearer ${TOKEN}}", 1, "quotes"),
        ("scope: any\ndelay:1s\nrobots: obey", 2, "colon and a space"),
        ("scope: any\n  delay: 1s", 2, "indented like"),
        (FIELDS_PREFIX + "name: #title", 4, "#id in 'quotes'"),
        (FIELDS_PREFIX + "name: div #title", 4, "#id in 'quotes'"),
        (FIELDS_PREFIX + "name: {css: [data-sku]}", 4, "'[data-id]' in quotes"),
        (FIELDS_PREFIX + "name: [data-sku] b", 4, "quotes"),
        ("ignore:\n  - #banner", 2, "#id in 'quotes'"),
        ("records:\n  t:\n    each: [itemscope]", 3, "'[itemscope]'"),
        ("follow: all", 1, "followed by default"),
        ("ignore: [data-ad]", 1, "'[data-ad]'"),
        ("proxy: !!python/object/apply:os.getcwd []", 1, "YAML tag"),
        ("delay: 0\n---\nscope: any", 2, "one YAML document"),
        ("- https://shop.example/", 1, "under `urls:`"),
        ("```yaml\ndelay: 0\n```", 1, "remove the ```"),
        ("delay: 0\nscope: \x07any", 2, "U+0007"),
        ("include: &a [*a]", 1, "alias"),
        pytest.param("include: " + "[" * 60 + "]" * 60, 1, "nested more than 50", id="deep"),
    ],
)
def test_common_yaml_errors_are_reported(get_load_error, text, line, expected_hint):
    message = get_load_error(text)
    assert message.startswith(f"seeds/shop.yaml:{line}: ")
    assert expected_hint in message


def test_comments_without_a_space_are_still_comments():
    text = "delay: 1s #polite\nfollow: none #yet\nrecords: #tables\n  t:\n    key: sku #unique\n    each: a # why\n"
    assert parse_text(text) == {"delay": "1s", "follow": "none", "records": {"t": {"key": "sku", "each": "a"}}}


def test_anchors_and_merge_keys_are_resolved():
    records = parse_text("records:\n  a: &a {x: &n 1, y: 2}\n  b: &b {<<: *a, y: 3, z: *n}\n  c: *b\n---\n")["records"]
    assert list(records["b"].items()) == list(records["c"].items()) == [("x", 1), ("y", 3), ("z", 1)]


def test_alias_expansion_is_limited():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(SiteFileError, match="aliases included"):
        parse_text("\n".join(["a0: &a0 x", *levels]))


_text_strategy = st.text("ab1.:#'\" \n-é", max_size=6)
_json_strategy = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | _text_strategy,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1", max_size=3), inner, max_size=3),
)


@settings(derandomize=True, database=None, deadline=None)
@given(_json_strategy, st.booleans())
def test_json_body_round_trips(body, flow):
    site = {"urls": [{"json": body}]}
    assert parse_text(yaml.safe_dump(site, default_flow_style=flow)) == site
