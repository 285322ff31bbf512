"""Turns replacements of broken rules into text for the user, and into edits of the site's own YAML file."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from crawl_assets.config.diagnostics import DiagnosticCollector
from crawl_assets.config.inheritance import read_site_mapping
from crawl_assets.config.rules import FollowRule, RecordRule
from crawl_assets.config.settings import Settings
from crawl_assets.config.site_files import get_site_file_type, get_site_paths
from crawl_assets.config.yaml_diagnostics import KeyPath
from crawl_assets.learning.evaluation import Rule
from crawl_assets.learning.repair.broken_rule import BrokenRule
from crawl_assets.learning.repair.diagnosis import find_broken_rules
from crawl_assets.learning.repair.page_history import SiteSample
from crawl_assets.learning.yaml_editing import YamlDocument, format_inline


def propose_repairs(settings: Settings, sample: SiteSample) -> list[BrokenRule]:
    """Return the broken rules. Replacements are dropped if their table or `follow` rule would be invalid with them."""
    broken_rules = find_broken_rules(settings, sample)
    invalid_paths = set()
    for rule_path in {rule.key_path[:2] for rule in broken_rules}:
        rule = _get_rule(settings, rule_path)
        values = rule.model_dump(by_alias=True, exclude_defaults=True)
        try:
            type(rule).model_validate(_apply_replacements(values, rule_path, broken_rules))
        except ValidationError:
            invalid_paths.add(rule_path)
    return [rule._replace(new_source=None) if rule.key_path[:2] in invalid_paths else rule for rule in broken_rules]


def summarize_repairs(site_name: str, broken_rules: list[BrokenRule]) -> list[str]:
    """Return the lines that accompany a hold. They quote no line of the site's files, which may contain a secret."""
    lines = [
        f"{rule.name}: {_format_source(rule.old_source)} -> {_format_source(rule.new_source)} ({rule.evidence})"
        for rule in broken_rules
        if rule.new_source
    ]
    if lines:
        lines += [f"{rule.name}: no rule is certain enough" for rule in broken_rules if not rule.new_source]
        return [f"`crawl repair {site_name} --apply` would write:", *lines]
    return []


def _format_source(source: Rule) -> str:
    return format_inline(source["css"] if source.keys() == {"css"} else source)


class SiteFileEditor:
    """Edits only files of the site itself. A rule from a base file is overridden, since other sites may share it."""

    def __init__(self, directory: Path, site_name: str, settings: Settings) -> None:
        paths = get_site_paths(directory, site_name)
        self._settings = settings
        self._mapping = read_site_mapping(directory, paths, DiagnosticCollector())
        self._own_paths = [path for path in paths if get_site_file_type(path) == "settings"]
        self._default_path = directory / f"{site_name}.yaml"
        self.documents: dict[Path, YamlDocument] = {}
        self.overridden_files: dict[str, Path] = {}
        """The base file of each setting that the site's file now overrides."""

    def add_replacements(self, broken_rules: list[BrokenRule]) -> None:
        for rule_path in dict.fromkeys(rule.key_path[:2] for rule in broken_rules if rule.new_source):
            # A site overrides one table at a time, but all of `follow`.
            is_table = rule_path[0] == "records"
            setting_path = rule_path if is_table else rule_path[:1]
            locations = self._mapping["records"].locations if is_table else self._mapping.locations
            origin = Path(locations[str(setting_path[-1])].file)
            document = self._load_target(origin, str(rule_path[0]))
            is_inherited = not (document.path.exists() and document.path.samefile(origin))
            name = ".".join(map(str, setting_path))
            # Values from the file, unlike the settings, still have their ${vars.NAME} references.
            is_first_override = is_inherited and name not in self.overridden_files
            value: Any = (YamlDocument.load(origin) if is_first_override else document).parse_values()
            for key in setting_path:
                value = value[key]
            if is_table:
                value = _apply_replacements(value, rule_path, broken_rules)
            else:
                value = self._update_follow_rules(value, rule_path, broken_rules)
            document.set_value(setting_path, value, block_depth=2 * is_inherited)
            if is_inherited:
                self.overridden_files[name] = origin

    def _load_target(self, origin: Path, setting: str) -> YamlDocument:
        """Return the site's own file that has `setting`, or that would get it."""
        own_origins = (path for path in self._own_paths if path.samefile(origin))
        defining = (path for path in self._own_paths if setting in YamlDocument.load(path).parse_values())
        path = next(own_origins, None) or next(defining, None) or next(iter(self._own_paths), self._default_path)
        if path not in self.documents:
            self.documents[path] = YamlDocument.load(path)
        return self.documents[path]

    def _update_follow_rules(self, value: Any, rule_path: KeyPath, broken_rules: list[BrokenRule]) -> Any:
        old_rule = _get_rule(self._settings, rule_path)
        assert isinstance(old_rule, FollowRule)
        dumped = old_rule.model_dump(by_alias=True, exclude_defaults=True)
        new_rule = FollowRule.model_validate(_apply_replacements(dumped, rule_path, broken_rules))
        items = list(value) if isinstance(value, list) else [value]
        index = [index for index, item in enumerate(items) if item is not None][int(rule_path[1])]
        items[index] = _apply_replacements(items[index], rule_path, broken_rules)
        # Whether a rule paginates depends on the word "next" in its selector.
        if new_rule.is_pagination != old_rule.is_pagination:
            items[index] = _expand_shorthand(items[index]) | {"paginate": old_rule.is_pagination}
        return items if isinstance(value, list) else items[0]


def _get_rule(settings: Settings, rule_path: KeyPath) -> RecordRule | FollowRule:
    setting, key = rule_path
    return settings.records[str(key)] if setting == "records" else (settings.follow or [])[int(key)]


def _expand_shorthand(value: Any) -> Rule:
    return value if isinstance(value, dict) else {"css": value}


def _apply_replacements(value: Any, rule_path: KeyPath, broken_rules: list[BrokenRule]) -> Any:
    """Return the table or `follow` rule `value`, which is at `rule_path`, with its new sources."""
    for rule in broken_rules:
        if rule.new_source and rule.key_path[:2] == rule_path:
            value = _replace_source(value, rule.key_path[2:], rule.old_source, rule.new_source)
    return value


def _replace_source(value: Any, key_path: KeyPath, old_source: Rule, new_source: Rule) -> Any:
    if not key_path:
        written = _expand_shorthand(value)
        # An unchanged key keeps its text, which may refer to a variable.
        source = {
            key: written.get(key, item) if old_source.get(key) == item else item for key, item in new_source.items()
        }
        rule = source | {key: item for key, item in written.items() if key not in old_source}
        return rule["css"] if isinstance(value, str) and rule.keys() == {"css"} else rule
    step, remaining = key_path[0], key_path[1:]
    if isinstance(step, str):
        child = {"json": value[step]} if step == "while" and isinstance(value[step], str) else value[step]
        return value | {step: _replace_source(child, remaining, old_source, new_source)}
    if not isinstance(value, list):  # An `each` with one step.
        return _replace_source(value, remaining, old_source, new_source)
    return [*value[:step], _replace_source(value[step], remaining, old_source, new_source), *value[step + 1 :]]
