import gzip
import itertools
import time
import zlib
from compression import zstd

import brotli
import pytest

from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page

PAGE = b"<title>whole</title><p>" + b"some words " * 50
LENGTH = b"Content-Length: %d\r\n" % len(PAGE)
CHUNKS = b"%x\r\n%b\r\n0\r\n\r\n" % (len(PAGE), PAGE)
GZIPPED = gzip.compress(PAGE)


def build_encoded_response(coding, body):
    return MockResponse(body, headers={"Content-Encoding": coding})


def build_raw_response(headers, body=PAGE, status=b"HTTP/1.1 200 OK"):
    return RawResponse(status + b"\r\nContent-Type: text/html\r\nConnection: close\r\n" + headers + b"\r\n" + body)


def get_failure_reasons(workspace, serve_site, responses):
    """Crawl `responses`. Return the `reason`, by path, of each that did not yield the complete page."""
    pages = {f"/{name}": response for name, response in responses.items()}
    workspace.write_site(serve_site({"/": build_page(*pages), **pages}).url, "concurrency: 1")
    workspace.run_site()
    complete_paths = {
        path for path, page in workspace.read_pages().items() if (page["text"] or "").count("some words") == 50
    }
    return {
        path: url["reason"] for path, url in workspace.read_urls().items() if path not in complete_paths and path != "/"
    }


def test_content_encodings_including_mislabeled(workspace, serve_site):
    responses = {
        "gzip": build_encoded_response("gzip", GZIPPED),
        "upper": build_encoded_response("X-GZIP", GZIPPED),
        "members": build_encoded_response("gzip", gzip.compress(PAGE[:99]) + gzip.compress(PAGE[99:])),
        "trailing": build_encoded_response("gzip", GZIPPED + b"\n<!-- cached -->"),
        "no-checksum": build_encoded_response("gzip", GZIPPED[:-8]),
        "zlib": build_encoded_response("deflate", zlib.compress(PAGE)),
        "deflate": build_encoded_response("deflate", zlib.compress(PAGE)[2:-4]),
        "br": build_encoded_response("br", brotli.compress(PAGE)),
        "zstd": build_encoded_response("zstd", zstd.compress(PAGE)),
        "layers": build_encoded_response("gzip, br", brotli.compress(GZIPPED)),
        "two-headers": build_raw_response(b"Content-Encoding: gzip\r\n" * 2, gzip.compress(GZIPPED)),
    }
    responses |= {
        f"plain-{name}": build_encoded_response(name, PAGE)
        for name in ("none", "UTF-8", "gzip", "deflate", "br", "zstd")
    }
    assert get_failure_reasons(workspace, serve_site, responses) == {}


def test_malformed_headers_are_tolerated(workspace, serve_site, short_backoff):
    responses = {
        "slash": build_raw_response(b"X/Powered: by\r\n" + LENGTH),
        "space": build_raw_response(b"X Powered By: me\r\nServer : x\r\n" + LENGTH),
        "no-colon": build_raw_response(b"stray line\r\n: nameless\r\n" + LENGTH),
        "folded": build_raw_response(b"X-Long: a\r\n  b\r\n" + LENGTH),
        "bytes": build_raw_response(b"X-Name: \xe9\xff\x01\x7f\r\nX-\xe9: 1\r\n" + LENGTH),
        "long": build_raw_response(b"Content-Security-Policy: " + b"a" * 100_000 + b"\r\n" + LENGTH),
        "many": build_raw_response(b"X-A: 1\r\n" * 500 + LENGTH),
        "repeated": build_raw_response(
            b"Content-Type: text/html\r\nServer: a\r\nServer: b\r\nETag: a\r\nETag: a\r\n" + LENGTH * 2
        ),
        "bad-length": build_raw_response(b"Content-Length: unknown\r\n"),
        "no-length": build_raw_response(b""),
        "extra-bytes": build_raw_response(LENGTH, PAGE + b"\n<!-- footer -->"),
        "extra-kept-alive": MockResponse(PAGE + b"<!-- footer -->", headers={"Content-Length": len(PAGE)}),
        "extra-later": RawResponse([build_raw_response(LENGTH, PAGE[:9]).data, PAGE[9:] + b"more"]),
        "both-framings": build_raw_response(LENGTH + b"Transfer-Encoding: chunked\r\n", CHUNKS),
        "chunked-twice": build_raw_response(b"Transfer-Encoding: chunked, chunked\r\n", CHUNKS),
        "chunk-padding": build_raw_response(b"Transfer-Encoding: chunked\r\n", CHUNKS.replace(b"\r\n", b"  \r\n", 1)),
        "identity": build_raw_response(b"Transfer-Encoding: identity\r\n"),
        "line-feeds": RawResponse(b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + PAGE),
        "no-reason": build_raw_response(LENGTH, status=b"HTTP/1.1 200"),
        "version": build_raw_response(LENGTH, status=b"HTTP/2 200 \xe9"),
        "early-hints": build_raw_response(
            LENGTH, status=b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 200 OK"
        ),
        "upgrade": build_raw_response(b"Upgrade: h2\r\nConnection: Upgrade\r\n" + LENGTH),
        "bytewise": RawResponse([bytes([byte]) for byte in build_raw_response(LENGTH).data]),
        "no-type": MockResponse(PAGE, type=None),
        "nul": build_raw_response(b"X-Name: a\0b\r\n" + LENGTH),
        "leading-line-break": build_raw_response(LENGTH, status=b"\r\nHTTP/1.1  200 OK"),
        "negative-length": build_raw_response(b"Content-Length: -1\r\n"),
        "length-list": build_raw_response(b"Content-Length: %d, %d\r\n" % (len(PAGE), len(PAGE))),
    }
    types = ("TEXT/HTML", "text/html charset=utf-8", "text/html, text/html", "html", "*/*", "text/html;charset=bogus")
    responses = {f"type-{number}": MockResponse(PAGE, type=name) for number, name in enumerate(types)} | responses
    assert get_failure_reasons(workspace, serve_site, responses) == {}


def test_truncated_body_is_retried_and_never_stored(workspace, serve_site, short_backoff):
    truncated = {
        "length": build_raw_response(LENGTH, PAGE[:99]),
        "chunks": build_raw_response(b"Transfer-Encoding: chunked\r\n", CHUNKS[:99]),
        "gzip": build_raw_response(b"Content-Encoding: gzip\r\n", GZIPPED[:30]),
        "br": build_raw_response(b"Content-Encoding: br\r\n", brotli.compress(PAGE)[:20]),
        "zstd": build_raw_response(b"Content-Encoding: zstd\r\n", zstd.compress(PAGE)[:20]),
        "head": RawResponse(b"HTTP/1.1 200 OK\r\nContent-"),
        "nothing": RawResponse(b""),
        "garbage": RawResponse(b"SSH-2.0-OpenSSH\r\n\r\n"),
    }
    truncated_once = {f"{name}-once": [response, PAGE] for name, response in truncated.items()}
    pairs = itertools.chain.from_iterable(zip(truncated.items(), truncated_once.items(), strict=True))
    assert set(get_failure_reasons(workspace, serve_site, dict(pairs))) == {f"/{name}" for name in truncated}
    assert {row["body"] for row in workspace.read_partition("fetched_pages") if row["depth"]} == {None, PAGE}


def test_timeout_aborts_slow_response(workspace, serve_site, short_backoff):
    def stream_slowly(start):
        yield start
        while True:
            time.sleep(0.02)
            yield b"a"

    pages = {
        "/body": lambda request: RawResponse(stream_slowly(b"HTTP/1.1 200 OK\r\n\r\n")),
        "/head": lambda request: RawResponse(stream_slowly(b"HTTP/")),
    }
    workspace.write_site(serve_site({"/": build_page(*pages), **pages}).url, "timeout: 0.6s")
    workspace.run_site()
    assert {workspace.read_urls()[path]["reason"] for path in pages} == {
        "no complete response within the `timeout` of 0.6 s"
    }


def test_cookies_are_sent_verbatim_and_isolated_per_site(workspace, serve_site):
    cookies = [b"plain=a=b/c+d", b'quoted="x y"', b'json={"a":1}', b"old=1; Max-Age=0", b"far=1; Path=/far", b"l=\xe9"]
    cookies += [b"cart[1]=2; Weird; SameSite=Lax", b"control=a\x01b"]
    head = b"".join(b"Set-Cookie: %b\r\n" % cookie for cookie in cookies)
    site = serve_site({"/": build_raw_response(head, build_page("/a").encode()), "*": build_page()})
    workspace.write_site(site.url, "headers: {Cookie: 'own=a:b'}")
    workspace.write_site(f"{site.url}/other", name="other")
    workspace.run_site()
    workspace.run_site("other")
    sent = {request.path: request.headers["Cookie"] for request in site.log}
    assert {"plain=a=b/c+d", 'quoted="x y"', 'json={"a":1}', "cart[1]=2", "own=a:b"} <= set(sent["/a"].split("; "))
    assert "old=" not in sent["/a"]
    assert "far=" not in sent["/a"]
    assert sent["/other"] is None


def test_validators_are_sent_verbatim_and_304_lengthens_interval(workspace, serve_site):
    date = "Saturday, 01-Jan-22 10:00:00 GMT"
    versions = [
        MockResponse(build_page(text=text), headers={"ETag": f'W/"{text}"', "Last-Modified": date}) for text in "ab"
    ]
    invalid_etag = MockResponse(build_page(), headers={"ETag": '"a\x01b"'})
    site = serve_site({"/": build_page("/page", "/odd"), "/page": versions, "/odd": invalid_etag})
    workspace.write_site(site.url)
    intervals = []
    for _ in range(4):
        workspace.run_site(refetch=True)
        url = workspace.read_urls()["/page"]
        intervals.append(url["next_fetch"] - url["last_fetched"])
        workspace.clock_offset += 86400
    last = [request for request in site.log if request.path == "/page"][-1]
    assert (last.headers["If-None-Match"], last.headers["If-Modified-Since"]) == ('W/"b"', date)
    assert (url["status"], workspace.read_pages()["/page"]["title"]) == (304, "b")
    assert intervals[1] < intervals[2] < intervals[3]
    assert workspace.read_urls()["/odd"]["reason"] == "fetched"


@pytest.mark.parametrize(("etag", "compared_etag"), [('W/"7-br"', 'W/"7"'), ('"7-gzip"', '"7"'), ('"7-gzip"',) * 2])
def test_etag_with_content_coding_suffix_is_revalidated(workspace, serve_site, etag, compared_etag):
    def respond(request):
        is_unchanged = compared_etag in request.headers.get("If-None-Match", "").split(", ")
        return 304 if is_unchanged else MockResponse(build_page(), headers={"ETag": etag})

    workspace.write_site(serve_site({"/": respond}).url)
    for _ in range(2):
        workspace.run_site(assets=["fetched_pages"])
    assert workspace.read_partition("fetched_pages")[-1]["status"] == 304
