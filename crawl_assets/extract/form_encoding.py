"""Browsers submit a form in the character encoding of its page, and servers decode it so."""

from typing import Any
from urllib.parse import quote, urlencode

import webencodings
from turbohtml import Element

from crawl_assets.core.request import FORM_CONTENT_TYPE, Request
from crawl_assets.parse.page import Page, parse_content_type


def find_form(match: Any) -> Element | None:
    return match.closest("form") if isinstance(match, Element) else None


def get_form_charset(page: Page, form: Element | None) -> str | None:
    """Return the WHATWG name of the encoding in which `page` submits `form`, or None for UTF-8."""
    if page.kind != "html":
        return None
    accepted = (form.attr("accept-charset") or "") if form is not None else ""
    labels = [*accepted.replace(",", " ").split(), page.tree.encoding or ""]
    encoding = next(filter(None, map(webencodings.lookup, labels)), webencodings.UTF8)
    return None if encoding.name.startswith(("utf-", "replacement")) else encoding.name


def declare_form_charset(request: Request, page: Page, form: Element | None = None) -> Request:
    """Record the charset in the request's Content-Type, if it affects the body and no header overrides it."""
    if not request.form or str(request.form).isascii() or not (charset := get_form_charset(page, form)):
        return request
    return request._replace(
        headers={"content-type": f"{FORM_CONTENT_TYPE}; charset={charset}"} | (request.headers or {})
    )


def get_request_charset(request: Request) -> str | None:
    return parse_content_type((request.headers or {}).get("content-type", ""))[1]


def encode_form(form: dict[str, Any], charset: str | None) -> str:
    """Percent-encode `form`. A `${NAME}` placeholder remains recognizable."""
    return urlencode(form, doseq=True, quote_via=lambda text, *_: percent_encode(text, charset, "$ ").replace(" ", "+"))


def percent_encode(text: str, charset: str | None = None, safe: str = "") -> str:
    """A character that `charset` lacks becomes a numeric character reference, as in browsers."""
    if charset is None:
        return quote(text, safe)
    return quote(webencodings.lookup(charset).codec_info.encode(text, "xmlcharrefreplace")[0], safe)
