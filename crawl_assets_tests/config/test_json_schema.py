import json

import jsonschema
import pytest
import yaml

from crawl_assets.config.json_schema import build_site_schema
from crawl_assets.tools.demo.site_file import render_demo_site_file

SHORTHANDS = """
urls: shop.example
sitemaps: none
include: /p/
max_depth: none
max_size: 5MB
delay: 0
schedule: none
recrawl: 6h
headers: {DNT: 1}
follow: none
ignore: .ad
deliver: https://backend.example/
"""
LONG_FORMS = """
urls: [shop.example, {url: shop.example, method: post, form: {page: 1}, metadata: {rank: 2}}]
sitemaps: [/sitemap.xml]
exclude: [a, b]
max_depth: 3
recrawl: {min: 1h, max: 1d, budget: 100, pages: [{match: /news/, max: 2h}]}
follow: [{css: a.next}, {each: .card, css: a, carry: {category: .category}}]
records: {cards: {each: .card, key: [name], fields: {name: h2}}}
deliver: {url: "https://backend.example/", secret: abc, batch: 10}
"""


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(build_site_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("text", [SHORTHANDS, LONG_FORMS, render_demo_site_file()], ids=["short", "long", "demo"])
def test_schema_accepts_valid_site_files(validator, load_shop_site, text):
    assert load_shop_site(text).seeds
    assert [error.message for error in validator.iter_errors(yaml.safe_load(text))] == []


@pytest.mark.parametrize("text", ["concurency: 2", "scope: all", "delay: 5", "concurrency: 0", "urls: [{uri: x}]"])
def test_schema_rejects_invalid_site_files(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


def test_schema_accepts_variables_for_any_type(validator):
    text = "extends: [_a.yaml]\nvars: {n: 2}\nconcurrency: ${vars.n}\ndelay: ${vars.n}s\nrecords: {a: '${vars.rule}'}"
    assert validator.is_valid(yaml.safe_load(text))
