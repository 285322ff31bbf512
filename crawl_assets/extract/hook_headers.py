"""Validates the `headers` of a hook's `Request`. They are stored, so each credential must become a placeholder."""

from collections.abc import Mapping
from typing import Any

from crawl_assets.config.secrets.detection import classify_name, is_credential, is_ordinary_value
from crawl_assets.config.secrets.site_secrets import PLACEHOLDER, SiteSecrets
from crawl_assets.config.standard_formats import validate_header_name, validate_header_value
from crawl_assets.parse.page import Page


def convert_hook_headers(headers: Any, secrets: SiteSecrets, hook_text: str, page: Page) -> dict[str, str]:
    """Return `headers` with lowercase names. Raises TypeError or ValueError, which quote no value."""
    if not isinstance(headers, Mapping):
        raise TypeError(f"Request.headers must be a dict, not a {type(headers).__name__}")
    converted = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and isinstance(value, str | int)):
            raise TypeError(f"Request.headers maps str to str, but {name!r} has a {type(value).__name__}")
        try:
            # With its name as a label, even a short credential is replaced.
            line = secrets.redact_text(f"{validate_header_name(name)}: {validate_header_value(str(value))}")
        except ValueError as error:
            raise ValueError(f"Request.headers[{name!r}]: {error}") from None
        converted[name.lower()] = text = line.partition(": ")[2]
        if not PLACEHOLDER.search(text) and _is_unknown_credential(name, text.rpartition(" ")[2], hook_text, page):
            raise ValueError(
                f"Request.headers[{name!r}] has a credential, which would be stored; "
                'put it in an environment variable, and write "${NAME}" in the value'
            )
    return converted


def _is_unknown_credential(name: str, token: str, hook_text: str, page: Page) -> bool:
    """A token from the site's own pages is stored with them anyway. A computed signature is no credential."""
    if not is_credential(name, token) or any(
        token in text for text in (page.text, str(page.carried), page.request.identity)
    ):
        return False
    return classify_name(name) == "strong" or (not is_ordinary_value(token) and token in hook_text)
