"""Explains why a CSS selector matches nothing."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from turbohtml import Element, Node, SelectorSyntaxError

from crawl_assets.config.expressions import add_scope_prefix
from crawl_assets.core.formatters import format_count

_STRING_OR_ESCAPE = r""""[^"]*"|'[^']*'|\\."""
_SELECTOR_TOKEN = re.compile(rf"{_STRING_OR_ESCAPE}|\s*[>+~,]\s*|\s+|[()\[\].#:]")
_CLASS_OR_ID = re.compile(rf"{_STRING_OR_ESCAPE}|\[[^\]]*\]|:not\([^)]*\)|([.#])([\w-]+)(?![\w\\-])")
_ROW_OF_TABLE = re.compile(r"\s*>\s*(?=tr\b)")
_MAX_SUGGESTIONS = 3


def explain_selector(selector: str, scopes: Sequence[Node], document: Node) -> str:
    """Return why `selector` matches nothing in any of `scopes`, which are `document` or elements of it."""
    with_tbody = _ROW_OF_TABLE.sub(" > tbody > ", selector).strip()
    if _select_elements(with_tbody, scopes):
        return f"`{selector}` matches nothing, since HTML parsers put rows in an implied tbody; write `{with_tbody}`"
    if document not in scopes:
        if any(isinstance(scope, Element) and scope.matches(add_scope_prefix(selector)) for scope in scopes):
            return f"`{selector}` is the `each` match itself, and only its descendants are searched; leave out css"
        if _select_elements(selector, [document]):
            return f"`{selector}` matches only outside the `each` matches; add `from: page`"
    hints = [*_describe_matching_prefix(selector, scopes), *_suggest_names(selector, scopes)]
    return "; ".join([f"`{selector}` matches nothing", *hints])


def _select_elements(selector: str, scopes: Sequence[Node]) -> list[Element]:
    try:
        return [element for scope in scopes for element in scope.select(add_scope_prefix(selector))]
    except SelectorSyntaxError:  # A prefix of a valid selector can be invalid.
        return []


def _describe_matching_prefix(selector: str, scopes: Sequence[Node]) -> Iterator[str]:
    """Yield a description of the longest prefix of `selector` that matches, if there is one."""
    prefixes, depth = [], 0
    for token in _SELECTOR_TOKEN.finditer(selector):
        if not depth and token[0][0] not in "\\(":
            prefixes.append(selector[: token.start()].strip())
        depth += (token[0] in "([") - (token[0] in ")]")
    for prefix in reversed(prefixes):
        if elements := _select_elements(prefix, scopes):
            yield f"`{prefix}` matches {format_count(len(elements), 'element')}"
            return


def _suggest_names(selector: str, scopes: Sequence[Node]) -> Iterator[str]:
    """Yield the nearest names for each class or id of `selector` that no element has."""
    elements = _select_elements("[class], [id]", scopes)
    known_names = {
        prefix + name
        for element in elements
        for prefix, attribute in ((".", "class"), ("#", "id"))
        for name in (element.attr(attribute) or "").split()
    }
    names = [prefix + name for prefix, name in _CLASS_OR_ID.findall(selector) if name]
    if re.fullmatch(r"[\w-]+", selector):
        names.append(selector)  # A class or id without its prefix looks like a tag.
    for name in dict.fromkeys(name for name in names if name not in known_names):
        # Generated names, such as Card_price__x1Yz, contain the word but are not similar as a whole.
        containing = sorted((known for known in known_names if name.lstrip(".#").lower() in known.lower()), key=len)
        similar = get_close_matches(name, known_names, _MAX_SUGGESTIONS, 0.7)
        if nearest := list(dict.fromkeys([*similar, *containing]))[:_MAX_SUGGESTIONS]:
            yield f"the nearest to `{name}`: {', '.join(f'`{known}`' for known in nearest)}"
