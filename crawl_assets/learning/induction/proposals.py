"""Proposes a table's fields without example values: from structured data, JSON, repeated elements or labels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from turbohtml import Element

from crawl_assets.config.table_names import BUILT_IN_COLUMNS
from crawl_assets.extract.elements import get_text
from crawl_assets.learning.candidates import list_element_candidates
from crawl_assets.learning.evaluation import Candidate, Rule, compile_finder, get_root, normalize_text, select_elements
from crawl_assets.learning.induction.field_types import is_amount
from crawl_assets.learning.induction.list_items import (
    MIN_LIST_TEXT_SHARE,
    NAVIGATION,
    expand_items,
    has_own_identity,
    is_main_list,
    iter_json_lists,
    learn_each_selector,
    list_similar_elements,
)
from crawl_assets.learning.induction.rule_selection import SampleRecord, read_column
from crawl_assets.learning.json_candidates import is_json_page, iter_json_leaves, iter_structured_values
from crawl_assets.learning.labels import INVISIBLE_TAGS, iter_previous_texts
from crawl_assets.learning.selectors import list_simple_selectors
from crawl_assets.parse.page import Page

type Proposal = dict[str, list[Candidate]]
"""The candidate rules of each field."""

_MAX_FIELDS = 15
_MAX_NAME_LENGTH = 40
_MAX_EXAMINED_ELEMENTS = 60
# These describe the site or the navigation, and not the subject of a page.
_SITE_TYPE = re.compile(
    r"WebSite|\w*Page|Breadcrumb\w*|ItemList|ListItem|Organization|\w+Action|ImageObject|\w*Element|WP\w+"
)
_HEADINGS = "h1, h2, h3, h4"


def propose_each(page: Page) -> Rule | None:
    """Return `each` if most of `page` is a list."""
    if not is_json_page(page):
        main_type = _find_main_type(page)
        if main_type and _is_heading_subject(page, main_type):
            return None
        if items := _find_main_list(page):
            return learn_each_selector(items, page)
        if main_type:
            return None
    lists = [(len(repr(objects)), each, objects) for each, objects in iter_json_lists(page) if len(objects) > 1]
    if not lists or (is_json_page(page) and has_own_identity(page.json)):
        return None
    size, each, _ = max(lists, key=lambda item: item[0])
    return each if size > MIN_LIST_TEXT_SHARE * len(page.body) else None


def _find_main_type(page: Page) -> str | None:
    """Return the schema.org type of the page's subject: the richest top-level item that has no peer."""
    roots = [item for syntax in ("json-ld", "microdata") for item in page.structured.get(syntax, ())]
    counts = Counter(re.split("[/#:]", str(item.get("@type")))[-1] for item in roots)
    types = Counter(path.partition(".")[0] for path, _, cost in iter_structured_values(page) if cost < 1)
    names = (name for name, count in types.most_common() if count > 1 and counts[name] < 3)
    return next((name for name in names if not _SITE_TYPE.fullmatch(name)), None)


def _is_heading_subject(page: Page, type_name: str) -> bool:
    """Whether the item of `type_name` is named in the page's heading, unlike a shop that every page describes."""
    paths = (f"{type_name}.name", f"{type_name}.headline", f"{type_name}.title")
    names = [normalize_text(value) for path, value, _ in iter_structured_values(page) if path in paths]
    return any(name in normalize_text(heading.text) for heading in page.tree.select("h1") for name in names)


def _find_main_list(page: Page) -> list[Element]:
    for _, item in sorted(_iter_sibling_groups(page), key=lambda group: -group[0])[:5]:
        items = list_similar_elements(_find_grid_cell(page, item) or item, page)
        if is_main_list(items, page):
            return expand_items(items, page)
    return []


def _find_grid_cell(page: Page, row: Element) -> Element | None:
    """Return the first item in `row`, if that only groups several items of a grid."""
    cells = [child for child in row.children if isinstance(child, Element) and child.select_one("a[href]")]
    covers_row = sum(len(get_text(page, cell)) for cell in cells) > 0.9 * len(get_text(page, row)) - len(cells)
    if len(cells) < 2 or not covers_row or not all(_is_record_like(page, cell) for cell in cells):
        return None
    return cells[0] if set(cells) <= set(list_similar_elements(cells[0], page)) else None


def _iter_sibling_groups(page: Page) -> Iterator[tuple[int, Element]]:
    """Yield the text length and one member of each group of siblings that may be records."""
    for parent in select_elements(page.tree, "//*[*[3]][*/*]"):
        if parent.closest(NAVIGATION):
            continue
        children = [child for child in parent.children if isinstance(child, Element)]
        [(tag, _)] = Counter(child.tag for child in children).most_common(1)
        siblings = [child for child in children if child.tag == tag and _is_record_like(page, child)]
        if len(siblings) > 2:
            lengths = sorted(len(get_text(page, sibling)) for sibling in siblings)
            # The median discounts a layout in which one sibling holds all of the content.
            yield lengths[len(lengths) // 2] * len(siblings), siblings[len(siblings) // 2]


def _is_record_like(page: Page, element: Element) -> bool:
    """Whether `element` is more than a paragraph, a labelled row or a group of menu links."""
    if element.tag == "tr":
        return len(element.select("td")) > 2
    if element.tag in ("p", *INVISIBLE_TAGS) or len(element.select("*")) < 2:
        return False
    return len(element.select("li > a:only-child")) < 5


def propose_fields(example: SampleRecord, others: Sequence[SampleRecord]) -> Proposal:
    page, scope = example.page, example.scope
    if isinstance(scope, dict) or (scope is None and is_json_page(page)):
        fields = _iter_json_fields(page.json if scope is None else scope)
    elif scope is None and (main_type := _find_main_type(page)):
        fields = _iter_structured_fields(page, main_type)
    else:
        fields = _iter_element_fields(example, others)
    proposal: Proposal = {}
    for words, candidates in fields:
        if name := _choose_name(words, proposal):
            proposal[name] = candidates
        if len(proposal) == _MAX_FIELDS:
            break
    return proposal


def _choose_name(names: list[str], used: Proposal) -> str | None:
    """Return the first of `names` that is free, in snake case. Only unnamed values are numbered."""
    snake_names = [re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower() for name in names]
    valid = [{"url": "link"}.get(name, f"site_{name}") if name in BUILT_IN_COLUMNS else name for name in snake_names]
    valid = [name[:_MAX_NAME_LENGTH] for name in valid if name] or ["text"]
    numbered = [f"text_{number}" for number in range(2, _MAX_FIELDS)] if valid[-1] == "text" else []
    return next((name for name in (*valid, *numbered) if name not in used), None)


def _list_path_names(path: str) -> list[str]:
    """Return names for the value at a dotted `path`: `offers.price` is price, and `brand.name` is brand."""
    steps = re.findall(r"[^\W\d]\w*", path)
    if len(steps) > 1 and steps[-1] in ("name", "value", "url", "id"):
        return ["_".join(steps[-2:])] if steps[-1] in ("url", "id") else [steps[-2], "_".join(steps[-2:])]
    return [*steps[-1:], "_".join(steps[-2:])]


def _iter_json_fields(data: Any) -> Iterator[tuple[list[str], list[Candidate]]]:
    leaves = sorted(iter_json_leaves(data), key=lambda leaf: leaf[0].count("."))
    for path, value, cost in leaves:
        if "[" not in path and value != [] and not path.rpartition(".")[2].startswith("__"):
            rule: Rule = {"json": path} | ({"many": True} if isinstance(value, list) else {})
            yield _list_path_names(path), [Candidate(rule, cost, "json")]


def _iter_structured_fields(page: Page, main_type: str) -> Iterator[tuple[list[str], list[Candidate]]]:
    counts = Counter(path for path, _, _ in iter_structured_values(page) if path.startswith(f"{main_type}."))
    for path in sorted(counts, key=lambda path: path.count(".")):
        # A nested property that repeats belongs to reviews or variants.
        if path.count(".") == 1 or (path.count(".") == 2 and (counts[path] == 1 or ".offers." in path)):
            rule: Rule = {"structured": path} | ({"many": True} if counts[path] > 1 == path.count(".") else {})
            yield _list_path_names(path.partition(".")[2]), [Candidate(rule, 1, "structured")]


def _iter_element_fields(
    example: SampleRecord, others: Sequence[SampleRecord]
) -> Iterator[tuple[list[str], list[Candidate]]]:
    page, scope = example.page, example.scope
    root = get_root(page, scope) if scope is not None else page.tree.select_one("main, [role=main]") or page.tree
    elements = root.select(_HEADINGS if scope is not None else "h1")[:1]
    elements += select_elements(root, ".//*[text()[normalize-space()]]")
    taken: set[Element] = set()
    columns = set()
    for element in dict.fromkeys(elements):
        if len(taken) == _MAX_EXAMINED_ELEMENTS:
            return
        if element.tag in (*INVISIBLE_TAGS, "th", "dt", "button") or taken.intersection(element.ancestors):
            continue
        if scope is None and element.tag != "h1" and element.closest(NAVIGATION):
            continue
        names = _list_element_names(page, element, scope)
        if not (names and re.search(r"\w", text := get_text(page, element))) or text.endswith(":"):
            continue
        taken.add(element)
        candidates = list_element_candidates(page, element, scope)[:20]
        if not candidates or (candidates[0].kind == "position" and not element.closest("td")):
            continue
        column = read_column(candidates[0], [example, *others])
        is_constant = len(others) > 2 and len(set(column) - {""}) == 1
        if not is_constant and column not in columns:
            columns.add(column)
            yield names, [_add_many(candidate, example, element) for candidate in candidates]


def _add_many(candidate: Candidate, example: SampleRecord, element: Element) -> Candidate:
    """Make a list of a rule that matches `element` and its siblings of the same class, such as tags."""
    matches = compile_finder(candidate.rule)(example.page, example.scope)
    names = element.attr("class")
    is_list = len(matches) > 1 and all(
        item.parent == element.parent and item.attr("class") == names for item in matches
    )
    return candidate._replace(rule=candidate.rule | {"many": True}) if names and is_list else candidate


def _list_element_names(page: Page, element: Element, scope: Any) -> list[str]:
    """Return names for the value of `element`. On a detail page, an element without any is not proposed."""
    if element.matches(_HEADINGS if scope is not None else "h1"):
        return ["title"]
    names = []
    label = next(iter_previous_texts(element, get_root(page, scope)), None)
    text = normalize_text(label.data) if label else ""
    if (
        label
        and len(text) < _MAX_NAME_LENGTH
        and not re.search(r"\d", text)
        and (text.endswith(":") or label.closest("th, dt"))
    ):
        names.append(text)
    if (cell := element.closest("td")) and cell.parent == scope and (table := cell.closest("table")):
        index = sum(isinstance(sibling, Element) for sibling in cell.previous_siblings)
        headers = [get_text(page, header) for header in table.select("tr:first-child > *")[index : index + 1]]
        names += [header for header in headers if len(header) < _MAX_NAME_LENGTH]
    if (selector := list_simple_selectors(element)[0]).cost < 1.5:
        names += re.findall(r"[\w-]+", selector.css.rpartition("__")[2])[-1:]
    if is_amount(get_text(page, element)):
        names.append("price")
    if element.tag == "time":
        names.append("date")
    if page.kind == "xml":
        names.append(element.tag)
    return names or ([] if scope is None else ["title", "text"] if element.closest("a") else ["text"])
