"""The headers, carried values and form encoding of followed requests."""

from dataclasses import replace

import pytest

from crawl_assets.config.hooks import HookError
from crawl_assets.core.request import Request
from crawl_assets.extract.form_encoding import encode_form, get_request_charset

URL = "http://shop.test/list"


def build_hooks(arguments):
    return f"from crawl_assets import Request\ndef links(page):\n    yield Request('/a', {arguments})"


@pytest.mark.parametrize(
    ("charset", "attributes", "headers", "city", "expected"),
    [
        ("iso-8859-1", "", "{}", "Köln €", "K%F6ln+%80"),
        ("shift_jis", "", "{}", "東京", "%93%8C%8B%9E"),
        ("windows-1251", "", "{}", "К&ouml;", "%CA%26%23246%3B"),
        ("utf-8", "", "{}", "ö", "%C3%B6"),
        ("iso-8859-1", "accept-charset='x UTF-8'", "{}", "ö", "%C3%B6"),
        ("iso-8859-1", "", "{Content-Type: application/x-www-form-urlencoded}", "ö", "%C3%B6"),
    ],
)
def test_form_is_encoded_as_by_a_browser(make_scraper, make_page, charset, attributes, headers, city, expected):
    rule = f"{{css: option, template: '/s?q={{value}}', send: {{form: {{q: '{{value}}'}}}}, headers: {headers}}}"
    body = f"<form {attributes}><select><option>{city}".encode(charset.replace("iso-8859-1", "cp1252"))
    page = replace(make_page("", content_type=f"text/html; charset={charset}"), body=body)
    [link] = make_scraper(f"follow: {rule}").extractor.extract_links(page, [])
    request = Request.from_identity(link.request)
    assert encode_form(request.form, get_request_charset(request)) == f"q={expected}"
    if headers == "{}":
        assert request.url.endswith(expected.replace("+", "%20"))


@pytest.mark.parametrize(
    ("rule", "expected_url", "expected_headers"),
    [
        ("{json: next}", "http://shop.test/2", {"x-shop": "7"}),
        ("{json: next_elsewhere}", "http://other.test/", None),
        ("{json: next, paginate: false}", "http://shop.test/2", None),
        ("{json: id, set: after, headers: {X-After: '{value}'}}", f"{URL}?after=5", {"x-shop": "7", "x-after": "5"}),
    ],
)
def test_only_pagination_within_the_origin_inherits_headers(make_scraper, rule, expected_url, expected_headers):
    body = {"next": "/2", "next_elsewhere": "http://other.test/", "id": 5}
    requests = make_scraper(f"follow: {rule}").extract_requests(body, Request(URL, headers={"x-shop": "7"}))
    assert requests == [Request(expected_url, headers=expected_headers).identity]


def test_hook_may_send_a_token_from_its_page(make_scraper):
    scraper = make_scraper(hooks=build_hooks("headers={'Authorization': 'Bearer ' + page.json['token']}"))
    assert scraper.extract_requests({"token": "x1"}) == ['http://shop.test/a GET headers {"authorization":"Bearer x1"}']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("headers=['a']", "must be a dict"),
        ("headers={'X-A': None}", "maps str to str"),
        ("headers={'X-A': 'a\\nb'}", "one line of ASCII"),
        ("headers={'X-Api-Key': 'terces'[::-1]}", "put it in an environment variable"),
        ("carry='a'", "must be a dict"),
        ("carry={'a': object()}", "unsupported field type"),
    ],
)
def test_invalid_hook_request_fails_its_page(make_scraper, arguments, message):
    with pytest.raises(HookError, match=message):
        make_scraper(hooks=build_hooks(arguments)).extract_requests("<p>")
