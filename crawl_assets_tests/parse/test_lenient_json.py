import json
import random

import orjson
import pytest

from crawl_assets.core.request import Request
from crawl_assets.parse.lenient_json import parse_lenient_json
from crawl_assets.parse.page import BadBody, Page


def parse_response(body, content_type="application/json"):
    body = body.encode() if isinstance(body, str) else body
    return Page(Request("http://shop.test/"), body, {"content-type": content_type}).json


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("!0", True),
        ("!1", False),
        ("void 0", None),
        ("-Infinity", None),
        ("1e999", None),
        ("-.5", -0.5),
        ("0x1F", 31),
        ("1_000", 1000),
        ("01234", "01234"),
        ("-9223372036854775809", "-9223372036854775809"),
        (r"'\x41\u{1F375}\ud83c\udf75\ud83c\'\n'", "A🍵🍵\ufffd'\n"),
        ("`tea`", "tea"),
        ("`${base}/tea`", None),
        ("'1' + suffix", None),
        ("60 * 60", None),
        ("[1, 2].map(x => x * 2)", None),
        ("isSale ? 1 : 2", None),
        ("new Date(2024, 1, 2)", None),
        ("function (a, b) { if (a) { return /[}'\"]/.test(b); } return '}' / 2; }", None),
        ("async (a, b) => { go(); }", None),
        ("/a,}/g", None),
        ("JSON.stringify(state)", None),
        (r"""JSON.parse("{\"a\": \"\\u00e9\"}")""", {"a": "é"}),
        ("JSON.parse(decodeURIComponent('%5B1%5D'))", [1]),
        ("{...defaults, 1: [,2,], get a() { return 1 }, [key]: 2, short}", {"1": [None, 2]}),
    ],
)
def test_javascript_value_does_not_affect_its_neighbors(source, expected):
    value = parse_lenient_json(f"{{before: 1, value: {source}, after: 2}}; render('it")
    assert value == {"before": 1, "value": expected, "after": 2}


@pytest.mark.parametrize(
    "source",
    ['{"a": "x" "b": 1}', '{"a": "say "hi" now"}', "[see below]", "{a: 1", "{a: 'b}", "{a: }", "{ run(); }", "[1}"],
)
def test_malformed_literal_is_rejected(source):
    with pytest.raises(ValueError, match="unexpected"):
        parse_lenient_json(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(function(a,b,c){return {x:b,y:[a,c,d],z:a.length}})(1,'t');", {"x": "t", "y": [1, None, None], "z": None}),
        ("(function(a,b){return {x:a,y:b};}(false,a));run()", {"x": False, "y": None}),
        (
            "(function(a,b,c){b[0]=c;c.id=a;c['a b']=2;return [b,c]}(7,Array(1),{}))",
            [[{"id": 7, "a b": 2}], {"id": 7, "a b": 2}],
        ),
        ("(function(a){a.parent=a;return {x:a}}({}))", {"x": {"parent": None}}),
    ],
)
def test_nuxt_arguments_are_substituted(source, expected):
    assert parse_lenient_json(source) == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a=2;return [a]", "unexpected"),
        ("if(a)return [1];return [2]", "unexpected"),
        ("a[5]=1;return a", "unsupported assignment"),
        ("".join(f"v{index}.x=[v{index + 1},v{index + 1}];" for index in range(40)) + "return v0", "too many values"),
    ],
    ids=["reassignment", "condition", "sparse array", "exponential size"],
)
def test_function_that_is_not_nuxt_state_is_rejected(body, message):
    with pytest.raises(ValueError, match=message):
        parse_lenient_json(f"(function(a){{{body}}}([]))")


def test_literal_parser_agrees_with_json():
    rng = random.Random(1)

    def build_value(depth):
        scalars = [
            "".join(rng.choices("a'\"\\/\n{],é🍵", k=4)),
            rng.uniform(-1e9, 1e9),
            rng.randint(-99, 99),
            None,
            True,
        ]
        if depth == 0:
            return rng.choice(scalars)
        return rng.choice([[build_value(depth - 1) for _ in range(3)], {scalars[0]: build_value(depth - 1)}])

    for value in (build_value(3) for _ in range(100)):
        assert parse_lenient_json(f"{{bare: {json.dumps(value)}}}") == {"bare": value}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"[{2**64 - 1}, {2**64}]", [2**64 - 1, str(2**64)]),
        (f"[{'9' * 5000}]", ["9" * 5000]),
        ("[NaN, -Infinity, 1e999]", [None, None, None]),
        (r'["\udc00", "\ud83c\udf75"]', ["\ufffd", "🍵"]),
        ('["two\nlines"]', ["two\nlines"]),
        ("/**/ typeof cb === 'function' && cb([1]);\n", [1]),
        ("jQuery17_03.done ({a: 'x'})", {"a": "x"}),
        ("var stores = [1];", [1]),
        (")]}'\n[1]", [1]),
        ("while(1);[1]", [1]),
        ("for (;;);[1]", [1]),
        ("{}&&[1]", [1]),
        ('{"a": "\u2028"}\r\n\r\n{"a": NaN}', [{"a": "\u2028"}, {"a": None}]),
        ('["Crème brûlée à la française"]'.encode("cp1252"), ["Crème brûlée à la française"]),
        ('["Größe", "Grö'.encode()[:-1] + b'"]', ["Größe", "Gr\ufffd"]),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_nonstandard_response_is_parsed_and_can_be_stored(body, expected):
    assert orjson.loads(orjson.dumps(parse_response(body))) == expected


@pytest.mark.parametrize(("body", "expected"), [('{"a": 1}\n', [{"a": 1}]), ("", [])])
def test_declared_ndjson_is_always_a_list(body, expected):
    assert parse_response(body, "application/x-ndjson") == expected


@pytest.mark.parametrize(
    "body", ["", '{"a": [1, 2', '{"a": 1}\n{"a": ', "cb([1]", "[1]<b>Warning</b>", "Denied", "[" * 100_000], ids=len
)
def test_incomplete_response_is_a_bad_body(body):
    with pytest.raises(BadBody, match="not JSON"):
        parse_response(body)
