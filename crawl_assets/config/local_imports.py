"""Gives each hook file its own copies of the local modules that it imports, from the source that was fingerprinted."""

import linecache
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType

from crawl_assets.config.hook_source import HookSource

_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_INSTALLED_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


class LocalImporter:
    """A context manager. Inside it `_NAME` resolves in `seeds/`; outside it no local module stays imported."""

    def __init__(self, hooks: HookSource) -> None:
        self.sources = dict(hooks.modules)
        """The text of each known local module, by absolute path."""
        self.added_directories: list[str] = []
        """What the hook file added to `sys.path`."""
        self._seeds_directory = hooks.seeds_directory
        # A forked worker inherits the modules of its parent, which may predate an edit.
        self.module_names = {
            name
            for name, module in (list(sys.modules.items()) if self.sources else ())
            if isinstance(module, ModuleType) and vars(module).get("__file__") in self.sources
        }
        self._modules: dict[str, ModuleType] = {}
        self._search_path = list(sys.path)
        PathFinder.invalidate_caches()

    def __enter__(self) -> None:
        self._outer_modules = self._swap_modules(self._modules)
        self._outer_search_path, sys.path = sys.path, self._search_path
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        self._search_path, sys.path = sys.path, self._outer_search_path
        if self._search_path != sys.path:
            self.added_directories = [entry for entry in self._search_path if entry not in sys.path]
        self._modules = self._swap_modules(self._outer_modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is None and name.startswith("_"):
            path = [*sys.path, self._seeds_directory]
        if (spec := PathFinder.find_spec(name, path)) is None:
            return None
        if isinstance(spec.loader, SourceFileLoader) and spec.origin and is_local_path(Path(spec.origin)):
            spec.loader = _SnapshotLoader(name, spec.origin, self.read_source(Path(spec.origin)))
        elif spec.origin is None and all(is_local_path(Path(entry)) for entry in spec.submodule_search_locations or ()):
            # A namespace package would compute its path again from `sys.path`.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        else:
            return None
        self.module_names.add(name)
        return spec

    def read_source(self, path: Path) -> str:
        """Return the text of the module at `path`, and add it to `sources`."""
        if (key := str(path.absolute())) not in self.sources:
            self.sources[key] = read_module_source(path)
        return self.sources[key]

    def _swap_modules(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        previous_modules = {name: sys.modules.pop(name) for name in self.module_names if name in sys.modules}
        sys.modules.update(modules)
        return previous_modules


class _SnapshotLoader(SourceFileLoader):
    """Uses no .pyc file, which stays valid after an edit that keeps the size within the same second."""

    def __init__(self, name: str, path: str, source: str) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile_source(self._source, str(Path(self.path).absolute()))


def compile_source(source: str, path: str) -> CodeType:
    # Tracebacks must show the executed source, even after an edit.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    return compile(source.removeprefix("\ufeff"), path, "exec", dont_inherit=True)


def read_module_source(path: Path) -> str:
    content = path.read_bytes()
    try:
        return decode_source(content)
    except SyntaxError, UnicodeDecodeError:
        return content.decode(errors="replace")


def is_local_path(path: Path) -> bool:
    """Whether `path` is outside the standard library, installed packages and this package."""
    return _INSTALLED_DIRECTORY_NAMES.isdisjoint(path.parts) and not any(
        path.absolute().is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES
    )
