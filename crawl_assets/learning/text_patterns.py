"""Generates regular expressions that keep one part of a text."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"\d+|[^\W\d]+|\s+|.", re.DOTALL)
_NUMBER = r"\d+(?:[.,]\d+)*"
_MAX_CONTEXT_LENGTH = 30


def find_spans(text: str, value: str) -> list[tuple[int, int]]:
    """Return where `value` occurs in `text` without splitting a word or a number."""
    before = r"(?<!\d)(?<!\d[.,])" if value[0].isdigit() else r"(?<![^\W\d])" if value[0].isalpha() else ""
    after = r"(?![.,]?\d)" if value[-1].isdigit() else r"(?![^\W\d])" if value[-1].isalpha() else ""
    return [match.span() for match in re.finditer(before + re.escape(value) + after, text)]


def list_patterns(text: str, start: int, end: int) -> list[tuple[str, float]]:
    """Return (pattern, cost) pairs whose first match in `text` gives `text[start:end]`."""
    value = text[start:end]
    patterns: dict[str, float] = {}
    for before, before_cost in _iter_left_contexts(text[:start]):
        for after, after_cost in _iter_right_contexts(text[end:]):
            for group, group_cost in _iter_groups(value, is_bounded=bool(before and after), is_last=after == "$"):
                pattern = f"{before}({group}){after.removesuffix('$') if group == '.+' else after}"
                pattern = pattern.removeprefix("^") if pattern.startswith("^(.+") else pattern
                match = re.search(pattern, text, re.DOTALL)
                if match and match[1].strip() == value:
                    patterns.setdefault(pattern, before_cost + after_cost + group_cost)
    return sorted(patterns.items(), key=lambda item: item[1])


def escape_literal(text: str) -> str:
    """Return a pattern for `text` in which numbers and whitespace may vary."""
    escaped = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)
    return re.sub(r"\s+", lambda space: " " if space[0] == " " else r"\s+", re.sub(r"\d+", r"\\d+", escaped))


def _iter_left_contexts(prefix: str) -> Iterator[tuple[str, float]]:
    yield "", 0.3
    if not prefix.strip():
        yield "^", 0.0
        return
    tokens = _TOKEN.findall(prefix[-_MAX_CONTEXT_LENGTH * 2 :])
    for index, context in enumerate(_iter_contexts(tokens[::-1])):
        literal = "".join(reversed(context))
        # A label is better evidence than punctuation.
        yield escape_literal(literal), (0.1 if re.search(r"[^\W\d]", literal) else 0.4) + index / 20
    if len(prefix) <= _MAX_CONTEXT_LENGTH:
        yield "^" + escape_literal(prefix.lstrip()), 0.05 + len(prefix) / 200


def _iter_right_contexts(suffix: str) -> Iterator[tuple[str, float]]:
    yield "", 0.2
    if not suffix.strip():
        yield "$", 0.0
        return
    for index, context in enumerate(_iter_contexts(_TOKEN.findall(suffix[: _MAX_CONTEXT_LENGTH * 2]))):
        yield escape_literal("".join(context)), 0.1 + index / 20


def _iter_contexts(tokens: list[str]) -> Iterator[list[str]]:
    """Yield the prefixes of `tokens` that have one, two and three tokens other than whitespace."""
    ends = [index + 1 for index, token in enumerate(tokens) if not token.isspace()][:3]
    for end in ends:
        # A hyphen between spaces is a separator; without them it may be inside a word.
        has_space = end < len(tokens) and tokens[end].isspace() and not tokens[end - 1].isalnum()
        yield tokens[: end + has_space]


def _iter_groups(value: str, *, is_bounded: bool, is_last: bool) -> Iterator[tuple[str, float]]:
    if is_bounded:
        yield ".+" if is_last else ".+?", 0.1
    if numeric := re.fullmatch(rf"(\D{{0,4}}){_NUMBER}(\D{{0,6}})", value):
        yield escape_literal(numeric[1]) + _NUMBER + escape_literal(numeric[2]), 0.1
    elif re.search(r"\d", value) and len(tokens := _TOKEN.findall(value)) <= 9:
        yield "".join("[A-Za-z]+" if token.isalpha() else escape_literal(token) for token in tokens), 0.5
    if not is_bounded and " " not in value:
        yield r"\S+", 0.6
