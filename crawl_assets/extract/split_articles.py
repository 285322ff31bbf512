"""Finds and joins the parts of an article that advertisements or embeds split. trafilatura reads only the first."""

import re

import turbohtml
from turbohtml import Element

_BODY_NAME = re.compile(r"(?:article|story|post|entry|blog|body|content)[-_]*(?:body|content|text)", re.IGNORECASE)
_CONTAINER_SELECTOR = ":is(div, section):is([class], [itemprop]):has(p):not(:is(aside, footer, nav) *)"


def find_article_parts(tree: turbohtml.Document) -> list[Element]:
    """Return the first elements of one article that share a name such as `article-body`, or [] if there are none."""
    parts_by_name: dict[tuple[str, Element | None], list[Element]] = {}
    for element in tree.select(f"h1, {_CONTAINER_SELECTOR}"):
        if element.tag == "h1":
            # A title after a body starts the next article of an infinite scroll.
            if any(parts[-1] not in element.ancestors for parts in parts_by_name.values()):
                break
            continue
        names = f"{element.attr('class', '')} {element.attr('itemprop', '')}".split()
        if name := next(filter(_BODY_NAME.search, names), None):
            parts = parts_by_name.setdefault((name, element.closest("article")), [])
            if not parts or parts[-1] not in element.ancestors:
                parts.append(element)
    return next((parts for parts in parts_by_name.values() if len(parts) > 1), [])


def contains_part(text: str, part: Element) -> bool:
    """Return whether `text` has the longest paragraph of `part`."""
    paragraph = max((element.text for element in part.iter_elements("p")), key=len)
    return "".join(paragraph.split()) in "".join(text.split())


def merge_article_parts(html: str) -> str:
    """Return `html` with the article's parts, and the headings between them, moved into the first part."""
    tree = turbohtml.parse(html, positions=False, allow_declarative_shadow_roots=False)
    first, *others = find_article_parts(tree)
    other_parts = set(others)
    headings: list[Element] = []
    for element in [node for node in first.following if isinstance(node, Element)]:
        if element in other_parts:
            first.extend([*headings, element])
            headings = []
        elif element.matches(":is(h2, h3):not(aside *)") and other_parts.isdisjoint(element.ancestors):
            headings.append(element)
    return tree.html
