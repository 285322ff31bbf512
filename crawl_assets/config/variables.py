"""Substitutes `${vars.NAME}` in the parsed YAML of a site. A value is never parsed as YAML again."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_suggestion
from crawl_assets.config.yaml_diagnostics import KeyPath, get_send_format
from crawl_assets.config.yaml_file import (
    MAX_NESTING,
    MAX_VALUES,
    PlainScalar,
    YamlMapping,
    YamlSequence,
    format_key,
    parse_plain_scalar,
)
from crawl_assets.core.errors import SiteFileError

VARIABLE_REFERENCE = re.compile(r"\$\{vars\.([\w-]+)\}")
MAX_SUBSTITUTED_CHARACTERS = 10_000_000

_POSSIBLE_REFERENCE = re.compile(r"\$\{+\s*vars?\s*\.|\$vars\.|\{\{\s*vars\.")
# The sensor finds these files without substituting variables.
_FILE_KEYS = ("filter_file", "ca_file")
_URL_KEYS = {("urls",), ("urls", "url"), ("sitemaps",), ("follow", "template"), ("login", "url")}
# Braces stay, so that a variable can hold a range or a placeholder.
_QUERY_DELIMITER = re.compile(r"[&#+ ]|%(?![0-9A-Fa-f]{2})")


class VariableScope:
    def __init__(self, layers: list[YamlMapping], diagnostics: DiagnosticCollector) -> None:
        """Remove `vars` from each of `layers`, which are in ascending precedence. The last is the site's own."""
        self._diagnostics = diagnostics
        self._definitions = YamlMapping()
        self._referenced_names: set[str] = set()
        self._value_count = self._character_count = 0
        self._own_names: set[str] = set()
        for layer in layers:
            definitions = layer.pop("vars", None) or YamlMapping()
            if not isinstance(definitions, YamlMapping):
                diagnostics.add(layer.locations["vars"], "vars: write a block of `name: value` lines")
                continue
            self._own_names = set(definitions)
            for name, value in definitions.items():
                if not re.fullmatch(r"[\w-]+", name):
                    hint = "write `name: value`, with letters, digits, _ and - in the name"
                    diagnostics.add(definitions.locations[name], f"vars: {format_key(name)} is not a name; {hint}")
                self._definitions.set_item(name, value, definitions.locations[name])

    def substitute_layer(self, layer: YamlMapping) -> YamlMapping:
        """Return a copy of `layer`. A reference to a variable without a value stays, for `check_references`."""
        return self._substitute_mapping(layer, (), ()) if self._definitions else layer

    def check_references(self, mapping: YamlMapping) -> None:
        """Report the references that remain in the merged `mapping`, and misspelled overrides."""
        for text, location in _iter_strings(mapping):
            if "var" not in text:
                continue
            for name in VARIABLE_REFERENCE.findall(text):
                if self._definitions.get(name) is not None:
                    self._diagnostics.add(location, f"{' and '.join(_FILE_KEYS)} cannot contain a variable")
                    continue
                hint = format_suggestion(name, self._definitions.keys() - self._referenced_names - {name})
                hint = hint or f"; add `vars: {{{name}: VALUE}}` to the site's file"
                self._diagnostics.add(location, f"${{vars.{name}}} has no value{hint}")
            if _POSSIBLE_REFERENCE.search(VARIABLE_REFERENCE.sub("", text)):
                self._diagnostics.add(location, "write a variable as ${vars.NAME}")
        # Otherwise the site would silently get the base file's value.
        inherited_names = (self._referenced_names & self._definitions.keys()) - self._own_names
        for name in self._own_names - self._referenced_names if not self._diagnostics else ():
            if suggestion := format_suggestion(name, inherited_names):
                self._diagnostics.add(self._definitions.locations[name], f"vars: nothing uses {name!r}{suggestion}")

    def _substitute_value(self, value: Any, location: SourceLocation, key_path: KeyPath, chain: tuple[str, ...]) -> Any:
        """`chain` holds the names of the variables whose values contain `value`, outermost first."""
        if chain:
            self._check_limits(value, location, len(key_path) + len(chain))
        if isinstance(value, YamlMapping):
            return self._substitute_mapping(value, key_path, chain)
        if isinstance(value, YamlSequence):
            items = YamlSequence()
            for index, (item, item_location) in enumerate(zip(value, value.locations, strict=True)):
                items.append_item(self._substitute_value(item, item_location, (*key_path, index), chain), item_location)
            return items
        if not isinstance(value, str) or key_path[0] in _FILE_KEYS:
            return value
        if (reference := VARIABLE_REFERENCE.fullmatch(value)) and self._is_defined(reference[1], chain):
            name = reference[1]
            return self._substitute_value(self._definitions[name], location, key_path, (*chain, name))
        if isinstance(value, PlainScalar) and _takes_json_value(key_path):
            parsed = parse_plain_scalar(value)
            # As a number, 1.10 would lose a digit.
            if str(parsed).lower() == value.lower() and parsed is not value:
                return parsed
        is_url = tuple(step for step in key_path if isinstance(step, str)) in _URL_KEYS
        return self._substitute_text(value, location, chain, is_url=is_url)

    def _substitute_mapping(self, mapping: YamlMapping, key_path: KeyPath, chain: tuple[str, ...]) -> YamlMapping:
        result = YamlMapping()
        for raw_key, value in mapping.items():
            location = mapping.locations[raw_key]
            if (key := self._substitute_text(raw_key, location, chain)) in result:
                self._diagnostics.add(location, f"{format_key(key)} is already set at {result.locations[key]}")
            result.set_item(key, self._substitute_value(value, location, (*key_path, key), chain), location)
        return result

    def _substitute_text(
        self, text: str, location: SourceLocation, chain: tuple[str, ...], *, is_url: bool = False
    ) -> str:
        def get_replacement(reference: re.Match[str]) -> str:
            if not self._is_defined(name := reference[1], chain):
                return reference[0]
            if not isinstance(value := self._definitions[name], str):
                self._diagnostics.add(location, f"{reference[0]} is a list or a block, so it must be the whole value")
                return ""
            self._check_limits(value, location, len(chain))
            is_query_value = is_url and _is_in_query_value(text, reference.start())
            value = self._substitute_text(value, location, (*chain, name), is_url=is_url and not is_query_value)
            return _QUERY_DELIMITER.sub(lambda match: quote(match[0]), value) if is_query_value else value

        return VARIABLE_REFERENCE.sub(get_replacement, str(text))

    def _is_defined(self, name: str, chain: tuple[str, ...]) -> bool:
        self._referenced_names.add(name)
        if name in chain:
            cycle = " -> ".join((*chain[chain.index(name) :], name))
            raise SiteFileError(f"{self._definitions.locations[name]}: vars: the variables form a cycle: {cycle}")
        return self._definitions.get(name) is not None

    def _check_limits(self, value: Any, location: SourceLocation, depth: int) -> None:
        self._value_count += 1
        self._character_count += len(value) if isinstance(value, str) else 0
        if self._value_count > MAX_VALUES or self._character_count > MAX_SUBSTITUTED_CHARACTERS or depth > MAX_NESTING:
            limits = f"{MAX_VALUES:,} values, {MAX_SUBSTITUTED_CHARACTERS:,} characters or {MAX_NESTING} levels"
            raise SiteFileError(f"{location}: the variables expand to more than {limits}")


def _is_in_query_value(url: str, offset: int) -> bool:
    line_start = url.rfind("\n", 0, offset) + 1
    query_start = url.find("?", line_start, offset)
    return query_start >= 0 and url.rfind("=", query_start, offset) > url.rfind("&", query_start, offset)


def _takes_json_value(key_path: KeyPath) -> bool:
    """Whether a number differs from its text here. Any other setting parses the text itself."""
    keys = [step for step in key_path if isinstance(step, str)]
    is_constant = keys[0] in ("records", "follow") and keys[-1] in ("value", "default")
    return is_constant or keys[:2] == ["urls", "json"] or get_send_format(key_path) == "json"


def _iter_strings(container: YamlMapping | YamlSequence) -> Iterator[tuple[str, SourceLocation]]:
    if isinstance(container, YamlMapping):
        items = [(item, container.locations[key]) for key, value in container.items() for item in (key, value)]
    else:
        items = list(zip(container, container.locations, strict=True))
    for item, location in items:
        if isinstance(item, str):
            yield item, location
        elif isinstance(item, YamlMapping | YamlSequence):
            yield from _iter_strings(item)
