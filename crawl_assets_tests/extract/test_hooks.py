import json

import pytest

from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.hooks import HookError, load_hooks
from crawl_assets.core.errors import SiteFileError
from crawl_assets.extract.columns import merge_types
from crawl_assets.parse.page import BadBody

RULES = """
    records:
      t:
        each: {json: "@"}
        key: id
        fields:
          id: {json: id, type: integer}
          cents: {json: cents, type: integer}
          link: {json: link, type: url}
          at: {json: at, type: datetime}
          days: {json: days, type: date, many: true}
          extra: {json: extra, type: json}
"""
ITEMS = [
    {"id": 1, "cents": 250, "link": "/1", "at": "2024-01-02T03:04:05Z", "days": ["2024-01-02"], "extra": {"a": [1]}},
    {"id": 2},
]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef extract(page)\n", "seeds/a.py:2: SyntaxError"),
        ("\n\nimport no_such_module\n", "seeds/a.py:3: ModuleNotFoundError"),
        ("import json\njson.loads('')\n", "seeds/a.py:2: JSONDecodeError"),
        ("raise SystemExit\n", "seeds/a.py:1: SystemExit"),
        ("\ndef process(frame): ...\n", r"seeds/a.py:2: .* write def process\(table, frame\)"),
        ("async def links(page): ...\n", "seeds/a.py:1: a hook cannot be async"),
        ("def extracts(page): ...\n", "seeds/a.py:1: .*did you mean extract"),
        ("def links(page): ...\ndef extrct(page): ...\n", "seeds/a.py:2: .*did you mean extract"),
        ("def links(page): ...\ndef Process(table, frame): ...\n", "seeds/a.py:2: .*did you mean process"),
    ],
)
def test_invalid_hook_file_is_rejected(source, message):
    with pytest.raises(SiteFileError, match=message):
        load_hooks(HookSource("seeds/a.py", source))


@pytest.mark.parametrize(
    "helper",
    [
        "def extract_price(page): ...",
        "def extract_id(page): ...",
        "def _extract(page): ...",
        "def link(page): ...",
        "def processed(text): ...",
        "def extractor(page): ...\nREAD = extractor",
    ],
)
def test_helper_is_not_reported_as_misspelled_hook(helper):
    assert load_hooks(HookSource("seeds/a.py", f"def links(page): ...\n{helper}\n")).get_hook("links")


def test_links_hook_yields_urls_and_requests(make_scraper):
    hooks = """
        from crawl_assets.core.request import Request
        def links(page):
            yield from (a.attributes.get("href") for a in page.html.css("a"))
            yield Request("/api", json={"id": 1})
    """
    assert make_scraper(hooks=hooks).extract_requests("<a href=/1#x></a><a></a><a href=tel:1></a>") == [
        "http://shop.test/1",
        'http://shop.test/api POST json {"id":1}',
    ]


def test_extract_hook_preserves_types(make_scraper, make_page):
    hooks = """
        from datetime import date, datetime
        from decimal import Decimal
        def extract(page):
            yield "t", {"url": page.url, "a": Decimal("1.5"), "b": date(2024, 1, 2), "c": datetime(2024, 1, 2, 1),
                        "d": {"y", "x"}, "e": {"on": date(2024, 1, 2)}, "f": None}
    """
    [row] = make_scraper("timezone: Europe/Berlin", hooks).process_pages(make_page(""))
    assert row["record"] == (
        '{"a":1.5,"b":"2024-01-02","c":"2024-01-02T00:00:00Z","d":["x","y"],"e":{"on":"2024-01-02"},"f":null}'
    )
    types = merge_types({}, [json.loads(row["types"])])
    assert list(types.values()) == ["number", "date", "datetime", "list[text]", "json", "text"]


@pytest.mark.parametrize(
    ("rules", "keys"),
    [
        ("{}", ["http://shop.test/list", "http://shop.test/list#2"]),
        ("records: {t: {key: id}}", ["a", "b"]),
        ("records: {t: {key: id, match: /other}}", []),
    ],
)
def test_hook_record_keys(make_scraper, make_page, rules, keys):
    scraper = make_scraper(rules, "def extract(page): return [('t', {'id': id}) for id in 'ab']")
    assert [row["key"] for row in scraper.process_pages(make_page(""))] == keys


def test_traceback_has_only_hook_frames(make_scraper):
    with pytest.raises(HookError) as exc_info:
        make_scraper(hooks="import json\ndef extract(page):\n    yield json.loads('')\n").extract_raw("")
    message = str(exc_info.value)
    assert message.startswith("the extract hook failed on http://shop.test/list: JSONDecodeError")
    assert message.count("File ") == 1
    assert 'File "seeds/shop.py", line 3' in message
    assert "yield json.loads('')" in message


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("yield {'a': 1}", "yield a table and a record"),
        ("return {'a': 1}", "use yield"),
        ("yield 'pages', {}", "built-in table"),
        ("yield 't', {'url': 'other'}", "built-in column"),
        ("yield 't', {'a': page}", "unsupported field type Page"),
        ("yield 't', {'a': 2**70}", "64-bit"),
    ],
)
def test_invalid_hook_record_raises(make_scraper, statement, message):
    with pytest.raises(HookError, match=message):
        make_scraper(hooks=f"def extract(page): {statement}").extract_raw("")


def test_hook_can_raise_bad_body(make_scraper):
    with pytest.raises(BadBody, match="not JSON"):
        make_scraper(hooks="def extract(page): yield 't', page.json").extract_raw("<h1>Blocked</h1>")


def test_identity_process_hook_preserves_records(make_scraper, make_page):
    expected_rows = make_scraper(RULES).process_pages(make_page(ITEMS))
    scraper = make_scraper(RULES, "def process(table, frame): return frame")
    rows = scraper.process_pages(make_page(ITEMS))
    assert [row["record"] for row in rows] == [row["record"] for row in expected_rows]
    declared = {
        "id": "integer",
        "cents": "integer",
        "link": "url",
        "at": "datetime",
        "days": "list[date]",
        "extra": "json",
    }
    assert merge_types(declared, [json.loads(row["types"]) for row in rows]) == declared


def test_process_hook_adds_retypes_and_drops(make_scraper, make_page):
    hooks = """
        def process(table, frame):
            frame["euros"] = frame.cents / 100
            frame["id"] = table + frame.id.astype(str)
            frame["year"] = frame["at"].dt.year.astype("Int64")
            return frame[frame.cents.notna()]
    """
    kept, dropped = make_scraper(RULES, hooks).process_pages(make_page(ITEMS))
    assert kept["key"] == "t1"
    assert json.loads(kept["record"]).items() >= {"euros": 2.5, "year": 2024}.items()
    assert json.loads(kept["types"]).items() >= {"id": "text", "euros": "number", "year": "integer"}.items()
    assert (dropped["key"], dropped["dropped"]) == (None, "the process hook left it out")


@pytest.mark.parametrize("failure", ["1 / 0", "None"])
def test_process_hook_failure_affects_one_page(make_scraper, make_page, failure):
    scraper = make_scraper(RULES, f"def process(table, frame): return {failure} if 2 in list(frame.id) else frame")
    rows = scraper.process_pages(
        make_page([{"id": 7}]), make_page(ITEMS, "http://shop.test/bad"), make_page([{"id": 8}])
    )
    assert [(row["body_id"], row["table"], row["key"]) for row in rows] == [
        (0, "t", "7"),
        (1, None, None),
        (2, "t", "8"),
    ]
    assert "the process hook failed on http://shop.test/bad" in rows[1]["problem"]
