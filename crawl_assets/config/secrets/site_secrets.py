"""A site's variables and credentials: where each may be sent, and which are redacted from responses.

A URL or request body keeps `${NAME}` in its identity, and the value is substituted only when the request is sent. A
credential in a response is replaced by `${NAME}` again, so a next link that repeats an API key still works.
"""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote, unquote_plus

from crawl_assets.config.secrets.redactor import Credential, Redactor

# In a URL's path the braces are percent-encoded.
PLACEHOLDER = re.compile(r"\$(?:\{|%7B)([A-Za-z_]\w*)(?:\}|%7D)")
_NON_HTTP_LOGIN = re.compile(r"(?!https?:)[\w+]+://[^/:]*:[^/]*@", re.IGNORECASE)
# The placeholder name of session cookies.
SESSION_NAME = "SESSION"
# In `names_by_host`, the key of the variables in the headers of `follow` rules and hooks. No host has this name.
LINK_HEADERS = "link headers"


@dataclass(frozen=True, repr=False)
class SiteSecrets:
    values: dict[str, str] = field(default_factory=dict)
    """By placeholder name: every environment variable that the site uses, and its literal credential parameters."""
    names_by_host: dict[str, frozenset[str]] = field(default_factory=dict)
    """By host: the placeholder names in its configured URLs and bodies."""
    logins: dict[str, str] = field(default_factory=dict)
    """By host: `user:password` from a seed's URL, with placeholders substituted."""
    credentials: tuple[Credential, ...] = ()
    """The values that are redacted. Other variables, such as a city, are not."""
    url_encodings: dict[str, str] = field(default_factory=dict)
    """By placeholder name: a literal credential as its URL encoded it, since a server may compare the exact query."""

    def substitute_setting(self, text: str) -> str:
        """Substitute the placeholders in a setting, such as a header."""
        return PLACEHOLDER.sub(lambda match: self.values[match[1]], text)

    def substitute_url(self, url: str) -> str:
        """Substitute the placeholders in a destination's URL, percent-encoded if in the login of a non-HTTP URL."""
        login = _NON_HTTP_LOGIN.match(url)
        prefix = login[0] if login else ""
        encoded_prefix = self.expand_placeholders(prefix, lambda value: quote(value, safe=""))
        return encoded_prefix + self.substitute_setting(url.removeprefix(prefix))

    def substitute_request(self, text: str, host: str, encode: Callable[[str], str]) -> str:
        """Substitute the placeholders in a URL or body, except those that are not configured for `host`."""
        allowed_names = self.names_by_host.get(host, ())
        encodings = self.url_encodings if text.startswith(("http://", "https://")) else {}

        def get_replacement(match: re.Match[str]) -> str:
            name = match[1]
            return (encodings.get(name) or encode(self.values[name])) if name in allowed_names else match[0]

        return PLACEHOLDER.sub(get_replacement, text)

    def expand_placeholders(self, text: str, encode: Callable[[str], str] = str) -> str:
        """Substitute every known placeholder regardless of host. The result is for comparison, not for sending."""
        return PLACEHOLDER.sub(
            lambda match: encode(self.values[match[1]]) if match[1] in self.values else match[0], text
        )

    def find_placeholder_url(self, url: str, known_urls: Iterable[str]) -> str | None:
        """Return the first of `known_urls` that has placeholders and equals `url` once they are substituted."""
        expected = self.decode_url(url)
        for candidate in known_urls:
            prefix, separator, _ = candidate.partition("$")
            if separator and url.startswith(prefix) and self.decode_url(candidate) == expected:
                return candidate
        return None

    def decode_url(self, url: str) -> str:
        """Return `url` with its values substituted and its percent-encoding undone, as a comparison key."""
        # A shell substitutes a value without encoding it, so "+" can be a plus sign or a space.
        return unquote_plus(self.expand_placeholders(url, quote)).replace("+", " ")

    def get_authorization_header(self, host: str) -> str | None:
        login = self.logins.get(host)
        return login and "Basic " + base64.b64encode(login.encode()).decode()

    def redact(self, data: bytes) -> bytes:
        return self._redactor.redact(data)

    def redact_text(self, text: str) -> str:
        return self._redactor.redact_text(text)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self.credentials)


class NameAllocator:
    """Allocates unique placeholder names: `API_KEY`, then `API_KEY_2`."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self._used_names = set(reserved_names)
        self._last_numbers: dict[str, int] = {}

    def allocate_name(self, base_name: str) -> str:
        name = base_name
        while name in self._used_names:
            number = self._last_numbers[base_name] = self._last_numbers.get(base_name, 1) + 1
            name = f"{base_name}_{number}"
        self._used_names.add(name)
        return name
