import pytest

from crawl_assets.core.request import Request
from crawl_assets.core.session_tokens import get_stable_identity, has_expiring_token, map_session_urls
from crawl_assets.core.urls import get_hash_route

URL = "http://shop.test/a"
A, B, C = (f"sid={character * 32}" for character in "abc")


@pytest.mark.parametrize(
    ("request_", "identity"),
    [
        (Request(URL), URL),
        (Request(URL, "POST"), f"{URL} POST json null"),
        (
            Request(URL, "PUT", form={"b": "1 headers {}", "a": "ö"}),
            f'{URL} PUT form {{"a":"\\u00f6","b":"1 headers {{}}"}}',
        ),
        (Request(URL, headers={"x-a": "b c"}), f'{URL} GET headers {{"x-a":"b c"}}'),
        (Request(URL, "POST", 5, headers={"x-a": "b"}), f'{URL} POST json 5 headers {{"x-a":"b"}}'),
    ],
)
def test_stored_identity_round_trips(request_, identity):
    assert (request_.identity, Request.from_identity(identity)) == (identity, request_)


@pytest.mark.parametrize(
    ("request_", "stable_request"),
    [
        (Request(f"{URL}?id=1&_wpnonce=x"), Request(f"{URL}?id=1")),
        (Request(URL, "POST", form={"id": "1", "csrfmiddlewaretoken": "x"}), Request(URL, "POST", form={"id": "1"})),
        (Request(URL, "POST", {"input": {"_token": "x"}}), Request(URL, "POST", {"input": {}})),
        (Request(URL, headers={"X-XSRF-Token": "x", "X-Shop": "1"}), Request(URL, headers={"x-shop": "1"})),
        (Request(URL, headers={"Authorization": "Bearer x"}), Request(URL)),
    ],
)
def test_expiring_token_is_not_part_of_stable_identity(request_, stable_request):
    assert has_expiring_token(request_.identity)
    assert get_stable_identity(request_.identity) == stable_request.identity


@pytest.mark.parametrize(
    "request_",
    [Request(f"{URL}?annonce=5&token=7&page_token=8"), Request(URL, headers={"Authorization": "Bearer ${TOKEN}"})],
)
def test_other_parameters_are_stable(request_):
    assert (has_expiring_token(request_.identity), get_stable_identity(request_.identity)) == (False, request_.identity)


@pytest.mark.parametrize(
    ("page", "links", "expected"),
    [
        ("/", [f"/a?{A}", f"/b?x=1&{A}"], ["/a", "/b?x=1"]),
        ("/", [f"/s?{A}", f"/s?{B}", f"/map?{A}", f"/map?{B}"], None),
        ("/", [f"/a?{A}", f"/b?{A}", f"/c?{A}", f"/a?{B}"], ["/a", "/b", "/c", "/a"]),
        ("/", [f"/s?{A}", f"/s?{B}", *(f"/{path}?{C}" for path in "xyz")], [f"/s?{A}", f"/s?{B}", "/x", "/y", "/z"]),
        (f"/s?{A}", [f"/s?{A}&page=2", f"/s/?{B}"], None),
        ("/", ["/s?sid=7"], None),
    ],
    ids=["session", "items", "pasted link", "items and session", "on an item's page", "short"],
)
def test_sid_is_removed_unless_it_identifies_pages(page, links, expected):
    urls = [f"http://shop.test{link}" for link in links]
    replacements = map_session_urls(urls, f"http://shop.test{page}")
    assert [replacements.get(url, url).removeprefix("http://shop.test") for url in urls] == (expected or links)


@pytest.mark.parametrize(
    ("reference", "route"),
    [
        ("/a#/b c?d=é", "#/b%20c?d=%C3%A9"),
        ("#!b", "#!b"),
        *((text, "") for text in ("/a", "#/", "#!/", "#top", "#a#/b")),
    ],
)
def test_hash_route(reference, route):
    assert get_hash_route(reference) == route
