"""Generates selectors for an element from its stable attributes and those of its ancestors."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from turbohtml import Element, Node

POSITION_COST = 6.0

_IDENTIFIER = re.compile(r"-?[A-Za-z_][\w-]*")
_GENERATED_NAME = re.compile(
    r"""^(?:css|sc|jsx|svelte|emotion|astro|styled|ng|data-v|data-astro)-  # CSS-in-JS and scoped styles
    |^(?:jss|ember|yui_|ext-gen|j_idt|react-|radix-|_ng)
    |\d{3,}  # a record's ID or a counter
    |(?:^|[_-])(?=[A-Za-z]*\d+[A-Za-z]+\d|\d[A-Za-z]{2})[A-Za-z\d]{5,}(?:$|[_-])  # a hash with digits
    |__(?=[\w-]{5}$)(?:.*\d|.+[A-Z].*[A-Z]|[A-Z]{2})  # CSS Modules
    |^(?=[A-Za-z]{5,7}$)(?:[a-z]*[A-Z]{2,}[a-z]|[a-z]{1,2}[A-Z][a-z]?[A-Z])  # styled-components
    """,
    re.VERBOSE,
)
# Classes for layout, appearance or state say nothing about the content, and change with any restyling.
_PRESENTATION_CLASS = re.compile(
    r"""(?:[mp][trblxyse]?|[wh]|gap|col|span|grid|flex|font|text|bg|border|rounded|shadow|leading|tracking|items|justify
    |align|float|pull|d|u|is|has|fs|fw)-.*|(?:col|span|grid_?)\d+|row|col|flex|grid|block|inline|container|wrapper|inner
    |clearfix|clear|left|right|center|bold|small|large|first|last|odd|even|alt|active|selected|current|hidden""",
    re.VERBOSE,
)
_ATTRIBUTE_COSTS = {
    **dict.fromkeys(("itemprop", "property"), 0.8),
    **dict.fromkeys(("data-testid", "data-test", "data-test-id", "data-qa", "data-cy", "data-automation"), 1.0),
    **dict.fromkeys(("name", "rel", "data-field", "data-label", "data-th", "data-title", "headers"), 1.4),
    **dict.fromkeys(("role", "aria-label", "title", "alt", "for", "type", "summary"), 2.4),
    **dict.fromkeys(("size", "color", "width", "align", "valign", "colspan", "bgcolor", "style"), 3.6),
}
_TAG_COSTS = {
    "h1": 1.0,
    "body": 3.0,
    **dict.fromkeys(("time", "address", "main", "article", "h2"), 1.6),
    **dict.fromkeys(("h3", "h4", "h5", "h6", "caption", "figcaption", "blockquote", "del", "ins"), 1.8),
}
_GENERIC_TAG_COST = 2.2
_MAX_ANCESTORS = 8
_MAX_CHILD_STEPS = 4


class Selector(NamedTuple):
    """One selector in both languages. `xpath` has no leading axis."""

    css: str
    xpath: str
    cost: float


@lru_cache(4096)
def is_stable_name(name: str) -> bool:
    """Whether a class or an ID was named by a person, and needs no escaping in CSS."""
    # ASP.NET numbers its controls, but keeps the numbers across builds.
    return bool(_IDENTIFIER.fullmatch(name)) and not _GENERATED_NAME.search(re.sub(r"ctl\d\d", "ctl", name))


def is_quotable(text: str) -> bool:
    """Whether `text` can stand between double quotes in CSS and XPath, and is not a variable in a site file."""
    return not re.search(r'["\\\n\r\f\0]|\$\{', text)


def get_tag_selector(element: Element) -> Selector:
    tag = element.tag if _IDENTIFIER.fullmatch(element.tag) else "*"
    # A page's title is often shortened or decorated for search engines, unlike that of a feed's item.
    is_page_title = tag == "title" and element.closest("head") is not None
    return Selector(tag, tag, _TAG_COSTS["body"] if is_page_title else _TAG_COSTS.get(tag, _GENERIC_TAG_COST))


def list_classes(element: Element) -> list[str]:
    return [name for name in (element.attr("class") or "").split() if is_stable_name(name)]


def list_simple_selectors(element: Element) -> list[Selector]:
    """Return the selectors that test only `element` itself, cheapest first."""
    selectors = [get_tag_selector(element), *_iter_name_selectors(element), *_iter_attribute_selectors(element)]
    return sorted(selectors, key=lambda selector: selector.cost)


def _iter_name_selectors(element: Element) -> Iterator[Selector]:
    tag = get_tag_selector(element).css
    if (identifier := element.attr("id")) and is_stable_name(identifier):
        cost = 1.0 + len(identifier) / 100 + bool(re.search(r"\d", identifier)) / 2
        yield Selector(f"#{identifier}", f'{tag}[@id="{identifier}"]', cost)
    classes = list_classes(element)[:6]
    for name in classes:
        cost = 3.0 if _PRESENTATION_CLASS.fullmatch(name) else 1.2 + bool(re.search(r"\d", name)) / 2
        test = f'@class="{name}"' if element.attr("class") == name else f'contains(@class, "{name}")'
        yield Selector(f".{name}", f"{tag}[{test}]", cost)
        yield Selector(f"{tag}.{name}", f"{tag}[{test}]", cost + 0.2)
    if len(classes) > 1 and is_quotable(names := element.attr("class") or ""):
        yield Selector("." + ".".join(classes[:3]), f'{tag}[@class="{names}"]', 3.1)
    for name in (element.attr("class") or "").split():
        # CSS Modules keep the author's name before the hash.
        if not is_stable_name(name) and (stem := re.fullmatch(r"([A-Za-z][A-Za-z_-]{3,}__)[\w-]{5,8}", name)):
            yield Selector(f'[class*="{stem[1]}"]', f'{tag}[contains(@class, "{stem[1]}")]', 2.0)


def _iter_attribute_selectors(element: Element) -> Iterator[Selector]:
    tag = get_tag_selector(element).css
    for name in element.attrs:
        is_data = name.startswith("data-") and is_stable_name(name)
        if not (is_data or name in _ATTRIBUTE_COSTS):
            continue
        value, cost = element.attr(name) or "", _ATTRIBUTE_COSTS.get(name, 2.0)
        if 0 < len(value) <= 60 and is_quotable(value) and (cost > 3 or not _GENERATED_NAME.search(value)):
            literal = value if _IDENTIFIER.fullmatch(value) else f'"{value}"'
            prefix = "" if is_data or cost < 1 else tag
            yield Selector(f"{prefix}[{name}={literal}]", f'{tag}[@{name}="{value}"]', cost)
        if is_data and name not in _ATTRIBUTE_COSTS:
            yield Selector(f"[{name}]", f"{tag}[@{name}]", 1.8)
    # The route of a link says what it links to: /author/, mailto:, ?genre=.
    target = re.sub(r"^(?:https?:)?//[^/]*", "", element.attr("href") or "")
    for route in re.findall(r"^(?:mailto|tel):|/[A-Za-z_-]{3,20}(?=[/.?])|(?<=[?&])[A-Za-z_]{3,20}=", target)[:3]:
        yield Selector(f'{tag}[href*="{route}"]', f'{tag}[contains(@href, "{route}")]', 2.25)


def list_ancestors(node: Node, root: Node) -> list[Element]:
    """Return the elements between `node` and `root`, nearest first, without <body> and <html>."""
    ancestors = takewhile(lambda ancestor: ancestor != root, node.ancestors)
    return [item for item in ancestors if isinstance(item, Element) and item.tag not in ("body", "html", "head")]


def find_previous_element(node: Node) -> Element | None:
    return next((sibling for sibling in node.previous_siblings if isinstance(sibling, Element)), None)


def list_selectors(element: Element, root: Node) -> list[Selector]:
    """Return selectors that match `element` under `root`, cheapest first. They may match other elements too."""
    own = list_simple_selectors(element)[:6]
    selectors = list(own)
    tail = get_tag_selector(element)
    for depth, ancestor in enumerate(islice(list_ancestors(element, root), _MAX_ANCESTORS)):
        for anchor in list_simple_selectors(ancestor)[:4]:
            selectors += [_join_selectors(anchor, " ", selector, depth / 20) for selector in own]
            if depth == 0:
                selectors += [_join_selectors(anchor, " > ", selector, 0.2) for selector in own]
            elif depth < _MAX_CHILD_STEPS:
                selectors.append(_join_selectors(anchor, " > ", tail, 0.4 + depth * 0.4))
        tail = _join_selectors(get_tag_selector(ancestor), " > ", tail, 0)._replace(cost=_GENERIC_TAG_COST)
    selectors += _iter_sibling_selectors(element, root)
    return sorted(dict.fromkeys(selectors), key=lambda selector: selector.cost)


def _iter_sibling_selectors(element: Element, root: Node) -> Iterator[Selector]:
    for depth, subject in enumerate([element, *list_ancestors(element, root)[:2]]):
        for anchor in list_simple_selectors(previous)[:2] if (previous := find_previous_element(subject)) else ():
            selector = _join_selectors(anchor, " + ", get_tag_selector(subject), 0.8)
            yield _join_selectors(selector, " ", list_simple_selectors(element)[0], 0.4) if depth else selector


def _join_selectors(left: Selector, combinator: str, right: Selector, extra_cost: float) -> Selector:
    axis = {" ": "//", " > ": "/", " + ": "/following-sibling::*[1]/self::"}[combinator]
    # A pair is as specific as its better half, and as fragile as its worse half.
    cost = 0.5 + (left.cost + right.cost) * 0.55 + extra_cost
    return Selector(left.css + combinator + right.css, left.xpath + axis + right.xpath, cost)


def list_position_selectors(element: Element, root: Node) -> list[Selector]:
    """Return selectors that count siblings: the last resort for a page without names or labels."""
    selectors = []
    css = xpath = ""
    for depth, subject in enumerate([element, *list_ancestors(element, root)[:_MAX_ANCESTORS]]):
        cost = POSITION_COST + depth / 2
        for anchor in list_simple_selectors(subject)[:2] if depth else ():
            selectors.append(Selector(anchor.css + css, anchor.xpath + xpath, cost + anchor.cost / 2))
        tag = get_tag_selector(subject).css
        index = 1 + sum(isinstance(item, Element) and item.tag == tag for item in subject.previous_siblings)
        css = f" > {tag}:nth-of-type({index}){css}" if index > 1 else f" > {tag}{css}"
        xpath = f"/{tag}[{index}]{xpath}" if index > 1 else f"/{tag}{xpath}"
        if subject.parent == root:
            selectors.append(Selector(css.lstrip(), xpath[1:], cost))
    return selectors
