"""Validates a YAML mapping against a model, and converts pydantic's errors to diagnostics with a suggested fix."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_suggestion
from crawl_assets.config.yaml_diagnostics import KeyPath
from crawl_assets.config.yaml_file import YamlMapping, YamlSequence, format_key, strip_locations

# The names that other crawlers use for these keys.
_SYNONYMS = {
    "urls": ("url", "seeds", "seed", "start_url", "start_urls"),
    "extends": ("base", "inherit", "inherits", "parent"),
    "vars": ("variables", "params"),
    "delay": ("download_delay", "crawl_delay"),
    "max_depth": ("depth", "depth_limit"),
    "concurrency": ("concurrent_requests", "threads"),
    "include": ("allow",),
    "exclude": ("deny",),
    "scope": ("allowed_domains",),
    "headers": ("user_agent", "cookies"),
    "schedule": ("cron",),
    "render": ("javascript", "js", "playwright", "splash"),
    "fields": ("form", "data", "formdata"),
    "css": ("selector",),
    "attr": ("attribute",),
    "json": ("body",),
    "form": ("data", "formdata"),
    "metadata": ("meta",),
    "send": ("method", "post", "form", "formdata", "request"),
    "carry": ("meta", "cb_kwargs"),
}
_PATTERN_KEYS = {"include", "exclude", "download", "match", "match_body", "to", "regex", "render", "block", "capture"}
_EXPECTED_MAPPING = "write a block of `key: value` lines here"
_MESSAGES = {
    "dict_type": _EXPECTED_MAPPING,
    "model_type": _EXPECTED_MAPPING,
    "model_attributes_type": _EXPECTED_MAPPING,
    "list_type": "write a list here, each item after a -",
    "string_type": "write text here, in 'quotes'",
    "bool_type": "write true or false",
    "bool_parsing": "write true or false",
}


def validate_mapping[Model: BaseModel](
    model: type[Model],
    mapping: YamlMapping,
    location: SourceLocation,
    diagnostics: DiagnosticCollector,
    *,
    parent_key: str = "",
    context: Mapping[str, SourceLocation] | None = None,
) -> Model | None:
    """Return the model, or add diagnostics and return None. `location` and `parent_key` are those of `mapping`."""
    # A known key without a value takes its default.
    known_keys = _get_field_types(model)
    values = {
        key: strip_locations(value) for key, value in mapping.items() if value is not None or key not in known_keys
    }
    try:
        return model.model_validate(values, context=context)
    except ValidationError as validation_error:
        errors = validation_error.errors(include_url=False)
    paths_with_unknown_keys = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    reported: set[tuple[SourceLocation, str]] = set()
    for error in errors:
        if error["type"] == "missing" and error["loc"][:-1] in paths_with_unknown_keys:
            continue
        error_location, key_path, value = _locate_error(mapping, location, error["loc"])
        if error["type"] == "extra_forbidden":
            diagnostics.add(error_location, _format_unknown_key(model, error["loc"]))
        elif (error_location, message := _format_error(error, value)) not in reported:
            reported.add((error_location, message))
            if value is None and "headers" in key_path[:-1]:
                # A header without a value may be a value without its name.
                key_path = key_path[:-1]
            keys = [format_key(key)[1:-1] for key in (parent_key, *key_path) if isinstance(key, str) and key]
            diagnostics.add(error_location, f"{'.'.join(keys)}: {message}" if keys else message)
    return None


def locate_patterns(value: Any, parent_key: str = "") -> dict[str, SourceLocation]:
    """Return the location of each pattern in `value` by its text, as the validation context of the `Pattern` type."""
    locations: dict[str, SourceLocation] = {}
    items: list[tuple[str, Any, SourceLocation]] = []
    if isinstance(value, YamlMapping):
        items = [(key, child, value.locations[key]) for key, child in value.items() if key in value.locations]
    elif isinstance(value, YamlSequence):
        items = [(parent_key, child, location) for child, location in zip(value, value.locations, strict=True)]
    for key, child, location in items:
        if not isinstance(child, str):
            locations |= locate_patterns(child, key)
        elif key in _PATTERN_KEYS:
            locations[child] = location
    return locations


def _locate_error(
    mapping: YamlMapping, location: SourceLocation, error_path: KeyPath
) -> tuple[SourceLocation, KeyPath, Any]:
    """Resolve the steps of `error_path` that exist in `mapping`. Shorthands and unions add other steps."""
    value: Any = mapping
    key_path: list[str | int] = []
    for step in error_path:
        in_mapping = isinstance(value, YamlMapping) and step in value
        if in_mapping or (isinstance(value, YamlSequence) and isinstance(step, int) and step < len(value)):
            location, value = value.locations[step], value[step]
            key_path.append(step)
    return location, tuple(key_path), value


def _format_error(error: Mapping[str, Any], raw_value: Any) -> str:
    error_type = error["type"]
    if error_type == "missing":
        return f"{error['loc'][-1]!r} is missing"
    if error_type == "literal_error":
        expected = error["ctx"]["expected"]
        return (
            "must be "
            f"{expected}{format_suggestion(str(error['input']), re.findall(r'[a-z_]+(?=.(?:,| or|$))', expected))}"
        )
    if error_type in _MESSAGES:
        if raw_value is None:
            return "a key here has no value; write `key: value`, with a space after the colon"
        if isinstance(raw_value, YamlSequence) and len(raw_value) == 1 and error_type != "list_type":
            return "[ ] makes a YAML list; put a selector such as '[data-id]' in quotes, or else drop the brackets"
        if isinstance(raw_value, YamlMapping) and error_type == "string_type":
            return "{ } or a colon and a space makes a YAML block; put the value in 'quotes'"
        return _MESSAGES[error_type]
    message: str = error["msg"]
    return re.sub(r"^(Value error|Assertion failed), ", "", message).replace("Input should", "must")


def _format_unknown_key(model: type[BaseModel], error_path: KeyPath) -> str:
    key = str(error_path[-1])
    if ":" in key:
        return f"unknown key {format_key(key)}; put a space after the colon"
    models = [model]
    for step in error_path[:-1]:
        nested_models = [
            nested_model
            for parent_model in models
            if step in _get_field_types(parent_model)
            for nested_model in _find_models(_get_field_types(parent_model)[str(step)])
        ]
        models = nested_models or models
    known_keys = [name for inner_model in models for name in _get_field_types(inner_model)]
    synonyms = [name for name in known_keys if key.lower() in _SYNONYMS.get(name, ())]
    hint = format_suggestion(synonyms[0] if synonyms else key, known_keys)
    if not hint and len(error_path) > 1 and key in _get_field_types(model):
        hint = "; it belongs at the top level, without indentation"
    return f"unknown key {format_key(key)}{hint or '; the keys here are ' + ', '.join(dict.fromkeys(known_keys))}"


def _get_field_types(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the models in `annotation`, including those in lists, dicts and unions."""
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    arguments = get_args(annotation)
    for argument in arguments[:1] if get_origin(annotation) is Annotated else arguments:
        yield from _find_models(argument)
