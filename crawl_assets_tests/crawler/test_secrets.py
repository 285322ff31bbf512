import base64
import gzip
import html
import json
import time
from urllib.parse import quote, quote_plus

import pyarrow.parquet as pq
import pytest

from crawl_assets.config.secrets.redactor import Credential, Redactor
from crawl_assets.tools.kick import kick_urls
from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page, build_redirect

# Each value contains a marker that escaping leaves unchanged, so that one search finds every encoding.
ENVIRON = {"TOKEN": "zqtoken/1+a=", "KEY": "zqkey/2+b&c=", "PASSWORD": "zqpass 3'd", "BODY": 'zqbody"4<e'}
MARKERS = ["zqtoken", "zqkey", "zqpass", "zqbody", "zqliteral", "zqcookie", "zqfresh"]
LOGIN = base64.b64encode(f"me:{ENVIRON['PASSWORD']}".encode()).decode()


def read_all_files(directory):
    for path in directory.rglob("*"):
        if path.is_file() and path.parent.name != "seeds":
            content = path.read_bytes()
            if content.startswith(b"PAR1"):
                table = pq.ParquetFile(path).read()
                bodies = table["body"].drop_null().to_pylist() if "body" in table.schema.names else []
                bodies = [gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body for body in bodies]
                content = b"".join([str(table.to_pylist()).encode(), *bodies])
            yield path, content.replace(b"\0", b"").decode("latin-1")


def test_authenticated_crawl_stores_and_prints_no_secret(workspace, serve_site):
    def echo_credentials(request):
        return (
            f"{request.path} {request.headers['Authorization']} "
            f"{request.headers['X-Token']} {request.headers['X-Api-Key']}"
        )

    key = quote(ENVIRON["KEY"], safe="")
    encoded_secrets = " ".join(
        encode(value) for value in ENVIRON.values() for encode in (str, html.escape, json.dumps, quote_plus)
    )
    private = {"Set-Cookie": "session=zqcookie123", "X-Auth-Token": "zqfresh456"}
    paths = ["/hop", "/bad", "/error", "/garbage", "/wide", f"/next?key={key}", f"/login?to={quote(f'/?key={key}')}"]
    site = serve_site(
        {
            f"/?key={key}": lambda request: MockResponse(
                build_page(*paths, text=encoded_secrets), headers=private | {"X-Echo": echo_credentials(request)}
            ),
            "/hop": build_redirect(f"/landed?key={key}"),
            "/bad": build_redirect(f"http://[{key}"),
            "/error": lambda request: MockResponse(
                echo_credentials(request), 403, {"WWW-Authenticate": echo_credentials(request)}
            ),
            "/garbage": lambda request: RawResponse(echo_credentials(request).encode() + b"\r\n\r\n"),
            "/wide": MockResponse(encoded_secrets.encode("utf-16"), type="text/html"),
            "/api": lambda request: MockResponse(request.body, type="application/json"),
            "/map.gz": MockResponse(
                gzip.compress(f"<urlset><url><loc>/listed?key={key}</loc></url></urlset>".encode())
            ),
            "*": lambda request: build_page(text=echo_credentials(request)),
        }
    )
    workspace.environ |= ENVIRON
    workspace.write_file(
        "site.yaml",
        f"""
        urls:
          - http://me:${{PASSWORD}}@127.0.0.1:{site.port}/?key=${{KEY}}
          - {{url: {site.url}/api, json: {{secret: "${{BODY}}"}}}}
        sitemaps: /map.gz
        headers: {{X-Token: "Bearer ${{TOKEN}}", X-Api-Key: zqliteral789}}
        records: {{titles: {{fields: {{title: title}}}}}}
        """,
    )
    results = [workspace.run_command("run"), workspace.run_command("why", f"{site.url}/next?key={key}")]

    assert {f"/{path}?key={key}" for path in ("next", "landed", "listed")} <= set(site.paths)
    assert {request.headers["Authorization"] for request in site.log} == {f"Basic {LOGIN}"}
    assert [json.loads(request.body) for request in site.log if request.body] == [{"secret": ENVIRON["BODY"]}]
    assert "/next?key=${KEY}\n  state: delayed" in results[1].stdout
    texts = [*read_all_files(workspace.path), *(("output", result.stdout + result.stderr) for result in results)]
    assert any(".dagster" in str(path) for path, _ in texts)
    assert [(path, marker) for path, text in texts for marker in (*MARKERS, LOGIN) if marker in text] == []


def test_secrets_are_not_sent_to_other_hosts(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.http.curl_transfer.is_public_address", lambda address: True)
    other = serve_site(address="127.0.0.2")
    site = serve_site({"/hop": build_redirect(f"{other.url}/landed?key=zqkey-123"), "*": build_page()})
    site.pages["/?key=zqkey-123"] = MockResponse(
        build_page("/hop", other.url + "/?a=${KEY}&b=${TOKEN}"), headers={"Set-Cookie": "session=zqcookie"}
    )
    other.pages["*"] = build_page(site.url + "/share?text=${KEY}")
    workspace.environ |= {"KEY": "zqkey-123", "TOKEN": "zqtoken-123"}
    workspace.write_site(
        f"http://me:zqpass@127.0.0.1:{site.port}/?key=${{KEY}}", "scope: any\nheaders: {X-Token: '${TOKEN}'}"
    )
    workspace.run_site()
    assert len(other.paths) == 2
    assert [
        request
        for request in other.log
        if "zq" in f"{request.path}{request.headers}" or request.headers["Authorization"]
    ] == []
    assert "/share?text=${KEY}" in site.paths


@pytest.mark.parametrize(
    "escaped_value",
    ["ab/cd+é'=", "ab%2fcd%2b%c3%a9%27%3d", "ab%252Fcd%252B%25C3%25A9'%253D", "ab&#x2F;cd&plus;&eacute;&#039;&#61;",
     r"ab\/cd\u002B\u00e9\'\u003d", r"ab\\\/cd+\xe9\x27="],
)  # fmt: skip
def test_redactor_matches_escaped_values(escaped_value):
    assert Redactor([Credential("KEY", "ab/cd+é'=")]).redact_text(f"<{escaped_value}>") == "<${KEY}>"


def test_literal_credentials_are_sent_and_not_stored(workspace, serve_site):
    query = "?access_token=zqliteral+1/2=="
    site = serve_site(
        {
            f"/{query}": build_page(f"/next{query}"),
            f"/next{query}": build_page(),
            "/api": lambda request: request.body.decode(),
        }
    )
    workspace.write_file(
        "site.yaml", f"urls: ['{site.url}/{query}', {{url: '{site.url}/api', form: {{pwd: zqpass&1}}}}]"
    )
    assert workspace.run_site().is_successful
    assert [request.body for request in site.log if request.body] == [b"pwd=zqpass%261"]
    assert set(workspace.read_pages()) == {
        "/?access_token=${ACCESS_TOKEN}",
        "/next?access_token=${ACCESS_TOKEN}",
        "/api",
    }
    assert [path for path, text in read_all_files(workspace.path) if "zqliteral" in text or "zqpass" in text] == []


def test_why_and_try_accept_url_with_real_values(workspace, serve_site):
    site = serve_site({"*": build_page()})
    workspace.environ |= {"TOWN": "Port Talbot", "SHOP_PIN": "4821"}
    url = f"{site.url}/${{SHOP_PIN}}/find?town=${{TOWN}}"
    bodies = ["{town: Hull}", "{town: '${TOWN}'}"]
    workspace.write_file("site.yaml", "urls:\n" + "".join(f"- {{url: '{url}', form: {body}}}\n" for body in bodies))
    workspace.run_site()
    request_count = len(site.log)
    pasted_url = f"{site.url}/4821/find?town=Port+Talbot"
    expected = f'{site.url}/$%7BSHOP_PIN%7D/find?town=${{TOWN}} POST form {{"town":"${{TOWN}}"}}'
    assert expected in workspace.run_command("why", pasted_url).stdout
    assert preview_page(workspace.project, "site", pasted_url, body="town=Port+Talbot").request == expected
    assert len(site.log) == request_count


def test_hook_output_has_no_control_sequence_or_credential(workspace, serve_site):
    workspace.environ["SHOP_TOKEN"] = "zqtoken-771"
    workspace.write_site(serve_site({"/": "<p>\x1b[2J</p>"}).url, "headers: {X-Token: '${SHOP_TOKEN}'}")
    hooks = """
        import os, sys

        def links(page):
            print("text", page.text, os.environ["SHOP_TOKEN"])
            sys.stderr.buffer.write(b"bytes \\x1b[2J")
        """
    workspace.write_file("site.py", hooks)
    for arguments in (["run"], ["try", "site"]):
        output = workspace.run_command(*arguments).stderr
        assert "text <p>\ufffd[2J</p> ${SHOP_TOKEN}" in output
        assert "bytes \ufffd[2J" in output


def test_kicked_url_is_fetched_without_conditional_headers(workspace, serve_site):
    validators = {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    site = serve_site(
        {"/": MockResponse(build_page("/a"), headers=validators), "/a": MockResponse(build_page(), headers=validators)}
    )
    workspace.write_site(site.url)
    workspace.run_site()
    kick_urls(workspace.get_store(), ".", time.time())
    for expected in (None, '"1"'):
        site.log.clear()
        workspace.run_site(refetch=True)
        headers = {request.path: request.headers for request in site.log if request.path != "/robots.txt"}
        assert {path: sent["If-None-Match"] for path, sent in headers.items()} == {"/": expected, "/a": expected}
        assert ("If-Modified-Since" in headers["/a"]) == bool(expected)
