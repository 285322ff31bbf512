import json
from pathlib import Path

import pytest

from crawl_assets.core.url_dates import find_url_date
from crawl_assets.core.urls import InvalidUrl, get_host, normalize_url

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data/url"
requires_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the shared data sets")


def load_cases(name):
    return [case for case in json.loads((DATA_DIRECTORY / name).read_bytes()) if isinstance(case, dict)]


def normalize_or_none(reference, base=None):
    try:
        return normalize_url(reference, base)
    except InvalidUrl:
        return None


@requires_data
def test_whatwg_url_cases():
    accepted_count = 0
    for case in load_cases("urltestdata.json"):
        expected = None
        if case.get("protocol") in ("http:", "https:"):
            query = "".join(case["href"].partition("#")[0].partition("?")[1:])
            expected = f"{case['protocol']}//{case['host']}{case['pathname']}{query}"
            accepted_count += 1
        assert normalize_or_none(case["input"], case["base"]) == expected
    assert accepted_count == 247


@requires_data
def test_whatwg_hostname_cases():
    for case in load_cases("toascii.json"):
        url = normalize_or_none(f"https://{case['input']}/x")
        assert (url and get_host(url)) == case["output"], case


@pytest.mark.parametrize(
    ("path", "date"),
    [
        ("events/2026-03-04", (2026, "day")),
        ("?year=2026&month=3&day=4", (2026, "day")),
        ("tag/04.03.2026", (2026, "day")),
        ("2026/03/", (2026, "month")),
        ("?month=3&year=2026", (2026, "month")),
        ("calendar/20260304", (2026, "day")),
        ("calendar?time=1780000000", (2026, "day")),
        ("cal/2026", (2026, "year")),
        ("item/2026", None),
        ("item/20260304", None),
        ("local/2026", None),
        ("item?id=2026&page=3", None),
        ("item/2026/3", None),
    ],
)
def test_url_date_detection(path, date):
    assert find_url_date(f"http://site.test:2026/{path}") == date
