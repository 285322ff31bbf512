"""Parsers for JSON as sites send it: in a wrapper, one value a line, followed by code, or as a JavaScript literal.

Every result can be stored: NaN and infinities become null, a lone surrogate U+FFFD, and an integer wider than 64 bits
a string of its digits.
"""

import json
import re
from contextlib import suppress
from typing import Any

import orjson

from crawl_assets.parse.javascript_literal import COMMENT, LiteralParser, parse_float, parse_integer
from crawl_assets.parse.nuxt_state import NUXT_STATE_START, NuxtStateParser

_PREAMBLE = re.compile(rf"(?:[\s\ufeff]++|<!\[CDATA\[|<!--(?:(?:(?!<!--)[^{{\[])*?-->)?|{COMMENT})*+", re.DOTALL)
_VALUE_START = re.compile(r"[{\[]|JSON\.parse\(")
_PADDING = rf"(?:[\s;\x1e]++|{COMMENT})*+"
_RESPONSE_PREFIX = re.compile(
    rf"{_PADDING}(?:"
    r"\)\]\}'?,?|while ?\((?:1|true)\);|for ?\(;;\);|\{\} ?&&"  # Guards against script inclusion (XSSI).
    r"""|(?:[\w$.'" =!]++&&\s*+)?(?!JSON\.)[\w$.]*+\s*+(?P<callback>\()"""  # JSONP.
    r"|(?:(?:var|let|const) )?[\w$.]++\s*+="  # A script that assigns one variable.
    rf")?{_PADDING}(?={_VALUE_START.pattern})",
    re.DOTALL,
)
_RESPONSE_PADDING = re.compile(_PADDING, re.DOTALL)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789-", b"0" * 10)
_DECODER = json.JSONDecoder(
    strict=False, parse_constant=lambda _: None, parse_int=parse_integer, parse_float=parse_float
)


def parse_lenient_json(text: str) -> Any:
    """Parse the JSON value at the start of `text`. Raise ValueError if there is none."""
    with suppress(ValueError):
        return _parse_standard_json(text)
    text = _PREAMBLE.sub("", text, count=1)
    if not (_VALUE_START.match(text) or NUXT_STATE_START.match(text)):
        raise ValueError("not a JSON object or list")
    return _parse_leading_value(text)[0]


def parse_json_response(text: str, *, is_json_lines: bool = False) -> Any:
    """Parse all of `text`. Values on several lines give a list. Raise ValueError if any part is not JSON."""
    if not is_json_lines:
        with suppress(ValueError):
            return _parse_standard_json(text)
    # Not splitlines(), which also splits at U+2028 inside a string.
    lines = [line for line in text.split("\n") if line.strip()]
    if is_json_lines or (len(lines) > 1 and lines[0].rstrip().endswith(("}", "]"))):
        with suppress(ValueError):
            return [_parse_whole_value(line) for line in lines]
    return _parse_whole_value(text)


def is_json_prefix(text: str) -> bool:
    """Return whether a response that starts with `text` can be a JSON object or list."""
    return _RESPONSE_PREFIX.match(text) is not None


def _parse_standard_json(text: str) -> Any:
    """Parse with orjson, unless `text` may have an integer that it would round to a float."""
    data = text.encode()
    value = orjson.loads(data)
    return _parse_leading_value(text.lstrip())[0] if b"0" * 20 in data.translate(_DIGITS_TO_ZERO) else value


def _parse_whole_value(text: str) -> Any:
    with suppress(ValueError):
        return _parse_standard_json(text)
    if not (prefix := _RESPONSE_PREFIX.match(text)):
        raise ValueError(f"it starts with {text.lstrip()[:30]!r}" if text.strip() else "the body is empty")
    value, length = _parse_leading_value(text[prefix.end() :])
    rest = _RESPONSE_PADDING.sub("", text[prefix.end() + length :])
    if rest != (")" if prefix["callback"] else ""):
        raise ValueError(f"unexpected {rest[:30]!r} after the first value" if rest else "the JSONP call is not closed")
    return value


def _parse_leading_value(text: str) -> tuple[Any, int]:
    """Return the value at the start of `text`, and the length of its source."""
    try:
        try:
            value, length = _DECODER.raw_decode(text)
        except json.JSONDecodeError:
            parser_class = NuxtStateParser if NUXT_STATE_START.match(text) else LiteralParser
            return parser_class(text, parse_lenient_json).parse_literal()
        if _SURROGATE_ESCAPE.search(text, 0, length):
            value = orjson.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        return value, length
    except RecursionError:
        raise ValueError("nested too deeply") from None
