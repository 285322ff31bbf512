"""Evaluates candidate rules with the crawl's own extractor, so that a rule behaves the same once it is written."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, cast

from turbohtml import Element, Node

from crawl_assets.config.field_rules import FieldRule, ValueSource
from crawl_assets.config.rules import PageRule
from crawl_assets.extract.fields import FieldExtractor
from crawl_assets.extract.records import to_text
from crawl_assets.extract.sources import compile_source
from crawl_assets.parse.page import BadBody, Page

type Rule = dict[str, Any]
"""A field or a source as it is written in a site file, such as {"css": "h1"}."""
type Scope = Any
"""What a rule searches: an `each` match, which is an element or a JSON value. None is the whole page."""
type CandidateKind = Literal["structured", "json", "selector", "label", "position"]


class Candidate(NamedTuple):
    rule: Rule
    cost: float
    """Lower is shorter and more likely to survive a redesign: 1 for `h1` or `#price`, over 6 for a position."""
    kind: CandidateKind


def compile_reader(rule: Rule) -> Callable[[Page, Scope], Any]:
    """Return a function that gives the raw value of the field `rule`: None if empty, or a list with `many`."""
    extractor = FieldExtractor(PageRule(), {"value": FieldRule.model_validate(rule)})

    def read_value(page: Page, scope: Scope) -> Any:
        try:
            return extractor.extract_rows(page, [(page if scope is None else scope, None)])[0]["value"]
        except BadBody:
            return None

    return read_value


def compile_finder(rule: Rule) -> Callable[[Page, Scope], list[Any]]:
    """Return a function that gives every match of the source `rule`: elements, strings or JSON values."""
    find = compile_source(FieldRule.model_validate(rule) if rule.keys() & {"type", "many"} else ValueSource(**rule))

    def find_matches(page: Page, scope: Scope) -> list[Any]:
        try:
            return find(page, page if scope is None else scope)
        except BadBody:
            return []

    return find_matches


def get_root(page: Page, scope: Scope) -> Node:
    """Return the node that a selector searches."""
    return scope if isinstance(scope, Node) else page.tree


def select_elements(root: Node, xpath: str, **variables: Any) -> list[Element]:
    """Evaluate an `xpath` that selects elements."""
    return cast("list[Element]", root.xpath(xpath, **variables))


def select_strings(root: Node, xpath: str) -> list[str]:
    """Evaluate an `xpath` that selects text nodes or attributes."""
    return cast("list[str]", root.xpath(xpath))


def normalize_text(value: Any) -> str:
    """Return a raw scalar as text with collapsed whitespace, for comparison. None gives an empty string."""
    return "" if value is None else " ".join(to_text(value).split())
