"""A hook file, the local modules that it imports, and what loading it showed."""

from pathlib import Path
from typing import NamedTuple


class ModuleSource(NamedTuple):
    path: str
    """Absolute."""
    source: str


class HookSource(NamedTuple):
    path: str
    """The site's own hook file or, if it has none, the last of `base_paths`."""
    source: str
    """The text of the site's own hook file, or ""."""
    seeds_directory: str = "."
    """Where `_NAME` modules are found."""
    base_paths: tuple[str, ...] = ()
    """The absolute paths of inherited hook files, in ascending precedence. Their text is in `modules`."""
    modules: tuple[ModuleSource, ...] = ()
    hook_names: frozenset[str] = frozenset()
    """The hooks that the loaded module has."""
    identifiers: frozenset[str] = frozenset()
    """The short string constants of the compiled code, which include the table names. Comments have none."""
    reads_carried: bool = False
    site_name: str = ""
    """Distinguishes sites that inherit the same hooks, so that they share no loaded module."""

    @property
    def paths(self) -> set[str]:
        return {self.path, *(module.path for module in self.modules)}

    @property
    def sources(self) -> list[str]:
        return [self.source, *(module.source for module in self.modules)]

    @property
    def fingerprint_input(self) -> object:
        """All source text. It has no directory names, so moving the project does not change it."""
        modules = sorted((Path(module.path).name, module.source) for module in self.modules)
        base_names = [Path(path).name for path in self.base_paths]
        return [self.source, modules, *base_names] if modules else self.source
