"""Finds the elements whose text a reader does not see, from markup alone: style sheets are not loaded."""

import re

from turbohtml import Element, Node, Text

# The class names of Bootstrap, Tailwind, WordPress, Drupal, Foundation, Amazon and others for screen-reader text.
_SCREEN_READER_CLASS = re.compile(
    r"(?<![^\s_-])(?<!not-)(?:sr-?only|visually-?hidden|screen-?reader(?:-?(?:text|only))?|show-for-sr"
    r"|a-offscreen|element-invisible|assistive-text)(?![^\s_])",
    re.IGNORECASE,
)
# Tailwind's `sr-only md:not-sr-only` is visible on a wide screen.
_BREAKPOINT_OVERRIDE = re.compile(r"(?:sm|md|lg|xl):not-sr-only")
_DISPLAY_NONE = re.compile(r"(?:^|;)\s*+display\s*+:\s*+none", re.IGNORECASE)
_VISIBILITY_HIDDEN = re.compile(r"(?:^|;)\s*+visibility\s*+:\s*+(?:hidden|collapse)", re.IGNORECASE)
_UNRENDERED_TAGS = ("script", "style", "template", "noscript", "noembed", "noframes", "iframe", "datalist", "rp")
_CANDIDATE_SELECTOR = ",".join((*_UNRENDERED_TAGS, "svg title,svg desc,[hidden],[style],[class],[aria-hidden]"))
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


def find_hidden_elements(node: Node) -> set[Element]:
    """Return the descendants of `node` to omit from its text, with their subtrees."""
    hidden: set[Element] = set()
    screen_reader_elements: set[Element] = set()
    aria_hidden_elements = []
    for element in node.select(_CANDIDATE_SELECTOR):
        if is_hidden(element):
            hidden.add(element)
        elif _SCREEN_READER_CLASS.search(classes := element.attr("class") or "") and not _BREAKPOINT_OVERRIDE.search(
            classes
        ):
            screen_reader_elements.add(element)
        elif element.attr("aria-hidden") == "true":
            aria_hidden_elements.append(element)
    for element in aria_hidden_elements:
        for sibling in _list_adjacent_elements(element):
            if sibling not in hidden and _is_duplicate(element, sibling, sibling in screen_reader_elements):
                hidden.add(element)
                screen_reader_elements.discard(sibling)
                break
    # Beside an icon or a row of stars, the screen-reader text is the only one.
    if screen_reader_elements and _has_alphanumeric_text(node, hidden | screen_reader_elements):
        hidden |= screen_reader_elements
    return hidden


def is_hidden(element: Element) -> bool:
    """Return whether the tag, the `hidden` attribute or the inline style of `element` prevents its rendering."""
    tag = element.tag
    return (
        tag in _UNRENDERED_TAGS
        or (tag in ("title", "desc") and element.closest("svg") is not None)
        or has_display_none(element)
        or _VISIBILITY_HIDDEN.search(element.attr("style") or "") is not None
    )


def has_display_none(element: Element) -> bool:
    """Return whether the `hidden` attribute or the inline style removes `element` from the layout."""
    # `until-found` marks a collapsed section, which a reader can open.
    return element.attr("hidden") not in (None, "until-found") or bool(
        _DISPLAY_NONE.search(element.attr("style") or "")
    )


def _list_adjacent_elements(element: Element) -> list[Element]:
    neighbors = (
        next((node for node in siblings if isinstance(node, Element) or _is_nonblank_text(node)), None)
        for siblings in (element.previous_siblings, element.next_siblings)
    )
    return [node for node in neighbors if isinstance(node, Element)]


def _is_nonblank_text(node: Node) -> bool:
    return isinstance(node, Text) and bool(node.data.strip())


def _is_duplicate(aria_hidden: Element, sibling: Element, is_screen_reader_text: bool) -> bool:
    """Return whether `sibling` has the text of `aria_hidden` in an equal or better form, as $25.99 for $25⁹⁹."""
    text, sibling_text = ("".join(element.text.split()) for element in (aria_hidden, sibling))
    characters, sibling_characters = (_NON_ALPHANUMERIC.sub("", value) for value in (text, sibling_text))
    if not characters:
        return False
    if is_screen_reader_text:
        return characters in sibling_characters and text not in sibling_text
    # Two aria-hidden siblings can be equal parts of one value, as in $99⁹⁹.
    return characters == sibling_characters and sibling.attr("aria-hidden") != "true"


def _has_alphanumeric_text(node: Node, excluded: set[Element]) -> bool:
    stack = list(node.children)
    while stack:
        item = stack.pop()
        if isinstance(item, Text):
            if any(map(str.isalnum, item.data)):
                return True
        elif item not in excluded:
            stack += item.children
    return False
