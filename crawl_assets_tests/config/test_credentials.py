import base64

import pytest

SECRET = "s3cr3t-value-42"


def test_placeholders_stay_in_settings_and_identities(load_shop_site):
    yaml = """
        urls:
          - url: https://shop.example/${PATH_KEY}/?key=${KEY}
            json: {token: "${BODY}"}
            metadata: {note: "${NEVER_FILLED}"}
        sitemaps: https://cdn.example/map.xml?key=${MAP}
        headers: {Authorization: "Bearer ${TOKEN}"}
        proxy: ${PROXY}
        notify: ${HOOK}
        deliver: {url: "https://backend.example/${ROUTE}", secret: "${HMAC}", headers: {X-Tenant: "${TENANT}"}}
    """
    names = ["PATH_KEY", "KEY", "BODY", "MAP", "TOKEN", "ROUTE", "HMAC", "TENANT"]
    variables = {name: f"{SECRET}-{name}" for name in names} | {
        "PROXY": "http://p.example",
        "HOOK": "https://h.example/x",
    }
    site = load_shop_site({"shop.yaml": yaml}, **variables, UNUSED="x")
    assert site.secrets.values == variables
    assert site.secrets.names_by_host == {"shop.example": {"PATH_KEY", "KEY", "BODY"}, "cdn.example": {"MAP"}}
    assert site.seeds[0].metadata == {"note": "${NEVER_FILLED}"}
    assert SECRET not in f"{site.settings} {site.seeds}"


@pytest.mark.parametrize(
    "text",
    [
        f"headers: {{Authorization: Bearer {SECRET}}}",
        f"headers: {{X-Api-Key: {SECRET}}}",
        f"headers: {{Cookie: lang=english; sessionid={SECRET}}}",
        f"headers: {{Cookie: 'a=${{OTHER}}; token={SECRET}'}}",
        f"proxy: http://me:{SECRET}@proxy.example:3128",
        f"deliver: {{url: 'https://backend.example', secret: {SECRET}}}",
        f"deliver: {{url: 'https://backend.example', headers: {{X-Token: {SECRET}}}}}",
        f"urls: https://me:{SECRET}@shop.example/",
    ],
)
def test_literal_credentials_are_redacted(load_shop_site, text):
    redacted = load_shop_site(text, OTHER="another").secrets.redact_text(f"english page, {SECRET}")
    assert redacted.startswith("english page, ${")
    assert SECRET not in redacted


def test_login_is_removed_from_url(load_shop_site):
    site = load_shop_site({"shop.yaml": "urls: https://me%40x:${PASSWORD}@shop.example:8443/a"}, PASSWORD="p@ss/%41\n")
    assert site.seeds[0].request == "https://shop.example:8443/a"
    assert (
        site.secrets.get_authorization_header("shop.example:8443")
        == "Basic " + base64.b64encode(b"me@x:p@ss/%41").decode()
    )
    assert (site.secrets.names_by_host, site.settings.urls) == ({}, [])


@pytest.mark.parametrize(
    ("text", "expected_hint"),
    [
        ("headers: {A: '${UNSET}'}", "UNSET is not set"),
        ("urls: https://shop.example/?k=${EMPTY}", "EMPTY is empty"),
        ("urls: https://me:${UNSET}@shop.example/", "UNSET is not set"),
        ("urls: https://${SET}.example/", "scheme or host"),
        ("urls: https://shop.example:${SET}/", "scheme or host"),
        ("urls: https://shop.example${SET}", "scheme or host"),
        ("urls: ${SET}/catalogue", "scheme or host"),
        ("sitemaps: ${SET}://shop.example/", "scheme or host"),
        ("headers: {A: Bearer $SHOP_TOKEN}", "as ${NAME}"),
        ("headers: {A: '${SET:-x}'}", "as ${NAME}"),
        ("headers: {A: '${LINES}'}", "one line"),
        ("proxy: ${SET}", "not an http"),
        (f"proxy: http://me:{SECRET}/x@proxy.example", "percent-encode"),
        (f"urls: https://me:{SECRET}/x@shop.example", "percent-encode"),
        (f"urls: ['https://a:{SECRET}@shop.example/', 'https://b:c@shop.example/']", "one login per host"),
        (f"headers: {{Authorization:Bearer {SECRET}}}", "space after the colon"),
        (f"headers: {{X-Key={SECRET}}}", "space after the colon"),
        (f"headers: {{{SECRET}}}", "no value"),
        (f"headers: 'Authorization: {SECRET}'", "block of `key: value`"),
        (f"deliver: {{url: 'https://b.example', secret:{SECRET}}}", "space after the colon"),
        (f"deliver: {{url: 'https://b.example', secret: '{SECRET}}}", "close the quote"),
    ],
)
def test_diagnostics_include_line_and_omit_secret(get_load_error, text, expected_hint):
    message = get_load_error(f"\n{text}", SET=SECRET, EMPTY="", LINES=f"{SECRET}\nX: y")
    assert message.startswith("seeds/shop.yaml:2: ")
    assert expected_hint in message
    assert SECRET not in message
