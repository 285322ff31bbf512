"""Generates XPath expressions that reach a value from the label before it, such as a row's header cell."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from turbohtml import Element, Node, Text

from crawl_assets.learning.selectors import get_tag_selector, is_quotable, list_ancestors, list_simple_selectors

INVISIBLE_TAGS = frozenset(("script", "style", "template", "noscript"))
_MAX_LABEL_LENGTH = 40
_LABEL_TAGS = frozenset(("th", "dt", "label"))
_NEXT_TEXT = "following::text()[normalize-space()][1]"


class LabelPath(NamedTuple):
    """`xpath` has no leading axis."""

    xpath: str
    cost: float
    label: str


def iter_previous_texts(node: Node, root: Node) -> Iterator[Text]:
    """Yield the visible text nodes under `root` that precede `node` and have a letter or digit, nearest first."""
    for item in node.preceding:
        if isinstance(item, Text) and re.search(r"\w", item.data) and isinstance(parent := item.parent, Element):
            if isinstance(root, Element) and root not in item.ancestors:
                return
            if parent.tag not in INVISIBLE_TAGS:
                yield item


def list_label_paths(node: Element | Text, root: Node) -> list[LabelPath]:
    """Return expressions that may select `node` from one of the two nearest labels. The caller verifies them."""
    paths = list(_iter_own_label_paths(node))
    for distance, text in enumerate(islice(iter_previous_texts(node, root), 2)):
        label = " ".join(text.data.split())
        if len(label) > _MAX_LABEL_LENGTH or not is_quotable(label) or not re.search(r"[^\W\d]", label):
            continue
        is_marked = label.endswith((":", "：")) or any(
            element.tag in _LABEL_TAGS for element in list_ancestors(text, root)[:2]
        )
        cost = (1.5 if is_marked else 2.3) + distance * 1.5 + bool(re.search(r"\d", label))
        paths += [LabelPath(xpath, cost + extra, label) for xpath, extra in _iter_paths(text, label, node, root)]
    return sorted(paths, key=lambda path: path.cost)


def _iter_own_label_paths(node: Element | Text) -> Iterator[LabelPath]:
    """Select a text that starts with its label, such as one line of `Phone: 555 0100<br>Fax: 555 0101`."""
    own_label = re.match(r"\s*([^\W\d][^\d:\xa0]{1,30}:)\s*\S", node.data) if isinstance(node, Text) else None
    if own_label and is_quotable(label := " ".join(own_label[1].split())):
        yield LabelPath(f'text()[starts-with(normalize-space(), "{label}")]', 2.2, label)


def _iter_paths(text: Text, label: str, node: Element | Text, root: Node) -> Iterator[tuple[str, float]]:
    branch: list[Node] = [node, *list_ancestors(node, root)]
    # normalize-space() keeps no-break spaces, so a label that has one is compared by its longest part.
    part = " ".join(max(text.data.split("\xa0"), key=lambda item: len(item.strip())).split())
    test = f'contains(., "{part}")' if "\xa0" in text.data else f'normalize-space()="{label}"'
    anchors: list[tuple[Node, str, float]] = [(text, f"text()[{test}]", 0.6)]
    for depth, element in enumerate(list_ancestors(text, root)[:4]):
        if element in branch or " ".join(element.text.split()) != label:
            break
        tag = get_tag_selector(element).css
        anchors.append((element, f'{tag}[.="{label}"]' if element.text == label else f"{tag}[{test}]", depth / 20))
        # The stem also matches a plural, and a label with a count or a note after it.
        stem = re.sub(r"s?\W*$", "", part)
        if depth < 2 and len(stem) > 3 and label.startswith(stem):
            anchors.append((element, f'{tag}[starts-with(normalize-space(), "{stem}")]', 0.5))
        anchors += [
            (element, f"{selector.xpath}[{test}]", 0.7)
            for selector in list_simple_selectors(element)[:1]
            if selector.xpath != tag
        ]
    for anchor, xpath, cost in anchors:
        for steps, step_cost in _iter_steps(anchor, branch, root):
            yield f"{xpath}/{steps}", cost + step_cost


def _iter_steps(anchor: Node, branch: list[Node], root: Node) -> Iterator[tuple[str, float]]:
    """Yield the relative paths from `anchor` to `branch[0]`. The rest of `branch` is its ancestors."""
    node = branch[0]
    name = get_tag_selector(node).css if isinstance(node, Element) else "text()"
    yield (_NEXT_TEXT if isinstance(node, Text) else f"following::{name}[1]"), 1.2
    for height, start in enumerate([anchor, *list_ancestors(anchor, root)[:2]]):
        sibling = next((item for item in branch if item.parent == start.parent and item != start), None)
        if sibling is None:
            continue
        test = get_tag_selector(sibling).css if isinstance(sibling, Element) else "text()[normalize-space()]"
        steps, cost = "../" * height + f"following-sibling::{test}[1]", height * 0.5
        if sibling == node:
            yield steps, cost
        else:
            yield f"{steps}//{name}", cost + 0.4
            if isinstance(node, Text) and node.parent == sibling:
                yield f"{steps}/text()", cost + 0.3
            for selector in list_simple_selectors(node)[:1] if isinstance(node, Element) else ():
                yield f"{steps}//{selector.xpath}", cost + 0.5
        return
