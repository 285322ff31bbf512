"""An httpx request whose URL and headers are already normalized."""

from functools import cached_property

import httpx


class PreparedRequest(httpx.Request):
    """Builds httpx's URL and headers only on demand: they cost a quarter of a whole fetch."""

    def __init__(self, method: str, address: str, header_values: dict[str, str], content: bytes) -> None:
        self.method, self.address, self.header_values, self.extensions = method, address, header_values, {}
        self.stream = httpx.ByteStream(content)

    @cached_property
    def url(self) -> httpx.URL:  # type: ignore[override]
        return httpx.URL(self.address)

    @cached_property
    def headers(self) -> httpx.Headers:  # type: ignore[override]
        return httpx.Headers(self.header_values, "utf-8")


def encode_headers(request: httpx.Request) -> dict[bytes, bytes]:
    """Return the headers of `request` by lowercase name."""
    if isinstance(request, PreparedRequest):
        return {name.lower().encode(): value.encode() for name, value in request.header_values.items()}
    return {name.lower(): value for name, value in request.headers.raw}


def get_address(request: httpx.Request) -> str:
    """Return the URL of `request` without userinfo and fragment."""
    if isinstance(request, PreparedRequest):
        return request.address
    return f"{request.url.scheme}://{(request.url.netloc + request.url.raw_path).decode()}"
