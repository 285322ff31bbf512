"""The address guard (SSRF protection): a host that the user did not list must have a public IP address."""

import asyncio
import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

# NAT64 and the old IPv4-compatible form, both of which end in an IPv4 address.
_IPV4_EMBEDDING_NETWORKS = (IPv6Network("64:ff9b::/96"), IPv6Network("::/96"))


class AddressRefusedError(Exception):
    def __init__(self, hostname: str, address: str) -> None:
        subject = hostname if hostname == address else f"{hostname} resolves to {address}, which"
        super().__init__(f"{subject} is not a public address; to crawl it, list a URL on that host as a seed")


def is_public_address(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
            address = IPv4Address(address.packed[-4:])
        elif embedded_address := address.ipv4_mapped or address.sixtofour:
            address = embedded_address
        elif address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast


async def resolve_public_address(hostname: str) -> str | None:
    """Return a public address of `hostname`, or None if it does not resolve. Raises AddressRefusedError."""
    try:
        results = await asyncio.get_running_loop().getaddrinfo(hostname, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return None
    addresses = [str(result[4][0]) for result in results]
    if address := next(filter(is_public_address, addresses), None):
        return address
    raise AddressRefusedError(hostname, addresses[0])
