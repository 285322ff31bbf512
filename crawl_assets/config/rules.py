"""The `records` and `follow` blocks of a site file."""

import difflib
import re
from collections.abc import Iterable
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from crawl_assets.config.expressions import Template, get_slot_names
from crawl_assets.config.field_rules import (
    BodyFormat,
    EachSteps,
    FieldOrSelector,
    FieldRule,
    SourceOrSelector,
    ValueSource,
    expand_css_shorthand,
    raise_validation_error,
)
from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.request_options import RequestOptions
from crawl_assets.config.standard_formats import Headers
from crawl_assets.config.table_names import find_invalid_field_name, validate_table_name
from crawl_assets.config.value_types import Pattern, StrictModel, ensure_list
from crawl_assets.core.request import Request

TableName = Annotated[str, AfterValidator(validate_table_name)]

_NEXT = re.compile(r"(?<![A-Za-z])(?:next(?![a-z])|NEXT(?![A-Z]))|Next(?![a-z])")
# Next.js names its root and its data this way, and :not(.next) means the opposite.
_NOT_NEXT = re.compile(r"__next\w*|:not\([^)]*\)", re.IGNORECASE)


class PageRule(StrictModel):
    """Base class of record and follow rules: selects pages, and parts of them."""

    match: Pattern | None = None
    """Which pages the rule reads: a regular expression, searched in the URL. Default: all."""
    match_body: Pattern | None = None
    """Which of several POST requests to one URL: a regular expression, searched in the body as compact JSON."""
    each: EachSteps = []
    """The repeated part of the page. In a list, each step is searched inside the matches of the one before."""

    @property
    def has_match_pattern(self) -> bool:
        return self.match is not None or self.match_body is not None

    @property
    def column_names(self) -> list[str]:
        """The headers that the rule reads in the rows of `table` or `csv`."""
        return list(dict.fromkeys(source.column for source in self._list_sources() if source.column))

    def _list_sources(self) -> list[ValueSource]:
        raise NotImplementedError

    def matches_request(self, request: Request) -> bool:
        if self.match is not None and not search_pattern(self.match, request.url):
            return False
        if self.match_body is None:
            return True
        return request.method != "GET" and search_pattern(self.match_body, request.serialize_body())

    def _get_body_format(self, sources: Iterable[ValueSource]) -> BodyFormat | None:
        page_sources = [*self.each[:1], *(source for source in sources if not self.each or source.from_ == "page")]
        return next((source.body_format for source in page_sources if source.body_format), None)

    def _check_each(self) -> None:
        for step in self.each:
            if step.is_blank or step.from_:
                raise_validation_error(
                    "each needs a selector or a path, and no from: such as .card or {json: items}", "each"
                )
            if step.column:
                raise_validation_error("column belongs in a field; each takes {table: SELECTOR} or {csv: true}", "each")
        if any(step.yields_rows for step in self.each[:-1]):
            raise_validation_error("table or csv must be the last step of each", "each")
        if self.each and self.each[-1].yields_rows and not self.column_names:
            raise_validation_error("the header is found by its names: add a field such as {column: Price}", "each")

    def _check_source_context(self, source: ValueSource, *key_path: str) -> None:
        """Reject a `source` that can never match in the context of this rule."""
        self._check_row_context(source, *key_path)
        if source.from_ == "parent" and not self.each:
            raise_validation_error("from: parent needs each; leave it out", *key_path, "from")
        if not self.each or source.from_ == "page":
            if source.attr and not source.source_key:
                raise_validation_error("attr needs an element: add css or xpath", *key_path, "attr")
        elif source.from_ is None:
            if self.each[-1].yields_json and (source.css or source.xpath or source.attr):
                path = source.css or "NAME"
                raise_validation_error(f"each gives JSON here: write {{json: {path}}}, or add from: page", *key_path)
            if source.xpath and source.xpath.lstrip("( ").startswith("/"):
                hint = "start it with a dot to search the each match, or add from: page"
                raise_validation_error(f"this path searches the whole page: {hint}", *key_path, "xpath")

    def _check_row_context(self, source: ValueSource, *key_path: str) -> None:
        if source.yields_rows:
            message = f"{source.source_key} belongs in each; read its cells with {{column: HEADER}}"
            raise_validation_error(message, *key_path, source.source_key or "")
        in_row = bool(self.each) and self.each[-1].yields_rows and source.from_ is None
        if source.column and not in_row:
            message = "column reads a row: it needs each: {table: SELECTOR} or each: {csv: true}, and no from"
            raise_validation_error(message, *key_path, "column")
        has_no_source = not (source.source_key or (isinstance(source, FieldRule) and source.template))
        if in_row and self.each[-1].csv and (source.body_format or source.attr or has_no_source):
            raise_validation_error("a CSV row has only text cells: write {column: HEADER}", *key_path)

    def _check_fields(self, fields: dict[str, FieldRule], parent_key: str) -> None:
        known_names = {"url", *(name for name, field in fields.items() if not field.template)}
        for name, field in fields.items():
            self._check_source_context(field, parent_key, name)
            if field.is_blank and not (field.template or self.each):
                raise_validation_error(
                    "the field has no source: add css, xpath, json, structured, carried or value", parent_key, name
                )
            for slot_name in get_slot_names(field.template or ""):
                if slot_name not in known_names and not (slot_name == "value" and (self.each or not field.is_blank)):
                    message = f"{{{slot_name}}} is not a field, or is a template that is defined later"
                    raise_validation_error(
                        message + _format_name_suggestion(slot_name, known_names), parent_key, name, "template"
                    )
            known_names.add(name)


def _format_name_suggestion(name: str, known_names: Iterable[str]) -> str:
    names = sorted(known_names)
    close_matches = difflib.get_close_matches(name, names, 1)
    return f": did you mean {close_matches[0]}?" if close_matches else f": choose from {', '.join(names)}"


class RecordRule(PageRule):
    """One table. Without `fields`, it declares the key of a table that the `extract` hook fills."""

    key: Annotated[list[str], BeforeValidator(ensure_list, json_schema_input_type=str | list[str])] = []
    """The field or fields that identify a record. Default: the page's URL."""
    fields: dict[str, FieldOrSelector] = {}
    """The table's columns."""
    expect: SourceOrSelector | None = None
    """A source that every valid page matches. Any other page is an error, and keeps its earlier records."""
    keep: Literal["forever"] | None = None
    """Never remove a record, as for a feed that shows only the latest items."""
    remove_when: Literal["unlinked"] | None = None
    """Also remove a record when no page links to its page any more."""

    def _list_sources(self) -> list[ValueSource]:
        return list(self.fields.values())

    @property
    def body_format(self) -> BodyFormat | None:
        return self._get_body_format(self.fields.values()) or (self.expect.body_format if self.expect else None)

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if collision := find_invalid_field_name(self.fields):
            raise_validation_error(collision[1], "fields", collision[0])
        self._check_each()
        self._check_fields(self.fields, "fields")
        for name, field in self.fields.items():
            if (not self.each or field.from_ == "page") and field.body_format not in (None, self.body_format):
                hint = "for JSON inside a page, give its script too: {css: 'script#data', json: …}"
                raise_validation_error(f"a rule reads either HTML or JSON; {hint}", "fields", name)
        if self.expect and (self.expect.is_blank or self.expect.yields_rows or self.expect.column):
            raise_validation_error("expect needs a selector or a path, such as h1 or {json: data}", "expect")
        if self.expect and self.expect.body_format not in (None, self.body_format):
            format_name = "HTML" if self.body_format == "markup" else str(self.body_format).upper()
            raise_validation_error(f"the rule reads {format_name}, so expect must too", "expect")
        if self.keep and self.remove_when:
            raise_validation_error("keep: forever never removes a record: leave out one of the two", "remove_when")
        self._check_key()
        return self

    def _check_key(self) -> None:
        if self.each and not self.fields:
            raise_validation_error("each needs fields to read from its matches", "each")
        if self.each and not set(self.key) - {"url"}:
            example = next(iter(self.fields))
            raise_validation_error(
                f"each yields several records per page, so add a key that is unique: key: {example}", "each"
            )
        for name in self.key if self.fields else ():
            if name != "url" and name not in self.fields:
                raise_validation_error(
                    f"the key {name} is not a field" + _format_name_suggestion(name, self.fields), "key"
                )


def _require_table_names(value: Any) -> Any:
    if any(map(_is_record_rule, ensure_list(value))):
        raise ValueError("the table's name is missing: add a line such as `products:`, and indent the rule under it")
    return value


def _is_record_rule(value: Any) -> bool:
    """Whether `value` is a rule. A table can be named `match` or `fields` too, but then its value is a rule."""
    keys = RecordRule.model_fields.keys()
    if not isinstance(value, dict) or not value.keys() <= keys:
        return False
    return any(child is not None and not (isinstance(child, dict) and child.keys() <= keys) for child in value.values())


RecordRules = Annotated[dict[TableName, RecordRule], BeforeValidator(_require_table_names)]


def _expand_condition(value: Any) -> Any:
    return {"json": value} if isinstance(value, str) else value


class FollowRule(PageRule, ValueSource):
    """Links to follow from a page."""

    to: Pattern | None = None
    """Keep only links whose URL matches this regular expression."""
    template: Template | None = None
    """Builds the URL from {value}, or from the keys of a JSON match, such as /items/{id}."""
    send: RequestOptions | None = None
    """Makes each link a POST, such as {json: {id: '{id}'}} or {form: …}. Its strings are templates."""
    headers: Headers = Field({}, exclude_if=not_)  # Keeps the fingerprints of older rules.
    """Sent with each link's request, to listed hosts only. The values are templates."""
    carry: dict[str, FieldOrSelector] = {}
    """Values from this page that the linked page reads with `carried`."""
    paginate: bool | None = None
    """Whether the link is the next page of a list. Default: true if the selector or path has the word next."""
    count: str | None = None
    """The page number or offset parameter. It is incremented until a page is empty."""
    first: int | None = None
    """The value of `count` on a page whose request omits it. Default: 1, or 0 with a step."""
    step: int = Field(1, ge=1)
    """The increment of `count`."""
    set: str | None = None
    """Repeat this request with the found cursor in this query parameter, or at this dotted path of its body."""
    while_: (
        Annotated[ValueSource, BeforeValidator(_expand_condition, json_schema_input_type=str | ValueSource)] | None
    ) = Field(None, alias="while")
    """Follow only if this is true: a JMESPath expression, or a source such as {css: a.next}."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return expand_css_shorthand(value)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [{"type": "string"}, handler(schema)]}

    def _list_sources(self) -> list[ValueSource]:
        return [self, *self.carry.values()]

    @property
    def is_pagination(self) -> bool:
        if self.paginate is not None:
            return self.paginate
        path = self.json_ or " ".join(filter(None, (self.css, self.xpath, self.structured, self.header, self.regex)))
        return bool(self.count or self.set or _NEXT.search(_NOT_NEXT.sub("", path)))

    @property
    def selects_all_anchors(self) -> bool:
        return self.is_blank and not (self.each or self.count or self.template)

    @property
    def page_body_format(self) -> BodyFormat | None:
        return "markup" if self.selects_all_anchors else self._get_body_format([self])

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        self._check_each()
        self._check_source_context(self)
        self._check_fields(self.carry, "carry")
        if self.while_ and (self.while_.yields_rows or self.while_.column):
            raise_validation_error("while reads the whole page, so it takes no table, csv or column", "while")
        for name, field in self.carry.items():
            if field.required or field.type not in ("text", "html", "url", "json"):
                raise_validation_error(
                    "a value is carried raw: put type and required on the field that reads it", "carry", name
                )
        if self.send and (self.count or self.set):
            raise_validation_error(
                "count and set repeat this page's own request: put its body in the seed, and leave out send", "send"
            )
        if self.send and self.send.is_get:
            raise_validation_error("send needs a body, such as {json: {id: '{id}'}} or {form: {id: '{value}'}}", "send")
        if self.send and (double_braces := re.search(r"\{\{ *([\w.]+) *\}\}", str(self.send.format_and_body))):
            raise_validation_error(f"a template has single braces: write '{{{double_braces[1]}}}'", "send")
        if self.count:
            self._check_count()
        elif self.first is not None or self.step != 1:
            raise_validation_error(
                "first and step go with count, such as {count: offset, step: 20}", "step" if self.step > 1 else "first"
            )
        elif self.set and (self.is_blank or self.template):
            raise_validation_error(
                "set takes a cursor from a source, and no template: {json: next_cursor, set: cursor}", "set"
            )
        elif self.is_blank and not (self.each or self.to or self.template):
            raise_validation_error(
                "say which links to take: css, xpath or json, or to: PATTERN for links by their URL"
                " (match picks the pages that the rule reads)"
            )
        return self

    def _check_count(self) -> None:
        if self.set or not self.is_blank:
            raise_validation_error(
                "count takes no source or set; name a page's items with each, or a condition with while", "count"
            )
        if self.template and get_slot_names(self.template) != [self.count]:
            raise_validation_error(
                f"with count, the template holds {{{self.count}}} once and nothing else in braces", "template"
            )
