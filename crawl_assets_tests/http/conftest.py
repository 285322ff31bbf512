import asyncio
import ssl

import httpx
import pytest
import trustme

from crawl_assets.http.transport import TransportFactory


@pytest.fixture(scope="session")
def root_ca():
    return trustme.CA()


@pytest.fixture
def server_context(root_ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    root_ca.issue_cert("127.0.0.1", "shop.test", key_type=trustme.KeyType.RSA).configure_cert(context)
    return context


@pytest.fixture
def send_requests(root_ca):
    """Sends requests in order through one new transport, and returns the responses with their bodies read."""

    def send(*requests, proxy=None, is_listed=lambda url: True):
        async def send_all():
            factory = TransportFactory([proxy] if proxy else [], root_ca.cert_pem.bytes().decode(), is_listed)
            prepared = [httpx.Request("GET", item) if isinstance(item, str) else item for item in requests]
            async with factory(listed=is_listed(str(prepared[0].url))) as transport, asyncio.timeout(60):
                responses = []
                for request in prepared:
                    responses.append(response := await transport.handle_async_request(request))
                    try:
                        await response.aread()
                    finally:
                        await response.aclose()
                return responses

        return asyncio.run(send_all())

    return send
