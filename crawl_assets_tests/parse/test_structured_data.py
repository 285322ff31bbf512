import json
import random
from pathlib import Path

import ada_url
import orjson
import pytest

from crawl_assets.core.request import Request
from crawl_assets.parse.page import Page
from crawl_assets.parse.structured_data import extract_structured_data

SAMPLES_DIRECTORY = Path(__file__).parents[3] / "shared/data/structured/samples"
requires_samples = pytest.mark.skipif(not SAMPLES_DIRECTORY.exists(), reason="extruct's samples are not here")
JSON_LD_SAMPLES = sorted(SAMPLES_DIRECTORY.glob("*/*.jsonld"))
# The other expected files restate these under extruct's options, or hold syntaxes such as RDFa.
MICRODATA_SAMPLES = [
    *(f"schema.org/{name}" for name in ("CreativeWork.001", "LocalBusiness.002", "LocalBusiness.003", "product")),
    *(f"schema.org/{name}" for name in ("MusicRecording.001", "product-ref", "SearchAction.001")),
    *(f"schema.org/Event.00{number}" for number in (1, 2, 3, 4, 8)),
    *(f"w3c/microdata.{name}" for name in ("4.2.data", "4.2.meter", "4.2.strings", "4.2.strings.unclean")),
    *(f"w3c/microdata.{name}" for name in ("5.2", "5.3", "5.5", "7.1", "object")),
    "websites/microdata-with-description",
]
BASE_URLS = {
    "w3c/microdata.object": "http://www.example.com/microdata/test",
    "w3c/microdata.7.1": "http://blog.example.com/progress-report",
}


def extract_data(body, url="http://shop.test/"):
    body = body.encode() if isinstance(body, str) else body
    return extract_structured_data(Page(Request(url), body, {"content-type": "text/html; charset=utf-8"}))


def build_json_ld_script(text):
    return f'<script type="application/ld+json">{text}</script>'


def test_plain_page_has_no_structured_data():
    assert extract_data("<meta name=description content=a><script>go()</script>" + build_json_ld_script(" ")) == ({}, 0)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "b"};',
        '[{"a": "b"}, null]',
        '<![CDATA[{"a": "b"}]]>',
        '//<![CDATA[\n{"a": "b"}\n//]]>',
        '/*<![CDATA[*/{"a": "b"}/*]]>*/',
        '<!--{"a": "b"}-->',
        '{"a": "b", /* it\'s */ }',
        "{a: '\\x62'}",
    ],
)
def test_nonstandard_json_ld_is_parsed(text):
    assert extract_data(build_json_ld_script(text)) == ({"json-ld": [{"a": "b"}]}, 0)


@pytest.mark.parametrize("text", ['{"a": ', "Error 500", "[" * 5000, '{"a":' * 500 + "1" + "}" * 500], ids=len)
def test_invalid_block_does_not_affect_other_blocks(text):
    assert extract_data(build_json_ld_script(text) + build_json_ld_script('{"a": "two\nlines"}')) == (
        {"json-ld": [{"a": "two\nlines"}]},
        1,
    )


@pytest.mark.parametrize(
    "body",
    [
        "<div itemprop=a itemscope>" * 3000,
        "<div itemscope itemref=a></div><div id=a itemprop=a itemscope itemref=b></div>"
        "<p id=b itemprop=b itemscope itemref=a>",
        "<div itemscope itemref='a0 b0'></div>"
        + "".join(
            f"<p id={side}{n} itemprop=x itemscope itemref='a{n + 1} b{n + 1}'></p>" for n in range(40) for side in "ab"
        ),
        "<div itemscope itemid='http://['><a itemprop=a href='http://['>",
    ],
    ids=["deep", "cycle", "doubling", "bad URL"],
)
def test_pathological_microdata_does_not_affect_opengraph(body):
    data, _ = extract_data("<meta property=og:title content=a><div itemscope>" + body)
    assert orjson.loads(orjson.dumps(data))["opengraph"] == {"og:title": ["a"]}


def test_random_block_is_parsed_or_counted_as_invalid():
    rng = random.Random(1)
    tokens = [*"{}[]\"',:\\\n1a", "//", "/*", "NaN", "1e999", "9" * 30, '"\\ud800"', '{"a":', "<!--"]
    for _ in range(2000):
        data, invalid_block_count = extract_data(
            build_json_ld_script("".join(rng.choices(tokens, k=rng.randint(1, 8))))
        )
        assert orjson.loads(orjson.dumps(data)) == data
        assert not (data and invalid_block_count)


@requires_samples
@pytest.mark.parametrize("expected_path", JSON_LD_SAMPLES, ids=lambda path: path.stem)
def test_json_ld_samples(expected_path):
    data, invalid_block_count = extract_data(expected_path.with_suffix(".html").read_bytes())
    expected = json.loads(expected_path.read_text())
    # Two files keep each script's items in a list of their own.
    if isinstance(expected, dict):
        expected = [item for script in expected["items"] for item in (script if isinstance(script, list) else [script])]
    assert (data["json-ld"], invalid_block_count) == (expected, 0)


def convert_extruct_value(value):
    """Convert an item from extruct's format to JSON-LD's shape."""
    if isinstance(value, list):
        return convert_extruct_value(value[0]) if len(value) == 1 else [convert_extruct_value(item) for item in value]
    if not isinstance(value, dict):
        return " ".join(value.split())
    if "valueName" in value:
        return value
    names = {f"@{name}": convert_extruct_value(value[name]) for name in ("type", "id") if name in value}
    return names | {name: convert_extruct_value(item) for name, item in value.get("properties", {}).items()}


def is_equivalent(actual, expected):
    if isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(
            is_equivalent(actual[name], expected[name]) for name in expected
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_equivalent, actual, expected, strict=True))
    # extruct was given no base URL for most samples, and left their links as written.
    return actual == expected or actual == ada_url.join_url("http://shop.test/", expected)


@requires_samples
@pytest.mark.parametrize("name", MICRODATA_SAMPLES)
def test_microdata_samples(name):
    expected = json.loads((SAMPLES_DIRECTORY / f"{name}.json").read_text())
    data, _ = extract_data((SAMPLES_DIRECTORY / f"{name}.html").read_bytes(), BASE_URLS.get(name, "http://shop.test/"))
    assert is_equivalent(data["microdata"], [convert_extruct_value(item) for item in expected])


@requires_samples
@pytest.mark.parametrize(
    "name",
    [
        "misc/opengraph_test",
        "misc/opengraph_ns_product_test",
        "songkick/elysianfields",
        "songkick/elysianfields_1",
        "songkick/tovestyrke",
    ],
)
def test_opengraph_samples(name):
    sample = json.loads((SAMPLES_DIRECTORY / f"{name}.json").read_text())
    expected = {}
    for key, value in (sample["opengraph"] if isinstance(sample, dict) else sample)[0]["properties"]:
        expected.setdefault(key, []).append(value)
    actual = extract_data((SAMPLES_DIRECTORY / f"{name}.html").read_bytes())[0]["opengraph"]
    # extruct leaves out prefixes that the page does not declare, and a repeated value.
    compared_keys = (key for key in actual if key in expected or key.startswith("og:"))
    assert {key: list(dict.fromkeys(actual[key])) for key in compared_keys} == expected
