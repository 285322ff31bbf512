"""`follow` rules with `send`, which build requests with a body."""

import pytest

from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.request import Request

API_URL = "http://shop.test/api"


def extract_sent_requests(make_scraper, rule, body):
    return [Request.from_identity(request) for request in make_scraper(f"follow: [{rule}]").extract_requests(body)]


def test_json_body_preserves_types_and_graphql(make_scraper):
    body = "{query: '{item(id:$id){name}}', variables: {ids: ['{id}'], tag: 'no-{id}', all: true}}"
    rule = f"{{json: items, template: /api, send: {{method: put, json: {body}}}}}"
    variables = {"ids": [7], "tag": "no-7", "all": True}
    assert extract_sent_requests(make_scraper, rule, {"items": [{"id": 7}, {"name": "no id"}]}) == [
        Request(API_URL, "PUT", json={"query": "{item(id:$id){name}}", "variables": variables})
    ]


def test_form_posts_carried_values_to_link(make_scraper):
    rule = "{each: form, attr: action, carry: {id: {css: input, attr: value}}, send: {form: {id: '{id}', v: '2'}}}"
    assert extract_sent_requests(make_scraper, rule, "<form action=/api><input value='a&b'></form>") == [
        Request(API_URL, "POST", form={"id": "a&b", "v": "2"})
    ]


def test_form_values_are_not_coerced(workspace):
    workspace.write_site(
        "https://a.example/", "follow: {css: a, send: {form: {version: 1.10, all: true, tags: [1, 2]}}}"
    )
    [rule] = workspace.project.load_site("site").settings.follow
    assert rule.send.form == {"version": "1.10", "all": "true", "tags": ["1", "2"]}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{css: a, send: {}}", "send needs a body"),
        ("{css: a, send: {json: {id: {value}}}}", "write '{value}' with the quotes"),
        ("{css: a, send: {json: {id: '{{ value }}'}}}", "single braces"),
        ("{css: a, method: POST}", "did you mean 'send'"),
        ("{count: page, send: {json: {}}}", "leave out send"),
        ("{css: a, send: {json: {}, form: {}}}", "json or form, not both"),
        ("{css: a, template: 'https://a.example/?key=${UNSET}'}", "UNSET is not set"),
        ("{css: a, template: 'https://other.example/?key=${KEY}'}", "one listed host"),
        ("{css: a, send: {form: {key: '${KEY}'}}}", "one listed host"),
    ],
)
def test_invalid_send_rule_is_rejected(workspace, rule, message):
    workspace.environ["KEY"] = "secret"
    workspace.write_file("site.yaml", f"urls: [https://a.example/, https://b.example/]\nfollow:\n  - {rule}")
    with pytest.raises(SiteFileError, match=rf"site\.yaml:3: .*{message}"):
        workspace.project.load_site("site")
