"""A microdata parser that returns items in JSON-LD's shape, so that one JSON path matches both.

turbohtml's parser follows the HTML standard and ignores `content` on elements other than <meta>, but shops and
schema.org's own examples put prices and dates there.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import ada_url
import turbohtml
from turbohtml import Element

from crawl_assets.parse.element_text import extract_text
from crawl_assets.parse.number_text import extract_number_text

_URL_ATTRIBUTES = {
    **dict.fromkeys(("a", "area", "link"), "href"),
    **dict.fromkeys(("audio", "embed", "iframe", "img", "source", "track", "video"), "src"),
    "object": "data",
}
_VALUE_ATTRIBUTES = {"data": "value", "meter": "value", "time": "datetime", "input": "value"}
# The endings of schema.org's numeric properties, such as lowPrice, ratingValue and reviewCount.
_NUMERIC_PROPERTY_SUFFIXES = ("price", "value", "count", "rating")
# Real items nest a few levels deep, but with itemref a small page can describe an exponentially large tree.
_MAX_DEPTH = 16
_MAX_PROPERTY_NAMES = 4
_MAX_VISITS_PER_ELEMENT = 20
_MAX_TEXT_LENGTH = 10_000_000


class MicrodataParser:
    def __init__(self, tree: turbohtml.Document, base_url: str) -> None:
        self._tree = tree
        self._base_url = base_url
        self._remaining_visits = _MAX_VISITS_PER_ELEMENT * sum(1 for _ in tree.iter_elements())
        self._text_length = 0

    def parse_items(self) -> list[dict[str, Any]]:
        # An item with itemprop but no parent item counts as top-level; otherwise it would be lost.
        return [
            self._parse_item(element, ())
            for element in self._tree.select("[itemscope]")
            if element.attr("itemprop") is None or not self._has_parent_item(element)
        ]

    def _has_parent_item(self, element: Element) -> bool:
        ancestors = (ancestor for ancestor in (element, *element.ancestors) if isinstance(ancestor, Element))
        return any(
            (ancestor != element and ancestor.attr("itemscope") is not None)
            or ancestor.attr("id") in self._referenced_ids
            for ancestor in ancestors
        )

    @cached_property
    def _referenced_ids(self) -> set[str]:
        return {name for element in self._tree.select("[itemref]") for name in _split_attribute(element, "itemref")}

    @cached_property
    def _elements_by_id(self) -> dict[str | None, Element]:
        return {element.attr("id"): element for element in reversed(self._tree.select("[id]"))}

    def _parse_item(self, scope: Element, ancestor_scopes: tuple[Element, ...]) -> dict[str, Any]:
        ancestor_scopes = (*ancestor_scopes, scope)
        values: dict[str, list[Any]] = {
            "@type": _split_attribute(scope, "itemtype"),
            "@id": _split_attribute(scope, "itemid")[:1],
        }
        for element in self._iter_properties(scope) if len(ancestor_scopes) <= _MAX_DEPTH else ():
            if element not in ancestor_scopes:
                is_item = element.attr("itemscope") is not None
                value = self._parse_item(element, ancestor_scopes) if is_item else self._parse_value(element)
                for name in _split_attribute(element, "itemprop")[:_MAX_PROPERTY_NAMES]:
                    values.setdefault(name, []).append(value)
                    # An item with several names at every level would grow exponentially when serialized.
                    if is_item and len(ancestor_scopes) > 2:
                        break
        return {name: matches[0] if len(matches) == 1 else matches for name, matches in values.items() if matches}

    def _iter_properties(self, scope: Element) -> Iterator[Element]:
        stack = list(scope.children)
        for name in _split_attribute(scope, "itemref"):
            if (target := self._elements_by_id.get(name)) is not None:
                stack += target.children if target.attr("itemprop") is None else [target]
        stack.reverse()
        seen = set()
        while stack and self._remaining_visits and self._text_length < _MAX_TEXT_LENGTH:
            element = stack.pop()
            if isinstance(element, Element) and element not in seen:
                seen.add(element)
                self._remaining_visits -= 1
                if element.attr("itemprop"):
                    yield element
                if element.attr("itemscope") is None:
                    stack += reversed(element.children)

    def _parse_value(self, element: Element) -> Any:
        tag = element.tag
        if tag in _URL_ATTRIBUTES and (reference := element.attr(_URL_ATTRIBUTES[tag])) is not None:
            with suppress(ValueError):
                return ada_url.join_url(self._base_url, reference)
            return reference
        if (element.attr("itemprop") or "").endswith("-input") and (name := element.attr("name")):
            # schema.org's Actions use this form to describe an input control.
            return {"valueRequired": element.attr("required") is not None, "valueName": name}
        text = element.attr(_VALUE_ATTRIBUTES.get(tag, "content")) or element.attr("content")
        if text is not None:
            text = " ".join(text.split())
        elif any(name.lower().endswith(_NUMERIC_PROPERTY_SUFFIXES) for name in _split_attribute(element, "itemprop")):
            text = extract_number_text(element)
        else:
            text = extract_text(element)
        self._text_length += len(text)
        return text


def _split_attribute(element: Element, attribute: str) -> list[str]:
    return (element.attr(attribute) or "").split()
