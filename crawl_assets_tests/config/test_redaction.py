"""Which values a site treats as credentials, and where it replaces them."""

import html
import json
import random
import string
from urllib.parse import quote

import pytest

from crawl_assets.config.scope import Scope
from crawl_assets.config.secrets.detection import classify_name, is_credential_cookie, is_token_like
from crawl_assets.config.secrets.redactor import Credential, Redactor

TOKEN = "Zr4Tq8Bn2Xw6Lp9Vc3Hd7Mk1"
OTHER_TOKEN = "9f86d081884c7d659a2feaa0c55ad015"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("api_key apiKey X-Api-Key APIKEY hapikey access_token client_secret PGPASSWORD user[password]", "strong"),
        ("key token X-Auth sig sessionid PHPSESSID csrftoken SHOP_KEY appid", "weak"),
        ("keyword author monkey shipping passenger compass secretary tokenizer authority assessment", None),
        ("page_token nextPageToken SORT_KEY token_type X-Auth-User API_KEY_ID PASSWORD_FILE", None),
    ],
)
def test_names_are_classified_by_whole_tokens(names, expected):
    assert {name: classify_name(name) for name in names.split()} == dict.fromkeys(names.split(), expected)


@pytest.mark.parametrize(
    "value",
    ["iphone-15-pro-max-256gb", "2026-03-01T10:00:00Z", "NewYorkCityMetroArea", "America/Los_Angeles",
     "ann.lee1990@example.com", "https://a.example/x1Y2z3W4v5", "internationalization", "4006381333931"],
)  # fmt: skip
def test_ordinary_values_are_not_token_like(value):
    assert not is_token_like(value)


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        ("urls: https://shop.example/?q=${TOWN}", "TOWN", "Manchester"),
        ("urls: https://shop.example/?key=${TOWN}", "TOWN", "San Francisco"),
        ("urls: https://shop.example/?session=${TERM}", "TERM", "2026-spring"),
        ("urls: https://shop.example/?keyword=${KEYWORD}", "KEYWORD", "running shoes"),
        ("urls: https://shop.example/?sort=${SORT_KEY}", "SORT_KEY", "price_desc"),
        ("urls: https://shop.example/${TENANT_ID}/", "TENANT_ID", OTHER_TOKEN),
        ("urls: https://${ACCOUNT}:x9!kq2z@shop.example/", "ACCOUNT", "margaret"),
        ("headers: {X-Auth-User: '${WHO}'}", "WHO", "margaret77"),
        ("headers: {Cookie: 'zone=${ZONE}'}", "ZONE", "America/Los_Angeles"),
        ("login: {url: 'https://shop.example/in', fields: {shipping: '${MODE}'}}", "MODE", "express-24h"),
        ("deliver: ${BACKEND}", "BACKEND", "https://company.example/"),
    ],
)
def test_other_variables_are_never_replaced(load_shop_site, settings, name, value):
    page = f'<a href="/?q={value}&key={value}&sort={value}">{value}</a> zone={value}'
    assert load_shop_site(settings, **{name: value}).secrets.redact_text(page) == page


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ("urls: https://shop.example/?apiKey=${VALUE}", "tiger-lily-88"),
        ("urls: https://shop.example/?token=${VALUE}", "t1g3rl1ly"),
        ("urls: https://shop.example/${VALUE}/", TOKEN),
        ("urls: [{url: https://shop.example/, json: {auth: {password: '${VALUE}'}}}]", "tiger-lily-88"),
        ("urls: https://${VALUE}@shop.example/", TOKEN),
        ("follow: [{css: a, template: '/{}?access_token=${VALUE}'}]", "tiger-lily-88"),
        ("headers: {Authorization: 'Token ${VALUE}'}", "tiger-lily-88"),
        ("login: {url: 'https://shop.example/in', fields: {userpass: '${VALUE}'}}", "tiger-lily-88"),
        ("proxy: socks5://me:${VALUE}@proxy.example:1080", "tiger-lily-88"),
        ("deliver: ${VALUE}", "https://backend.example/hooks/orders"),
    ],
)
def test_credentials_are_replaced_by_role_or_shape(load_shop_site, settings, value):
    assert load_shop_site(settings, VALUE=value).secrets.redact_text(f"<p>{value}</p>") == "<p>${VALUE}</p>"


@pytest.mark.parametrize(
    "template",
    ["/in?code=%s&a=1", "password=%s", '{"apiKey": "%s"}', r"{\"code\":\"%s\"}", "&quot;code&quot;:&quot;%s&quot;",
     "Bearer %s", "https://me:%s@a.example/", "to=%%2F%%3Fcode%%3D%s%%26a", "X-Api-Key: %s\n", "<pwd>%s</pwd>",
     '<input value="%s" type="password">', "<input name=code value=%s>"],
)  # fmt: skip
def test_an_ordinary_credential_is_replaced_after_a_label(template):
    redactor = Redactor([Credential("SHOP_PIN", "sunshine", frozenset(["code"]))])
    assert redactor.redact_text(template % "sunshine") == template % "${SHOP_PIN}"


@pytest.mark.parametrize(
    "text",
    ["A day of sunshine.", "/tags/sunshine?q=sunshine", '{"key": "sunshine"}', "mailto:sunshine@a.example",
     '<input name="q" value="sunshine">', "zipcode=sunshine", "code=sunshine-coast", '{"code": "sunshine state"}',
     "<b>sunshine</b>"],
)  # fmt: skip
def test_an_ordinary_credential_is_preserved_without_a_label(text):
    assert Redactor([Credential("SHOP_PIN", "sunshine", frozenset(["code"]))]).redact_text(text) == text


def test_a_numeric_credential_leaves_json_valid():
    redacted = Redactor([Credential("PIN", "4821")]).redact_text('{"pin": 4821, "price": 4821, "a": {"pin": 4821.5}}')
    assert json.loads(redacted) == {"pin": "${PIN}", "price": 4821, "a": {"pin": 4821.5}}


def test_a_short_credential_is_replaced_on_word_boundaries():
    redacted = Redactor([Credential("KEY", "ab12cd")]).redact_text(r"ab12cd 9ab12cd ab12cd9 %3Dab12cd \nab12cd")
    assert redacted == r"${KEY} 9ab12cd ab12cd9 %3D${KEY} \n${KEY}"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("sid", "a8f3k2m9x1", True),
        ("state", TOKEN, True),
        ("session_zone", "America/Los_Angeles", False),
        ("author", "margaret-atwood-books", False),
        ("remember", "ann1990@example.com", False),
        ("session", "active", False),
    ],
)
def test_http_only_cookies_are_classified(name, value, expected):
    assert is_credential_cookie(name, value, is_private=True) == expected


@pytest.mark.parametrize("token_count", [3, 150])
def test_only_credentials_are_redacted_from_random_pages(token_count):
    generator = random.Random(token_count)
    alphabet = string.ascii_letters + string.digits + "+/=-_"
    tokens = {f"KEY_{index}": "".join(generator.choices(alphabet, k=32)) for index in range(token_count)}
    words = {"PASSWORD": "orange", "PIN": "2026"}
    redactor = Redactor(Credential(name, value) for name, value in (tokens | words).items())
    encoders = [str, html.escape, lambda value: quote(value, safe=""), lambda value: value.replace("/", r"\/")]
    assert sum(map(is_token_like, tokens.values())) >= 0.97 * token_count
    for _ in range(200):
        token_name, word_name = generator.choice(list(tokens)), generator.choice(list(words))
        word = words[word_name]
        prose = generator.choice(["an %s box", "<td>%s</td>", "/p/%s?year=1", '"title": "%s"', "x%s9"]) % word
        labeled = generator.choice(["?password=%s&", '"secret": "%s"', "//me:%s@host"])
        fragments = [
            (prose, prose),
            (labeled % word, labeled % f"${{{word_name}}}"),
            (f"%3D{generator.choice(encoders)(tokens[token_name])}", f"%3D${{{token_name}}}"),
        ]
        generator.shuffle(fragments)
        page, expected = (" | ".join(texts) for texts in zip(*fragments, strict=True))
        assert redactor.redact_text(page) == expected
        assert redactor.redact_text(expected) == expected


def test_literal_credentials_become_placeholders(load_shop_site):
    site = load_shop_site(
        {
            "shop.yaml": f"""
                urls:
                  - https://shop.example/a?q=tea&api_key={TOKEN}&region=${{API_KEY_2}}
                  - https://shop.example/b?api_key=a+b/c%3d==&keyword={OTHER_TOKEN}&key=colour&secret=true
                  - {{url: https://shop.example/c, json: {{auth: {{password: 'two "words"'}}}}}}
                sitemaps: https://cdn.example/map.xml?token={OTHER_TOKEN}x
                follow:
                  - {{css: a, template: '/item/{{}}?api_key={TOKEN}&password={{value}}'}}
                  - {{css: b, send: {{form: {{id: '{{}}', client_secret: tiger-lily}}}}}}
            """
        },
        API_KEY_2="north",
    )
    assert [seed.request.removeprefix("https://shop.example") for seed in site.seeds] == [
        "/a?q=tea&api_key=${API_KEY}&region=${API_KEY_2}",
        f"/b?api_key=${{API_KEY_3}}&keyword={OTHER_TOKEN}&key=colour&secret=true",
        '/c POST json {"auth":{"password":"${PASSWORD}"}}',
    ]
    assert site.settings.sitemaps == ["https://cdn.example/map.xml?token=${TOKEN}"]
    assert site.settings.follow[0].template == "/item/{}?api_key=${API_KEY}&password={value}"
    assert site.settings.follow[1].send.form == {"id": "{}", "client_secret": "${CLIENT_SECRET}"}
    assert "?api_key=a+b/c%3d==&" in site.secrets.substitute_request(site.seeds[1].request, "shop.example", quote)
    assert site.secrets.substitute_request("${TOKEN}", "shop.example", quote) == "${TOKEN}"
    assert site.secrets.redact_text(TOKEN) == "${API_KEY}"


@pytest.mark.parametrize(("value_count", "placeholder_count"), [(5, 5), (6, 0)])
def test_a_weak_parameter_with_many_values_identifies_pages(load_shop_site, value_count, placeholder_count):
    site = load_shop_site(
        {"shop.txt": "\n".join(f"https://shop.example/?key={TOKEN}{index}" for index in range(value_count))}
    )
    assert len(site.seeds) == value_count
    assert sum("${KEY" in seed.request for seed in site.seeds) == placeholder_count


def test_literal_credential_for_unlisted_host_is_rejected(get_load_error):
    message = get_load_error(f"follow: [{{css: a, template: 'https://api.example/{{}}?api_key={TOKEN}'}}]")
    assert "api_key is sent only to listed hosts" in message
    assert TOKEN not in message


def test_prefix_scope_includes_the_value_of_a_path_variable(load_shop_site):
    scope = Scope(load_shop_site({"shop.yaml": "urls: https://shop.example/${TOWN}/\nscope: prefix"}, TOWN="York"))
    assert [scope.get_rejection_rule(f"https://shop.example/{town}/1") for town in ("York", "Hull")] == [None, "scope"]


def test_only_the_proxy_accepts_socks5(load_shop_site, get_load_error):
    assert load_shop_site("proxy: socks5://proxy.example:1080").settings.proxy == ["socks5://proxy.example:1080"]
    assert "not an http or https URL" in get_load_error("notify: socks5://proxy.example:1080")
