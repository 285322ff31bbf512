"""Generated sites, from a server that costs little CPU. Usage: synthetic.py PORT HOSTS [CERTIFICATE.pem]

/tree/PAGES/LATENCY_MS/N   page N of a site; it links to its children and to a few far pages
/chain/PAGES/N             page N links to the next one alone
/api/PAGES/N               a thousand JSON records, and the next page
"""

import asyncio
import json
import random
import ssl
import sys

import uvloop

RECORDS_PER_PAGE = 1000
_WORDS = "harbour lamp meadow copper kettle walnut linen compass garden ember slate timber orchard canvas".split()  # noqa: SIM905
_TEXTS = [" ".join(random.Random(seed).choices(_WORDS, k=60)) for seed in range(101)]


def render_page(number, targets):
    paragraphs = "".join(f"<p>{_TEXTS[(number * 7 + step) % len(_TEXTS)]}</p>" for step in range(8))
    links = "".join(f'<li><a href="{target}">Page {target}</a></li>' for target in targets)
    return f"<!doctype html><title>Page {number}</title><h1>Heading {number}</h1>{paragraphs}<ul>{links}</ul>"


def build_response(path):
    """Return the latency in seconds, the content type and the body."""
    kind, *numbers = path.strip("/").split("/")
    match kind, [int(number) for number in numbers if number.isdigit()]:
        case "tree", [pages, latency, number]:
            children = range(number * 10 + 1, min(number * 10 + 11, pages))
            distant_pages = [(number * prime + 1) % pages for prime in (31, 131, 1031, 10007, 100003, 7, 3, 17)]
            return latency / 1000, "text/html", render_page(number, [0, *children, *distant_pages])
        case "chain", [pages, number]:
            return 0, "text/html", render_page(number, [number + 1] if number + 1 < pages else [])
        case "api", [pages, number]:
            ids = range(number * RECORDS_PER_PAGE, (number + 1) * RECORDS_PER_PAGE)
            items = [{"id": n, "name": f"{_WORDS[n % 14]} {n}", "price": n % 997 + 0.5, "stock": n % 7} for n in ids]
            next_path = f"/api/{pages}/{number + 1}" if number + 1 < pages else None
            return 0, "application/json", json.dumps({"items": items, "next": next_path})
    return 0, "text/plain", None


class HttpProtocol(asyncio.Protocol):
    def __init__(self, build_response=build_response):
        self.build_response = build_response

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if not self.received.endswith(b"\r\n\r\n"):
            return
        request, self.received = self.received, b""
        latency, kind, text = self.build_response(request.split(b" ", 2)[1].decode())
        status = 404 if text is None else 304 if b'"same"' in request else 200
        body = text.encode() if status == 200 else b""
        response_head = (
            f'HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nETag: "same"\r\nContent-Length: {len(body)}\r\n\r\n'
        )
        if latency:
            asyncio.get_running_loop().call_later(latency, self.send, response_head.encode() + body)
        else:
            self.send(response_head.encode() + body)

    def send(self, response):
        if not self.transport.is_closing():
            self.transport.write(response)


async def serve_sites(port, hosts, certificate_path=None):
    context = None
    if certificate_path:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_path)
    addresses = [f"127.0.0.{number}" for number in range(1, hosts + 1)]
    server = await asyncio.get_running_loop().create_server(HttpProtocol, addresses, port, backlog=1024, ssl=context)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_sites(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]))
