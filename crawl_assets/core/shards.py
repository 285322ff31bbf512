"""The identity of a shard, and which shard owns a request."""

import re
from functools import lru_cache
from typing import NamedTuple

import xxhash

from crawl_assets.core.urls import get_hostname, get_registered_domain

MAX_SHARD_COUNT = 256
# A site's name contains no dot.
_STORE_NAME = re.compile(r"([^.]+)\.([1-9]\d*)-of-([1-9]\d*)")


class Shard(NamedTuple):
    number: int
    """From 1 to `total`."""
    total: int

    def __str__(self) -> str:
        return f"{self.number}-of-{self.total}"

    def owns_request(self, request: str) -> bool:
        return get_shard_number(request, self.total) == self.number


def list_shard_names(site_name: str, shard_count: int) -> list[str]:
    """Return the store names of the shards, which are also their partition keys. An unsharded site has none."""
    numbers = range(1, shard_count + 1) if shard_count > 1 else ()
    return [f"{site_name}.{Shard(number, shard_count)}" for number in numbers]


def parse_store_name(name: str) -> tuple[str, Shard | None]:
    """Split a name such as `web.3-of-8` into its site and shard."""
    match = _STORE_NAME.fullmatch(name)
    return (match[1], Shard(int(match[2]), int(match[3]))) if match else (name, None)


def get_shard_number(request: str, shard_count: int) -> int:
    return _hash_domain(request[: request.index("/", 8) + 1]) % shard_count + 1


@lru_cache(1 << 15)
def _hash_domain(root_url: str) -> int:
    """The hash is part of the stored format."""
    hostname = get_hostname(root_url).removesuffix(".")
    return xxhash.xxh3_64_intdigest((get_registered_domain(hostname) or hostname).encode())
