from pathlib import Path

import pytest

from crawl_assets.config.url_filter import UrlFilter

NUTCH_SAMPLES_DIRECTORY = Path(__file__).parents[3] / "shared/data/nutch/urlfilter-regex"


@pytest.mark.skipif(not NUTCH_SAMPLES_DIRECTORY.is_dir(), reason="needs Nutch's sample files")
@pytest.mark.parametrize("name", ["Benchmarks", "IntranetCrawling", "WholeWebCrawling", "nutch1838"])
def test_nutch_samples_pass(name):
    url_filter = UrlFilter((NUTCH_SAMPLES_DIRECTORY / f"{name}.rules").read_text(encoding="utf-8"))
    cases = (NUTCH_SAMPLES_DIRECTORY / f"{name}.urls").read_text(encoding="utf-8").split()
    assert cases
    assert url_filter.errors == []
    assert [case for case in cases if url_filter.accepts_url(case[1:]) != (case[0] == "+")] == []


def test_host_block_applies_to_host_and_subdomains():
    url_filter = UrlFilter("> shop.example\n-/cart\n<\n+.")
    hosts = ["shop.example:81", "www.shop.example", "myshop.example"]
    assert [url_filter.accepts_url(f"http://{host}/cart") for host in hosts] == [False, False, True]


@pytest.mark.parametrize(
    ("pattern", "accepted_path", "rejected_path"),
    [
        (r"/a(?i)b|c$", "/aB", "/Ab"),
        (r"/a(?i)b|c$", "/C", "/Ab"),
        (r"/((?i)index|default)\.html", "/DEFAULT.html", "/index.HTML"),
        (r"\Q?a=(1)\E\z", "/?a=(1)", "/?a=(1)x"),
        (r"/\p{Digit}[\p{Lower}(]$", "/1(", "/1A"),
        (r"(?<part>/\w+)\k<part>(?<!b)$", "/a/a", "/b/b"),
    ],
)
def test_java_regex_syntax_is_translated(pattern, accepted_path, rejected_path):
    url_filter = UrlFilter(f"+{pattern}")
    assert (url_filter.accepts_url(accepted_path), url_filter.accepts_url(rejected_path)) == (True, False)


def test_invalid_lines_are_reported():
    assert [line for line, _ in UrlFilter("# fine\nshop\n  -x\n+(\n+.").errors] == [2, 3, 4]
