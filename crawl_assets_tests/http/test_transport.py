import os
import random
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress

import httpx
import pytest

from crawl_assets.http.address_guard import AddressRefusedError
from crawl_assets_tests.web_server import MockResponse, RawResponse

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
# Each head is tried on a new origin, since one that libcurl rejects changes how its origin is read.
FRAMINGS = {
    "length": b"Content-Length: {size}",
    "length-with-space": b"Content-Length : {size}",
    "length-twice": b"Content-Length: {size}\r\nContent-Length: {size}",
    "length-after-stray-line": b"stray line\r\nContent-Length: {size}",
    "chunked": b"Transfer-Encoding: chunked",
    "chunked-with-space": b"Transfer-Encoding : chunked",
    "chunked-folded": b"Transfer-Encoding:\r\n chunked",
    "chunked-in-list": b"Transfer-Encoding: identity, Chunked",
    "chunked-and-length": b"Content-Length: 5\r\nTransfer-Encoding: chunked",
}


def build_response(framing, body):
    head = b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % FRAMINGS[framing].replace(b"{size}", b"%d" % len(body))
    return head + (b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if framing.startswith("chunked") else body)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("uses_tls", [False, True])
def test_body_is_complete_or_fails(serve_site, send_requests, server_context, framing, uses_tls):
    generator = random.Random(framing)
    body = generator.randbytes(generator.randrange(1 << 20, 4 << 20))
    response = build_response(framing, body)
    pages = {"/": RawResponse(response), "/truncated": RawResponse(response[: generator.randrange(200, len(body))])}
    server = serve_site(pages, tls=server_context if uses_tls else None)
    assert send_requests(server.url)[0].content == body
    with pytest.raises(httpx.ReadError, match="before the body was complete"):
        send_requests(f"{server.url}/truncated")


def test_conflicting_lengths_fail(serve_site, send_requests):
    server = serve_site({"/": RawResponse(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 4\r\n\r\nabcd")})
    with pytest.raises(httpx.RemoteProtocolError, match="conflicting Content-Length"):
        send_requests(server.url)


@pytest.mark.parametrize("headers", [{}, {"Stray\r\nX": "1"}], ids=["well-formed", "malformed"])
def test_method_and_body_do_not_carry_over_between_requests(serve_site, send_requests, headers):
    server = serve_site({"*": MockResponse("text", headers=headers)})
    body = b"\0" * 2_000_000
    calls = [("GET", b""), ("POST", body), ("GET", b""), ("HEAD", b""), ("PUT", b""), ("GET", b"")]
    responses = send_requests(*(httpx.Request(method, server.url, content=content) for method, content in calls))
    assert [response.text for response in responses] == ["text", "text", "text", "", "text", "text"]
    assert [(request.method, request.body) for request in server.log[-len(calls) :]] == calls
    assert not any(request.headers["Expect"] or request.headers["Content-Type"] for request in server.log)


def test_proxy_environment_variables_are_ignored(serve_site, send_requests, monkeypatch):
    server, proxy = serve_site({"/": "direct"}), serve_site({"*": "proxied"})
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.delenv("no_proxy", raising=False)
    assert send_requests(server.url)[0].text == "direct"
    monkeypatch.setenv("no_proxy", "*")
    assert send_requests(server.url, proxy=proxy.url)[0].text == "proxied"


def test_malformed_response_through_http_proxy(serve_site, send_requests):
    proxy = serve_site({"http://shop.test/a": RawResponse(b"HTTP/2 200\r\n\r\ntext")})
    assert send_requests("http://shop.test/a", proxy=proxy.url.replace("//", "//user:p%40ss@"))[0].text == "text"
    assert {request.headers["Proxy-Authorization"] for request in proxy.log} == {"Basic dXNlcjpwQHNz"}


class SocksHandler(socketserver.StreamRequestHandler):
    """RFC 1928 with the login of RFC 1929. It connects every request to `server.target`."""

    rbufsize = 0

    def read_field(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def handle(self):
        self.rfile.read(1), self.read_field()
        self.wfile.write(b"\5\2")
        _, user, password = self.rfile.read(1), self.read_field(), self.read_field()
        self.wfile.write(b"\1\0")
        host = self.read_field().decode() if self.rfile.read(4)[3] == 3 else socket.inet_ntoa(self.rfile.read(4))
        self.server.log.append((user, password, host, int.from_bytes(self.rfile.read(2))))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=copy_stream, args=(upstream, self.request), daemon=True).start()
            copy_stream(self.request, upstream)


def copy_stream(source, destination):
    with suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)


@pytest.fixture
def socks_proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.4", 0), SocksHandler) as server:
        server.daemon_threads, server.log = True, []
        server.url = f"socks5://user:s3cret-pw@127.0.0.4:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_socks_proxy_resolves_a_listed_name(serve_site, send_requests, server_context, socks_proxy):
    socks_proxy.target = ("127.0.0.1", serve_site({"/": "text"}, tls=server_context).port)
    assert send_requests("https://shop.test/", proxy=socks_proxy.url)[0].text == "text"
    assert socks_proxy.log == [(b"user", b"s3cret-pw", "shop.test", 443)]


def test_socks_proxy_gets_the_address_that_the_guard_checked(serve_site, send_requests, socks_proxy, monkeypatch):
    socks_proxy.target = ("127.0.0.1", serve_site({"/": "text"}).port)
    options = {"proxy": socks_proxy.url, "is_listed": lambda url: False}
    with pytest.raises(AddressRefusedError):
        send_requests("http://localhost:81/", **options)
    monkeypatch.setattr("crawl_assets.http.address_guard.is_public_address", lambda address: address == "127.0.0.1")
    assert send_requests("http://localhost:81/", **options)[0].text == "text"
    assert [entry[2:] for entry in socks_proxy.log] == [("127.0.0.1", 81)]


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_http2_is_used_when_offered(send_requests, root_ca, tmp_path):
    body = random.Random(0).randbytes(5 << 20)
    (tmp_path / "file").write_bytes(body)
    root_ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    temporary_paths = "".join(f"{name}_temp_path .;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {temporary_paths} server {{
            listen 127.0.0.1:{port} ssl http2; ssl_certificate server.pem; ssl_certificate_key server.pem; root .;
            add_header X-Connection "$server_protocol $connection";
        }} }}"""
    )
    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while nginx.poll() is None and not (tmp_path / "nginx.pid").exists():
                time.sleep(0.01)
            first, second = send_requests(*[f"https://127.0.0.1:{port}/file"] * 2)
        finally:
            nginx.terminate()
    assert first.content == second.content == body
    assert first.headers["X-Connection"] == second.headers["X-Connection"]
    assert first.headers["X-Connection"].startswith("HTTP/2")
