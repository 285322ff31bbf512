"""Finds the local modules that a hook file imports, without executing it. It imports only the standard library."""

import ast
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def find_module_files(
    hook_paths: Sequence[Path], seeds_directory: Path, import_directories: Sequence[Path] = ()
) -> list[Path]:
    """Return the files that `hook_paths` import, transitively and also inside functions. A package counts whole.

    `_NAME` is looked up in `seeds_directory`, and any name in `import_directories`.
    """
    found_paths: set[Path] = set()
    pending_paths = list(hook_paths)
    while pending_paths:
        with suppress(OSError):  # The import reports an unreadable file.
            for name in _list_imported_names(pending_paths.pop().read_bytes()):
                directories = [*import_directories, *[seeds_directory] * name.startswith("_")]
                new_paths = set(_list_source_files(directories, name)) - found_paths - set(hook_paths)
                found_paths |= new_paths
                pending_paths += new_paths
    return sorted(found_paths)


def _list_source_files(directories: Iterable[Path], name: str) -> list[Path]:
    return [
        path
        for directory in directories
        for path in (directory / f"{name}.py", *(directory / name).rglob("*.py"))
        if path.is_file()
    ]


@lru_cache(1024)
def _list_imported_names(source: bytes) -> frozenset[str]:
    """Return top-level module names. A string such as "_prices" counts, since `import_module` may receive it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return frozenset()
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(module), level=0):
                names.append(module)
            case ast.Constant(value=str(text)) if text.startswith("_"):
                names.append(text)
    return frozenset(filter(str.isidentifier, (name.partition(".")[0] for name in names)))
