"""CSS and XPath selection, and the default value of an element for a rule without `attr`."""

import re
from collections.abc import Callable
from typing import Any

import turbohtml
from turbohtml import Element, Node

from crawl_assets.config.expressions import QUOTED_STRING, add_scope_prefix
from crawl_assets.extract.numbers import join_superscript_cents
from crawl_assets.parse.element_text import extract_text
from crawl_assets.parse.images import LAZY_TAGS, get_source_url
from crawl_assets.parse.number_text import extract_number_text
from crawl_assets.parse.page import BadBody, Page


def compile_css(selector: str) -> Callable[[Page, Node], list[Any]]:
    if selector.strip() == ":scope":
        return lambda page, node: [node]
    selector = add_scope_prefix(selector)
    return lambda page, node: node.select(selector)


def compile_xpath(expression: str) -> Callable[[Page, Node], list[Any]]:
    compiled = turbohtml.XPath(expression)
    prefixes = set(re.findall(r"([A-Za-z_][\w.-]*+):(?!:)[\w*][\w.-]*+(?!\s*\()", QUOTED_STRING.sub("", expression)))

    def search(page: Page, node: Node) -> list[Any]:
        try:
            result = (
                node.xpath(expression, namespaces=_resolve_namespaces(page, prefixes)) if prefixes else compiled(node)
            )
        except (ValueError, TypeError) as error:
            raise BadBody(f"XPath expression {expression} failed: {error}") from None
        if isinstance(result, float):
            # XPath numbers are floats; NaN means a missing value.
            return [] if result != result else [int(result) if result.is_integer() and abs(result) < 2**63 else result]
        return result if isinstance(result, list) else [result]

    return search


def _resolve_namespaces(page: Page, prefixes: set[str]) -> dict[str, str]:
    """Map each of `prefixes` to the namespace URI that the document declares."""
    declared = {prefix: re.search(rf"""xmlns:{re.escape(prefix)}=["']([^"']*)""", page.text) for prefix in prefixes}
    return {prefix: turbohtml.unescape(match[1]) if match else "urn:undeclared" for prefix, match in declared.items()}


def get_text(page: Page, node: Node) -> str:
    """Return the visible text with whitespace collapsed, or a script's source unchanged."""
    if isinstance(node, Element):
        tag = node.tag
        if tag == "script":
            return node.text
        if tag == "meta" and (content := node.attr("content")) is not None:
            return " ".join(content.split())
    return " ".join(" ".join(node.strings).split()) if page.kind == "xml" else extract_text(node)


def get_number_text(page: Page, node: Node) -> str:
    """Return the text for a numeric field, such as `$19.99` for `$19<sup>99</sup>`."""
    if next(node.iter_elements(), None) is None or page.kind == "xml":
        return get_text(page, node)
    return join_superscript_cents(extract_number_text(node))


def get_link(page: Page, node: Node) -> str | None:
    """Return the URL from an attribute of `node`, else from its first descendant link, else from its text."""
    if not isinstance(node, Element):
        return get_text(page, node)
    if node.tag in LAZY_TAGS and page.kind != "xml":
        return get_source_url(node)
    for name in ("href", "src", "content"):
        if (target := node.attr(name)) is not None:
            return target
    if (descendant := node.select_one("[href]:not(use)") or node.select_one("img")) is not None:
        return get_link(page, descendant)
    # The label of a disabled "Next" button is not a URL.
    text = get_text(page, node)
    return text if page.kind == "xml" or text.startswith(("http://", "https://")) else None


def get_datetime_text(page: Page, node: Node) -> str:
    return (isinstance(node, Element) and node.attr("datetime")) or get_text(page, node)


def get_markup(page: Page, node: Node) -> str:
    # Feeds embed HTML as escaped text.
    return node.text if page.kind == "xml" and next(node.iter_elements(), None) is None else node.html
