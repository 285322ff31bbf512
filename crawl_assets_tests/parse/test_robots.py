import base64
import json
from pathlib import Path

import pytest

from crawl_assets.parse.robots import MAX_ROBOTS_SIZE, RobotsFile

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data/robots"
requires_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the shared data sets")

ALWAYS_ALLOWED = "2.2.2: /robots.txt itself is implicitly allowed"
ESCAPED_FIRST = "2.2.2: octets outside ASCII are percent-encoded, in the URL too, before they are compared"
UNESCAPED_FIRST = "2.2.2: escapes of unreserved characters are undone before they are compared"
# Google's suite is older than RFC 9309.
EXPECTED_MISMATCHES = {
    "stress/327748:0:5": ALWAYS_ALLOWED,
    "stress/369883:0:5": ALWAYS_ALLOWED,
    "stress/369883:0:9": ALWAYS_ALLOWED,
    "stress/860237:0:9": ALWAYS_ALLOWED,
    "correctness/non-ascii-paths:1:1": ESCAPED_FIRST,
    "correctness/non-ascii-paths:2:1": ESCAPED_FIRST,
    "correctness/non-ascii-paths:3:0": UNESCAPED_FIRST,
}


@requires_data
def test_google_standard_cases():
    cases = map(json.loads, (DATA_DIRECTORY / "google-spec-cases.jsonl").read_bytes().splitlines())
    standard = [case for case in cases if case["kind"] == "standard"]
    mismatches = {
        case["id"]
        for case in standard
        if RobotsFile(base64.b64decode(case["robots_b64"]), case["user_agent"]).can_fetch(case["url"])
        != case["allowed"]
    }
    assert (len(standard), mismatches) == (378, set(EXPECTED_MISMATCHES))


@requires_data
@pytest.mark.parametrize(
    ("file", "user_agent", "disallowed_path", "delay"),
    [
        ("crawl-delay-group-merging.txt", "mybot", "/private/", 10),
        ("crawl-delay-group-merging.txt", "yourbot", "/login/", 0),
        ("directive-typos-robots.txt", "bot", "/desallow/", 0),
        ("format-errors-robots.txt", "bot", "/no-colon/", 0),
        ("merge-rules.txt", "wget", "/tmp/bar", 0),
        ("rfc9309-example-rule-group-merging.txt", "examplebot", "/baz", 0),
    ],
)
def test_crawler_commons_files(file, user_agent, disallowed_path, delay):
    robots = RobotsFile((DATA_DIRECTORY / "crawler-commons" / file).read_bytes(), user_agent)
    assert (robots.can_fetch(f"http://site.test{disallowed_path}"), robots.crawl_delay) == (False, delay)


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        (b"User-agent: crawl\nUser-agent: crawl-assets-2\nDisallow: /", True),
        (b"User-agent: Crawl-Assets/1.0\nDisallow: /", False),
        (b"User-agent: crawl-assets\nDisallow:\nUser-agent: *\nDisallow: /", True),
        (b"User-agent: *\rDisallow: /a # why", False),
        ("User-agent: *\nDisallow: /".encode("utf-16"), False),
        (b"User-agent: *\nDisallow: /\n" + b"#" * MAX_ROBOTS_SIZE + b"\nAllow: /a", False),
    ],
    ids=range(6),
)
def test_user_agent_group_selection(body, allowed):
    assert RobotsFile(body).can_fetch("http://site.test/a") == allowed
