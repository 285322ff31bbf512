"""The trusted certificate authorities: certifi's, the system's and those of `ca_file`."""

import re
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path

import certifi

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@cache
def load_trusted_certificates(ca_certificates: str | None) -> list[bytes]:
    """Return each trusted certificate once, as PEM."""
    system_paths = ssl.get_default_verify_paths()
    paths = [Path(path) for path in (certifi.where(), system_paths.cafile) if path]
    if system_paths.capath:
        paths += Path(system_paths.capath).glob("????????.[0-9]")
    bundles = [(ca_certificates or "").encode()]
    for path in paths:
        with suppress(OSError):
            bundles.append(path.read_bytes())
    return list({b"".join(pem.split()): pem for bundle in bundles for pem in _PEM_CERTIFICATE.findall(bundle)}.values())


@cache
def create_ssl_context(ca_certificates: str | None) -> ssl.SSLContext:
    """Return a context with the same trust, for clients other than libcurl."""
    context = ssl.create_default_context(cadata=b"\n".join(load_trusted_certificates(ca_certificates)).decode())
    # The strict profile refuses certificates that browsers accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Python omits RSA key exchange, which browsers still offer and older servers need.
    context.set_ciphers("DEFAULT")
    return context
