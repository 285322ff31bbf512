"""Parses YAML into values with source locations.

The values are built from parser events. A file therefore cannot construct objects, limits apply during parsing, and
YAML 1.1's implicit types do not apply: `no`, `1:30`, `007` and `2024-01-31` remain strings.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation
from crawl_assets.config.yaml_diagnostics import KeyPath, describe_syntax_error, get_send_format, lint_scalar

MAX_NESTING = 50
MAX_VALUES = 250_000

_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})\.[0-9]+|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_NBSP_AFTER_COLON_MESSAGE = "a non-breaking space follows the colon; retype it as a plain one"
_STRING_TAG = "tag:yaml.org,2002:str"


class YamlMapping(dict[str, Any]):
    """A mapping with the source location of each key."""

    def __init__(self) -> None:
        self.locations: dict[str, SourceLocation] = {}

    def set_item(self, key: str, value: Any, location: SourceLocation) -> None:
        self[key] = value
        self.locations[key] = location


class YamlSequence(list[Any]):
    """A sequence with the source location of each item."""

    def __init__(self) -> None:
        self.locations: list[SourceLocation] = []

    def append_item(self, value: Any, location: SourceLocation) -> None:
        self.append(value)
        self.locations.append(location)


class PlainScalar(str):
    """An unquoted value under `vars`. Whether it is a number depends on where it is substituted."""


def parse_plain_scalar(text: str) -> str | bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def strip_locations(value: Any) -> Any:
    """Return a deep copy that consists of built-in dicts and lists."""
    if isinstance(value, dict):
        return {key: strip_locations(item) for key, item in value.items()}
    return [strip_locations(item) for item in value] if isinstance(value, list) else value


def get_located_items(mapping: YamlMapping, key: str) -> list[tuple[Any, SourceLocation]]:
    """Return the (item, location) pairs of a `key` that accepts a single value or a list."""
    value = mapping.get(key)
    if isinstance(value, YamlSequence):
        return [pair for pair in zip(value, value.locations, strict=True) if pair[0] is not None]
    return [] if value is None else [(value, mapping.locations[key])]


def parse_yaml(text: str, file_name: str, diagnostics: DiagnosticCollector) -> YamlMapping | None:
    """Return the top-level mapping, or add a diagnostic and return None."""
    lines = text.split("\n")
    try:
        return _DocumentBuilder(text, lines, file_name, diagnostics).build_document()
    except _FatalYamlError as fatal_error:
        diagnostics.add(*fatal_error.args)
    except yaml.MarkedYAMLError as error:
        line, hint = describe_syntax_error(error, lines)
        diagnostics.add(SourceLocation(file_name, line), hint)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        diagnostics.add(SourceLocation(file_name, line), f"remove the invisible character U+{error.character:04X}")
    return None


class _FatalYamlError(Exception):
    """A fatal error. `args` are the location and the message."""


class _DocumentBuilder:
    def __init__(self, text: str, lines: list[str], file_name: str, diagnostics: DiagnosticCollector) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._lines = lines
        self._file_name = file_name
        self._diagnostics = diagnostics
        self._anchors: dict[str, list[Any]] = {}
        self._recordings: list[list[Any]] = []
        self._replays: list[Iterator[Any]] = []
        self._value_count = 0

    def build_document(self) -> YamlMapping:
        root = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            first_event = self._next_event()
            value = self._build_value(first_event, ())
            if value is None:
                continue
            if root is not None:
                raise _FatalYamlError(self._get_location(event), "a site file is one YAML document; remove this ---")
            if not isinstance(value, YamlMapping):
                hint = "write settings as `key: value` and URLs under `urls:`; a bare list of URLs is a .txt file"
                raise _FatalYamlError(
                    self._get_location(first_event), _NBSP_AFTER_COLON_MESSAGE if ":\xa0" in str(value) else hint
                )
            root = value
        return YamlMapping() if root is None else root

    def _next_event(self) -> Any:
        """An alias replays the events of its anchor, so the repeated values count towards the limits."""
        while self._replays and (event := next(self._replays[-1], None)) is None:
            self._replays.pop()
        if not self._replays:
            event = next(self._events)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _FatalYamlError(
                    self._get_location(event), "* starts a YAML alias, and this one has no anchor; use 'quotes'"
                )
            self._replays.append(iter(self._anchors[event.anchor]))
            return self._next_event()
        for recording in self._recordings:
            recording.append(event)
        return event

    def _get_location(self, event: Any) -> SourceLocation:
        return SourceLocation(self._file_name, event.start_mark.line + 1)

    def _build_value(self, event: Any, key_path: KeyPath) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            hint = "put long lists of URLs in a .txt file"
            raise _FatalYamlError(
                self._get_location(event), f"more than {MAX_VALUES:,} values, aliases included; {hint}"
            )
        if len(key_path) > MAX_NESTING:
            raise _FatalYamlError(self._get_location(event), f"nested more than {MAX_NESTING} levels deep")
        if event.tag not in (None, _STRING_TAG):
            hint = "put the value in 'quotes', or write ${NAME} for an environment variable"
            self._diagnostics.add(
                self._get_location(event), f"! starts a YAML tag, which site files do not support; {hint}"
            )
        anchor = None if self._replays else event.anchor
        if anchor:
            self._recordings.append([event])
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._build_mapping(key_path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = YamlSequence()
            while not isinstance(item := self._next_event(), yaml.SequenceEndEvent):
                value.append_item(self._build_value(item, (*key_path, len(value))), self._get_location(item))
        else:
            value = self._build_scalar(event, key_path)
        if anchor:
            self._anchors[anchor] = self._recordings.pop()
        return value

    def _build_mapping(self, key_path: KeyPath) -> YamlMapping:
        mapping = YamlMapping()
        merge_sources: list[Any] = []
        while not isinstance(event := self._next_event(), yaml.MappingEndEvent):
            location = self._get_location(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise _FatalYamlError(location, "a key must be text; put a value that starts with { or [ in 'quotes'")
            key = event.value
            if re.match(r"[^\S ]|\u200b", key):
                raise _FatalYamlError(
                    location, "indented with non-breaking or other special spaces; retype them as plain spaces"
                )
            if ":\xa0" in key:
                raise _FatalYamlError(location, _NBSP_AFTER_COLON_MESSAGE)
            if key == "<<" and not event.style:
                value = self._build_value(self._next_event(), key_path)
                merge_sources += value if isinstance(value, YamlSequence) else [value]
                if not all(isinstance(source, YamlMapping) for source in merge_sources):
                    raise _FatalYamlError(location, "<< takes a block of keys, such as <<: *name")
                continue
            value = self._build_value(self._next_event(), (*key_path, key))
            if key in mapping:
                first_line = mapping.locations[key].line
                self._diagnostics.add(
                    location, f"{format_key(key)} is already set on line {first_line}; keep one, or join them"
                )
            else:
                mapping.set_item(key, value, location)
        if not merge_sources:
            return mapping
        # Merged keys come first, as they do in the file; the order of fields sets the order of columns.
        merged = YamlMapping()
        for source in [*merge_sources, mapping]:
            for key, value in source.items():
                if source is mapping or key not in merged:
                    merged.set_item(key, value, source.locations[key])
        return merged

    def _build_scalar(self, event: Any, key_path: KeyPath) -> Any:
        text: str = event.value
        line = self._lines[event.end_mark.line] if event.end_mark.line < len(self._lines) else ""
        if message := lint_scalar(event, key_path, line):
            self._diagnostics.add(self._get_location(event), message)
        if event.style or event.tag:
            return text
        if text in _NULLS:
            return None
        # Elsewhere the setting's type parses the string, so that a header value of 1.10 is not sent as 1.1.
        in_rule = key_path[:1] in (("records",), ("follow",)) and get_send_format(key_path) != "form"
        if in_rule or (key_path[:1] == ("urls",) and "json" in key_path[1:3]):
            return parse_plain_scalar(text)
        return PlainScalar(text) if key_path[:1] == ("vars",) else text


def format_key(key: str) -> str:
    """Quote and truncate `key`. After a missing space or colon it includes its value, which may be a secret."""
    name = re.split(r"[:=\s]", key, maxsplit=1)[0][:40]
    return repr(name if name == key else f"{name}...")
