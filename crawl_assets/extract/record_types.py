"""Converts a table's records: declared fields by their rule, hook fields by type inference."""

from dataclasses import dataclass
from typing import Any

from crawl_assets.config.rules import RecordRule
from crawl_assets.config.settings import Settings
from crawl_assets.core.invisible_text import remove_invisible_from_json
from crawl_assets.extract.conversion import ConversionContext, Converter, compile_converter
from crawl_assets.extract.dates import DateParser
from crawl_assets.extract.hook_values import infer_type, strip_type_tags
from crawl_assets.extract.records import is_empty

# Raw values of these Python types need no conversion.
_NATIVE_TYPES = {"text": str, "html": str, "integer": int, "number": float, "boolean": bool}


@dataclass(slots=True)
class TypedRecord:
    values: dict[str, Any]
    types: dict[str, str] | None = None
    failures: dict[str, Any] | None = None
    drop_reason: str | None = None


class RecordConverter:
    def __init__(self, rule: RecordRule | None, settings: Settings, *, has_hooks: bool) -> None:
        fields = rule.fields if rule else {}
        self.key_fields = rule.key if rule else []
        self.declared_types = {name: field.column_type for name, field in fields.items()}
        self._required_fields = [name for name, field in fields.items() if field.required]
        self._url_fields = {name for name, field in fields.items() if field.type == "url"}
        self._has_hooks = has_hooks
        self._date_parser = DateParser(locale=None, timezone=settings.timezone, pattern=None)
        self._fields: list[tuple[str, Any, Converter, bool]] = []
        self._defaults: dict[str, tuple[Any, Converter]] = {}
        for name, field in fields.items():
            convert = compile_converter(field, locale=settings.locale, timezone=settings.timezone)
            self._fields.append((name, None if field.many else _NATIVE_TYPES.get(field.type), convert, field.many))
            if field.default is not None:
                # A default is a YAML value, so the site's `format` and `locale` do not apply.
                default_rule = field.model_copy(update={"format": None, "json_": "@"})
                self._defaults[name] = (
                    field.default,
                    compile_converter(default_rule, locale=None, timezone=settings.timezone),
                )

    def convert_record(self, raw: dict[str, Any], context: ConversionContext) -> TypedRecord:
        values: dict[str, Any] = {}
        failures: dict[str, Any] = {}
        for name, native_type, convert, many in self._fields:
            value: Any = raw.get(name)
            if type(value) is native_type and (
                value.isascii() and value.strip() if native_type is str else abs(value) < 2**63
            ):
                values[name] = value
                continue
            # In a URL, an invisible character is part of the address.
            if not (type(value) is str and value.isascii()) and name not in self._url_fields:
                value = remove_invisible_from_json(value)
                if many and type(value) is list and value is not raw[name]:
                    value = [item for item in value if item != ""]
            if is_empty(value) and not (value == [] and self.declared_types[name] == "json"):
                if name not in self._defaults:
                    values[name] = [] if many else None
                    continue
                value, convert = self._defaults[name]
            elif self._has_hooks:
                value = strip_type_tags(value)
            if many:
                values[name] = _convert_list(value, convert, context, name, failures)
                continue
            try:
                values[name] = convert(value, context)
            except ValueError, OverflowError:
                values[name], failures[name] = None, value
        record = TypedRecord(values, None, failures or None)
        if self._has_hooks:
            hook_values = {name: value for name, value in raw.items() if name not in values}
            self._add_inferred_fields(remove_invisible_from_json(hook_values), record, context)
        for name in self._required_fields:
            if is_empty(values[name]):
                record.drop_reason = f"required field {name} {self.describe_empty_field(name, record)}"
                break
        return record

    def convert_hook_row(
        self, raw: dict[str, Any], failures: dict[str, Any] | None, context: ConversionContext
    ) -> TypedRecord:
        """Convert a row from the `process` hook. Infer every field's type, since the hook may change any of them."""
        record = TypedRecord({}, None, failures)
        self._add_inferred_fields(
            {**{name: raw[name] for name in self.declared_types if name in raw}, **raw}, record, context
        )
        return record

    def describe_empty_field(self, name: str, record: TypedRecord) -> str:
        failed = record.failures and name in record.failures
        return f"could not be read as {self.declared_types.get(name, 'a date')}" if failed else "is empty"

    def _add_inferred_fields(self, raw: dict[str, Any], record: TypedRecord, context: ConversionContext) -> None:
        types = {}
        for name, value in raw.items():
            type_name, declared_type = infer_type(value), self.declared_types.get(name, "")
            value = strip_type_tags(value)
            if "datetime" in type_name:
                failures = dict(record.failures or {})
                datetimes = _convert_list(
                    value,
                    lambda item, item_context: self._date_parser.parse_datetime(item, item_context.fetched_at),
                    context,
                    name,
                    failures,
                )
                value, record.failures = datetimes if isinstance(value, list) else datetimes[0], failures or None
            elif (type_name, declared_type) == ("integer", "number"):
                value, type_name = float(value), declared_type
            elif (type_name, declared_type) == ("number", "integer") and value.is_integer() and abs(value) < 2**53:
                # Many pandas operations upcast integers to floats.
                value, type_name = int(value), declared_type
            elif declared_type in (
                "json",
                "list[json]" if isinstance(value, list) else "json",
            ) or type_name == _get_base_type(declared_type):
                type_name = declared_type
            record.values[name], types[name] = value, type_name
        record.types = types or None


def _get_base_type(type_name: str) -> str:
    return type_name.replace("html", "text").replace("markdown", "text").replace("url", "text")


def _convert_list(
    value: Any, convert: Converter, context: ConversionContext, name: str, failures: dict[str, Any]
) -> list[Any]:
    """Convert each item. A failed item becomes None, so that parallel lists stay aligned."""
    converted = []
    for item in value if isinstance(value, list) else [value]:
        try:
            converted.append(None if item is None else convert(item, context))
        except ValueError, OverflowError:
            converted.append(None)
            failures[name] = value
    return converted
