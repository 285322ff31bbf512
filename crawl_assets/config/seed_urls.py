"""Parses user-entered URLs, which may have quotes, no scheme, a login, placeholders or patterns."""

import re

from crawl_assets.config.secrets.site_secrets import PLACEHOLDER
from crawl_assets.core.urls import InvalidUrl, normalize_url

_QUOTED_URL = re.compile(r"""["'<“‘„«](.*)["'>”’“»][,;]?""")
_SCHEME = re.compile(r"https?:[/\\]", re.IGNORECASE)
_AUTHORITY = re.compile(r"(https?:[/\\]+)(?:([^/\\?#]*)@)?([^/\\?#]*)", re.IGNORECASE)
_BARE_HOST = re.compile(
    r"(?:(?P<local>localhost|\d+(\.\d+){3}|\[[0-9a-f:]+\]|[\w-]+(?=:\d))|((?:[\w{}-]|,(?=[\w,-]*\}))+\.+)+(?P<top>[^\W\d][\w-]+)\.?)"
    r"(:\d+)?(?=[/?#]|$)",
    re.IGNORECASE,
)
# The URL standard accepts `shop.example,` and `*.shop.example`, and parses `https://https://x` as host `https`.
_VALID_HOST = re.compile(r"https?://(?!https?/)(?:(?:[\w-]++\.?)++|\[[^/]*\])(?::\d+)?/")
_FILE_EXTENSIONS = ("html", "htm", "php", "asp", "aspx", "jsp", "pdf", "xml", "json", "txt", "csv", "yaml", "gz")
_SECOND_URL = re.compile(r"\shttps?://|^[^?]*[,;|]https?://", re.IGNORECASE)
_INVISIBLE_CHARACTERS = re.compile("[\u200b\u200e\u200f\u2060\u202a-\u202e]")
_PLACEHOLDER_IN_HOST = "the scheme or host cannot be a placeholder, since they determine where secrets are sent"


def complete_url(text: str) -> str:
    """Strip quotes and invisible characters from `text`, and add a missing scheme. Raises InvalidUrl."""
    text = (text if text.isascii() else _INVISIBLE_CHARACTERS.sub("", text)).strip()
    if not text.startswith(("https://", "http://")):
        text = _add_scheme(quoted[1].strip() if (quoted := _QUOTED_URL.fullmatch(text)) else text)
    if text.count("://") > 1 and _SECOND_URL.search(text):
        raise InvalidUrl("more than one URL; give each its own line")
    if "\n" in text:
        raise InvalidUrl("the URL spans several lines; join them, or close the quote")
    if "\ufffd" in text:
        raise InvalidUrl("this URL has an undecodable character (U+FFFD); retype it and save as UTF-8")
    if "${" in text and "${" in PLACEHOLDER.sub("", text):
        raise InvalidUrl("write a placeholder as ${NAME}, with letters, digits and _ only")
    return text


def _add_scheme(text: str) -> str:
    if _SCHEME.match(text):
        return text
    text = text.removeprefix("//")
    if (host := _BARE_HOST.match(text)) and (host["top"] or "").lower() not in _FILE_EXTENSIONS:
        # Development servers rarely use TLS.
        return f"{'http' if host['local'] else 'https'}://{text}"
    if "${" in text.partition("/")[0]:
        raise InvalidUrl(_PLACEHOLDER_IN_HOST)
    if re.match(r"[A-Za-z]+://|mailto:", text):
        raise InvalidUrl("only http:// and https:// URLs can be crawled")
    raise InvalidUrl("not a URL; write it in full, such as https://shop.example/")


def split_login(text: str) -> tuple[str, str | None]:
    """Split a `complete_url` result into the normalized URL and its raw `user:password`. Raises InvalidUrl."""
    login = None
    if ("@" in text or "$" in text) and (parts := _AUTHORITY.match(text)):
        if "$" in parts[3]:
            raise InvalidUrl(_PLACEHOLDER_IN_HOST)
        login, text = parts[2], parts[1] + text[parts.start(3) :]
    try:
        url = normalize_url(text)
    except InvalidUrl as error:
        hint = "; percent-encode any / ? # in a password" if "@" in text else ""
        raise InvalidUrl(f"{error}{hint}") from None
    if not _VALID_HOST.match(url):
        raise InvalidUrl("not a valid URL; check its host name")
    return url, login
