"""Expands the patterns in a seed: ranges (`{1..30}`), word lists (`{a,b,c}`) and dates (`{today-7d:%Y%m%d}`)."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from crawl_assets.core.urls import InvalidUrl

MAX_EXPANSION_SIZE = 1_000_000

# A `${NAME}` is a variable. Quotes and colons in a word list would make it JSON.
_PATTERN = re.compile(
    r"""(?<!\$)\{(?:(?P<first>-?\d{1,18})\.\.(?P<last>-?\d{1,18})(?:\.\.-?(?P<step>\d{1,18}))?"""
    r"""|(?P<date>\ *today\b[^{},:]*+)(?::(?P<format>[^{}]*+))?"""
    r"""|(?P<words>[^{}":,]*+,[^{}":]*+))\}"""
)
_MALFORMED_RANGE = re.compile(r"\{ *\w+ *(\.{2,}|…) *[\w.]* *\}|\{\d+ *[-–] *\d+\}")
_GRAPHQL_DOCUMENT = re.compile(r"^\s*+(?:query|mutation)\b|\bfragment \w+ on ")
_DATE_OFFSET = re.compile(r"today(?:([+-]\d{1,4})([dw]))?")
_NESTED_PATTERN = re.compile(r"today[+-]\d+[dw]|\d+\.\.\d+")
_DATE_DIRECTIVE = re.compile(r"%-?[aAbBdFGjmuUVwWyY%]")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


class Expansion[T](NamedTuple):
    size: int
    values: Iterator[T]


class PatternExpander:
    def __init__(self, today: date | None) -> None:
        """If `today` is None, a date pattern is an error."""
        self._today = today
        self.date_count = 0
        """The number of date patterns expanded so far."""

    def expand_text(self, text: str) -> Expansion[str]:
        """Raises InvalidUrl."""
        if "{" not in text:
            return Expansion(1, iter([text]))
        if _MALFORMED_RANGE.search(_PATTERN.sub("", text)):
            raise InvalidUrl("write a range as {1..30}, {01..30} or {0..100..20}")
        parts: list[Sequence[str]] = []
        offset, depth, is_graphql = 0, 0, _GRAPHQL_DOCUMENT.search(text)
        size = 1
        for match in _PATTERN.finditer(text):
            literal = text[offset : match.start()]
            depth += literal.count("{") - literal.count("}")
            # Inside other braces, a list is a GraphQL selection.
            choices = [match[0]] if match["words"] and (depth > 0 or is_graphql) else self._list_choices(match)
            check_expansion_size(size := size * len(choices))
            parts += [[literal], choices]
            offset = match.end()
        return Expansion(size, map("".join, itertools.product(*parts, [text[offset:]])))

    def expand_value(self, value: Any, *, parses_integers: bool = False) -> Expansion[Any]:
        """Expand the strings in the nested `value`. Raises InvalidUrl.

        With `parses_integers`, a string that is exactly one range or list of unpadded integers gives numbers.
        """
        if isinstance(value, dict):
            size, items = self.expand_value(list(map(list, value.items())), parses_integers=parses_integers)
            return Expansion(size, ({str(name): child for name, child in pairs} for pairs in items))
        if isinstance(value, list):
            sizes, children = [], []
            for child in value:
                size, values = self.expand_value(child, parses_integers=parses_integers)
                sizes.append(size)
                children.append(values)
            return Expansion(check_expansion_size(math.prod(sizes)), map(list, itertools.product(*children)))
        if not (isinstance(value, str) and _PATTERN.search(value)):
            return Expansion(1, iter([value]))
        size, texts = self.expand_text(value)
        if parses_integers and (match := _PATTERN.fullmatch(value)) and not match["date"]:
            choices = list(texts)
            return Expansion(size, map(int, choices) if all(map(_INTEGER.fullmatch, choices)) else iter(choices))
        return Expansion(size, texts)

    def _list_choices(self, match: re.Match[str]) -> list[str]:
        if match["words"]:
            words = [word.strip() for word in match["words"].split(",")]
            if nested_pattern := next(filter(_NESTED_PATTERN.fullmatch, words), None):
                raise InvalidUrl(f"a word list cannot contain {nested_pattern}; write a seed with {{{nested_pattern}}}")
            return words
        if match["date"]:
            return [self._format_date(match["date"], match["format"] or "%Y-%m-%d")]
        first, last, step = int(match["first"]), int(match["last"]), int(match["step"] or 1)
        if step == 0:
            raise InvalidUrl("a range's step cannot be 0")
        numbers = range(first, last + 1, step) if last >= first else range(first, last - 1, -step)
        check_expansion_size(len(numbers))
        ends = match["first"], match["last"]
        width = max(map(len, ends)) if any(re.match(r"-?0\d", end) for end in ends) else 1
        return [f"{number:0{width}d}" for number in numbers]

    def _format_date(self, expression: str, date_format: str) -> str:
        if self._today is None:
            raise InvalidUrl("{today} works only in a seed; list this URL under `urls`")
        if not (match := _DATE_OFFSET.fullmatch(expression.replace(" ", ""))):
            raise InvalidUrl("write a date as {today}, {today+2w} or {today-7d:%Y%m%d}, with an offset in d or w")
        if "%" not in date_format or "%" in _DATE_DIRECTIVE.sub("", date_format):
            raise InvalidUrl(f"{date_format!r} is not a date format; use directives such as %Y, %m, %d, %-d and %b")
        self.date_count += 1
        day_count = int(match[1] or 0) * (7 if match[2] == "w" else 1)
        return (self._today + timedelta(days=day_count)).strftime(date_format)


def check_expansion_size(size: int) -> int:
    """Return `size`, or raise InvalidUrl if it exceeds the limit."""
    if size > MAX_EXPANSION_SIZE:
        raise InvalidUrl(
            f"its ranges and lists expand to more than {MAX_EXPANSION_SIZE:,} requests; "
            "narrow them, or follow the site's pagination"
        )
    return size
