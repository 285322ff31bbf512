"""The visible text of an element, with whitespace collapsed, for field values.

`.text` concatenates words at <br> and between blocks, and includes scripts. `to_text()` adds list numbers, and joins
the cells of a single row.
"""

from collections.abc import Callable

from turbohtml import Element, Node, Text

from crawl_assets.parse.hidden_elements import find_hidden_elements

BLOCK_TAGS = frozenset(
    """address article aside blockquote br caption dd details dialog div dl dt fieldset figcaption figure footer form
    h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section summary table td th tr ul""".split()  # noqa: SIM905
)


def extract_text(node: Node, render_text_node: Callable[[Text], str] | None = None) -> str:
    """If `node` has child elements, `render_text_node` gives the text of each visible text node, in order."""
    if next(node.iter_elements(), None) is None:
        return " ".join(node.text.split())
    hidden = find_hidden_elements(node)
    parts: list[str] = []
    # An explicit stack, since elements can nest deeper than the recursion limit.
    stack: list[Node | str] = [*reversed(node.children)]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            parts.append(item)
        elif isinstance(item, Text):
            parts.append(render_text_node(item) if render_text_node else item.data)
        elif isinstance(item, Element) and item not in hidden:
            if item.tag in BLOCK_TAGS:
                parts.append(" ")
                stack.append(" ")
            stack += reversed(item.children)
    return " ".join("".join(parts).split())
