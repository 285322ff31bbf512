"""Parses Nuxt 2's state: `(function(a,b){b.id=a;return {item:b}}(1,{}))`, whose parameters are repeated values."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from crawl_assets.parse.javascript_literal import LiteralParser

NUXT_STATE_START = re.compile(r"\(\s*+function\s*+\(")
# Parameters that refer to each other can describe an exponentially large value.
_MAX_VALUES_PER_CHARACTER = 5


@dataclass(frozen=True, slots=True)
class _Variable:
    name: str


class NuxtStateParser(LiteralParser):
    """Substitutes the call's arguments into the returned literal. A circular reference is null."""

    def __init__(self, source: str, parse_json: Callable[[str], Any]) -> None:
        super().__init__(source, parse_json)
        self._values_by_name: dict[str, Any] = {}
        self._enclosing_names: set[str] = set()
        self._remaining_value_count = _MAX_VALUES_PER_CHARACTER * len(source)

    def parse_literal(self) -> tuple[Any, int]:
        self._advance()
        self._expect("(", "function", "(")
        parameters = self._parse_sequence(")")
        self._expect("{")
        assignments = []
        while not self._accept("return"):
            assignments.append(self._parse_assignment())
        result = self._parse_value()
        self._accept(";")
        self._expect("}")
        self._accept(")")
        self._expect("(")
        if not all(isinstance(parameter, _Variable) for parameter in parameters):
            raise ValueError("unsupported function parameter")
        # A name among the arguments is a global variable, and not a parameter.
        arguments = self._substitute_variables(self._parse_sequence(")"))
        self._values_by_name = {parameter.name: value for parameter, value in zip(parameters, arguments, strict=False)}
        for name, key, value in assignments:
            self._assign_member(name, key, value)
        return self._substitute_variables(result), self._previous_end

    def _parse_identifier(self) -> Any:
        return _Variable(self._advance())

    def _parse_assignment(self) -> tuple[str, Any, Any]:
        """Parse `name.key=value;` or `name[key]=value;`."""
        name = self._advance()
        if self._accept("."):
            key = self._advance()
        else:
            self._expect("[")
            key = self._parse_value()
            self._expect("]")
        self._expect("=")
        value = self._parse_value()
        self._expect(";")
        return name, key, value

    def _assign_member(self, name: str, key: Any, value: Any) -> None:
        # The arguments `Array(3)` and `Object.create(null)` were parsed as None.
        if (container := self._values_by_name.get(name)) is None:
            container = self._values_by_name[name] = [] if key == 0 else {}
        if isinstance(container, list) and key == len(container):
            container.append(value)
        elif isinstance(container, dict) and isinstance(key, str):
            container[key] = value
        else:
            raise ValueError(f"unsupported assignment to a member of {name!r:.40}")

    def _substitute_variables(self, value: Any) -> Any:
        self._remaining_value_count -= 1
        if self._remaining_value_count < 0:
            raise ValueError("the function's parameters expand to too many values")
        if isinstance(value, dict):
            return {key: self._substitute_variables(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self._substitute_variables(item) for item in value]
        if not isinstance(value, _Variable):
            return value
        if value.name in self._enclosing_names:
            return None
        self._enclosing_names.add(value.name)
        result = self._substitute_variables(self._values_by_name.get(value.name))
        self._enclosing_names.remove(value.name)
        return result
