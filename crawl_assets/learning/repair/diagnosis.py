"""Finds the rules of a site that stopped working, and searches a replacement for each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

from turbohtml import Node

from crawl_assets.config.field_rules import FieldRule, ValueSource
from crawl_assets.config.rules import FollowRule, PageRule, RecordRule
from crawl_assets.config.settings import Settings
from crawl_assets.config.yaml_diagnostics import KeyPath
from crawl_assets.extract.json_paths import iter_objects
from crawl_assets.learning.evaluation import Rule
from crawl_assets.learning.repair.broken_rule import BrokenRule, describe_problem
from crawl_assets.learning.repair.locations import Location
from crawl_assets.learning.repair.locator import OutlineCache, ValueLocator
from crawl_assets.learning.repair.page_history import PageHistory, SiteSample
from crawl_assets.learning.repair.readers import SOURCE_KEYS, Context, Example, RuleReader, Values, get_item_text
from crawl_assets.learning.repair.rule_search import Breakage, RuleSearch
from crawl_assets.learning.repair.similarity import MIN_RECORD_SIMILARITY, compare_texts, is_other_shape
from crawl_assets.learning.repair.table_columns import find_broken_columns
from crawl_assets.parse.page import Page

_MAX_RECORDS_PER_PAGE = 30
_MAX_EXAMPLES = 200
_MAX_CONTROL_COUNT = 30
_MIN_UNCHANGED_SHARE = 0.8
_MEANING_PROBE_COUNT = 3
_COMPUTED_XPATH = re.compile(r"\s*(?:boolean|not|count|sum|contains|starts-with)\s*\(")

type _TrustCheck = Callable[[PageHistory, Page, Values], bool]
"""Whether the values that a rule gives on an earlier body were in use. Today's rule may postdate that body."""


@dataclass
class _Scopes:
    """The pages of a table or a `follow` rule, and the steps of its `each` before and after their repair."""

    histories: list[PageHistory]
    old_steps: list[RuleReader] = field(default_factory=list)
    new_steps: list[RuleReader] = field(default_factory=list)
    _matches: dict[tuple[int, tuple[RuleReader, ...]], list[tuple[Any, Any]]] = field(default_factory=dict)

    def list_contexts(self, page: Page, steps: list[RuleReader], origin: str | None) -> list[Context]:
        """Return what a source with `from: origin` reads on `page`."""
        if origin == "page" or not steps:
            return [Context(page)]
        matches = self._find_matches(page, steps)
        if origin != "parent":
            return [Context(page, item) for item, _ in matches]
        if len(steps) == 1 and matches and not isinstance(matches[0][0], Node) and page.kind == "json":
            parents = {id(child): parent for child, parent in iter_objects([page.json])}
            return [Context(page, parents.get(id(item))) for item, _ in matches]
        return [Context(page, getattr(item, "parent", None) if parent is None else parent) for item, parent in matches]

    def _find_matches(self, page: Page, steps: list[RuleReader]) -> list[tuple[Any, Any]]:
        if (key := (id(page), tuple(steps))) not in self._matches:
            parents = self.list_contexts(page, steps[:-1], None)
            matches = ((item, parent.scope) for parent in parents for item in steps[-1].find_items(parent))
            self._matches[key] = list(islice(matches, _MAX_RECORDS_PER_PAGE))
        return self._matches[key]


def find_broken_rules(settings: Settings, sample: SiteSample) -> list[BrokenRule]:
    diagnosis = _Diagnosis(settings, sample)
    for name, table in settings.records.items():
        diagnosis.check_table(name, table)
    for index, rule in enumerate(settings.follow or ()):
        diagnosis.check_follow_rule(index, rule)
    return diagnosis.broken_rules


class _Diagnosis:
    def __init__(self, settings: Settings, sample: SiteSample) -> None:
        self._settings, self._sample = settings, sample
        self._cache = OutlineCache()
        self.broken_rules: list[BrokenRule] = []

    def check_table(self, table: str, rule: RecordRule) -> None:
        key_path, scopes = ("records", table), self._select_pages(rule)
        if rule.expect:
            self._check_condition((*key_path, "expect"), rule.expect, scopes)
        if len(rule.each) == 1 and rule.each[0].yields_rows:
            self.broken_rules += find_broken_columns(table, rule, scopes.histories)
            return
        readers = {name: reader for name, item in rule.fields.items() if (reader := self._build_field_reader(item))}
        old_steps = [reader for step in rule.each if (reader := self._build_reader(step, {}, is_each=True))]

        def has_lost_records(history: PageHistory, old_page: Page, _: Values) -> bool:
            def has_published_value(page: Page) -> bool:
                return any(
                    history.published[table, name].intersection(reader.read_values(context))
                    for context in scopes.list_contexts(page, old_steps, None)
                    for name, reader in readers.items()
                    if rule.fields[name].from_ is None
                )

            return has_published_value(old_page) and not has_published_value(history.current.page)

        if not self._check_each(key_path, rule, scopes, has_lost_records):
            return
        for name, reader in readers.items():

            def was_published(history: PageHistory, _: Page, values: Values, name: str = name) -> bool:
                return bool(history.published[table, name].intersection(values))

            self._check_rule((*key_path, "fields", name), reader, scopes, rule.fields[name].from_, was_published)

    def check_follow_rule(self, index: int, rule: FollowRule) -> None:
        key_path, scopes = ("follow", index), self._select_pages(rule)
        if rule.while_:
            self._check_condition((*key_path, "while"), rule.while_, scopes)
        if not self._check_each(key_path, rule, scopes, None):
            return

        def were_crawled(history: PageHistory, _: Page, links: Values) -> bool:
            return len(self._sample.requests.intersection(links)) * 2 > len(links)

        gives_urls = not (rule.template or rule.send or rule.set)
        options = {"many": True, "type": "url" if gives_urls else "json" if rule.json_ else "text"}
        if (not rule.is_blank or rule.selects_all_anchors) and (reader := self._build_reader(rule, options)):
            if not gives_urls:
                reader = reader.with_source({key: value for key, value in reader.source.items() if key != "to"})
            self._check_rule(key_path, reader, scopes, rule.from_, were_crawled)
        for name, carried_field in rule.carry.items():
            if reader := self._build_field_reader(carried_field):
                self._check_rule((*key_path, "carry", name), reader, scopes, carried_field.from_, None)

    def _select_pages(self, rule: PageRule) -> _Scopes:
        return _Scopes([item for item in self._sample.histories if rule.matches_request(item.current.page.request)])

    def _build_field_reader(self, rule: FieldRule) -> RuleReader | None:
        options = rule.model_dump(include={"type", "format", "locale", "many"}, exclude_defaults=True)
        if rule.template:  # The type applies to the template's result.
            options = {"many": rule.many}
        return self._build_reader(rule, options)

    def _build_reader(self, source: ValueSource, options: Rule, *, is_each: bool = False) -> RuleReader | None:
        """Return None if `source` reads no location of the page, as a header or a count of elements does."""
        keys = source.model_dump(by_alias=True, exclude_defaults=True)
        if source.from_ == "url" or source.source_key not in (None, *SOURCE_KEYS):
            return None
        if _COMPUTED_XPATH.match(source.xpath or ""):
            return None
        keys = {key: keys[key] for key in SOURCE_KEYS if key in keys}
        return RuleReader(keys, options, self._settings, is_each) if keys else None

    def _check_condition(self, key_path: KeyPath, source: ValueSource, scopes: _Scopes) -> None:
        # A condition that a block page satisfies would publish that page, so only the previous value is evidence.
        if reader := self._build_reader(source, {"type": "json"} if source.yields_json else {}):
            self._check_rule(key_path, reader, scopes, "page", None, needs_previous_values=True)

    def _check_each(self, key_path: KeyPath, rule: PageRule, scopes: _Scopes, is_trusted: _TrustCheck | None) -> bool:
        """Add the steps of `each` to `scopes`. Return whether they work, so that the rules inside can be checked."""
        for index, step in enumerate(rule.each):
            if (reader := self._build_reader(step, {}, is_each=True)) is None:
                return False
            new_reader = self._check_rule((*key_path, "each", index), reader, scopes, None, is_trusted)
            scopes.old_steps.append(reader)
            scopes.new_steps.append(new_reader)
        return True

    def _check_rule(
        self,
        key_path: KeyPath,
        reader: RuleReader,
        scopes: _Scopes,
        origin: str | None,
        is_trusted: _TrustCheck | None,
        *,
        needs_previous_values: bool = False,
    ) -> RuleReader:
        """Record the rule if it is broken. Return its replacement, or else `reader`."""
        name = str(key_path[-1]) if key_path[-2] in ("fields", "carry") else ""
        comparisons = [_compare_bodies(history, reader, scopes, origin, is_trusted) for history in scopes.histories]
        changed = [item for item in comparisons if item.examples and item.working]
        has_other_meaning = self._has_other_meaning(name, reader, changed)
        broken = [item for item in comparisons if item.examples and (has_other_meaning or not item.working)]
        if not broken:
            return reader
        working = [item for item in comparisons if item.working and item not in broken]
        # A page that was last stored before the first broken body says nothing about the site's present design.
        first_broken_id = min(item.body_id for item in broken)
        is_minority = sum(item.body_id > first_broken_id for item in working) > len(broken)
        last_working_id = max(item.baseline_id for item in broken)
        inapplicable = (
            context
            for history, item in zip(scopes.histories, comparisons, strict=True)
            for stored in [history.current, *history.earlier]
            if stored.body_id <= last_working_id and not (item.examples or item.working)
            for context in scopes.list_contexts(stored.page, scopes.old_steps, origin)[:1]
        )
        breakage = Breakage(
            name,
            reader,
            _interleave([item.examples for item in broken], _MAX_EXAMPLES),
            _interleave([item.working for item in working], _MAX_CONTROL_COUNT),
            list(islice(inapplicable, _MAX_CONTROL_COUNT)) if name else [],
            needs_previous_values or is_minority,
        )
        replacement = RuleSearch(breakage, self._cache).find_replacement()
        # An optional value comes and goes on some pages, and it can move to where only a program reads it.
        if is_minority and not (replacement and replacement.reader.source.keys() == reader.source.keys()):
            return reader
        is_empty = not any(item.working for item in broken)
        if replacement or is_empty:
            problem = describe_problem(len(broken), len(broken) + len(working), is_empty=is_empty)
            new_source, evidence = (replacement.reader.source, replacement.evidence) if replacement else (None, "")
            self.broken_rules.append(BrokenRule(key_path, problem, reader.source, new_source, evidence))
        return replacement.reader if replacement else reader

    def _has_other_meaning(self, name: str, reader: RuleReader, changed: list[_Comparison]) -> bool:
        probes = [item.examples[0] for item in changed[:_MEANING_PROBE_COUNT]]
        votes = sum(ValueLocator(name, reader, example, self._cache).has_changed_meaning() for example in probes)
        return votes * 2 > len(probes)


@dataclass(eq=False)
class _Comparison:
    """How one rule behaves on one page."""

    body_id: int
    working: list[Context]
    """Where it finds a value in the current body."""
    examples: list[Example] = field(default_factory=list)
    """Where it found another value in an earlier body."""
    baseline_id: int = 0


def _compare_bodies(
    history: PageHistory, reader: RuleReader, scopes: _Scopes, origin: str | None, is_trusted: _TrustCheck | None
) -> _Comparison:
    """Compare with the newest body that gave another kind of value, or else with the newest that gave another value."""
    contexts = scopes.list_contexts(history.current.page, scopes.new_steps, origin)
    working, values = _read_contexts(reader, contexts)
    comparison = _Comparison(history.current.body_id, working)
    for stored in history.earlier if contexts and (is_trusted or not values) else ():
        old_contexts, old_values = _read_contexts(reader, scopes.list_contexts(stored.page, scopes.old_steps, origin))
        if not old_values or len({*values} & {*old_values}) >= _MIN_UNCHANGED_SHARE * len({*values, *old_values}):
            continue
        if values and not (is_trusted and is_trusted(history, stored.page, old_values)):
            continue
        is_other_kind = not values or is_other_shape(Location(values[0]), Location(old_values[0]))
        if is_other_kind or not comparison.examples:
            comparison.examples = list(_pair_records(old_contexts, working or contexts))
            comparison.baseline_id = stored.body_id
        if is_other_kind:
            break
    return comparison


def _read_contexts(reader: RuleReader, contexts: list[Context]) -> tuple[list[Context], Values]:
    """Return the `contexts` that have values, and all of these values."""
    found = [(context, values) for context in contexts if (values := reader.read_values(context))]
    return [context for context, _ in found], tuple(value for _, values in found for value in values)


def _pair_records(old_contexts: list[Context], new_contexts: list[Context]) -> Iterator[Example]:
    """Pair the records that have the most similar text. If a list has only new records, pair them by index."""
    if old_contexts[0].scope is None:
        yield Example(old_contexts[0], new_contexts[0])
        return
    old_texts, new_texts = ([get_item_text(*item) for item in side] for side in (old_contexts, new_contexts))
    scored = [
        (-similarity, old_index, new_index)
        for old_index, old_text in enumerate(old_texts)
        for new_index, new_text in enumerate(new_texts)
        if (similarity := compare_texts(old_text, new_text)) >= MIN_RECORD_SIMILARITY
    ]
    pairs: dict[int, int] = {}
    for _, old_index, new_index in sorted(scored):
        if old_index not in pairs and new_index not in pairs.values():
            pairs[old_index] = new_index
            yield Example(old_contexts[old_index], new_contexts[new_index])
    if not pairs:
        yield from map(Example, old_contexts, new_contexts, strict=False)


def _interleave[T](lists: list[list[T]], limit: int) -> list[T]:
    return list(islice((item for items in zip_longest(*lists) for item in items if item is not None), limit))
