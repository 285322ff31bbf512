from datetime import UTC, date, datetime

import pytest

from crawl_assets.config.loader import load_site
from crawl_assets.config.seed_patterns import PatternExpander
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.request import Request

NOW = datetime(2024, 3, 30, 23, 30, tzinfo=UTC).timestamp()


def load_site_text(tmp_path, text, now=NOW):
    (tmp_path / "shop.yaml").write_text(text)
    return load_site(tmp_path, "shop", {"TOKEN": "t0ken-value"}, now=now)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/{a,b}/{1..2}", ["/a/1", "/a/2", "/b/1", "/b/2"]),
        (
            "/list{,/all}?q={new york, köln}",
            [f"/list{path}?q={city}" for path in ("", "/all") for city in ("new york", "köln")],
        ),
        ("{today}", ["2024-03-01"]),
        ("{today-1d:%Y%m%d}-{today+2w:%-d.%-m.,%y}", ["20240229-15.3.,24"]),
        ("{today,tomorrow}", ["today", "tomorrow"]),
        ('?filter={"a":1,"page":{1..2}}', ['?filter={"a":1,"page":1}', '?filter={"a":1,"page":2}']),
        *(
            (text, [text])
            for text in (
                "{jobs{id,name}}",
                "{...F} fragment F on Job {id, name}",
                "${today}",
                "{a}",
                "{todays}",
                '{"a","b"}',
            )
        ),
    ],
)
def test_text_expansion(text, expected):
    size, values = PatternExpander(date(2024, 3, 1)).expand_text(text)
    assert (size, list(values)) == (len(expected), expected)


def test_body_and_headers_expand(tmp_path):
    entry = "{url: a.example, json: {id: '{7,8}', zip: '{01,01}', day: '{today:%Y%m%d}'}, headers: {X-Shop: '{a,b}'}}"
    assert [Request.from_identity(seed.request) for seed in load_site_text(tmp_path, f"urls: [{entry}]").seeds] == [
        Request("https://a.example/", "POST", {"id": number, "zip": "01", "day": "20240330"}, None, {"x-shop": shop})
        for number in (7, 8)
        for shop in "ab"
    ]


def test_date_is_local_and_a_new_day_is_no_edit(tmp_path):
    text = "urls: ['{de,fr}.shop.example/{today}']\ntimezone: Europe/Berlin\nfollow: {count: page}"
    site, later_site = load_site_text(tmp_path, text), load_site_text(tmp_path, text, NOW + 86400)
    assert [seed.request for seed in site.seeds] == [f"https://{name}.shop.example/2024-03-31" for name in ("de", "fr")]
    # Daylight saving starts on that day.
    assert site.dated_seeds.expires_at == datetime(2024, 3, 31, 22, tzinfo=UTC).timestamp()
    assert site.fingerprints == later_site.fingerprints
    assert site.fingerprints != load_site_text(tmp_path, text.replace("today", "today-1d")).fingerprints


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("urls: ['a.example/{today-7}']", "with an offset in d or w"),
        ("urls: ['a.example/{today,today-1d}']", "cannot contain today-1d"),
        ("urls: ['a.example/{1..3,7}']", "cannot contain 1..3"),
        ("urls: ['a.example/{today:YYYY}']", "not a date format"),
        ("urls: ['a.example/{today:%Y%H}']", "not a date format"),
        ("urls: ['a.example/" + "{a,b}" * 20 + "']", "more than 1,000,000"),
        ("urls: [{url: 'a.example/{1..2000}', headers: {X-Page: '{1..2000}'}}]", "more than 1,000,000"),
        ("urls: [{url: a.example, headers: {Content-Length: 5}}]", "sets this header itself"),
        ("urls: [{url: a.example, headers: {X-Key: '${UNSET}'}}]", "UNSET is not set"),
        ("sitemaps: ['https://a.example/{today}.xml']", "only in a seed"),
        ("follow: {css: a, headers: {X-Key: '${UNSET}'}}", "UNSET is not set"),
        ("proxy: [http://a.example:1, ftp://b.example]", "not an http, https or socks5 URL"),
        ("render: {actions: [{click: a, fill: b}]}", "exactly one of"),
        ("render: {actions: [{fill: b}]}", "value goes with"),
        ("render: {actions: [{press: Enter, repeat: 2}]}", "repeat goes with click"),
        ("render: {actions: [{fill: b, value: '${TOKEN}'}]}", "use `login`"),
        ("render: {capture: '('}", "not a regular expression"),
    ],
)
def test_invalid_request_syntax_is_rejected(tmp_path, setting, message):
    (tmp_path / "shop.txt").write_text("https://a.example/")
    with pytest.raises(SiteFileError, match=rf"shop\.yaml:1: .*{message}"):
        load_site_text(tmp_path, setting)
