"""Generates the rules that a person might write for an element or a value of one page.

Every candidate gives the expected result on that page. Callers choose among them by their results on other pages.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from turbohtml import Element, Node, Text

from crawl_assets.extract.elements import get_text
from crawl_assets.learning.evaluation import (
    Candidate,
    Scope,
    compile_finder,
    compile_reader,
    get_root,
    normalize_text,
    select_elements,
)
from crawl_assets.learning.json_candidates import is_json_page, iter_data_values
from crawl_assets.learning.labels import INVISIBLE_TAGS, list_label_paths
from crawl_assets.learning.selectors import Selector, is_stable_name, list_position_selectors, list_selectors
from crawl_assets.learning.text_patterns import find_spans, list_patterns
from crawl_assets.parse.page import Page

_MAX_EXACT_OCCURRENCES, _MAX_PARTIAL_OCCURRENCES, _MAX_ATTRIBUTE_OCCURRENCES = 12, 5, 3
_RULE_LIMITS_BY_KIND = {"selector": 16, "label": 6, "position": 3}
_MAX_PATTERNS, _MAX_SOURCES_PER_PATTERN = 6, 4
_MAX_CONTEXT_LENGTH = 300
# A `regex` reads the text of every match, so a selector such as `div` would make each crawl slow.
_MAX_REGEX_INPUT_LENGTH = 3000
_TEXT_NODE_COST, _ATTRIBUTE_COST, _REGEX_COST, _TEXT_INDEX_COST = 0.7, 0.8, 1.0, 2.5


def iter_node_candidates(node: Element | Text, root: Node) -> Iterator[Candidate]:
    """Yield rules whose matches under `root` may include `node`, unverified and in no order."""
    axis = ".//" if isinstance(root, Element) else "//"
    for path in list_label_paths(node, root):
        yield Candidate({"xpath": axis + path.xpath}, path.cost, "label")
    element = node if isinstance(node, Element) else node.parent
    if not isinstance(element, Element):
        return
    if element == root:
        selectors, positions = [Selector(":scope", "", 1.5)], []
    else:
        selectors, positions = list_selectors(element, root), list_position_selectors(element, root)
    text_step, text_cost = _get_text_step(node) if isinstance(node, Text) else ("", 0)
    for index, selector in enumerate([*selectors, *positions]):
        candidate = Candidate(
            {"css": selector.css}, selector.cost, "selector" if index < len(selectors) else "position"
        )
        if text_step:
            prefix = "." if element == root else ("./" if selector.css.startswith(">") else axis) + selector.xpath
            candidate = candidate._replace(rule={"xpath": f"{prefix}/text()"}, cost=selector.cost + _TEXT_NODE_COST)
            if text_cost:
                yield Candidate({"xpath": f"{prefix}/{text_step}"}, candidate.cost + text_cost, "position")
        yield candidate


def _get_text_step(node: Text) -> tuple[str, float]:
    """Return the XPath step from the parent of `node`, such as one line of an address, and its cost."""
    index = 1 + sum(isinstance(item, Text) and bool(item.data.strip(" \t\r\n")) for item in node.previous_siblings)
    return (f"text()[normalize-space()][{index}]", _TEXT_INDEX_COST) if index > 1 else ("text()", 0)


def list_element_candidates(
    page: Page, element: Element, scope: Scope = None, *, many: bool = False
) -> list[Candidate]:
    """Return rules whose first match is `element`, cheapest first. With `many`, it may be any of their matches."""
    return [
        candidate
        for candidate in sort_candidates(iter_node_candidates(element, get_root(page, scope)))
        if element in compile_finder(candidate.rule)(page, scope)[: None if many else 1]
    ]


def list_value_candidates(page: Page, value: str, scope: Scope = None) -> list[Candidate]:
    """Return rules whose raw value is `value`, apart from whitespace, cheapest first."""
    if not (value := normalize_text(value)):
        return []
    verifier = _Verifier(page, scope, value)
    candidates = []
    for candidate, item in iter_data_values(page, scope):
        # `regex` runs before `json`, so it cannot narrow a JSON value.
        if (text := normalize_text(item)) == value:
            candidates += verifier.filter_sources([candidate])
        elif value in text and candidate.kind == "structured" and len(text) < len(value) + _MAX_CONTEXT_LENGTH:
            candidates += verifier.narrow_sources([candidate], text)
    if is_markup_scope(page, scope):
        root = get_root(page, scope)
        for node, text in find_text_occurrences(page, root, value):
            sources = iter_node_candidates(node, root)
            candidates += verifier.filter_sources(sources) if text == value else verifier.narrow_sources(sources, text)
        for element, name in find_attribute_occurrences(root, value):
            candidates += verifier.filter_sources(
                source._replace(rule=_add_attribute(source.rule, name), cost=source.cost + _ATTRIBUTE_COST)
                for source in iter_node_candidates(element, root)
                # A selector that contains the value finds nothing for another record.
                if f"[{name}=" not in source.rule.get("css", "")
            )
    return sort_candidates(candidates)


def _add_attribute(rule: dict[str, str], name: str) -> dict[str, str]:
    return {"attr": name} if rule == {"css": ":scope"} else {**rule, "attr": name}


def is_markup_scope(page: Page, scope: Scope) -> bool:
    return isinstance(scope, Node) or (scope is None and not is_json_page(page))


def sort_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return `candidates` without duplicates, cheapest first."""
    unique: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.cost):
        unique.setdefault(repr(candidate.rule), candidate)
    return list(unique.values())


class _Verifier:
    """Keeps a bounded number of the rules that give `value` on `page`."""

    def __init__(self, page: Page, scope: Scope, value: str) -> None:
        self._page, self._scope, self._value = page, scope, value

    def filter_sources(self, sources: Iterable[Candidate]) -> list[Candidate]:
        remaining = dict(_RULE_LIMITS_BY_KIND)
        verified = []
        for source in sort_candidates(sources):
            if remaining.get(source.kind, 1) and self._is_correct(source):
                remaining[source.kind] = remaining.get(source.kind, 1) - 1
                verified.append(source)
        return verified

    def narrow_sources(self, sources: Iterable[Candidate], text: str) -> list[Candidate]:
        """Add a `regex` to those of `sources` that find `text`."""
        patterns = [item for span in find_spans(text, self._value)[:1] for item in list_patterns(text, *span)]
        usable = (source for source in sort_candidates(sources) if self._finds_text(source, text))
        usable_sources = list(islice(usable, _MAX_SOURCES_PER_PATTERN * 3)) if patterns else []
        verified: list[Candidate] = []
        for pattern, cost in patterns[:_MAX_PATTERNS]:
            narrowed = (
                source._replace(rule={**source.rule, "regex": pattern}, cost=source.cost + _REGEX_COST + cost)
                for source in usable_sources
            )
            verified += islice(filter(self._is_correct, narrowed), _MAX_SOURCES_PER_PATTERN)
        return verified

    def _is_correct(self, candidate: Candidate) -> bool:
        return normalize_text(compile_reader(candidate.rule)(self._page, self._scope)) == self._value

    def _finds_text(self, source: Candidate, text: str) -> bool:
        matches = compile_finder(source.rule)(self._page, self._scope)
        length = 0
        for match in matches:
            length += 50 + len(match.text if isinstance(match, Node) else str(match))
            if length > _MAX_REGEX_INPUT_LENGTH:
                return False
        return any(
            normalize_text(get_text(self._page, match) if isinstance(match, Node) else match) == text
            for match in matches
        )


def find_text_occurrences(page: Page, root: Node, value: str) -> list[tuple[Element | Text, str]]:
    """Return some nodes under `root` whose text contains `value`, with that text, shortest first."""
    # Hidden elements may interrupt the value in the source, so the search descends by its longest word.
    word = max(re.findall(r"\w+", value) or value.split(), key=len)
    exact: list[tuple[Element | Text, str]] = []
    partial: list[tuple[Element | Text, str]] = []
    stack = [root]
    while stack and len(exact) < _MAX_EXACT_OCCURRENCES:
        node = stack.pop()
        children = [child for child in node.children if isinstance(child, Element | Text) and word in child.text]
        elements = [child for child in children if isinstance(child, Element) and child.tag not in INVISIBLE_TAGS]
        stack += reversed(elements)
        if not isinstance(node, Element) or node.tag in ("html", "head"):
            continue
        texts = [(child, normalize_text(child.data)) for child in children if isinstance(child, Text)]
        is_short = not elements or len("".join(node.text.split())) < len(value) + 60
        text = get_text(page, node) if is_short else ""
        occurrences: list[tuple[Element | Text, str]] = [(node, text), *(item for item in texts if item[1] != text)]
        for occurrence in occurrences:
            if occurrence[1] == value:
                exact.append(occurrence)
            elif len(occurrence[1]) < len(value) + _MAX_CONTEXT_LENGTH and find_spans(occurrence[1], value):
                partial.append(occurrence)
    return exact + sorted(partial, key=lambda occurrence: len(occurrence[1]))[:_MAX_PARTIAL_OCCURRENCES]


def find_attribute_occurrences(root: Node, value: str) -> list[tuple[Element, str]]:
    """Return some elements under `root` that have an attribute equal to `value`, with its name."""
    return [
        (element, name)
        for element in select_elements(root, "descendant-or-self::*[@*[normalize-space()=$value]]", value=value)
        for name in element.attrs
        if name not in ("class", "style") and normalize_text(element.attr(name)) == value and is_stable_name(name)
    ][:_MAX_ATTRIBUTE_OCCURRENCES]
