"""Finds the repeated part of a list page or a JSON response, and writes `each` for it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from turbohtml import Element

from crawl_assets.config.rules import PageRule
from crawl_assets.extract.elements import get_text
from crawl_assets.extract.sources import MatchFinder, can_read_page, flatten_values
from crawl_assets.extract.table_rows import TableRow
from crawl_assets.learning.evaluation import Rule, normalize_text, select_strings
from crawl_assets.learning.induction.examples import ExampleFinder, Examples
from crawl_assets.learning.induction.next_page import find_next_request
from crawl_assets.learning.induction.page_types import measure_overlap
from crawl_assets.learning.induction.text_context import list_visible_texts
from crawl_assets.learning.json_candidates import is_json_page, iter_json_documents, iter_json_leaves, join_path
from crawl_assets.learning.labels import iter_previous_texts
from crawl_assets.learning.selectors import (
    get_tag_selector,
    is_stable_name,
    list_ancestors,
    list_classes,
    list_selectors,
    list_simple_selectors,
)
from crawl_assets.parse.page import BadBody, Page

NAVIGATION = (
    "nav, footer, aside, select, head, body > header, [role=navigation], [role=banner], [role=contentinfo], [hidden], "
    "#header, #footer, #nav, #menu, #sidebar, .menu, .nav, .sidebar, .footer"
)
MIN_LIST_TEXT_SHARE = 0.4
_MIN_ITEM_SIMILARITY = 0.45
_MAX_ITEM_DEPTH = 6
_MAX_COMPARED_ITEMS = 200
_MAX_JSON_DEPTH = 10
_ITEM_STEP = re.compile(r'\[|"[^"]*\d|\d{3}')


def find_items(each: Any, page: Page) -> list[Any]:
    """Return the matches of `each`, as it is written in a site file. Of a table's row, that is its element."""
    rule = PageRule.model_validate({"each": each})
    if not can_read_page(page, rule.each[0].body_format, explicit_match=False):
        return []
    try:
        return [
            item.element if isinstance(item, TableRow) else item for item, _ in MatchFinder(rule).find_matches(page)
        ]
    except BadBody:
        return []


def list_item_texts(page: Page, item: Any) -> list[str]:
    """Return the texts and attribute values of an element, or the scalars of a JSON value."""
    if isinstance(item, Element):
        values = [get_text(page, item), *list_visible_texts(item), *select_strings(item, "descendant-or-self::*/@*")]
    else:
        values = flatten_values([value for _, value, _ in iter_json_leaves(item)])
    return list(map(normalize_text, values))


def _list_structure_features(element: Element) -> set[str]:
    """Return the tags and classes in `element`, by which templates are compared."""
    features = set()
    for descendant in [element, *element.select("*")[:200]]:
        features |= {descendant.tag, *(f"{descendant.tag}.{name}" for name in list_classes(descendant))}
    return features


def list_similar_elements(item: Element, page: Page) -> list[Element]:
    """Return the elements at the same tag path as `item` that have a similar structure, including `item`."""
    path = " > ".join(get_tag_selector(element).css for element in reversed([item, *list_ancestors(item, page.tree)]))
    features, classes = _list_structure_features(item), set(list_classes(item))
    candidates = page.tree.select(path if page.kind == "xml" else f"body > {path}")
    start = max(0, candidates.index(item) - _MAX_COMPARED_ITEMS // 2) if item in candidates else 0
    return [
        element
        for element in candidates[start : start + _MAX_COMPARED_ITEMS]
        if (element.parent == item.parent or _have_same_classes(element.parent, item.parent))
        and (item.tag in ("tr", "li") or not classes or classes & set(list_classes(element)))
        and measure_overlap(features, _list_structure_features(element)) >= _MIN_ITEM_SIMILARITY
    ]


def _have_same_classes(first: object, second: object) -> bool:
    return (
        isinstance(first, Element)
        and isinstance(second, Element)
        and list_classes(first)[:1] == list_classes(second)[:1]
    )


def learn_each_selector(items: list[Element], page: Page) -> Rule:
    """Return the cheapest selector that matches `items`, and the fewest other elements."""
    selectors = [(selector.css, selector.cost) for selector in list_selectors(items[len(items) // 2], page.tree)[:40]]
    # A header row or an advertisement has the item's tag, but not its content.
    children = [list_simple_selectors(child)[0].css for child in items[-1].select("*")[:3]]
    selectors += [(f"{css}:has({child})", cost + 2) for css, cost in selectors[:8] for child in children]
    expected = set(items)

    def rate_selector(selector: tuple[str, float]) -> float:
        matches = page.tree.select(selector[0])
        # An item with an unusual structure, or beyond those compared, still has the same parent and classes.
        extra_count = sum(
            match not in expected and not (match.parent == items[0].parent and _is_item_like(match, items[-1]))
            for match in limit_items(matches, 2 * _MAX_COMPARED_ITEMS)
        )
        missed_count = len(expected - set(matches))
        return 3 * bool(missed_count or extra_count) + 20 * (missed_count + extra_count) / len(items) + selector[1]

    return {"css": min(selectors, key=rate_selector)[0]}


def _is_item_like(element: Element, item: Element) -> bool:
    first_child, item_child = element.select_one("*"), item.select_one("*")
    return _have_same_classes(element, item) and (
        bool(list_classes(item)) or (first_child and first_child.tag) == (item_child and item_child.tag)
    )


def expand_items(items: list[Element], page: Page) -> list[Element]:
    """Replace `items` by their outermost wrappers that hold one item each, such as the card around a heading."""
    for _ in range(_MAX_ITEM_DEPTH):
        parents = [parent for item in items for parent in list_ancestors(item, page.tree)[:1]]
        if len(set(parents)) < len(items):
            break
        items = parents
    return items


def learn_each(finder: ExampleFinder, examples: Examples) -> Rule | None:
    """Return `each` if the values of `examples` belong to one of several similar items, and None for a detail page."""
    page = finder.record.page
    if not is_json_page(page):
        if _names_page(page, max((values[0] for values in examples.values()), key=len)):
            return None
        if items := _find_repeated_elements(finder, examples):
            return learn_each_selector(expand_items(items, page), page)
    return _learn_json_each(finder, examples)


def _learn_json_each(finder: ExampleFinder, examples: Examples) -> Rule | None:
    """Return the innermost list that has all of `examples` in one item."""
    page = finder.record.page
    spellings = [finder.find_spellings(values[0]).keys() for values in examples.values()]
    for each, objects in reversed(list(iter_json_lists(page))):
        if len(objects) > 1 or (is_json_page(page) and not has_own_identity(page.json)):
            text_sets = (set(list_item_texts(page, item)) for item in objects)
            if any(all(texts & options for options in spellings) for texts in text_sets):
                return None if _is_described_outside(finder, examples, each) else each
    return None


def has_own_identity(data: Any) -> bool:
    """Whether the JSON body `data` is itself a record."""
    return isinstance(data, dict) and "id" in data


def _is_described_outside(finder: ExampleFinder, examples: Examples, each: Rule) -> bool:
    """Whether every value also has a rule without a list index, as when a product repeats itself in its variants."""
    return all(
        any(
            candidate.kind != "position" and not _ITEM_STEP.search(candidate.rule.get("json", ""))
            for candidate in finder.list_candidates(values)
            if each.keys() == {"json"} or candidate.kind in ("selector", "label", "structured")
        )
        for values in examples.values()
    )


def _names_page(page: Page, value: str) -> bool:
    """Whether `value` is the subject of `page`, according to its title or its only top-level heading."""
    headings = page.tree.select("h1")
    titles = [*page.metadata_elements["title"][:1], *(headings if len(headings) == 1 else ())]
    return any(value in normalize_text(title.text) for title in titles)


def _find_repeated_elements(finder: ExampleFinder, examples: Examples) -> list[Element] | None:
    page = finder.record.page
    nodes_by_field = [finder.find_nodes(values[0]) for values in examples.values()]
    branches = [
        {ancestor: node for node in reversed(nodes) for ancestor in [node, *list_ancestors(node, page.tree)]}
        for nodes in nodes_by_field
    ]
    for node in min(nodes_by_field, key=len):
        containers = [item for item in [node, *list_ancestors(node, page.tree)] if all(item in b for b in branches)]
        for container in containers[:2]:
            nodes = [branch[container] for branch in branches]
            items = [item for item in list_similar_elements(container, page) if _has_fields(item, container, nodes)]
            wrappers = expand_items(items, page) if len(items) > 1 else []
            labels = _list_labels(nodes, wrappers, page)
            # The rows of a detail page each have another label, and the items of a list repeat theirs.
            if any(2 * sum(label in wrapper.text for wrapper in wrappers) <= len(wrappers) for label in labels):
                continue
            if len(set(nodes)) == 1:
                if is_main_list(wrappers, page):
                    return items
            elif len(items) > 2 or (len(items) == 2 and list_classes(container)):
                return items
    return None


def _has_fields(item: Element, example: Element, nodes: list[Element]) -> bool:
    """Whether `item` has more than half of `nodes`, at the same tag paths as in `example`."""
    paths = [
        "".join(f" > {get_tag_selector(step).css}" for step in reversed([node, *list_ancestors(node, example)]))
        for node in nodes
        if node != example
    ]
    return not paths or 2 * sum(item.select_one(f":scope{path}") is not None for path in paths) > len(paths)


def _list_labels(nodes: list[Element], items: list[Element], page: Page) -> list[str]:
    """Return the labels that precede `nodes` within one of `items`."""
    texts = (next(iter_previous_texts(node, page.tree), None) for node in nodes)
    return [
        text.data.strip()
        for text in texts
        if text and not set(items).isdisjoint(text.ancestors)
        if text.data.strip().endswith(":") or ((term := text.closest("dt")) and term.text == text.data)
    ]


def is_main_list(items: list[Element], page: Page) -> bool:
    """Whether `items` are records that fill much of `page`, unlike a menu, tags or the sections of a detail page."""
    if len(items) < 3 or items[0].closest(NAVIGATION):
        return False
    link_count = len({link.attr("href") for item in items for link in [item, *item.select("a[href]")]} - {None})
    item = items[len(items) // 2]
    is_row = item.tag == "tr" and len(item.select(":scope > td")) > 2
    has_parts = len(item.select("[class]")) > 1 or page.kind == "xml"
    if not (link_count > 0.8 * len(items) or is_row or has_parts):
        return False
    root = page.tree.select_one("main, [role=main]") or page.tree.select_one("body") or page.tree
    navigation = [element for element in root.select(NAVIGATION) if not element.select_one(NAVIGATION)]
    content_length = len(get_text(page, root)) - sum(len(get_text(page, element)) for element in navigation)
    # A link to a next page is other evidence of a list.
    min_length = content_length * MIN_LIST_TEXT_SHARE / (4 if find_next_request(page) else 1)
    return sum(len(get_text(page, item)) for item in items) > min_length


def iter_json_lists(page: Page) -> Iterator[tuple[Rule, list[dict[str, Any]]]]:
    """Yield `each` and the objects of every list in the page's JSON, outermost first."""
    for source, document in iter_json_documents(page):
        level = {"": [document]}
        for _ in range(_MAX_JSON_DEPTH):
            next_level: dict[str, list[Any]] = defaultdict(list)
            for path, values in level.items():
                objects = [item for item in flatten_values(values) if isinstance(item, dict)]
                is_list = any(isinstance(value, list) for value in values)
                if objects and is_list:
                    yield {**source, "json": f"{path}[]" if "[]" in path else path or "@"}, objects
                elif len(values) == 1 and objects and _is_object_map(objects[0]):
                    yield {**source, "json": f"{path}.*".lstrip(".")}, list(objects[0].values())
                    continue
                for key, child in (entry for item in objects for entry in item.items()):
                    if isinstance(child, dict | list):
                        next_level[join_path(f"{path}[]" if is_list else path, key)].append(child)
            level = next_level


def _is_object_map(data: dict[str, Any]) -> bool:
    """Whether `data` is a collection of records by their IDs."""
    return len(data) > 1 and all(isinstance(item, dict) and not is_stable_name(key) for key, item in data.items())


def limit_items[T](items: Sequence[T], limit: int) -> Sequence[T]:
    """Return at most `limit` of `items`, evenly spaced."""
    return items[:: -(-len(items) // limit) or 1]
