"""Evaluates `structured` paths, such as Product.offers.price, on the item that the page is about."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ada_url
import orjson

from crawl_assets.extract.json_paths import iter_objects
from crawl_assets.parse.page import Page

Selection = Literal["main", "primary", "all"]
"""Which items of a type are read: the page's subject, all but recommendations, or every one."""

# JSON-LD takes precedence, to avoid duplicates on pages that use both syntaxes.
_SYNTAXES = ("json-ld", "microdata")
# Nothing below these properties describes the page's subject.
_RELATED_PROPERTIES = frozenset(
    ("isRelatedTo", "isSimilarTo", "isAccessoryOrSparePartFor", "isConsumableFor", "predecessorOf", "successorOf")
)
# Items below these are the subject only if the page has no other of their type.
_SECONDARY_PROPERTIES = _RELATED_PROPERTIES | {"itemListElement", "mentions", "citation", "isBasedOn"}
# These link a ProductGroup or an AggregateOffer with its members.
_VARIANT_PROPERTIES = ("hasVariant", "isVariantOf", "offers")
_TYPE_NAMESPACE = re.compile(r"^.*[/#:]")


class _Item(NamedTuple):
    """An object, with its position in the page's structured data."""

    properties: dict[str, Any]
    syntax: str
    is_related: bool = False
    is_secondary: bool = False
    is_main_entity: bool = False
    is_part: bool = False
    """Whether it is inside another item of the searched type, as a subevent is."""
    variant_parent: dict[str, Any] | None = None


class _ReferenceResolver:
    def __init__(self, structured_data: dict[str, Any]) -> None:
        self.structured_data = structured_data

    def resolve_value(self, value: Any) -> Any:
        """Return the item that `value` refers to by @id, or else `value`."""
        return self._items_by_id.get(str(value["@id"]), value) if _is_reference(value) else value

    @cached_property
    def _items_by_id(self) -> dict[str, dict[str, Any]]:
        blocks = (self.structured_data.get(syntax) for syntax in reversed(_SYNTAXES))
        items = (item for block in blocks for item, _ in iter_objects(block))
        return {str(item["@id"]): item for item in items if "@id" in item and len(item) > 1}


class StructuredQuery:
    def __init__(self, path: str, selection: Selection, *, keeps_lists: bool = False) -> None:
        """With `keeps_lists`, a path that passes through a list has one result: the list of its values."""
        self._path, self._selection, self._keeps_lists = path, selection, keeps_lists
        first_step, *other_steps = path.split(".")
        has_type = ":" not in path and first_step[0].isupper()
        self._steps = other_steps if has_type else [first_step, *other_steps]
        self._named_types = frozenset(first_step.split("|") if has_type else ())
        self._types = frozenset(name for named_type in self._named_types for name in _iter_subtypes(named_type))
        self._references = _ReferenceResolver({})

    def find_values(self, page: Page, scope: Any) -> list[Any]:
        """Search `scope` if it is a JSON object, else all of `page`."""
        if ":" in self._path:
            values = list(page.structured.get("opengraph", {}).get(self._path, ()))
            return [values] if self._keeps_lists and len(values) > 1 else values
        # The matches of `each` share one index of the page's items.
        if (references := self._references).structured_data is not page.structured:
            references = self._references = _ReferenceResolver(page.structured)
        for items in self._group_items(page, scope):
            values, has_list = self._resolve_steps(items, references)
            if values:
                return [values] if self._keeps_lists and has_list else values
        return []

    def _group_items(self, page: Page, scope: Any) -> list[list[_Item]]:
        """Return groups of items, in order of preference."""
        items = [
            _Item(node, syntax)
            for syntax in _SYNTAXES
            for block in ([scope] if isinstance(scope, dict) else page.structured.get(syntax, ()))
            for node in _to_list(block.get("@graph", block))
            if isinstance(node, dict)
        ]
        if self._types:
            items = self._find_typed_items(items)
            if self._selection != "all":
                items = [item for item in items if not item.is_related]
                items = [item for item in items if not item.is_secondary] or items
            if self._selection == "main" and len(items) > 1:
                return [[item] for item in self._select_main_items(items, page.url)]
            if self._selection == "all" and not self._steps:
                # A group would repeat the rows of its variants.
                parents = (item.variant_parent for item in items if item.variant_parent)
                group_ids = {id(parent) for parent in parents if "isVariantOf" not in parent}
                items = [item for item in items if id(item.properties) not in group_ids or not self._is_subtype(item)]
        return [[item for item in items if item.syntax == syntax] for syntax in _SYNTAXES]

    def _find_typed_items(self, roots: list[_Item]) -> list[_Item]:
        """Return the items of the path's types at any depth, breadth-first."""
        queue, matches = list(roots), []
        main_ids: set[str] = set()
        secondary_ids: set[str] = set()
        for item in queue:  # The loop also visits the items that it appends.
            if is_match := not self._types.isdisjoint(get_type_names(item.properties)):
                matches.append(item)
            for name, value in item.properties.items():
                if not isinstance(value, dict | list):
                    continue
                is_variant = is_match and name in _VARIANT_PROPERTIES
                position = (
                    item.is_related or name in _RELATED_PROPERTIES,
                    item.is_secondary or name in _SECONDARY_PROPERTIES,
                    item.is_main_entity or name == "mainEntity",
                    item.is_part or (is_match and not is_variant),
                    item.properties if is_variant else None,
                )
                for child in _iter_list_objects(value):
                    if not _is_reference(child):
                        queue.append(_Item(child, item.syntax, *position))
                    elif name == "mainEntity":
                        main_ids.add(str(child["@id"]))
                    elif name in _SECONDARY_PROPERTIES:
                        secondary_ids.add(str(child["@id"]))
        for index, item in enumerate(matches):
            if (item_id := str(item.properties.get("@id"))) in main_ids:
                matches[index] = item._replace(is_main_entity=True)
            elif item_id in secondary_ids:
                matches[index] = item._replace(is_secondary=True)
        return matches

    def _select_main_items(self, items: list[_Item], page_url: str) -> list[_Item]:
        """Return the page's subject, then the other items that describe it. Plugins often add a block each."""
        main, *others = sorted(
            items,
            key=lambda item: (
                not _has_page_url(item.properties, page_url) and not item.is_main_entity,
                item.is_part,
                self._is_subtype(item),
            ),
        )
        return [main, *(item for item in others if _is_same_entity(main, item))]

    def _is_subtype(self, item: _Item) -> bool:
        return self._named_types.isdisjoint(get_type_names(item.properties))

    def _resolve_steps(self, items: list[_Item], references: _ReferenceResolver) -> tuple[list[Any], bool]:
        """Return the values at the path's properties, and whether a list was traversed."""
        values: list[Any] = [item.properties for item in items]
        has_list = False
        for step in self._steps:
            members = [value.get(step) for value in values if isinstance(value, dict)]
            has_list = has_list or any(isinstance(member, list) for member in members)
            values = [references.resolve_value(child) for member in members for child in _to_list(member)]
        return [value.get("@value", value) if isinstance(value, dict) else value for value in values], has_list


def _has_page_url(properties: dict[str, Any], page_url: str) -> bool:
    """Return whether an item, or one of its offers, gives `page_url` as its own URL."""
    page_urls = {url.rstrip("/") for url in (page_url, page_url.partition("?")[0])}
    offer_urls = [offer.get("url") for offer in _iter_list_objects(properties.get("offers"))]
    for value in (properties.get("url"), properties.get("mainEntityOfPage"), *offer_urls):
        url = value.get("@id") if isinstance(value, dict) else value
        with suppress(ValueError):
            if url and isinstance(url, str) and ada_url.join_url(page_url, url).split("#")[0].rstrip("/") in page_urls:
                return True
    return False


def _is_same_entity(main: _Item, other: _Item) -> bool:
    if other.variant_parent is main.properties or main.variant_parent is other.properties:
        return True
    if "@id" in main.properties and main.properties["@id"] == other.properties.get("@id"):
        return True
    for name in ("sku", "name", "headline", "url"):
        if main.properties.get(name) and other.properties.get(name):
            first, second = (str(item.properties[name]).casefold().split() for item in (main, other))
            return first == second
    return not (other.is_part or other.is_secondary or other.variant_parent)


def _iter_subtypes(type_name: str) -> Iterator[str]:
    """Yield `type_name` and its direct and indirect schema.org subtypes."""
    yield type_name
    for subtype in _load_direct_subtypes().get(type_name, "").split():
        yield from _iter_subtypes(subtype)


@cache
def _load_direct_subtypes() -> dict[str, str]:
    return dict(orjson.loads(Path(__file__).with_name("schema_types.json").read_bytes())["subtypes"])


def get_type_names(properties: dict[str, Any]) -> list[str]:
    return [_TYPE_NAMESPACE.sub("", str(name)) for name in _to_list(properties.get("@type"))]


def _iter_list_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield `value` if it is an object, or the objects in it if it is a list, nested lists included."""
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_list_objects(item)


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and "@id" in value and len(value) == 1


def _to_list(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]
