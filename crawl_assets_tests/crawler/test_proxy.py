import base64
import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from crawl_assets_tests.web_server import MockResponse, build_page


class _TunnelHandler(socketserver.BaseRequestHandler):
    def handle(self):
        head = self.request.recv(65536).decode()
        self.server.heads.append(head)
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while data := (ready := select.select([self.request, upstream], [], [])[0][0]).recv(65536):
                (self.request if ready is upstream else upstream).sendall(data)


@pytest.fixture
def tunnel():
    with socketserver.ThreadingTCPServer(("127.0.0.4", 0), _TunnelHandler) as server:
        server.daemon_threads, server.heads = True, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_http_uses_proxy_with_address_guard(workspace, serve_site):
    home = build_page("/a", "http://127.0.0.2:1/literal", "http://localhost:1/name")
    proxy = serve_site({"http://shop.test/": home, "http://shop.test/a": build_page()}, "127.0.0.4")
    workspace.environ["PASS"] = "pr0xy-pass"
    workspace.write_site("http://shop.test/", f"scope: any\nproxy: 'http://me:${{PASS}}@127.0.0.4:{proxy.port}'")
    workspace.run_site()
    assert proxy.paths == [f"http://shop.test/{path}" for path in ("robots.txt", "", "a")]
    assert proxy.log[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:pr0xy-pass").decode()
    assert [workspace.read_urls()[path]["reason"] for path in ("/literal", "/name")] == ["address", "address"]


def test_https_tunnel_separates_proxy_and_site_credentials(workspace, serve_site, tls_context, tunnel):
    site = serve_site(
        {"/": MockResponse(build_page("/a"), headers={"X/Powered": "by"}), "/a": build_page()}, tls=tls_context
    )
    tunnel.target = ("127.0.0.1", site.port)
    proxy = f"http://me:pr0xy-pass@127.0.0.4:{tunnel.server_address[1]}"
    workspace.write_site(site.url, f"ca_file: ca.pem\nproxy: {proxy}\nheaders: {{X-Api-Key: site-secret}}")
    assert workspace.run_site().stats.page_count == 2
    assert tunnel.heads[0].startswith(f"CONNECT 127.0.0.1:{site.port} ")
    assert "site-secret" not in "".join(tunnel.heads)
    assert {(request.headers["X-Api-Key"], request.headers["Proxy-Authorization"]) for request in site.log} == {
        ("site-secret", None)
    }


def test_proxy_failure_is_reported_and_not_bypassed(workspace, serve_site, short_backoff):
    site, proxy = serve_site({"/": build_page()}), serve_site(address="127.0.0.4")
    proxy.close()
    workspace.write_site(site.url, f"proxy: {proxy.url}")
    assert "cannot connect to the proxy" in workspace.run_site().seed_error
    assert site.log == []


def test_proxy_list_rotates_and_skips_failing_proxies(workspace, serve_site):
    pages = {"http://shop.test/": build_page(*"abcd"), "*": "page"}
    closed, refusing = serve_site(), serve_site({"*": 407})
    working = [serve_site(pages), serve_site(pages)]
    closed.close()
    workspace.write_site(
        "http://shop.test/", f"concurrency: 1\nproxy: {[proxy.url for proxy in (closed, refusing, *working)]}"
    )
    assert workspace.run_site().stats.page_count == 5
    assert [len(proxy.log) for proxy in (refusing, *working)] == [1, 3, 3]
    assert "retry" not in {row["outcome"] for row in workspace.read_partition("fetched_pages")}
