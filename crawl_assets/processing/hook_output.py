"""Sanitizes what hooks print, which can contain terminal control sequences from a page, or credentials."""

import io
import sys
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, TextIO

from crawl_assets.core.formatters import sanitize_text

if TYPE_CHECKING:
    from crawl_assets.config.secrets.site_secrets import SiteSecrets


def sanitize_output(data: bytes, site_secrets: Iterable[SiteSecrets]) -> str:
    for secrets in site_secrets:
        data = secrets.redact(data)
    return sanitize_text(data.decode(errors="replace").replace("\r\n", "\n"))


@contextmanager
def redirect_hook_output(secrets: SiteSecrets) -> Iterator[None]:
    """Send `sys.stdout` and `sys.stderr` to standard error, sanitized, for hooks that run in this process."""
    stream = io.TextIOWrapper(_SanitizingWriter(sys.stderr, secrets), "utf-8", "replace", line_buffering=True)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        stream.flush()


class _SanitizingWriter(io.BufferedIOBase):
    name = "<stderr>"

    def __init__(self, target: TextIO, secrets: SiteSecrets) -> None:
        self._target, self._secrets = target, secrets

    def writable(self) -> bool:
        return True

    def write(self, buffer: Buffer, /) -> int:
        data = bytes(buffer)
        print(sanitize_output(data, [self._secrets]), end="", file=self._target, flush=True)
        return len(data)
