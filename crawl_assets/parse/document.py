"""The rule-independent content of a page: title, description, language and visible text."""

from collections.abc import Sequence
from typing import NamedTuple

import turbohtml

from crawl_assets.parse.page import Page


class ParsedDocument(NamedTuple):
    title: str | None = None
    description: str | None = None
    language: str | None = None
    text: str | None = None


def extract_meta_tags(page: Page) -> dict[str, str]:
    """Return each meta tag's content by lowercase name. Repeated tags are joined with commas."""
    meta_tags: dict[str, str] = {}
    for element in page.metadata_elements["meta"]:
        if (name := element.attr("name")) and (content := element.attr("content")):
            name = name.strip().lower()
            meta_tags[name] = f"{meta_tags[name]}, {content}" if name in meta_tags else content
    return meta_tags


def extract_document(page: Page, meta_tags: dict[str, str], ignored_selectors: Sequence[str]) -> ParsedDocument:
    """Extract the document of an HTML page. This mutates `page.tree`, so call it last."""
    tree = page.tree
    titles = (title for title in page.metadata_elements["title"] if title.namespace is turbohtml.Namespace.HTML)
    title = next((" ".join(title.text.split()) for title in titles), None)
    language = (tree.root and tree.root.attr("lang")) or page.headers.get("content-language")
    for selector in ("[hidden]", *ignored_selectors):
        tree.remove(selector)
    # `to_text()` pads table cells into a grid, so one long cell would add padding to every row.
    for element in list(tree.iter_elements(("table", "caption", "tr", "td", "th"))):
        if element.tag in ("td", "th"):
            element.append(turbohtml.Text(" "))
        else:
            element.tag = "div"
    return ParsedDocument(title, meta_tags.get("description"), language, tree.to_text())
