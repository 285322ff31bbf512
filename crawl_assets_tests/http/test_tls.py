import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from crawl_assets_tests.web_server import RawResponse


def load_certificate(blob):
    return x509.load_pem_x509_certificate(blob.bytes())


def add_issuer_url(certificate, issuer, url, days_left=1):
    """Return `certificate` signed again by `issuer`, with `url` as its caIssuers location."""
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder(extensions=list(certificate.extensions))
        .issuer_name(certificate.issuer)
        .subject_name(certificate.subject)
        .public_key(certificate.public_key())
        .serial_number(1)
        .not_valid_before(now - timedelta(days=9))
        .not_valid_after(now + timedelta(days=days_left))
    )
    location = x509.AccessDescription(x509.OID_CA_ISSUERS, x509.UniformResourceIdentifier(url))
    key = serialization.load_pem_private_key(issuer.private_key_pem.bytes(), None)
    signed = builder.add_extension(x509.AuthorityInformationAccess([location]), False).sign(key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


@pytest.fixture
def serve_incomplete_chain(serve_site, tmp_path):
    """Starts a server that omits both intermediates under `root`. Returns it, and the server that has them."""

    def serve(root, hostname="127.0.0.1", days_left=1):
        upper = root.create_child_ca()
        lower = upper.create_child_ca()
        repository = serve_site(address="127.0.0.2")
        repository.pages["/upper"] = load_certificate(upper.cert_pem).public_bytes(serialization.Encoding.DER)
        repository.pages["/lower"] = add_issuer_url(
            load_certificate(lower.cert_pem), upper, f"{repository.url}/upper", days_left
        )
        leaf = lower.issue_cert(hostname)
        pem = add_issuer_url(load_certificate(leaf.cert_chain_pems[0]), lower, f"{repository.url}/lower")
        (tmp_path / "leaf.pem").write_bytes(pem + leaf.private_key_pem.bytes())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "leaf.pem")
        return serve_site({"/": "text"}, tls=context), repository

    return serve


def test_missing_intermediates_are_downloaded_once(serve_incomplete_chain, send_requests, root_ca):
    server, repository = serve_incomplete_chain(root_ca)
    assert [response.text for response in send_requests(server.url, server.url)] == ["text", "text"]
    assert repository.paths == ["/lower", "/upper"]


@pytest.mark.parametrize("fault", [{"root": trustme.CA()}, {"hostname": "127.0.0.9"}, {"days_left": -1}], ids=min)
def test_completed_chain_is_still_verified(serve_incomplete_chain, send_requests, root_ca, fault):
    server, _ = serve_incomplete_chain(**{"root": root_ca} | fault)
    with pytest.raises(httpx.ConnectError, match="TLS certificate refused"):
        send_requests(server.url)
    assert server.log == []


def test_address_guard_applies_to_the_issuer_url(serve_incomplete_chain, send_requests, root_ca):
    server, repository = serve_incomplete_chain(root_ca)
    with pytest.raises(httpx.ConnectError, match="TLS certificate refused"):
        send_requests(server.url, is_listed=lambda url: url.startswith(server.url))
    assert repository.log == []


@pytest.mark.parametrize("ciphers", ["AES128-SHA", "ECDHE-RSA-AES256-SHA", "DHE-RSA-AES128-SHA:AES256-GCM-SHA384"])
def test_legacy_cipher_suites_that_browsers_offer(serve_site, send_requests, server_context, ciphers):
    server_context.maximum_version = ssl.TLSVersion.TLSv1_2
    server_context.set_ciphers(ciphers)
    assert send_requests(serve_site({"/": "text"}, tls=server_context).url)[0].text == "text"


def test_close_delimited_body_without_close_notify(serve_site, send_requests, server_context):
    server = serve_site({"/": RawResponse(b"HTTP/1.0 200 OK\r\n\r\ntext")}, tls=server_context)
    assert send_requests(server.url)[0].text == "text"
