"""A parser for JavaScript object and array literals. Nothing is executed: a value that needs evaluation is null."""

import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(
    rf"(?:\s++|{COMMENT})*+(?:"
    r"""(?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`)"""
    r"|(?P<number>0[xXoObB][0-9a-fA-F_]++n?|(?:\d[\d_]*+\.?[\d_]*+|\.\d++)(?:[eE][-+]?\d++)?n?)"
    r"""|(?P<word>[\w$]++)|(?P<symbol>[^"'`]|\Z))""",
    re.DOTALL,
)
_REGEX_LITERAL_REST = re.compile(r"(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\]?)*+/?\w*+")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,5})\}|(\r\n|.))", re.DOTALL)
_ESCAPED_CHARACTERS = dict(zip("bfnrtv0", "\b\f\n\r\t\v\0", strict=True)) | {"\n": "", "\r\n": ""}
_CONSTANTS = {"true": True, "false": False}
_KEYWORDS = frozenset(("new", "function", "void", "async", "await", "typeof", "class", "in", "instanceof", "return"))
_OPENING_BRACKETS, _CLOSING_BRACKETS = ("(", "[", "{"), (")", "]", "}")
_VALUE_TERMINATORS = (",", ";", *_CLOSING_BRACKETS)


def parse_integer(literal: str) -> int | str:
    """Return a decimal integer, as its digits if it is wider than the 64 bits that records can store."""
    return value if len(literal) <= 20 and -(2**63) <= (value := int(literal)) < 2**64 else literal


def parse_float(literal: str) -> float | None:
    return value if math.isfinite(value := float(literal)) else None


class LiteralParser:
    """Raises ValueError on a syntax error. `parse_json` decodes the argument of `JSON.parse`."""

    def __init__(self, source: str, parse_json: Callable[[str], Any]) -> None:
        self._source, self._parse_json = source, parse_json
        self._end = self._previous_end = 0
        self._kind: str | None = None
        self._token = ""

    def parse_literal(self) -> tuple[Any, int]:
        """Return the value at the start of the source, and the offset of its end."""
        self._advance()
        return self._parse_operand(), self._previous_end

    def _advance(self) -> str:
        """Return the current token and read the next. It is empty at the end, or at an unterminated string."""
        token, self._previous_end = self._token, self._end
        if match := _TOKEN.match(self._source, self._end):
            self._kind, self._token, self._end = match.lastgroup, match[match.lastgroup or 0], match.end()
        else:
            self._kind, self._token = "symbol", ""
        return token

    def _accept(self, token: str) -> bool:
        if is_accepted := self._token == token:
            self._advance()
        return is_accepted

    def _expect(self, *tokens: str) -> None:
        if not all(map(self._accept, tokens)):
            raise self._build_error()

    def _build_error(self) -> ValueError:
        found = f"{self._token!r:.40}" if self._token else "end of data"
        return ValueError(f"unexpected {found} at offset {self._previous_end}")

    def _parse_value(self) -> Any:
        if self._token in _VALUE_TERMINATORS:
            raise self._build_error()
        start = self._previous_end
        value = self._parse_operand()
        if self._token in _VALUE_TERMINATORS:
            return value
        is_container = isinstance(value, dict | list)
        if not is_container:
            # Read the expression from its start, since a token's meaning depends on the one before.
            self._end = start
            self._advance()
        self._skip_expression(follows_operand=is_container)
        return None

    def _parse_operand(self) -> Any:
        """Parse a literal. At any other expression, return None after at most its leading tokens."""
        if self._kind == "string":
            token = self._advance()
            return None if token[0] == "`" and "${" in token else _decode_string(token)
        if self._kind == "number":
            return _decode_number(self._advance())
        if self._accept("{"):
            return self._parse_object()
        if self._accept("["):
            return self._parse_sequence("]")
        if self._token in ("-", "+", "!"):
            operator = self._advance()
            if self._kind != "number":
                return None
            digits = self._advance()
            return not _decode_number(digits) if operator == "!" else _decode_number(operator.strip("+") + digits)
        if self._accept("JSON"):
            is_call = all(map(self._accept, (".", "parse", "(")))
            return self._parse_json_argument() if is_call else None
        if self._token in _CONSTANTS:
            return _CONSTANTS[self._advance()]
        return self._parse_identifier() if self._kind == "word" else None

    def _parse_identifier(self) -> Any:
        self._advance()
        return None

    def _parse_json_argument(self) -> Any:
        is_encoded = self._accept("decodeURIComponent") and self._accept("(")
        text = self._parse_value()
        self._expect(")")
        if is_encoded:
            self._expect(")")
        return self._parse_json(unquote(text) if is_encoded else text) if isinstance(text, str) else None

    def _parse_object(self) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while not self._accept("}"):
            kind = self._kind
            if kind == "symbol" and self._token not in ("[", ".", "*"):
                raise self._build_error()
            name = "" if kind == "symbol" else self._advance()
            if name and self._accept(":"):
                members[_decode_string(name) if kind == "string" else name] = self._parse_value()
            elif kind in ("string", "number"):
                raise self._build_error()
            else:  # A method, a spread, a computed key or a shorthand property.
                self._skip_expression(follows_operand=False)
            if self._token != "}":
                self._expect(",")
        return members

    def _parse_sequence(self, closing_bracket: str) -> list[Any]:
        items = []
        while not self._accept(closing_bracket):
            items.append(None if self._token == "," else self._parse_value())
            if self._token != closing_bracket:
                self._expect(",")
        return items

    def _skip_expression(self, *, follows_operand: bool) -> None:
        depth = 0
        while depth or self._token not in _VALUE_TERMINATORS:
            token = self._token
            is_operand = self._kind != "symbol" and token not in _KEYWORDS
            # Adjacent operands are a missing comma or an unescaped quote, after which no value is reliable.
            if not token or (not depth and is_operand and follows_operand):
                raise self._build_error()
            if token == "/" and not follows_operand and (rest := _REGEX_LITERAL_REST.match(self._source, self._end)):
                self._end, is_operand = rest.end(), True
            depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
            follows_operand = is_operand or token in (")", "]")
            self._advance()


def _decode_number(token: str) -> int | float | str | None:
    literal = token.removesuffix("n").replace("_", "")
    digits = literal.removeprefix("-")
    if digits[:2].lower() in ("0x", "0o", "0b"):
        return parse_integer(str(int(literal, 0)))
    if digits.isdecimal():
        # 010 is octal in JavaScript, and a postal code in hand-written JSON.
        return literal if len(digits) > 1 and digits[0] == "0" else parse_integer(literal)
    return parse_float(literal)


def _decode_string(token: str) -> str:
    if "\\" not in token:
        return token[1:-1]
    # The round trip joins escaped surrogate pairs, and replaces lone surrogates.
    return _ESCAPE.sub(_decode_escape, token[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _decode_escape(escape: re.Match[str]) -> str:
    if (character := escape[4]) is not None:
        return _ESCAPED_CHARACTERS.get(character, character)
    return chr(int(escape[1] or escape[2] or escape[3], 16))
