"""Repairs a response of bare table rows, as "load more" endpoints send. An HTML parser drops their tags."""

import re

_DOCUMENT_START = re.compile(rb"<(?:!doctype|html|head|body)\b", re.IGNORECASE)
# Comments and scripts are matched so that the markup inside them is skipped.
_TABLE_MARKUP = re.compile(
    rb"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)"
    rb"|<(?:(?P<container>table|template)|(?P<part>t[rdh]|tbody|thead|tfoot))[\s>]",
    re.IGNORECASE | re.DOTALL,
)


def wrap_bare_rows(html: bytes) -> bytes:
    """Open a <table> before the first row or cell of a fragment, if it is in none."""
    if _DOCUMENT_START.search(html, 0, 1024):
        return html
    first = next((match for match in _TABLE_MARKUP.finditer(html) if match.lastgroup), None)
    return html[: first.start()] + b"<table>" + html[first.start() :] if first and first["part"] else html
