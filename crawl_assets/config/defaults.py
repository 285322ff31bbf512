"""The rules by which a site's YAML files, its base files and `_defaults.yaml` merge."""

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation
from crawl_assets.config.value_types import is_disabled
from crawl_assets.config.yaml_file import YamlMapping, YamlSequence, format_key, get_located_items

_MERGED_KEYS = ("headers", "recrawl", "records")
_CONCATENATED_KEYS = ("exclude", "ignore")


def merge_mappings(mappings: list[YamlMapping], diagnostics: DiagnosticCollector) -> YamlMapping:
    """Merge files of equal precedence, such as shop.yaml and shop.yml. Only `urls` may be in more than one."""
    merged = YamlMapping()
    for mapping in mappings:
        for key, value in mapping.items():
            if key not in merged:
                merged.set_item(key, value, mapping.locations[key])
            elif key == "urls":
                merged[key] = _concatenate_items(merged, mapping, key)
            else:
                diagnostics.add(
                    mapping.locations[key], f"{format_key(key)} is already set at {merged.locations[key]}; keep one"
                )
    return merged


def merge_layers(layers: list[YamlMapping], diagnostics: DiagnosticCollector) -> YamlMapping:
    """Merge `layers`, of which a later one overrides an earlier one. An empty value restores the built-in default."""
    merged = YamlMapping()
    for layer in layers:
        for key, value in layer.items():
            location = layer.locations[key]
            if key == "schedule" and value is None:
                diagnostics.add(location, 'schedule: write a cron expression such as "0 3 * * *", or none')
            if key in _MERGED_KEYS:
                value = _merge_by_key(key, merged.get(key), value, location)
            elif key in _CONCATENATED_KEYS and is_disabled(value):
                value = None
            elif key in _CONCATENATED_KEYS and value and merged.get(key):
                value = _concatenate_items(merged, layer, key)
            merged.set_item(key, value, location)
    return merged


def _concatenate_items(first: YamlMapping, second: YamlMapping, key: str) -> YamlSequence:
    items = YamlSequence()
    for value, location in get_located_items(first, key) + get_located_items(second, key):
        items.append_item(value, location)
    return items


def _merge_by_key(key: str, base: object, override: object, location: SourceLocation) -> object:
    if key == "recrawl" and isinstance(override, str):
        interval, override = override, YamlMapping()
        override.set_item("min", interval, location)
        override.set_item("max", interval, location)
    if not isinstance(override, YamlMapping):
        return None if is_disabled(override) else override
    merged = YamlMapping()
    overridden_names = {name.lower() for name in override}
    inherited_names = set()
    if isinstance(base, YamlMapping):
        for name, value in base.items():
            inherited_names.add(name.lower())
            if name.lower() not in overridden_names:
                merged.set_item(name, value, base.locations[name])
    for name, value in override.items():
        # An empty value removes an inherited entry. Without one, it is kept for validation to report.
        if value is not None or name.lower() not in inherited_names:
            merged.set_item(name, value, override.locations[name])
    return merged
