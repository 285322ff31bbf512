"""Replaces credentials with their placeholders, and leaves text that equals one by coincidence unchanged."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from html.entities import html5
from urllib.parse import unquote

from crawl_assets.config.secrets.detection import classify_name, is_ordinary_value, tokenize_name

# A shorter value can be part of a longer identifier, so it is matched on word boundaries.
_MIN_SUBSTRING_LENGTH = 12
# With more credentials, indexing the words of a body is faster than one search per credential.
_MAX_LINEAR_SEARCH_COUNT = 100
_CONTEXT_BYTES = 160
_MAX_TAG_BYTES = 1000
_WIDE_CODECS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}

_WORD = re.compile(rb"[A-Za-z0-9]+")
_ESCAPE = rb"%(?:25)*[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\x[0-9A-Fa-f]{2}|\\[nrt]"
_ANY_ESCAPE = re.compile(_ESCAPE)
_WORD_START = re.compile(rb"(?:\A|[^A-Za-z0-9]|%b)\Z" % _ESCAPE)
_JSON_MEMBER_START = re.compile(rb'(\\*"|&quot;)\s*:\s*\Z')
_JSON_VALUE_END = re.compile(rb"\s*[,}]")
_BACKSLASH_ESCAPE = re.compile(r"\\+(?:u00([0-9A-Fa-f]{2})|x([0-9A-Fa-f]{2})|(?=[\"'/]))")

_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]++)\]?["']?\s*+(?:=>|[=:])\s*+(?:\[\s*+)?(["']?)\Z""")
_ELEMENT_START = re.compile(r"<([\w:.-]+)[^<>]*>\s*\Z")
_AUTHORIZATION_SCHEME = re.compile(r"(?:\bBearer|(?i:authorization)\W{1,6}\w+)[ +]\Z")
_USERINFO_START = re.compile(r"//[^\s/:]*:\Z")
_VALUE_CONTINUATION = re.compile(r"[.@/:-]?\w")
_INPUT_NAME = re.compile(r"""\s(?:name|id|type)\s*=\s*["']?([^\s"'>]+)""", re.IGNORECASE)


@dataclass(frozen=True)
class Credential:
    name: str
    """The name in its placeholder."""
    value: str = field(repr=False)
    labels: frozenset[str] = frozenset()
    """The names of the parameters, headers, cookies and form fields in which it is sent."""


class Redactor:
    def __init__(self, credentials: Iterable[Credential]) -> None:
        # Longest first, because one credential can contain another.
        ordered = sorted(credentials, key=lambda credential: -len(credential.value))
        self._matchers = [_CredentialMatcher(credential) for credential in ordered if credential.value]
        self._indexes_by_keyword: dict[bytes, list[int]] = defaultdict(list)
        for index, matcher in enumerate(self._matchers):
            self._indexes_by_keyword[matcher.keyword].append(index)

    def redact(self, data: bytes) -> bytes:
        if self._matchers and (codec := _WIDE_CODECS.get(data[:2])):
            text = data.decode(codec, "replace")
            data = data if (redacted := self.redact_text(text)) == text else redacted.encode(codec)
        for matcher in self._select_matchers(data):
            if matcher.keyword in data:
                data = matcher.replace_matches(data)
        return data

    def redact_text(self, text: str) -> str:
        return self.redact(text.encode(errors="replace")).decode(errors="replace") if self._matchers else text

    def _select_matchers(self, data: bytes) -> list[_CredentialMatcher]:
        if len(self._matchers) <= _MAX_LINEAR_SEARCH_COUNT:
            return self._matchers
        words = {b"", *_WORD.findall(data), *_WORD.findall(_ANY_ESCAPE.sub(b" ", data))}
        indexes = (index for word in words for index in self._indexes_by_keyword.get(word, ()))
        return [self._matchers[index] for index in sorted(indexes)]


class _CredentialMatcher:
    def __init__(self, credential: Credential) -> None:
        self._credential = credential
        self.keyword = max(re.split("[^A-Za-z0-9]", credential.value), key=len).encode()
        """The longest part that no escaping changes. A body without it needs no pattern search."""

    def replace_matches(self, data: bytes) -> bytes:
        return self._pattern.sub(self._get_replacement, data)

    @cached_property
    def _requires_label(self) -> bool:
        return is_ordinary_value(self._credential.value)

    @cached_property
    def _requires_boundaries(self) -> bool:
        value = self._credential.value
        return self._requires_label or len(value) < _MIN_SUBSTRING_LENGTH or "://" in value

    @cached_property
    def _labels(self) -> set[str]:
        return {tokenize_name(label) for label in (self._credential.name, *self._credential.labels)} - {""}

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        value = self._credential.value
        boundary = rb"(?![A-Za-z0-9])" if self._requires_boundaries and value[-1].isalnum() else b""
        return re.compile(b"".join(map(_build_character_pattern, value)) + boundary)

    def _get_replacement(self, match: re.Match[bytes]) -> bytes:
        data, start, value = match.string, match.start(), self._credential.value
        preceding = data[max(start - 16, 0) : start]
        if self._requires_boundaries and value[0].isalnum() and not _WORD_START.search(preceding):
            return match[0]
        if self._requires_label and not self._is_labeled(data, start, match.end()):
            return match[0]
        placeholder = f"${{{self._credential.name}}}".encode()
        member = value.isdigit() and _JSON_VALUE_END.match(data, match.end()) and _JSON_MEMBER_START.search(preceding)
        # An unquoted placeholder in place of a number would be invalid JSON.
        return member[1] + placeholder + member[1] if member else placeholder

    def _is_labeled(self, data: bytes, start: int, end: int) -> bool:
        prefix = _decode_context(data[max(start - _CONTEXT_BYTES, 0) : start])
        suffix = _decode_context(data[end : end + 16])
        if suffix.startswith("@") and _USERINFO_START.search(prefix):
            return True
        if _VALUE_CONTINUATION.match(suffix):
            return False
        if _AUTHORIZATION_SCHEME.search(prefix):
            return True
        if suffix.lstrip().startswith("</") and (element := _ELEMENT_START.search(prefix)):
            return self._is_label(element[1])
        assignment = _ASSIGNMENT.search(prefix)
        if assignment is None or not suffix.startswith(assignment[2]):
            return False
        if assignment[1].lower() == "value":
            return any(map(self._is_label, _find_input_names(data, start)))
        return self._is_label(assignment[1])

    def _is_label(self, name: str) -> bool:
        return tokenize_name(name) in self._labels or classify_name(name) == "strong"


def _decode_context(context: bytes) -> str:
    """Undo HTML, JavaScript and URL escaping, the last twice for a URL within a URL."""
    text = _BACKSLASH_ESCAPE.sub(_decode_backslash_escape, context.decode(errors="replace"))
    return unquote(unquote(html.unescape(text)))


def _decode_backslash_escape(match: re.Match[str]) -> str:
    code = match[1] or match[2]
    return chr(int(code, 16)) if code else ""


def _find_input_names(data: bytes, offset: int) -> list[str]:
    """Return the `name`, `id` and `type` attributes of the <input> tag that contains `offset`."""
    start = data.rfind(b"<", max(offset - _MAX_TAG_BYTES, 0), offset)
    if start < 0 or data[start : start + 6].lower() != b"<input":
        return []
    return _INPUT_NAME.findall(_decode_context(data[start : offset + _MAX_TAG_BYTES].partition(b">")[0]))


@cache
def _build_character_pattern(character: str) -> bytes:
    """A pattern for the character as it is, or escaped for HTML, JSON or a URL, or a URL within a URL."""
    if character.isascii() and character.isalnum():
        return character.encode()
    code = ord(character)
    forms = [
        "".join(f"%(?:25)*{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
        *(f"&{name}" for name, text in html5.items() if text == character and name.endswith(";")),
        r"\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", r"\\u"),
        rf"\\x{code:02x}",
        *([r"\+|%2b"] if character == " " else []),
    ]
    return rb"(?:(?i:%b)|\\{0,3}%b)" % ("|".join(forms).encode(), re.escape(character.encode()))
