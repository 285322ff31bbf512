"""The text of an element for a numeric field, where markup separates digits that plain text would join."""

import re

from turbohtml import Element, Node, Text

from crawl_assets.parse.element_text import extract_text

SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SUPERSCRIPT_TRANSLATION = str.maketrans("0123456789-−", f"{SUPERSCRIPT_DIGITS}⁻⁻")
_DIGIT = re.compile(r"\d")
_NUMBER_SEPARATOR = " | "


def extract_number_text(node: Node) -> str:
    """Return `$19⁹⁹` for `$19<sup>99</sup>`, and `20 | 15` for `<del>20</del><ins>15</ins>`."""
    previous_node: Text | None = None
    has_digits = False

    def render_text_node(text_node: Text) -> str:
        nonlocal previous_node, has_digits
        text, parent = text_node.data, text_node.parent
        if not (content := text.strip()):
            return text
        if has_digits and content[0] not in ".," and _is_superscript(parent, node):
            text = text.translate(_SUPERSCRIPT_TRANSLATION)
        elif content[0].isdecimal() and previous_node is not None and _separates_digits(previous_node, text_node):
            text = _NUMBER_SEPARATOR + text
        previous_node, has_digits = text_node, has_digits or _DIGIT.search(text) is not None
        return text

    return extract_text(node, render_text_node)


def _is_superscript(parent: Node | None, root: Node) -> bool:
    """Check two levels, for markup such as `<sup><span>99</span></sup>`."""
    ancestors = (parent, None if parent is None or parent == root else parent.parent)
    return any(isinstance(element, Element) and element.tag == "sup" and element != root for element in ancestors)


def _separates_digits(previous_node: Text, text_node: Text) -> bool:
    """Text nodes of one element are one number, as in `1<span> </span>299`, unless a line break is between them."""
    if not previous_node.data.rstrip()[-1].isdecimal():
        return False
    sibling = text_node.previous_sibling
    return previous_node.parent != text_node.parent or (isinstance(sibling, Element) and sibling.tag in ("br", "hr"))
