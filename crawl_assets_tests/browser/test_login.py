from urllib.parse import quote_plus

import pyarrow.parquet as pq
import pytest

from crawl_assets.core.errors import SiteFileError
from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets_tests.browser.login_site import FORM, PASSWORD, SETTINGS, LoginSite
from crawl_assets_tests.web_server import MockResponse, build_redirect

ANONYMOUS_RESPONSES = {
    "a redirect": lambda site: build_redirect("/login?next=x"),
    "a permanent redirect": lambda site: build_redirect("/login", 301),
    "the form": lambda site: site.build_form_response(),
    "a refresh": lambda site: '<meta http-equiv="refresh" content="0; url=/login">',
    "401": lambda site: 401,
    "403": lambda site: 403,
    "404": lambda site: 404,
}
ALL_ITEMS = {f"item {number}" for number in range(12)}


@pytest.fixture
def serve_login_site(workspace, serve_site):
    def serve(login_site, password=PASSWORD):
        server = serve_site({"*": login_site})
        workspace.environ["PASSWORD"] = password
        workspace.write_site(server.url, SETTINGS % server.url)
        return server

    return serve


def read_item_names(workspace):
    return {row["name"] for row in workspace.read_table("items")}


@pytest.mark.parametrize("response_kind", ANONYMOUS_RESPONSES)
def test_expired_sessions_are_renewed_and_no_secret_is_stored(workspace, serve_login_site, response_kind):
    server = serve_login_site(login_site := LoginSite(ANONYMOUS_RESPONSES[response_kind]))
    assert workspace.run_site().is_successful
    assert read_item_names(workspace) == ALL_ITEMS and len(login_site.remaining_pages) >= 3
    assert "/logout" not in server.paths and workspace.read_urls()["/login"]["reason"] == "login"
    paths = [path for path in (workspace.path / "crawlbase/site").rglob("*") if path.is_file()]
    stored = repr(
        [pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_bytes() for path in paths]
    )
    assert "${SESSION} ${PASSWORD}" in stored and "Sign in" not in stored
    for secret in ("correct horse", quote_plus(PASSWORD), *login_site.remaining_pages, *login_site.tokens.values()):
        assert secret not in stored


def test_404_removes_page_only_in_new_session(workspace, serve_login_site):
    serve_login_site(login_site := LoginSite(lambda site: 404, pages_per_session=100))
    workspace.run_site()
    login_site.pages_per_session = 4
    login_site.items.remove(3)
    workspace.run_site(refetch=True)
    assert read_item_names(workspace) == ALL_ITEMS - {"item 3"}


def test_rejected_password_is_not_retried_and_keeps_records(workspace, serve_login_site):
    serve_login_site(login_site := LoginSite(ANONYMOUS_RESPONSES["a permanent redirect"], pages_per_session=100))
    workspace.run_site()
    workspace.environ["PASSWORD"], login_site.posts = "no longer right", []
    report = workspace.run_site(refetch=True)
    assert "returned the form again; check `login.fields`" in report.seed_error
    assert len(login_site.posts) == 1 and read_item_names(workspace) == ALL_ITEMS


def test_logged_in_selector_detects_anonymous_page(workspace, serve_site):
    login_site = LoginSite(lambda site: "<p>Join to see this")
    server = serve_site({"*": login_site})
    workspace.environ["PASSWORD"] = PASSWORD
    settings = (SETTINGS % server.url).replace("fields: {user", "logged_in: .me, fields: {user")
    workspace.write_site(server.url + "/item/{0..11}", settings)
    workspace.run_site()
    assert read_item_names(workspace) == ALL_ITEMS


@pytest.mark.parametrize("route", ["action", "307"])
def test_password_is_not_sent_to_other_host(workspace, serve_site, route):
    other = serve_site({"*": "thanks"}, "127.0.0.2")
    form = FORM.replace("/session", other.url) if route == "action" else FORM
    server = serve_site({"/login": form, "/session": build_redirect(other.url, 307)})
    workspace.environ["PASSWORD"] = PASSWORD
    workspace.write_site(server.url, SETTINGS % server.url)
    assert "the form action must be on the host of `login.url`" in workspace.run_site().seed_error
    assert not other.log


def test_unknown_field_error_lists_form_inputs(workspace, serve_site):
    server = serve_site({"/login": MockResponse(FORM.replace("name=user", "name=email"))})
    workspace.environ["PASSWORD"] = PASSWORD
    workspace.write_site(server.url, SETTINGS % server.url)
    assert "no form with the fields user, pw; it has the inputs q, email, pw" in workspace.run_site().seed_error


def test_try_logs_in(workspace, serve_login_site):
    serve_login_site(LoginSite(ANONYMOUS_RESPONSES["a redirect"]))
    assert preview_page(workspace.project, "site", "/item/2").tables["items"].records[0].values == {"name": "item 2"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("login: {url: 'https://shop.example/in', fields: {pw: '${UNSET}'}}", "UNSET is not set"),
        ("login: {url: 'ftp://shop.example/', fields: {a: b}}", "login.url: "),
        ("login: {url: 'https://shop.example/', form: {a: b}}", "did you mean 'fields'"),
        ("render: /app/", "render: write true, or a block"),
        ("render: {wait_for: '>>'}", "render.wait_for: "),
    ],
)
def test_invalid_settings_are_rejected(workspace, setting, message):
    workspace.write_site("https://shop.example/", setting)
    with pytest.raises(SiteFileError, match=f"site.yaml:2: .*{message}"):
        workspace.project.load_site("site")
