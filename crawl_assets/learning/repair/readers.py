"""Reads the comparable values of one rule from a page or an `each` match."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import turbohtml
from pydantic import ValidationError
from turbohtml import Element, Node

from crawl_assets.config.field_rules import FieldRule
from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.settings import Settings
from crawl_assets.extract.conversion import ConversionContext, compile_converter
from crawl_assets.extract.elements import get_text
from crawl_assets.extract.sources import can_read_page, flatten_values
from crawl_assets.learning.evaluation import Rule, Scope, compile_finder, compile_reader, normalize_text
from crawl_assets.learning.json_candidates import iter_json_leaves
from crawl_assets.parse.page import Page

type Values = tuple[str, ...]
"""The typed values of a rule as text. A rule without `many` has at most one."""

SELECTOR_KEYS = ("css", "xpath", "structured")
SOURCE_KEYS = (*SELECTOR_KEYS, "attr", "regex", "json", "to")
"""The keys that a repair may replace. `to` filters the links of a `follow` rule."""


class Context(NamedTuple):
    page: Page
    scope: Scope = None

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.page), self.scope if isinstance(self.scope, Node) else id(self.scope)


class Example(NamedTuple):
    """One page or record, before and after the redesign."""

    old: Context
    new: Context


@dataclass(frozen=True, eq=False)
class RuleReader:
    source: Rule
    """Has only `SOURCE_KEYS`."""
    options: Rule
    """The field's `type`, `format`, `locale` and `many`."""
    settings: Settings
    is_each: bool = False

    def with_source(self, source: Rule) -> RuleReader:
        return RuleReader(source, self.options, self.settings, self.is_each)

    @property
    def is_many(self) -> bool:
        return self.is_each or bool(self.options.get("many"))

    @property
    def is_quantity(self) -> bool:
        return self.options.get("type") in ("integer", "number", "date", "datetime")

    def list_element_readers(self) -> list[RuleReader]:
        """Return readers of one element: with the rule's steps, then without those that its type makes optional."""
        keys = () if "json" in self.source else ("attr", "regex", "to")
        step_sets = [{key: self.source[key] for key in keys if key in self.source}]
        if step_sets[0].keys() & {"regex", "to"} and (self.is_quantity or self.options.get("type") == "url"):
            step_sets.append({key: value for key, value in step_sets[0].items() if key == "attr"})
        return [self.with_source({"css": ":scope"} | steps) for steps in step_sets]

    @property
    def attribute(self) -> str | None:
        """The attribute that holds the value, or None for the element's text."""
        attribute: str | None = self.source.get("attr")
        return attribute or ("href" if self.options.get("type") == "url" else None)

    @cached_property
    def _rule(self) -> Rule:
        source = {key: value for key, value in self.source.items() if key != "to"}
        return (source or {"css": "a[href]"}) | self.options

    @cached_property
    def _field(self) -> FieldRule:
        return FieldRule.model_validate(self._rule)

    def is_valid(self) -> bool:
        try:
            return bool(self._field)
        except ValidationError:
            return False

    @cached_property
    def _compiled(self) -> tuple[Any, Any, Any]:
        convert = compile_converter(self._field, locale=self.settings.locale, timezone=self.settings.timezone)
        return compile_reader(self._rule), compile_finder(self._rule), convert

    def _can_read(self, context: Context) -> bool:
        if context.scope is None:
            return can_read_page(context.page, self._field.body_format, explicit_match=False)
        return not isinstance(context.scope, Node) or self._field.body_format != "json"

    def find_items(self, context: Context) -> list[Any]:
        """Return the matches of an `each` step. A string of HTML is parsed, for the next step or the fields."""
        items = flatten_values(self._compiled[1](*context)) if self._can_read(context) else []
        return [
            turbohtml.parse_fragment(item, "template") if isinstance(item, str) and "<" in item else item
            for item in items
        ]

    def find_elements(self, context: Context) -> list[Element]:
        """Return the elements from which the rule reads its values."""
        selector: Rule = {key: self.source[key] for key in ("css", "xpath") if key in self.source}
        if "json" in self.source or not self._can_read(context):
            return []
        if not selector and "attr" in self.source:
            return [context.scope] if isinstance(context.scope, Element) else []
        if not selector and self.source.keys() != {"to"}:
            return []
        matches = compile_finder(selector or {"css": "a[href]"})(*context)
        elements = [match for match in matches if isinstance(match, Element)]
        if self.source.keys() & {"regex", "to", "attr"} and not self.is_each:
            step_reader = self.list_element_readers()[0]
            elements = [element for element in elements if step_reader.read_values(Context(context.page, element))]
        return elements if self.is_many else elements[:1]

    def read_raw_values(self, context: Context) -> list[Any]:
        if self.is_each:
            return [get_item_text(context.page, item) for item in self.find_items(context)]
        value = self._compiled[0](*context) if self._can_read(context) else None
        return flatten_values([value]) if self.is_many else [] if value is None else [value]

    def read_values(self, context: Context) -> Values:
        """Return the values that convert to the field's type."""
        values = tuple(filter(None, map(normalize_text, self._convert_values(context))))
        if self.options.get("type") == "url":  # A card often links twice to its page.
            values = tuple(dict.fromkeys(values))
        pattern = self.source.get("to")
        return tuple(value for value in values if search_pattern(pattern, value)) if pattern else values

    def _convert_values(self, context: Context) -> Iterator[Any]:
        page = context.page
        for value in self.read_raw_values(context):
            with suppress(ValueError, OverflowError):
                yield self._compiled[2](value, ConversionContext(page.base_url, page.fetched_at))


def get_item_text(page: Page, item: Any) -> str:
    """Return the text of an element, or the scalars of a JSON value."""
    if isinstance(item, Node):
        return get_text(page, item)
    return " ".join(
        normalize_text(scalar) for _, value, _ in iter_json_leaves(item) for scalar in flatten_values([value])
    )
