"""The text before and after a value on a page, which tells whether it has the same role as on another page."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from turbohtml import Element, Node

from crawl_assets.learning.evaluation import Rule, Scope, compile_finder, get_root, select_elements, select_strings
from crawl_assets.learning.labels import iter_previous_texts
from crawl_assets.parse.page import Page

_VISIBLE_TEXTS = ".//text()[normalize-space()][not(parent::script or parent::style)]"
_CONTEXT_LENGTH = 20
_MAX_OCCURRENCES = 12


class Context(NamedTuple):
    before: str
    after: str
    is_whole: bool
    """Whether the value starts and ends at the boundaries of text nodes."""
    node_count: int


def list_visible_texts(root: Node) -> list[str]:
    return select_strings(root, _VISIBLE_TEXTS)


class TextIndex:
    """The text nodes under `root`, without whitespace, since that depends on how a rule reads them."""

    def __init__(self, root: Node) -> None:
        self._texts = [text for item in list_visible_texts(root) if (text := "".join(item.split()))]
        self._offsets = [0, *accumulate(map(len, self._texts))]
        self._text = "".join(self._texts)

    @cached_property
    def _labels(self) -> set[str]:
        return {label for text in self._texts if re.search(r"[^\W\d]", label := _normalize_label(text))}

    def has_text(self, text: str) -> bool:
        """Whether `text` is one whole text node."""
        return _normalize_label(text) in self._labels

    def list_contexts(self, value: str) -> list[Context]:
        matches = re.finditer(re.escape("".join(value.split())), self._text)
        contexts = [self._get_context(*match.span()) for match in islice(matches, _MAX_OCCURRENCES * 5)]
        return sorted(contexts, key=lambda context: not context.is_whole)[:_MAX_OCCURRENCES]

    def _get_context(self, start: int, end: int) -> Context:
        first, last = (bisect_right(self._offsets, offset) - 1 for offset in (start, end - 1))
        prefix, suffix = self._text[self._offsets[first] : start], self._text[end : self._offsets[last + 1]]
        before = _find_words([prefix, *reversed(self._texts[max(first - 2, 0) : first])])
        after = _find_words([suffix, *self._texts[last + 1 : last + 3]])
        return Context(before, after, not (prefix or suffix), last - first + 1)


def _find_words(texts: Iterable[str]) -> str:
    """Return the first of `texts` that is more than punctuation, normalized."""
    return next((_normalize_label(text) for text in texts if re.search(r"\w", text)), "")


def _normalize_label(text: str) -> str:
    """Mask numbers, and remove whitespace, final punctuation and a plural ending."""
    return re.sub(r"\d+", "0", "".join(text.split())).rstrip(":：.-()").removesuffix("s")[-_CONTEXT_LENGTH:]


def find_label(page: Page, scope: Scope, rule: Rule) -> str:
    """Return the text before the first match of `rule`, as in `Context.before`. Data and attributes have none."""
    if rule.keys() & {"attr", "json", "structured"}:
        return ""
    root = get_root(page, scope)
    match = next(iter(compile_finder(rule)(page, scope)), None)
    if isinstance(match, Node):
        return _find_words(text.data for text in islice(iter_previous_texts(match, root), 1))
    xpath = f"({rule['xpath']})[normalize-space()][1]/preceding::text()[normalize-space()][position() < 3]"
    return _find_words(reversed(select_strings(root, xpath)))


def find_document_index(page: Page, scope: Scope, rule: Rule) -> int | None:
    """Return the number of elements before the one whose whole text `rule` reads, if that is in the body."""
    if rule.keys() & {"attr", "json", "structured", "regex"}:
        return None
    match = next(iter(compile_finder(rule)(page, scope)), None)
    if not isinstance(match, Element) or match.closest("head"):
        return None
    return len(select_elements(match, "preceding::*"))
