import pytest

from crawl_assets.core.urls import get_hostname, normalize_url
from crawl_assets.http.address_guard import is_public_address
from crawl_assets_tests.web_server import build_page, build_redirect


@pytest.mark.parametrize(
    "host",
    """127.0.0.1 2130706433 0x7f.1 0177.0.0.1 0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1
    255.255.255.255 [::1] [::] [fe80::1] [fd00::1] [fec0::1] [::ffff:10.0.0.1] [64:ff9b::10.0.0.1] [2002:a00:1::]
    [64:ff9b:1::1] [ff02::1]""".split(),  # noqa: SIM905
)
def test_non_public_addresses_in_any_notation(host):
    assert not is_public_address(get_hostname(normalize_url(f"http://{host}/")).strip("[]"))


def test_public_addresses():
    assert all(
        map(is_public_address, ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"])
    )


@pytest.mark.parametrize("robots", ["obey", "ignore"])
def test_unlisted_private_host_is_never_requested(workspace, serve_site, robots):
    private_server, other_port_server = serve_site({"*": build_page()}, "127.0.0.2"), serve_site({"*": build_page()})
    targets = [
        f"{private_server.url}/link",
        f"{other_port_server.url}/port",
        f"http://localhost:{other_port_server.port}/name",
    ]
    site = serve_site({"/": build_page("/hop", *targets), "/hop": build_redirect(f"{private_server.url}/redirect")})
    site.pages["/map.xml"] = f"<sitemapindex><sitemap><loc>{private_server.url}/index</loc></sitemap></sitemapindex>"
    workspace.write_site(site.url, f"scope: any\nrobots: {robots}\nsitemaps: /map.xml")
    workspace.run_site()
    assert private_server.log == other_port_server.log == []
    urls = workspace.read_urls()
    assert {urls[path]["reason"] for path in ("/link", "/port", "/name", "/redirect", "/index")} == {"address"}
    assert "list a URL on that host as a seed" in urls["/name"]["detail"]


def test_robots_txt_cannot_lead_to_private_host(workspace, serve_site):
    private_server = serve_site({"*": build_page()})
    sitemap_server = serve_site(
        {"/robots.txt": f"Sitemap: http://inner.localhost:{private_server.port}/map", "/": build_page()}
    )
    redirect_server = serve_site({"/robots.txt": build_redirect(f"{private_server.url}/robots.txt"), "/": build_page()})
    workspace.write_file("site.txt", f"{sitemap_server.url}\n{redirect_server.url}")
    workspace.run_site()
    assert (private_server.log, redirect_server.paths, workspace.read_urls()["/map"]["reason"]) == ([], [], "address")


def test_listed_host_may_be_private(workspace, serve_site):
    workspace.write_site(f"http://localhost:{serve_site({'/': build_page()}).port}/")
    assert workspace.run_site().stats.page_count == 1
