"""Models for value sources and for the fields that convert their values."""

import re
from datetime import UTC, date, datetime
from operator import not_
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from crawl_assets.config.expressions import Css, JmesPath, StructuredPath, Template, XPath
from crawl_assets.config.standard_formats import Locale
from crawl_assets.config.value_types import Pattern, StrictModel, ensure_list

FieldType = Literal["text", "html", "markdown", "integer", "number", "boolean", "date", "datetime", "url", "json"]
ArticlePart = Literal["text", "title", "author", "date", "description", "image", "sitename"]
BodyFormat = Literal["markup", "json", "csv"]

_SOURCE_KEYS = ("css", "xpath", "structured", "article", "carried", "header", "value", "table", "csv", "column")
_TYPE_SYNONYMS = {
    **dict.fromkeys(("str", "string"), "text"),
    **dict.fromkeys(("float", "decimal", "double", "price", "money"), "number"),
    **dict.fromkeys(("timestamp", "time"), "datetime"),
    **dict.fromkeys(("dict", "object"), "json"),
    "int": "integer",
    "bool": "boolean",
    "link": "url",
}
_DEFAULT_TYPES: dict[str, tuple[type, ...]] = {"integer": (int,), "number": (int, float), "boolean": (bool,)}


def raise_validation_error(message: str, *key_path: str | int) -> NoReturn:
    """Raise a ValidationError at `location` within the model, so that the message gets that key's line number."""
    raise ValidationError.from_exception_data(
        "rule", [{"type": "value_error", "loc": key_path, "input": None, "ctx": {"error": ValueError(message)}}]
    )


def expand_css_shorthand(value: Any) -> Any:
    if isinstance(value, str):
        return {"css": value}
    if value is None:
        raise ValueError("the value is empty; a selector that starts with # needs quotes")
    if isinstance(value, list):
        raise ValueError("write one selector or a {…} block; a selector that starts with [ needs quotes")
    return value


def _validate_type_name(name: Any) -> Any:
    if name in ("list", "array"):
        raise ValueError("for a list write many: true, with the type of its items")
    if isinstance(name, str) and name in _TYPE_SYNONYMS:
        raise ValueError(f"this type is called {_TYPE_SYNONYMS[name]}")
    return name


def _validate_date_format(pattern: str) -> str:
    if pattern in ("epoch", "epoch_ms"):
        return pattern
    if not re.search("%[YyGcx]", pattern):
        raise ValueError("write epoch, epoch_ms or a strptime format with a year, such as '%d/%m/%Y %H:%M'")
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)  # noqa: DTZ007
    except (ValueError, re.error) as error:
        raise ValueError(f"not a strptime format ({error}); one is '%d/%m/%Y %H:%M'") from None
    return pattern


def _validate_column_name(name: Any) -> str:
    # YAML parses a header such as 2024 as a number.
    if type(name) not in (str, int, date) or not str(name).strip():
        raise ValueError("write the header's text, in quotes if YAML reads it as another type: {column: 'No'}")
    return str(name)


# YAML parses unquoted dates as date objects.
_Constant = Annotated[Any, AfterValidator(lambda value: to_jsonable_python(value))]
_ColumnName = Annotated[str, BeforeValidator(_validate_column_name, json_schema_input_type=str | int)]


class ValueSource(StrictModel):
    """Steps run in this order: one start, such as `css`, then `attr`, `regex` and `json`."""

    css: Css | None = None
    """A CSS selector."""
    xpath: XPath | None = None
    """An XPath 1.0 expression."""
    structured: StructuredPath | None = None
    """JSON-LD or microdata, such as Product.offers.price, or OpenGraph, such as og:title."""
    article: Annotated[
        ArticlePart | None,
        BeforeValidator(lambda part: "text" if part is True else part, json_schema_input_type=ArticlePart | bool),
    ] = None
    """A part of the page's main content. `true` is its text."""
    carried: str | None = None
    """The name of seed metadata, or of a value that a follow rule carried here."""
    header: str | None = None
    """The name of a response header."""
    value: _Constant = None
    """A constant."""
    # Omitted from dumps when unset: a new key would change the fingerprints of existing rules, which counts as an edit.
    table: Css | None = Field(default=None, exclude_if=not_)
    """In `each`: the rows of the HTML tables that this CSS selector matches."""
    csv: Literal[True] | None = Field(default=None, exclude_if=not_)
    """In `each`: the rows of a CSV response."""
    column: _ColumnName | None = Field(default=None, exclude_if=not_)
    """The cell under this header, in a row of `table` or `csv`."""
    attr: str | None = None
    """Read this attribute instead of the element's text."""
    regex: Pattern | None = None
    """Keep what this matches: its first group, if it has one."""
    json_: JmesPath | None = Field(default=None, alias="json")
    """A JMESPath expression."""
    from_: Literal["page", "parent", "url"] | None = Field(default=None, alias="from")
    """Read the whole page, the parent of the `each` match, or the page's URL."""

    @property
    def source_key(self) -> str | None:
        return next((name for name in _SOURCE_KEYS if getattr(self, name) is not None), None)

    @property
    def is_blank(self) -> bool:
        return not (self.source_key or self.attr or self.regex or self.json_ or self.from_)

    @property
    def body_format(self) -> BodyFormat | None:
        """The body format that this source requires when it is applied to a whole page."""
        if self.source_key in ("css", "xpath", "structured", "article", "table"):
            return "markup"
        if self.csv:
            return "csv"
        return (
            "json" if self.json_ and not (self.source_key or self.attr or self.regex or self.from_ == "url") else None
        )

    @property
    def yields_rows(self) -> bool:
        return bool(self.table or self.csv)

    @property
    def yields_json(self) -> bool:
        """Whether the source yields JSON values, as opposed to elements or text."""
        return bool(self.json_) or (self.source_key in ("structured", "value", "carried") and not self.regex)

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        source_keys = [name for name in _SOURCE_KEYS if getattr(self, name) is not None]
        if len(source_keys) > 1:
            raise_validation_error(f"{source_keys[0]} and {source_keys[1]} are both sources: keep one", source_keys[1])
        if self.yields_rows and (self.attr or self.regex or self.json_):
            raise_validation_error(
                f"{source_keys[0]} gives whole rows: put attr, regex and json on a field with column", source_keys[0]
            )
        if self.attr and source_keys and source_keys[0] not in ("css", "xpath", "column"):
            raise_validation_error(
                f"attr requires an element, which {source_keys[0]} does not return: remove attr", "attr"
            )
        if self.from_ == "url" and (source_keys or self.attr):
            raise_validation_error("from: url returns text, so it takes no source or attr: use regex", "from")
        return self


class FieldRule(ValueSource):
    """One column of a table."""

    template: Template | None = None
    """A template of other fields, {url}, and {value} for the value of this field's source."""
    many: bool = False
    """Return a list of all matches instead of the first match."""
    type: Annotated[FieldType, BeforeValidator(_validate_type_name)] = "text"
    """What the value is converted to."""
    format: Annotated[str, AfterValidator(_validate_date_format)] | None = None
    """For dates: a strptime format, epoch or epoch_ms."""
    locale: Locale | None = None
    """Overrides the site's locale."""
    default: _Constant = None
    """The value when the source finds nothing."""
    required: bool = False
    """Drop a record in which this field is empty."""

    @property
    def column_type(self) -> str:
        """A type name such as `number` or `list[text]`."""
        return f"list[{self.type}]" if self.many else self.type

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.format and self.type not in ("date", "datetime"):
            raise_validation_error(
                "format is for dates: add type: date or type: datetime; numbers follow locale", "format"
            )
        if self.default is None:
            return self
        if self.many and not isinstance(self.default, list):
            raise_validation_error(f"with many, the default is a list: [{self.default}]", "default")
        for default in self.default if self.many else [self.default]:
            if not _matches_type(default, self.type):
                raise_validation_error(
                    f"{default!r} is not of type {self.type}: change the default or the type", "default"
                )
        return self


def _matches_type(default: Any, field_type: FieldType) -> bool:
    if field_type in ("date", "datetime"):
        try:
            (date if field_type == "date" else datetime).fromisoformat(str(default))
        except ValueError:
            return False
    return field_type == "json" or type(default) in _DEFAULT_TYPES.get(field_type, (str, int, float, bool))


SourceOrSelector = Annotated[
    ValueSource, BeforeValidator(expand_css_shorthand, json_schema_input_type=str | ValueSource)
]
FieldOrSelector = Annotated[FieldRule, BeforeValidator(expand_css_shorthand, json_schema_input_type=str | FieldRule)]
EachSteps = Annotated[
    list[SourceOrSelector],
    BeforeValidator(ensure_list, json_schema_input_type=str | ValueSource | list[str | ValueSource]),
]
