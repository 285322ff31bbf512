"""Reads a site's YAML files, the base files that they extend and `_defaults.yaml` into one mapping."""

import os
from pathlib import Path

from crawl_assets.config.defaults import merge_layers, merge_mappings
from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_path, format_suggestion
from crawl_assets.config.site_files import MAX_BASE_DEPTH, get_defaults_paths, get_site_file_type, resolve_base_path
from crawl_assets.config.text_decoding import read_text
from crawl_assets.config.variables import VariableScope
from crawl_assets.config.yaml_file import YamlMapping, get_located_items, parse_yaml


def read_site_mapping(directory: Path, paths: list[Path], diagnostics: DiagnosticCollector) -> YamlMapping:
    """Return the settings of the site whose files are `paths`, with `extends` and `vars` applied and removed."""
    reader = _LayerReader(diagnostics)
    reader.add_files(get_defaults_paths(directory))
    for layer in reader.layers:
        if "urls" in layer:
            diagnostics.add(layer.locations["urls"], "urls here would start every site; move them to a site's own file")
            del layer["urls"]
    reader.add_files([path for path in paths if get_site_file_type(path) == "settings"])
    variables = VariableScope(reader.layers, diagnostics)
    mapping = merge_layers([variables.substitute_layer(layer) for layer in reader.layers], diagnostics)
    # An unreadable file may hold the definitions. A reference in a setting that was overridden needs none.
    if not diagnostics:
        variables.check_references(mapping)
    return mapping


class _LayerReader:
    def __init__(self, diagnostics: DiagnosticCollector) -> None:
        self.layers: list[YamlMapping] = []
        """In ascending precedence. A file that is extended twice appears once."""
        self._diagnostics = diagnostics
        self._read_paths: set[Path] = set()

    def add_files(self, paths: list[Path], ancestors: tuple[Path, ...] = ()) -> None:
        """Add the base files of `paths`, then `paths` as one layer. `ancestors` is the chain that extends them."""
        mappings = []
        for path in map(Path, map(os.path.normpath, paths)):
            self._read_paths.add(path)
            text = read_text(path, self._diagnostics)
            if text is None or (mapping := parse_yaml(text, format_path(path), self._diagnostics)) is None:
                continue
            for name, location in get_located_items(mapping, "extends"):
                self._add_base(name, location, (*ancestors, path))
            mapping.pop("extends", None)
            mappings.append(mapping)
        self.layers.append(merge_mappings(mappings, self._diagnostics))

    def _add_base(self, name: object, location: SourceLocation, ancestors: tuple[Path, ...]) -> None:
        if not isinstance(name, str) or "${" in name or "://" in name:
            self._diagnostics.add(location, "extends: write the name of a local file, such as _base.yaml, or a list")
            return
        path = resolve_base_path(ancestors[-1], name)
        if path in ancestors:
            cycle = " -> ".join(ancestor.name for ancestor in (*ancestors[ancestors.index(path) :], path))
            self._diagnostics.add(location, f"extends: the files form a cycle: {cycle}")
        elif len(ancestors) > MAX_BASE_DEPTH:
            self._diagnostics.add(location, f"extends: a chain of more than {MAX_BASE_DEPTH} base files")
        elif not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
            siblings = (other.name for other in ancestors[-1].parent.glob("_*.y*ml"))
            suggestion = format_suggestion(path.name if path.suffix else f"{path.name}.yaml", siblings)
            self._diagnostics.add(location, f"extends: there is no file {format_path(path)}{suggestion}")
        elif get_site_file_type(path) != "settings":
            self._diagnostics.add(location, f"extends: {format_path(path)} is not a .yaml file")
        elif path not in self._read_paths:
            self.add_files([path], ancestors)
