import pytest

from crawl_assets.http.cookies import MAX_COOKIES_PER_DOMAIN, CookieJar

ORIGIN = "https://www.shop.example/cart/view"


@pytest.mark.parametrize(
    ("set_cookies", "url", "expected"),
    [
        (["a=1"], "https://www.shop.example/cart", "a=1"),
        (["a=1"], "https://www.shop.example/carts", ""),
        (["a=1"], "https://m.www.shop.example/cart/", ""),
        (["a=1; Domain=.SHOP.example; Path=/"], "http://api.shop.example:81/", "a=1"),
        (["a=1; Domain=example; Path=/"], "https://other.example/", ""),
        (["a=1; Domain=other.example; Path=/"], "https://other.example/", ""),
        (["a=1; Domain=hop.example"], ORIGIN, ""),
        (["a=1; secure"], "http://www.shop.example/cart/view", ""),
        (["a=1; Path=/", "b=2; Path=/cart/view", "c=3", "a=4; Path=/"], ORIGIN, "b=2; c=3; a=4"),
        (["a=1", "b=2", "a=3"], ORIGIN, "a=3; b=2"),
        (["a=1", "a=1; Max-Age=-1"], ORIGIN, ""),
        (["a=1; Expires=Sunday, 06-Nov-94 08:49:37 GMT", "b=2; Expires=Sun Nov  6 08:49:37 2094"], ORIGIN, "b=2"),
        (["a=1; Expires=soon", "b=2; Max-Age=" + "9" * 500, "c=3; Max-Age=1e-9"], ORIGIN, "a=1; b=2; c=3"),
        ([" a b = c=d ;", "nameless", "=1", "e=", "f=" + "x" * 5000], ORIGIN, "a b=c=d; e="),
    ],
)
def test_cookie_header(set_cookies, url, expected):
    jar = CookieJar()
    for set_cookie in set_cookies:
        jar.store_cookie(ORIGIN, set_cookie)
    assert jar.build_header(url, b"").decode() == expected


@pytest.mark.parametrize(
    ("setter", "domain", "reader"), [("a.github.io", "github.io", "b.github.io"), ("127.0.0.1", "0.1", "127.1.0.1")]
)
def test_cookie_is_not_shared_by_a_public_suffix_or_part_of_an_address(setter, domain, reader):
    jar = CookieJar()
    jar.store_cookie(f"http://{setter}/", f"a=1; Domain={domain}")
    assert jar.get_cookies(f"http://{reader}/") == []


def test_oldest_cookie_is_evicted_at_the_limit():
    jar = CookieJar()
    for index in range(MAX_COOKIES_PER_DOMAIN + 1):
        jar.store_cookie(ORIGIN, f"c{index}=1")
    assert [cookie.name for cookie in jar] == [f"c{index + 1}" for index in range(MAX_COOKIES_PER_DOMAIN)]
