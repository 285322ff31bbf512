import ssl

import pytest
import trustme


@pytest.fixture(scope="session")
def certificate_authority():
    return trustme.CA()


@pytest.fixture
def tls_context(certificate_authority, workspace):
    """A server SSL context. Its CA certificate is ca.pem in the seeds directory."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("127.0.0.1").configure_cert(context)
    workspace.write_file("ca.pem", certificate_authority.cert_pem.bytes().decode())
    return context


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr("crawl_assets.crawler.fetcher.compute_backoff", lambda attempt_count: 0.01)
    monkeypatch.setattr("crawl_assets.crawler.robots_fetcher.compute_backoff", lambda attempt_count: 0.01)
    monkeypatch.setattr("crawl_assets.http.throttle._MIN_ADAPTIVE_DELAY", 0.0001)
