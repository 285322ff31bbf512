"""Completes a certificate chain that lacks its intermediates, as browsers do (RFC 5280 section 4.2.2.1)."""

import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID
from cryptography.x509.verification import Criticality, ExtensionPolicy, PolicyBuilder, Store, VerificationError

_MAX_DOWNLOADS = 3


async def complete_chain(
    hostname: str, server_pems: list[bytes], trusted_pems: list[bytes], download: Callable[[str], Awaitable[bytes]]
) -> bytes | None:
    """Return the issuers of the server's certificate up to a trusted root as PEM, or None if there is no such path.

    A downloaded certificate is untrusted input: it is returned only as a link of a path that has been verified.
    """
    with suppress(ValueError, x509.ExtensionNotFound, x509.InvalidVersion, x509.DuplicateExtension):
        certificates = [x509.load_pem_x509_certificate(pem) for pem in server_pems]
        # libcurl checks the server's own certificate again, by rules as tolerant as a browser's.
        leaf_policy = ExtensionPolicy.permit_all().require_present(
            x509.SubjectAlternativeName, Criticality.AGNOSTIC, None
        )
        policy = PolicyBuilder().store(Store(_load_roots(trusted_pems)))
        policy = policy.extension_policies(ca_policy=ExtensionPolicy.webpki_defaults_ca(), ee_policy=leaf_policy)
        verifier = policy.build_server_verifier(_build_subject(hostname))
        issued = certificates[0]
        for _ in range(_MAX_DOWNLOADS):
            issuers = _parse_certificates(await download(_get_issuer_url(issued)))
            certificates += issuers
            with suppress(VerificationError):
                path = verifier.verify(certificates[0], certificates[1:])
                return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in path[1:])
            issued = issuers[0]
    return None


def _load_roots(pems: list[bytes]) -> list[x509.Certificate]:
    roots = []
    # Some long-lived roots have serial numbers that RFC 5280 forbids.
    with warnings.catch_warnings(action="ignore"):
        for pem in pems:
            with suppress(ValueError):
                roots.append(x509.load_pem_x509_certificate(pem))
    return roots


def _build_subject(hostname: str) -> x509.IPAddress | x509.DNSName:
    try:
        return x509.IPAddress(ip_address(hostname))
    except ValueError:
        return x509.DNSName(hostname.rstrip("."))


def _get_issuer_url(certificate: x509.Certificate) -> str:
    for description in certificate.extensions.get_extension_for_class(x509.AuthorityInformationAccess).value:
        url = str(description.access_location.value)
        if description.access_method == AuthorityInformationAccessOID.CA_ISSUERS and url.startswith("http://"):
            return url
    raise ValueError("the certificate has no caIssuers URL")


def _parse_certificates(content: bytes) -> list[x509.Certificate]:
    if b"-----BEGIN CERTIFICATE-----" in content:
        return x509.load_pem_x509_certificates(content)
    try:
        return [x509.load_der_x509_certificate(content)]
    except ValueError:
        return pkcs7.load_der_pkcs7_certificates(content)
