import pickle
from pathlib import Path

import pytest
import trustme

from crawl_assets.config.loader import load_site
from crawl_assets.config.settings import Settings
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.request import Request

URL = "https://shop.example/api"


def test_all_diagnostics_are_reported_with_location_and_hint(get_load_error):
    files = {
        "shop.yaml": "delay: 1s\nconcurency: 4\nscope: hosts\n",
        "shop.txt": "nope",
        "_defaults.yaml": "timeout: 5",
    }
    assert get_load_error(files).splitlines() == [
        "seeds/_defaults.yaml:1: timeout: write a number and a unit (ms, s, m, h, d, w), such as 0.5s or 6h",
        "seeds/shop.txt:1: not a URL; write it in full, such as https://shop.example/",
        "seeds/shop.yaml:2: unknown key 'concurency'; did you mean 'concurrency'?",
        "seeds/shop.yaml:3: scope: must be 'prefix', 'host', 'domain' or 'any'; did you mean 'host'?",
    ]


@pytest.mark.parametrize(
    ("text", "expected_hint"),
    [
        ("start_urls: x", "did you mean 'urls'?"),
        ("recrawl: {mni: 1h}", "the keys here are min, max, budget, pages"),
        ("recrawl: {pages: [{match: a, maxx: 1h}]}", "did you mean 'max'?"),
        ("recrawl: {delay: 1h}", "top level"),
        ("recrawl: {min: 2d, max: 1d}", "min is longer than max"),
        ("recrawl: 6M", "minutes or months"),
        ("recrawl: {budget: 0}", "greater than or equal to 1"),
        ("records: {t: {feilds: {a: h1}}}", "did you mean 'fields'?"),
        ("max_pages: 100.000", "whole number"),
        ("concurrency: true", "whole number"),
        ("max_time: 1:30", "number and a unit"),
        ("include: '*.html'", "write .*"),
        ("schedule: 0 3 * *", "not a cron expression"),
        ("schedule: 0 3 31 2 *", "not a cron expression"),
        ("schedule:", "or none"),
        ("timezone: Berlin", "did you mean 'Europe/Berlin'?"),
        ("timezone: UTC+2", "such as Europe/Berlin"),
        ("locale: german", "such as de_DE"),
        ("proxy: socks4://proxy.example", "not an http, https or socks5 URL"),
        ("proxy: proxy.example:3128", "such as http://proxy.example:3128"),
        ("notify: slack", "notify: not an http"),
        ("deliver: {secret: abc}", "'url' is missing"),
        ("headers: {Content-Length: 3}", "sets this header itself"),
        ("headers: {A: x, a: y}", "set twice"),
        ('headers: {A: "x\\r\\nB: y"}', "one line"),
        ("ignore: 'div['", "invalid CSS selector"),
        ("ca_file: shop.yml", "there is no file seeds/shop.yml; did you mean 'shop.yaml'?"),
        ("urls: [{url: shop.example, method: GET, json: {a: 1}}]", "a GET has no body"),
        ("urls: [{url: shop.example, form: {}, json: {}}]", "not both"),
        ("urls: [{url: shop.example, methd: POST}]", "did you mean 'method'?"),
        ("urls: [[shop.example]]", "each item is a URL"),
    ],
)
def test_invalid_setting_is_reported(get_load_error, text, expected_hint):
    message = get_load_error(f"# Shop\n{text}\n")
    assert message.startswith("seeds/shop.yaml:2: ")
    assert expected_hint in message


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("follow: none", []),
        ("sitemaps: none", []),
        ("schedule: none", None),
        ("schedule: '@hourly'", "0 * * * *"),
        ("max_depth: none", None),
        ("max_depth: 0", 0),
        ("max_pages: 100,000", 100_000),
        ("max_time: 1h 30 minutes", 5400),
        ("max_size: 2 MiB", 2 * 2**20),
        ("include:", []),
        ("include: 2024", ["2024"]),
        ("locale: no", "no"),
        ("locale: de-DE", "de_DE"),
        ("timezone: europe/berlin", "Europe/Berlin"),
        ("headers: {X-Version: 1.10, DNT: 1, X-Beta: on}", {"X-Version": "1.10", "DNT": "1", "X-Beta": "on"}),
        ("recrawl: 6h", {"min": 21600, "max": 21600, "budget": None, "pages": []}),
        ("recrawl: {max: 10m, budget: 50}", {"min": 600, "max": 600, "budget": 50, "pages": []}),
        (f"deliver: {URL}", [{"url": URL, "secret": None, "headers": {}, "batch": 500}]),
        ("sitemaps: [/map.xml, map.xml, cdn.example/m]", ["https://shop.example/map.xml", "https://cdn.example/m"]),
    ],
)
def test_shorthand_is_expanded(load_shop_site, text, value):
    assert load_shop_site(text).settings.model_dump()[text.partition(":")[0]] == value


@pytest.mark.parametrize(
    ("entry", "requests"),
    [
        ("", [Request(URL)]),
        ("method: post", [Request(URL, "POST", form={})]),
        (
            "form: {zip: 01234, tag: [a, 1.50], q: }",
            [Request(URL, "POST", form={"zip": "01234", "tag": ["a", "1.50"], "q": ""})],
        ),
        ("method: PUT, json: '{\"a\": [1]}'", [Request(URL, "PUT", {"a": [1]})]),
        ("json: {page: '{1..2}'}", [Request(URL, "POST", {"page": page}) for page in (1, 2)]),
        ("json: {q: 'y{1..2}'}", [Request(URL, "POST", {"q": q}) for q in ("y1", "y2")]),
        (
            "json: {day: 2024-01-31, at: 1:30, country: NO, on: true, zip: 007, size: 2.5, after: null}",
            [
                Request(
                    URL,
                    "POST",
                    {
                        "day": "2024-01-31",
                        "at": "1:30",
                        "country": "NO",
                        "on": True,
                        "zip": "007",
                        "size": 2.5,
                        "after": None,
                    },
                )
            ],
        ),
    ],
)
def test_seed_entry_builds_requests(load_shop_site, entry, requests):
    site = load_shop_site({"shop.yaml": f"urls: [{{url: {URL}, metadata: {{n: 1}}, {entry}}}]"})
    assert [Request.from_identity(seed.request) for seed in site.seeds] == requests
    assert site.seeds[0].metadata == {"n": "1"}


def test_site_settings_override_defaults(load_shop_site):
    defaults = f"""
        delay: 2s
        max_depth: 3
        contact: me@team.example
        include: a
        exclude: a
        ignore: .ad
        headers: {{Accept: a, X-Team: b, X-Gone: c}}
        recrawl: {{min: 2h, budget: 10}}
        deliver: {{url: {URL}, secret: for-that-url}}
    """
    overrides = """
        urls: shop.example
        max_depth: none
        contact:
        include: b
        exclude: [b]
        ignore: []
        headers: {accept: z, X-Gone: null}
        recrawl: 1h
        deliver: https://other.example/
    """
    settings = load_shop_site({"_defaults.yaml": defaults, "shop.yml": overrides}).settings
    assert (settings.delay, settings.max_depth, settings.contact) == (2, None, None)
    assert (settings.include, settings.exclude, settings.ignore) == (["b"], ["a", "b"], [])
    assert settings.headers == {"X-Team": "b", "accept": "z"}
    assert (settings.recrawl.min, settings.recrawl.max, settings.recrawl.budget) == (3600, 3600, 10)
    assert settings.deliver[0].secret is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"shop.yaml": "delay: 1s"}, "seeds/shop.yaml: this site has no URL to start from"),
        ({"shop.yaml": "sitemaps: /sitemap.xml"}, "write the URL in full"),
        ({"shop.py": "", "shops.txt": URL}, "did you mean 'shops'?"),
        ({"shop.xlsx": b"PK"}, "seeds/shop.xlsx: .xlsx files are not read; save URLs as .csv"),
        ({"shop.txt": URL, "_defaults.yaml": f"urls: {URL}"}, "seeds/_defaults.yaml:1: urls here would start every"),
        ({"shop.yaml": "delay: 0", "shop.yml": "delay: 1s"}, "'delay' is already set at seeds/shop.yaml:1"),
        ({"shop.txt": URL, "shop.py": "\ndef links(page:\n"}, "seeds/shop.py:2"),
        ({"shop.yaml": f"urls: {URL}\nca_file: ca.pem", "ca.pem": "hello"}, "seeds/shop.yaml:2: ca_file: "),
        ({"shop.yaml": f"urls: {URL}\nfilter_file: f.txt", "f.txt": "+a\n-(\n"}, "seeds/f.txt:2: not a regular"),
        ({"shop.yaml": f"urls: {URL}\nfilter_file: f.txt", "f.txt": "-a"}, "no rule accepts any URL"),
        ({"shops.txt": URL}, "seeds: there is no site named 'shop'; did you mean 'shops'?"),
    ],
)
def test_invalid_site_files_are_reported(get_load_error, files, message):
    assert message in get_load_error(files)


def test_broken_symlink_is_reported(write_seed_files):
    directory = write_seed_files({"shop.yaml": f"urls: {URL}"})
    (directory / "shop.txt").symlink_to("nowhere")
    with pytest.raises(SiteFileError, match=r"shop\.txt: cannot be read"):
        load_site(directory, "shop", {})


def test_sitemap_only_site_is_valid(load_shop_site):
    site = load_shop_site({"shop.yaml": "sitemaps: shop.example/sitemap.xml"})
    assert (site.seeds, site.settings.sitemaps) == ((), ["https://shop.example/sitemap.xml"])


def test_referenced_files_are_loaded(load_shop_site):
    ca_certificate = trustme.CA().cert_pem.bytes()
    hooks = "def links(page):\n    yield page.url\n"
    yaml = f"urls: {URL}\nca_file: ca.txt\nfilter_file: f.txt"
    site = load_shop_site(
        {"shop.yaml": yaml, "ca.txt": "# Főtanúsítvány\n".encode() + ca_certificate, "f.txt": "+.", "shop.py": hooks}
    )
    assert (site.certificates, site.url_filter, site.hooks.source) == (ca_certificate.decode(), "+.", hooks)
    assert pickle.loads(pickle.dumps(site)).fingerprints == site.fingerprints


def test_docs_list_every_setting():
    docs_text = (Path(__file__).parents[2] / "docs/site-files.md").read_text(encoding="utf-8")
    assert [key for key in Settings.model_fields if f"| `{key}` |" not in docs_text] == []


@pytest.mark.parametrize(
    "rule", ["{match: /p/, key: sku, fields: {sku: .sku, name: h1}}", "{fields: {name: h1}}", "[{fields: {name: h1}}]"]
)
def test_missing_table_name_is_reported(get_load_error, rule):
    [line] = get_load_error(f"records: {rule}").splitlines()
    assert line.startswith("seeds/shop.yaml:1: records: the table's name is missing")


def test_table_name_may_equal_rule_key(load_shop_site):
    tables = load_shop_site("records: {match: {fields: {score: b}}, fields: {fields: {crop: h1}}}").settings.records
    assert list(tables) == ["match", "fields"]
