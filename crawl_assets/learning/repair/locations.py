"""Lists the locations of a page that could hold a value, each with the properties that tend to survive a redesign."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

from turbohtml import Element, Node, Text

from crawl_assets.learning.evaluation import Rule, Scope, get_root, normalize_text
from crawl_assets.learning.json_candidates import is_json_page, iter_data_values
from crawl_assets.learning.labels import INVISIBLE_TAGS
from crawl_assets.learning.selectors import get_tag_selector
from crawl_assets.parse.element_text import BLOCK_TAGS
from crawl_assets.parse.page import Page

type NameWeights = dict[str, float]

_NAME_ATTRIBUTES = ("id", "itemprop", "data-testid", "data-test", "data-qa", "rel", "name", "aria-label")
_SKIPPED_TAGS = INVISIBLE_TAGS | {"head", "svg", "select", "iframe"}
_FLAGS_BY_TAG = {
    **dict.fromkeys(("nav", "footer", "aside", "button", "dialog", "figcaption"), "peripheral"),
    **dict.fromkeys(("del", "s", "strike"), "struck"),
    **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6"), "heading"),
    **dict.fromkeys(("th", "dt", "label"), "label"),
    "a": "link",
}
_STRUCK_CLASS = re.compile(r"(?<![a-z])(?:strike|line-through|crossed|was|old|compare-at)(?![a-z])")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_ORIGIN = re.compile(r"^(?:https?:)?//[^/]+(?=/)")
_LIST_INDEX = re.compile(r"\[\d+\]")
_ANCESTOR_DECAY = 0.65
_MIN_NAME_WEIGHT = 0.1
_MAX_LABEL_LENGTH = 40
_MAX_ROLE_LENGTH = 300
_MAX_GROUP_ANCHORS = 8
_MAX_ELEMENTS = 30_000
_MAX_DATA_VALUES = 10_000


@lru_cache(8192)
def split_name(name: str) -> tuple[str, ...]:
    """Return the word stems of a class, an ID or a JSON path: `productPrices` and `product-price` have the same."""
    return tuple(word.lower().removesuffix("s")[:6] for word in _NAME_WORD.findall(name))


@dataclass
class Location:
    """One element or JSON value, or a list of them."""

    text: str
    names: NameWeights = field(default_factory=dict)
    """The stems of its own names at weight 1, and those of its ancestors at less."""
    role: str = ""
    """Equal for locations that one template generates in the same way. Empty if it has no name."""
    tag: str = ""
    label: str = ""
    """The short text before it. It ends with a colon if the page marks it as a label."""
    heading: str = ""
    flags: frozenset[str] = frozenset()
    offset: int | None = None
    """The number of characters of text between the main heading and it; negative before the heading."""
    item_count: int = 1
    repeat_count: int = 1
    """How many locations on the page have its path of tags and classes."""
    is_first: bool = True
    cohesion: float = 1.0
    """For a list: 1 if its items have one path, and it includes all elements with that path."""
    elements: tuple[Element, ...] = ()
    rule: Rule | None = None
    """For JSON and structured data, the source that reads it. For elements, a selector with any kind of class."""


@dataclass
class _Template:
    """The properties that all elements with one path of tags and classes share."""

    role: str
    names: NameWeights
    flags: frozenset[str]
    selectors: tuple[str, ...]
    anchors: tuple[str, ...]
    """The selectors of the nearest named ancestors, each with its combinator."""
    children: dict[tuple[str, ...], _Template] = field(default_factory=dict)
    count: int = 0


@dataclass(slots=True)
class _Entry:
    element: Element
    template: _Template
    start: int
    label: str
    heading: str
    is_first: bool
    end: int = 0


class Outline:
    """The locations in `scope`, which is an `each` match or None for the whole of `page`."""

    def __init__(self, page: Page, scope: Scope = None) -> None:
        self.page, self.scope = page, scope
        self._entries: dict[Element, _Entry] = {}
        self._text = ""
        if isinstance(scope, Node) or (scope is None and not is_json_page(page)):
            self._index_elements(get_root(page, scope))
        headings = [entry for entry in self._entries.values() if entry.element.tag == "h1"]
        main_heading = max(headings, key=lambda entry: entry.end - entry.start, default=None)
        self._origin = main_heading.start if main_heading else 0
        self.subject = self._text[main_heading.start : main_heading.end] if main_heading else self._text
        """The text that tells this page or record from others."""
        titles = page.metadata_elements["title"] if scope is None else []
        self.title = normalize_text(titles[0].text) if titles else ""

    def _index_elements(self, root: Node) -> None:
        parts: list[str] = []
        length, label, heading, heading_index = 0, "", "", 0
        stack: list[tuple[Node | _Entry, _Template]] = [(root, _Template("", {}, frozenset(), (), ()))]
        while stack and len(self._entries) < _MAX_ELEMENTS:
            node, parent = stack.pop()
            part = ""
            if isinstance(node, _Entry):
                node.end = length
                if _FLAGS_BY_TAG.get(node.element.tag) == "heading":
                    heading = "".join(parts[heading_index:]).strip()
                part = " " * (node.element.tag in BLOCK_TAGS)
            elif isinstance(node, Text):
                part = re.sub(r"\s+", " ", node.data)
                if re.search(r"[^\W\d]", part):
                    label = part.strip() + ":" * ("label" in parent.flags) if len(part) <= _MAX_LABEL_LENGTH else ""
            elif not isinstance(node, Element):
                stack += ((child, parent) for child in reversed(node.children))
            elif node.tag not in _SKIPPED_TAGS or node == root:
                template = _get_template(node, parent)
                template.count += 1
                entry = self._entries[node] = _Entry(node, template, length, label, heading, template.count == 1)
                heading_index = len(parts) if _FLAGS_BY_TAG.get(node.tag) == "heading" else heading_index
                stack += [(entry, template), *((child, template) for child in reversed(node.children))]
                part = " " * (node.tag in BLOCK_TAGS)
            if part and parts and parts[-1].endswith(" "):
                part = part.lstrip()
            if part:
                parts.append(part)
                length += len(part)
        self._text = "".join(parts)

    @property
    def text_length(self) -> int:
        return len(self._text)

    def contains_text(self, text: str) -> bool:
        return text in self._text

    @cached_property
    def texts_by_role(self) -> dict[str, list[str]]:
        texts = defaultdict(list)
        for entry in self._entries.values():
            texts[entry.template.role].append(self._text[entry.start : min(entry.end, entry.start + 2000)].strip())
        for rule, text in self._data_items:
            texts[_get_data_role(rule)].append(text)
        return dict(texts)

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How many kinds of element have each stem in a name."""
        roles = {entry.template.role for entry in self._entries.values()}
        return Counter(stem for role in roles for stem in set(split_name(role)))

    def locate_elements(self, elements: list[Element], attribute: str | None = None) -> Location | None:
        """Return the location of `elements`, or None if none is visible. Its text is `attribute`, if that is given."""
        if attribute == "href":  # The link may be inside the element.
            elements = [item if item.attr("href") else item.select_one("[href], img") or item for item in elements]
        entries = [
            entry for item in elements if (entry := self._entries.get(item)) and self._read_text(entry, attribute)
        ]
        return self._build_location(entries, attribute) if entries else None

    def iter_elements(self, max_length: int, attribute: str | None = None) -> Iterator[Location]:
        for entry in self._entries.values():
            if (attribute or entry.end - entry.start <= max_length) and self._read_text(entry, attribute):
                location = self._build_location([entry], attribute)
                location.rule = {"css": entry.template.selectors[:2][-1]}
                yield location

    def iter_element_lists(self, min_length: int, max_length: int, attribute: str | None = None) -> Iterator[Location]:
        """Yield each distinct list of elements that a selector of one or two steps matches."""
        groups: dict[tuple[str, str], list[_Entry]] = defaultdict(list)
        for entry in self._entries.values():
            if self._read_text(entry, attribute):
                for anchor in ("", *entry.template.anchors):
                    for selector in entry.template.selectors:
                        groups[anchor, selector].append(entry)
        seen = set()
        for steps, entries in sorted(groups.items(), key=lambda group: len(group[0][0]) + len(group[0][1])):
            if (identity := tuple(map(id, entries))) not in seen:
                seen.add(identity)
                is_nested = any(second.start < first.end for first, second in pairwise(entries))
                length = sum(entry.end - entry.start for entry in entries)
                if not is_nested and (attribute or min_length <= length <= max_length):
                    yield replace(self._build_location(entries, attribute), rule={"css": "".join(steps)})

    def _read_text(self, entry: _Entry, attribute: str | None) -> str:
        if attribute is None:
            return self._text[entry.start : entry.end].strip()
        # A rule of type `url` reads the link of an element without naming the attribute.
        is_image_link = attribute == "href" and entry.element.tag == "img"
        return _ORIGIN.sub("", normalize_text(entry.element.attr("src" if is_image_link else attribute)))

    def _build_location(self, entries: list[_Entry], attribute: str | None) -> Location:
        first, template, cohesion = entries[0], entries[0].template, 1.0
        if len(entries) > 1:
            template_id, count = Counter(id(entry.template) for entry in entries).most_common(1)[0]
            template = next(entry.template for entry in entries if id(entry.template) == template_id)
            cohesion = math.sqrt(count / len(entries)) * count / template.count
        return Location(
            " ".join(self._read_text(entry, attribute) for entry in entries),
            template.names,
            template.role,
            first.element.tag,
            self._text[first.start : first.end].strip()[:_MAX_LABEL_LENGTH] if attribute else first.label,
            first.heading,
            template.flags,
            first.start - self._origin,
            len(entries),
            template.count,
            first.is_first,
            cohesion,
            tuple(entry.element for entry in entries),
        )

    @cached_property
    def _data_items(self) -> list[tuple[Rule, str]]:
        values = zip(range(_MAX_DATA_VALUES), iter_data_values(self.page, self.scope), strict=False)
        items = [(candidate.rule, normalize_text(value)) for _, (candidate, value) in values]
        if self.scope is None and self._entries:
            elements = self.page.metadata_elements
            items += [({"css": "title"}, normalize_text(element.text)) for element in elements["title"][:1]]
            items += [
                ({"css": f"meta[name={name}]"}, normalize_text(element.attr("content")))
                for element in elements["meta"]
                if re.fullmatch(r"[A-Za-z][\w-]*", name := element.attr("name") or "")
            ]
        return [(rule, text) for rule, text in items if text]

    @cached_property
    def data_values(self) -> list[Location]:
        """The first value of each path in the page's JSON, structured data and metadata."""
        return [locate_data(rule, texts[:1]) for rule, texts in _group_by_rule(self._data_items)]

    @cached_property
    def data_lists(self) -> list[Location]:
        """All values of each path, across the items of the lists on that path."""
        items = [
            (rule | {"json": _LIST_INDEX.sub("[]", rule["json"])} if "json" in rule else rule, text)
            for rule, text in self._data_items
        ]
        return [locate_data(rule, texts) for rule, texts in _group_by_rule(items)]

    @cached_property
    def object_lists(self) -> list[Location]:
        """The JSON lists of objects. The keys of the objects count as names."""
        texts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        rules: dict[str, Rule] = {}
        keys: dict[str, set[str]] = defaultdict(set)
        for rule, text in self._data_items:
            for index in _LIST_INDEX.finditer(path := rule.get("json", "")):
                list_rule = rule | {"json": _LIST_INDEX.sub("[]", path[: index.start()]) or "@"}
                rules[identity := repr(list_rule)] = list_rule
                texts[identity][path[: index.end()]].append(text)
                keys[identity].update(split_name(path[index.end() :]))
        locations = [locate_data(rule, [" ".join(item) for item in texts[key].values()]) for key, rule in rules.items()]
        return [replace(item, names=item.names | dict.fromkeys(keys[repr(item.rule)], 1.0)) for item in locations]


def _get_template(element: Element, parent: _Template) -> _Template:
    classes = (element.attr("class") or "").split()
    attributes = {name: value for name in _NAME_ATTRIBUTES if (value := element.attr(name))}
    # IDs and labels that differ only by a number belong to one template.
    key = (element.tag, *classes, *(stem for value in attributes.values() for stem in split_name(value)))
    if template := parent.children.get(key):
        return template
    names = {stem: weight * _ANCESTOR_DECAY for stem, weight in parent.names.items() if weight > _MIN_NAME_WEIGHT}
    if element.tag not in ("html", "body"):
        names |= dict.fromkeys((stem for name in (*classes, *attributes.values()) for stem in split_name(name)), 1.0)
    flags = {_FLAGS_BY_TAG.get(element.tag), "struck" if _STRUCK_CLASS.search(" ".join(classes)) else None}
    selectors = [f".{name}" for name in classes[:4] if re.fullmatch(r"-?[A-Za-z_][\w-]*", name)]
    selectors += [
        f"[{name}={value}]" for name, value in attributes.items() if re.fullmatch(r"[A-Za-z][A-Za-z_-]*", value)
    ]
    inherited = [anchor for anchor in parent.anchors if not anchor.endswith("> ")]
    anchors = [f"{selector}{combinator}" for selector in parent.selectors[1:3] for combinator in (" > ", " ")]
    role = " ".join(key) if len(key) > 1 else f"{parent.role[:_MAX_ROLE_LENGTH]} > {element.tag}" if parent.role else ""
    template = parent.children[key] = _Template(
        role,
        names,
        parent.flags.union(filter(None, flags)) if element.tag != "body" else frozenset(),
        (get_tag_selector(element).css, *selectors),
        tuple(dict.fromkeys([*anchors, *inherited]))[:_MAX_GROUP_ANCHORS],
    )
    return template


def _group_by_rule(items: list[tuple[Rule, str]]) -> list[tuple[Rule, list[str]]]:
    groups: dict[tuple[Any, ...], tuple[Rule, list[str]]] = {}
    for rule, text in items:
        groups.setdefault(tuple(rule.values()), (rule, []))[1].append(text)
    return list(groups.values())


@lru_cache(4096)
def _get_path_names(path: str) -> NameWeights:
    """Return the names in a JSON path or a selector. The last step has weight 1."""
    steps = reversed(re.split(r"[.:/ ]", path))
    names: NameWeights = {}
    for index, stems in enumerate(filter(None, map(split_name, steps))):
        names = dict.fromkeys(stems, _ANCESTOR_DECAY**index) | names
    return names


def _get_data_role(rule: Rule) -> str:
    return _LIST_INDEX.sub("[]", " ".join(map(str, rule.values())))


def locate_data(rule: Rule, texts: list[str]) -> Location:
    role = _get_data_role(rule)
    is_first = not re.search(r"\[[1-9]", rule.get("json", ""))
    path = rule.get("json") or rule.get("structured") or rule.get("css") or rule.get("xpath") or ""
    names = _get_path_names(_LIST_INDEX.sub("", path))
    return Location(" ".join(texts), names, role, item_count=len(texts), is_first=is_first, rule=rule)
