"""Evaluates JMESPath expressions, and traverses JSON values."""

import re
from collections.abc import Callable, Iterator
from typing import Any

_DOTTED_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


def compile_path(path: str) -> Callable[[Any], Any]:
    if _DOTTED_PATH.fullmatch(path):
        # Fast path for dotted names: the JMESPath interpreter would dominate the extraction time.
        names = path.split(".")
        return lambda data: get_nested_value(data, names)
    import jmespath

    expression = jmespath.compile(path)

    def search(data: Any) -> Any:
        try:
            return expression.search(data)
        except ValueError, TypeError, OverflowError:
            # A JMESPath function received an argument of the wrong type, usually null.
            return None

    return search


def get_nested_value(data: Any, names: list[str]) -> Any:
    for name in names:
        if type(data) is not dict:
            return None
        data = data.get(name)
    return data


def iter_objects(data: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any] | None]]:
    """Yield (object, parent object) for every object in `data`, breadth-first."""
    queue: list[tuple[Any, dict[str, Any] | None]] = [(data, None)]
    for value, parent in queue:
        if isinstance(value, dict):
            yield value, parent
            queue += [(child, value) for child in value.values() if isinstance(child, dict | list)]
        elif isinstance(value, list):
            queue += [(child, parent) for child in value]
