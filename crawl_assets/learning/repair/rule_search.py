"""Finds the source that replaces a broken one: candidates from a few examples, judged on all of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from crawl_assets.core.formatters import format_count
from crawl_assets.learning.candidates import iter_node_candidates, list_value_candidates, sort_candidates
from crawl_assets.learning.evaluation import Candidate, Rule, get_root, normalize_text
from crawl_assets.learning.repair.locations import Location
from crawl_assets.learning.repair.locator import Finding, OutlineCache, ValueLocator
from crawl_assets.learning.repair.readers import Context, Example, RuleReader, Values
from crawl_assets.learning.repair.similarity import MIN_RECORD_SIMILARITY, compare_texts

_PROBE_COUNT = 3
_MAX_RULES_PER_LOCATION = 5
_MAX_VERIFIED_RULES = 150
_MAX_VALUE_RULES = 12
_MAX_COMPARED_PAGES, _MAX_COMPARED_ITEMS = 10, 30
_MIN_AGREEMENT = 0.6
_MIN_FILL_RATE = 0.7
_MIN_DISTINCTIVE_LENGTH = 5
_GENERATED_CLASS_COST = 5.5
_DATA_COST = 2.0
_FRAGILE_RULE_COST = 3.0
_MARKED_LABEL = re.compile(r'/(?:th|dt|label)\[|[:：]"')
_NAMELESS_PATH = re.compile(r"[\w*]+(?: [+>] [\w*]+| [\w*]+)+")
_OTHER_SOURCE_COST = 1.5
_UNION_OPERATORS = {"css": ", ", "xpath": " | ", "json": " || "}
_REASONS = {
    "similar value": "a similar value",
    "metadata": "the page's metadata",
    "alias": "what it gave before",
    "label": "its label",
    "heading": "its heading",
    "names": "its names",
    "field name": "the field's name",
    "position": "its position",
    "shape": "the shape of the value",
}


@dataclass
class Breakage:
    """The pages or records that show how one rule behaves."""

    name: str
    reader: RuleReader
    examples: list[Example]
    """Where it stopped working."""
    working: list[Context]
    """Where it still works, such as pages that have not been fetched since the redesign."""
    inapplicable: list[Context]
    """Pages of the old design on which it found nothing."""
    needs_previous_values: bool = False


class Replacement(NamedTuple):
    reader: RuleReader
    evidence: str


class _Trial(NamedTuple):
    reader: RuleReader
    cost: float
    results: list[Values]
    agreement_count: int
    located_count: int
    keeps_working: bool


class RuleSearch:
    def __init__(self, breakage: Breakage, cache: OutlineCache) -> None:
        self._breakage, self._reader, self._cache = breakage, breakage.reader, cache
        self._examples = breakage.examples
        self._old_values = [self._reader.read_values(example.old) for example in self._examples]
        self._working_values = [self._reader.read_values(context) for context in breakage.working]
        step = -(-len(self._examples) // _PROBE_COUNT)
        self._probes = range(0, len(self._examples), step)
        self._has_same_subject = False
        self._findings: dict[int, Finding] = {}
        self._located_values: dict[int, Values] = {}

    def find_replacement(self) -> Replacement | None:
        candidates: list[Candidate] = []
        for index in self._probes:
            candidates += self._list_candidates(index)
            # A page's text must not become a reference to a variable or a secret in the site's file.
            candidates = [item for item in sort_candidates(candidates) if "${" not in repr(item.rule)]
            trials = list(map(self._run_trial, candidates))
            trials.sort(key=self._rank_trial, reverse=True)
            if confirmed := next(filter(self._is_confirmed_by_values, trials), None):
                return Replacement(confirmed.reader, self._describe_trial(confirmed))
        plausible = next(filter(self._is_plausible, trials), None)
        return plausible and Replacement(plausible.reader, self._describe_trial(plausible))

    def _list_candidates(self, index: int) -> list[Candidate]:
        example, reader = self._examples[index], self._reader
        candidates: list[Candidate] = []
        locator = ValueLocator(self._breakage.name, reader, example, self._cache)
        self._has_same_subject |= not locator.has_new_subject
        if finding := locator.find_value():
            candidates = [item for location in finding.locations for item in self._list_rules(location, example.new)]
        if finding and candidates:
            self._findings[index] = finding
            self._located_values[index] = reader.with_source(candidates[0].rule).read_values(example.new)
        is_resolved = self._located_values.get(index) == self._old_values[index] or (
            finding and locator.has_new_subject
        )
        # While the rule gives a value of the same kind, the old one may be on the page only as history.
        if not (reader.is_many or is_resolved or locator.finds_same_kind()):
            for text in {normalize_text(reader.read_raw_values(example.old)[0]), *self._old_values[index]}:
                found = list_value_candidates(example.new.page, text, example.new.scope)
                usable = (item for item in found if not self._is_struck(item.rule, example))
                candidates += islice(usable, _MAX_VALUE_RULES)
        return candidates

    def _is_struck(self, source: Rule, example: Example) -> bool:
        """Return whether `source` reads struck-out text, such as the price before a reduction, unlike the old rule."""
        old, new = (
            self._cache.get_outline(context).locate_elements(reader.find_elements(context))
            for reader, context in ((self._reader, example.old), (self._reader.with_source(source), example.new))
        )
        return bool(new and "struck" in new.flags and not (old and "struck" in old.flags))

    def _list_rules(self, location: Location, context: Context) -> list[Candidate]:
        """Return the cheapest sources that read exactly `location`."""
        if not location.elements:
            source = location.rule or {}
            return [Candidate(source, _DATA_COST, "json")] if self._reader.with_source(source).is_valid() else []
        root = get_root(*context)
        selectors = sort_candidates(iter_node_candidates(location.elements[len(location.elements) // 2], root))
        selectors = [item for item in selectors if item.kind != "position" or not self._reader.is_many]
        # A generated class lasts until the site's next build, but then gives nothing instead of another value.
        fallback = [Candidate(location.rule, _GENERATED_CLASS_COST, "selector")] if location.rule else []
        selectors = sort_candidates([*selectors[:_MAX_VERIFIED_RULES], *fallback, *selectors[-3:]])
        for element_reader in self._reader.list_element_readers():
            steps = {key: value for key, value in element_reader.source.items() if key != "css"}
            expected = tuple(
                value for item in location.elements for value in element_reader.read_values(Context(context.page, item))
            )
            candidates = (selector._replace(rule=selector.rule | steps) for selector in selectors)
            correct = (item for item in candidates if self._is_exact(item.rule, location, expected, context))
            if expected and (rules := list(islice(correct, _MAX_RULES_PER_LOCATION))):
                last_resort = (item._replace(rule=item.rule | steps) for item in fallback)
                return rules + [item for item in last_resort if self._is_exact(item.rule, location, expected, context)]
        return []

    def _is_exact(self, source: Rule, location: Location, expected: Values, context: Context) -> bool:
        reader = self._reader.with_source(source)
        elements = reader.find_elements(context)
        # The same text in another element is a coincidence of this page.
        if location.elements[0] not in elements or len(elements) > 2 * len(location.elements) + 2:
            return False
        if context.scope is None and len(location.elements) == 1 and len({item.text for item in elements}) > 1:
            return False  # On the next page, "2" and "Next" are different links.
        return reader.read_values(context) in (expected, tuple(dict.fromkeys(expected)))

    def _run_trial(self, candidate: Candidate) -> _Trial:
        reader = self._reader.with_source(candidate.rule)
        cost = self._adjust_cost(candidate)
        results = [reader.read_values(example.new) for example in self._examples]
        keeps_working = self._keeps_working(reader)
        for union in () if keeps_working else self._iter_unions(candidate.rule):
            if self._keeps_working(union) and results == [union.read_values(item.new) for item in self._examples]:
                reader, cost, keeps_working = union, cost + 1, True
                break
        agreement_count = sum(new == old for new, old in zip(results, self._old_values, strict=True))
        located_count = sum(results[index] == values for index, values in self._located_values.items())
        return _Trial(reader, cost, results, agreement_count, located_count, keeps_working)

    def _adjust_cost(self, candidate: Candidate) -> float:
        source = candidate.rule
        # Sibling and child steps without any name soon match another value, instead of nothing.
        is_nameless = bool(_NAMELESS_PATH.fullmatch(source.get("css", "")))
        # One page cannot show whether the text before a value is a label or another value.
        is_unproven = (
            candidate.kind == "label" and len(self._examples) == 1 and not _MARKED_LABEL.search(source["xpath"])
        )
        is_other_source = next(iter(source)) not in self._reader.source
        return candidate.cost + _FRAGILE_RULE_COST * (is_nameless or is_unproven) + _OTHER_SOURCE_COST * is_other_source

    def _keeps_working(self, reader: RuleReader) -> bool:
        pairs = zip(self._breakage.working, self._working_values, strict=True)
        return all(reader.read_values(context) == values for context, values in pairs)

    def _iter_unions(self, source: Rule) -> Iterator[RuleReader]:
        """Yield `source` combined with the old one, if they differ only in one selector or path."""
        old = self._reader.source
        for key, operator in _UNION_OPERATORS.items():
            if key in old and key in source and old | {key: source[key]} == source:
                union = self._reader.with_source(source | {key: source[key] + operator + old[key]})
                if union.is_valid():
                    yield union

    def _rank_trial(self, trial: _Trial) -> tuple[float, ...]:
        count = len(self._examples)
        # Small differences are noise, which must not select a longer rule.
        agreement, fill_rate = (round(20 * part / count) for part in (trial.agreement_count, _count_filled(trial)))
        return agreement * (count > 1), trial.located_count, fill_rate, trial.keeps_working, agreement, -trial.cost

    def _is_confirmed_by_values(self, trial: _Trial) -> bool:
        """Return whether the rule reproduces so many different values that this is no coincidence."""
        distinct_count = len({old for new, old in zip(trial.results, self._old_values, strict=True) if new == old})
        share = trial.agreement_count / len(self._examples)
        is_confirmed = (distinct_count >= 3 and share >= _MIN_AGREEMENT) or (distinct_count == 2 and share > 0.95)
        return is_confirmed and (trial.keeps_working or not self._breakage.needs_previous_values)

    def _is_plausible(self, trial: _Trial) -> bool:
        count, breakage = len(self._examples), self._breakage
        if _count_filled(trial) < _MIN_FILL_RATE * count:
            return False
        if len(set(self._old_values)) > 2 and len(set(filter(None, trial.results))) == 1:
            return False
        if breakage.needs_previous_values and not (trial.agreement_count == count and trial.keeps_working):
            return False
        if sum(bool(trial.reader.read_values(item)) for item in breakage.inapplicable) * 2 > len(breakage.inapplicable):
            return False  # It reads something that the old design had beside this value.
        if trial.located_count * 2 > len(self._probes):
            return count < _PROBE_COUNT or self._resembles_old_values(trial)
        return not self._findings and trial.agreement_count == count and self._is_distinctive(trial)

    def _resembles_old_values(self, trial: _Trial) -> bool:
        """Return whether `trial` is consistent with pages whose other content has not changed."""
        pairs = list(zip(trial.results, self._old_values, strict=True))
        similarity = sum(compare_texts(" ".join(new), " ".join(old)) for new, old in pairs) / len(pairs)
        has_named_location = all(
            max(finding.features[name] for name in ("metadata", "alias", "label", "names", "field name")) > 0.5
            for finding in self._findings.values()
        )
        return (
            similarity > 0.2
            or not self._has_same_subject
            or has_named_location
            or (self._reader.is_quantity and trial.agreement_count > 0)
        )

    def _is_distinctive(self, trial: _Trial) -> bool:
        """Return whether the old value moved into an attribute, JSON or a longer text, and cannot be a coincidence."""
        is_moved = bool(trial.reader.source.keys() & {"attr", "json", "regex", "structured"})
        is_long = all(len(values[0]) >= _MIN_DISTINCTIVE_LENGTH for values in self._old_values)
        has_value = any(self._reader.read_values(example.new) for example in self._examples)
        return is_moved and is_long and not has_value and trial.cost < _GENERATED_CLASS_COST

    def _describe_trial(self, trial: _Trial) -> str:
        has_records = self._examples[0].new.scope is not None
        total = format_count(len(self._examples), "record" if has_records else "page")
        noun = "items" if self._reader.is_each else "values" if self._reader.is_many else "value"
        parts = [f"gives the previous {noun} on {trial.agreement_count:,} of {total}"]
        if trial.agreement_count < _MIN_AGREEMENT * len(self._examples) and self._findings:
            features = next(iter(self._findings.values())).features
            reasons = [text for name, text in _REASONS.items() if features[name] > 0.5]
            parts = [f"gives {'a ' * (noun == 'value')}{noun} on {_count_filled(trial):,} of {total}"]
            parts += [f"the previous {noun} on {trial.agreement_count:,}"] * bool(trial.agreement_count)
            parts += [f"found by {', '.join(reasons)}"] * bool(reasons)
        if self._reader.is_each and (found := self._describe_previous_items(trial)):
            parts = [found]
        if working_count := len(self._breakage.working):
            verb = "still reads" if trial.keeps_working else "needs `crawl run --refetch` for"
            parts.append(f"{verb} {working_count:,} in the old design")
        changed = ((old, new) for old, new in zip(self._old_values, trial.results, strict=True) if new and new != old)
        if (change := next(changed, None)) and not self._reader.is_each:
            parts.append(f"{_format_values(change[0])} is now {_format_values(change[1])}")
        return "; ".join(parts)

    def _describe_previous_items(self, trial: _Trial) -> str | None:
        """The text of an item changes with its markup, so similar items count."""
        is_found = [
            any(compare_texts(old, new) >= MIN_RECORD_SIMILARITY for new in new_items[: 2 * _MAX_COMPARED_ITEMS])
            for old_items, new_items in islice(zip(self._old_values, trial.results, strict=True), _MAX_COMPARED_PAGES)
            for old in old_items[:_MAX_COMPARED_ITEMS]
        ]
        return f"finds {sum(is_found):,} of {format_count(len(is_found), 'previous item')}" if any(is_found) else None


def _count_filled(trial: _Trial) -> int:
    return sum(map(bool, trial.results))


def _format_values(values: Values) -> str:
    text = values[0] if len(values[0]) <= 50 else f"{values[0][:49]}…"
    return repr(text) + f" and {len(values) - 1:,} more" * (len(values) > 1)
