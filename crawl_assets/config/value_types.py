"""Pydantic types shared by the site file models."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationInfo,
    WithJsonSchema,
)

from crawl_assets.config.patterns import locate_pattern

_T = TypeVar("_T")
_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    )
    for name in names.split()
}
_BYTES_PER_UNIT = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_QUANTITY = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) *([a-z]+) *")
_MAX_SECONDS = 100 * 365 * 86400


class StrictModel(BaseModel):
    """Base model of a mapping in a site file. It rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


class ShorthandSchema:
    """Adds the alternative input form that a type's validator accepts to its JSON Schema."""

    def __init__(self, schema: dict[str, Any] | None = None) -> None:
        """If `schema` is None, the type is a list and the shorthand is a single item."""
        self.schema = schema

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        full_schema = handler(core_schema)
        return {"anyOf": [full_schema, self.schema or full_schema.get("items", {})]}


def _parse_quantity(value: Any, units: dict[str, Any], hint: str) -> Any:
    text = str(value).strip().lower()
    if re.fullmatch(r"0+(\.0*)?", text):
        return 0
    quantities = _QUANTITY.findall(text)
    if not quantities or _QUANTITY.sub("", text) or any(unit not in units for _, unit in quantities):
        raise ValueError(f"write a number and a unit {hint}")
    return sum(float(number) * units[unit] for number, unit in quantities)


def _parse_seconds(value: Any) -> Any:
    if re.search(r"\d *M\b", str(value)):
        raise ValueError("M could be minutes or months; write m for minutes, or days such as 30d")
    seconds = _parse_quantity(value, _SECONDS_PER_UNIT, "(ms, s, m, h, d, w), such as 0.5s or 6h")
    if seconds > _MAX_SECONDS:
        raise ValueError("must be at most 100 years")
    return seconds


def _parse_bytes(value: Any) -> int:
    return int(_parse_quantity(value, _BYTES_PER_UNIT, "(B, kB, MB, GB), such as 50MB"))


def _parse_count(value: Any) -> int:
    # Pydantic would parse `true` as 1, and a German 100.000 as 100.
    if not re.fullmatch(r"-?(\d{1,18}|\d{1,3}([_, ]\d{3}){1,5})", str(value)):
        raise ValueError("write a whole number, such as 5 or 100000")
    return int(re.sub("[_, ]", "", str(value)))


def _validate_regex(pattern: str, info: ValidationInfo) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        hint = "; for any text write .* and for a question mark \\?" if "repeat" in str(error) else ""
        raise ValueError(f"not a regular expression: {error}{hint}") from None
    location = (info.context or {}).get(pattern)
    return locate_pattern(pattern, location) if location else pattern


def ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def is_disabled(value: Any) -> bool:
    return value is False or (isinstance(value, str) and value.lower() in ("none", "never", "off", "no", "false"))


DISABLED_SCHEMA = {"enum": ["none", "never", "off", "no", False]}
_QUANTITY_SCHEMA = WithJsonSchema({"anyOf": [{"type": "string", "pattern": r"^[\d.]+ *[A-Za-z]|^0$"}, {"const": 0}]})

Seconds = Annotated[float, BeforeValidator(_parse_seconds), _QUANTITY_SCHEMA]
Bytes = Annotated[int, BeforeValidator(_parse_bytes), _QUANTITY_SCHEMA]
Count = Annotated[int, BeforeValidator(_parse_count), ShorthandSchema({"type": "string", "pattern": r"^[\d_, ]+$"})]
Pattern = Annotated[str, AfterValidator(_validate_regex)]
OneOrMore = Annotated[list[_T], BeforeValidator(ensure_list), ShorthandSchema()]
OrNone = Annotated[
    _T | None, BeforeValidator(lambda value: None if is_disabled(value) else value), ShorthandSchema(DISABLED_SCHEMA)
]
OrEmpty = Annotated[
    _T, BeforeValidator(lambda value: [] if is_disabled(value) else value), ShorthandSchema(DISABLED_SCHEMA)
]
