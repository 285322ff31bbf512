"""Loads and validates the hooks in a site's NAME.py and those of its base files, and converts their exceptions."""

import ast
import difflib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.local_imports import LocalImporter, compile_source
from crawl_assets.core.errors import CrawlError, SiteFileError
from crawl_assets.core.fingerprint import compute_fingerprint

IMPORT_TIMEOUT_SECONDS = 30
_HOOK_PARAMETERS = {"links": ("page",), "extract": ("page",), "process": ("table", "frame")}


class HookError(CrawlError):
    """A hook raised an exception or returned an invalid value. Only that page fails."""


class HookModule:
    def __init__(self, hooks: HookSource) -> None:
        self._path = hooks.path
        self.importer = LocalImporter(hooks)
        self._functions: dict[str, Callable[..., Any]] = {}
        for path in hooks.base_paths:
            source = self.importer.read_source(Path(path))
            self._add_hooks(_execute_module(hooks, path, source, self.importer), source, is_base=True)
        if hooks.source:
            self._add_hooks(_execute_module(hooks, hooks.path, hooks.source, self.importer), hooks.source)
        self.hook_names = frozenset(self._functions)

    def get_hook(self, name: str) -> Callable[..., Any] | None:
        return self._functions.get(name)

    @contextmanager
    def convert_errors(self, name: str, url: str) -> Iterator[None]:
        """Enclose a hook's call. Convert any exception except BadBody and MemoryError to HookError."""
        try:
            with self.importer:
                yield
        except (Exception, SystemExit) as error:
            from crawl_assets.parse.page import BadBody  # Slow to import, and the inspection process does not need it.

            if isinstance(error, BadBody | MemoryError):
                raise
            frames = "".join(traceback.format_list(_get_hook_frames(error, self._path, self.importer)))
            raise HookError(f"the {name} hook failed on {url}: {_format_exception(error)}\n{frames}".rstrip()) from None

    def _add_hooks(self, namespace: dict[str, Any], source: str, *, is_base: bool = False) -> None:
        """Add the hooks of one file, each of which replaces an inherited hook of its name."""
        # An imported function, as in `from trafilatura import extract`, is not a hook.
        # One from a local module is, unless the hook file uses it as a helper.
        functions = {
            name: function
            for name, function in namespace.items()
            if name in _HOOK_PARAMETERS
            and (
                _is_local_callable(function, namespace)
                or (
                    getattr(function, "__module__", None) in self.importer.module_names
                    and not _is_referenced(name, source)
                )
            )
        }
        for name, function in functions.items():
            self._check_signature(name, function)
        self._functions |= functions
        # A base file's module may hold only helpers for the sites' hook files.
        self._check_names(namespace, source, set(functions), requires_hook=not (is_base or self._functions))

    def _check_signature(self, name: str, function: Callable[..., Any]) -> None:
        expected_signature = f"def {name}({', '.join(_HOOK_PARAMETERS[name])}):"
        location = _format_location(function, self._path)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise SiteFileError(f"{location}: a hook cannot be async: write {expected_signature}")
        if not _accepts_arguments(function, _HOOK_PARAMETERS[name]):
            raise SiteFileError(f"{location}: {name} has the wrong parameters: write {expected_signature}")

    def _check_names(
        self, namespace: dict[str, Any], source: str, hook_names: set[str], *, requires_hook: bool
    ) -> None:
        for name, function in namespace.items():
            if not inspect.isfunction(function) or not _is_local_callable(function, namespace) or name.startswith("_"):
                continue
            location = _format_location(function, self._path)
            if requires_hook:
                close_matches = difflib.get_close_matches(name, _HOOK_PARAMETERS, 1)
                hint = f"did you mean {close_matches[0]}?" if close_matches else "define links, extract or process"
                raise SiteFileError(f"{location}: {name} is not a hook, and the file defines none: {hint}")
            if (hook := self._find_misspelled_hook(name, function, hook_names)) and not _is_referenced(name, source):
                hint = f"did you mean {hook}? If it is a helper, name it _{name}"
                raise SiteFileError(f"{location}: {name} is not a hook, and nothing calls it: {hint}")

    def _find_misspelled_hook(self, name: str, function: Callable[..., Any], hook_names: set[str]) -> str | None:
        """Return an undefined hook with a similar name and the same parameters. `extract_id` does not count."""
        undefined_hooks = [
            hook for hook in _HOOK_PARAMETERS if hook not in hook_names and not name.startswith(f"{hook}_")
        ]
        close_matches = difflib.get_close_matches(name.lower(), undefined_hooks, 1, cutoff=0.8)
        return (
            close_matches[0]
            if close_matches and _accepts_arguments(function, _HOOK_PARAMETERS[close_matches[0]])
            else None
        )


@lru_cache(1)  # The extractor and the record processor share it. Older modules would only hold memory.
def load_hooks(hooks: HookSource) -> HookModule:
    """Raises SiteFileError for a syntax error, an exception on import or an invalid signature."""
    return HookModule(hooks)


def _execute_module(hooks: HookSource, path: str, source: str, importer: LocalImporter) -> dict[str, Any]:
    name = Path(path).stem
    try:
        with importer:
            # A hook file that imports its base file's module gets the instance whose hooks run.
            if name.isidentifier() and name.startswith("_") and (spec := find_spec(name)) and spec.origin == path:
                return vars(import_module(name))
            module = ModuleType(f"crawl_assets_hooks_{compute_fingerprint(path, hooks.fingerprint_input)}")
            module.__file__ = path
            sys.modules[module.__name__] = module  # Dataclasses look up their module by name.
            exec(compile_source(source, path), vars(module))
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = _get_hook_frames(error, hooks.path, importer)
        if isinstance(error, SyntaxError) and error.filename in (hooks.path, *importer.sources):
            raise SiteFileError(f"{error.filename}:{error.lineno or 1}: {type(error).__name__}: {error.msg}") from None
        location = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else f"{path}:1"
        raise SiteFileError(f"{location}: {_format_exception(error)}") from None
    return vars(module)


def _is_local_callable(value: Any, namespace: dict[str, Any]) -> bool:
    if inspect.isfunction(value) and value.__module__ != namespace["__name__"]:
        return False
    return callable(value)


def _accepts_arguments(function: Callable[..., Any], arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _is_referenced(name: str, source: str) -> bool:
    nodes = ast.walk(ast.parse(source.removeprefix("\ufeff")))
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes)


def _format_location(function: Callable[..., Any], default_path: str) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else f"{default_path}:1"


def _get_hook_frames(error: BaseException, path: str, importer: LocalImporter) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in (path, *importer.sources)]


def _format_exception(error: BaseException) -> str:
    # The message is stored as UTF-8, which cannot encode a lone surrogate.
    return f"{type(error).__name__}: {error}".removesuffix(": ").encode(errors="replace").decode()
