"""Chooses among the rules that give the example's value, by the values that they give for other records.

No other record has a label, so each value is rated by its resemblance to the example: its shape, the text around it,
and whether unrelated rules agree on it. An implausible value is rated below an empty one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from math import exp, sqrt
from statistics import fmean

from crawl_assets.learning.candidates import is_markup_scope
from crawl_assets.learning.evaluation import (
    Candidate,
    Scope,
    compile_finder,
    compile_reader,
    get_root,
    normalize_text,
)
from crawl_assets.learning.induction.text_context import Context, TextIndex, find_document_index, find_label
from crawl_assets.parse.page import Page

type Column = tuple[str, ...]
"""A rule's value for each record, or an empty string."""

_COST_WEIGHT = 0.035
_AGREEMENT_WEIGHT = 0.2
_CONSTANT_PENALTY = 0.5
_AMBIGUITY_PENALTY = 0.03
_SPECIFIC_COST = 2.0
_TIE_MARGIN = 0.2
_PROBE_RECORDS = 5
_MAX_EQUAL_SLOW_RULES = 5


@dataclass
class SampleRecord:
    """The source of one record: a page, or one match of `each` in it."""

    page: Page
    scope: Scope = None

    @cached_property
    def _text_index(self) -> TextIndex | None:
        return TextIndex(get_root(self.page, self.scope)) if is_markup_scope(self.page, self.scope) else None

    def list_contexts(self, value: str) -> list[Context]:
        return self._text_index.list_contexts(value) if self._text_index else []

    def has_text(self, text: str) -> bool:
        return bool(self._text_index and self._text_index.has_text(text))


def read_column(candidate: Candidate, records: Sequence[SampleRecord]) -> Column:
    """Return the text of each value. Of a list, that is its first item."""
    read = compile_reader(candidate.rule)
    values = (read(record.page, record.scope) for record in records)
    return tuple(normalize_text(next(iter(value), None) if isinstance(value, list) else value) for value in values)


def choose_candidate(candidates: list[Candidate], example: SampleRecord, others: Sequence[SampleRecord]) -> Candidate:
    """`candidates` all give the expected value for `example`, and are sorted by cost."""
    if not others or len(candidates) == 1:
        return candidates[0]
    records = [example, *others]
    cheapest: dict[Column, Candidate] = {}
    slow_rule_counts: Counter[tuple[Column, str]] = Counter()
    for candidate in candidates:
        probe = read_column(candidate, records[:_PROBE_RECORDS])
        # XPath and `regex` take ten times as long as CSS, and most variants of a rule give the same values.
        if candidate.rule.keys() & {"xpath", "regex"}:
            slow_rule_counts[probe, candidate.kind] += 1
            if slow_rule_counts[probe, candidate.kind] > (_MAX_EQUAL_SLOW_RULES if any(probe[1:]) else 1):
                continue
        cheapest.setdefault(probe + read_column(candidate, records[_PROBE_RECORDS:]), candidate)
    scores = score_columns(cheapest, records)
    return _break_tie(cheapest, scores, example)


def _break_tie(candidates: dict[Column, Candidate], scores: dict[Column, float], example: SampleRecord) -> Candidate:
    """Return the best candidate. Of two fields that are equal only in the example, a reader means the first."""
    best = max(scores, key=scores.__getitem__)
    rivals = [
        column
        for column, score in scores.items()
        if score > scores[best] - _TIE_MARGIN
        and 2 * sum(bool(value and other and value != other) for value, other in zip(column, best, strict=True))
        > len(best)
    ]
    indexes = {
        column: index
        for column in sorted([best, *rivals], key=lambda column: -scores[column])
        if (index := find_document_index(example.page, example.scope, candidates[column].rule)) is not None
    }
    return candidates[min(indexes, key=indexes.__getitem__) if best in indexes else best]


def score_columns(candidates: dict[Column, Candidate], records: Sequence[SampleRecord]) -> dict[Column, float]:
    """Return a score for each column, of which higher is better. The first of `records` is the example."""
    if len(candidates) == 1:
        return dict.fromkeys(candidates, 0.0)
    rater = _ColumnRater(candidates, records)
    # With few records, their ratings are weak evidence against a simple rule.
    cost_weight = _COST_WEIGHT + 0.1 / len(records)
    scores = {
        column: rater.rate_column(column, candidate) - cost_weight * candidate.cost
        for column, candidate in candidates.items()
    }
    best_score = max(scores.values())
    weights = {column: exp((score - best_score) * 6) for column, score in scores.items()}
    total_weight = sum(weights.values())
    votes: dict[tuple[int, str], float] = defaultdict(float)
    for column, weight in weights.items():
        for key in enumerate(column):
            votes[key] += weight / total_weight
    return {
        column: score + _AGREEMENT_WEIGHT * fmean(votes[key] for key in enumerate(column))
        for column, score in scores.items()
    }


class _ColumnRater:
    def __init__(self, candidates: dict[Column, Candidate], records: Sequence[SampleRecord]) -> None:
        self._example = records[0]
        self._contexts = [
            {value: record.list_contexts(value) for value in {column[index] for column in candidates} if value}
            for index, record in enumerate(records)
        ]
        self._element_columns = [
            column
            for column, candidate in candidates.items()
            if "regex" not in candidate.rule and "text()" not in candidate.rule.get("xpath", "").rpartition("/")[2]
        ]

    def rate_column(self, column: Column, candidate: Candidate) -> float:
        """Return the mean rating of the values after the first: about 1 if plausible, 0 if empty, else negative."""
        rule, cost, _ = candidate
        indexes = [index for index, value in enumerate(column) if index and value]
        if not indexes:
            return 0.0
        rating = sum(_rate_shape(column, index) - self._rate_extent(column, index) for index in indexes)
        # Of several matches, the first becomes another field's value when the right one is absent.
        source = {key: rule[key] for key in rule.keys() & {"css", "xpath"}}
        is_ambiguous = bool(source) and len(compile_finder(source)(self._example.page, self._example.scope)) > 1
        rating += self._rate_support(column, indexes) - _AMBIGUITY_PENALTY * is_ambiguous * len(indexes)
        rating -= self._rate_missing_labels(column, indexes, candidate) * (
            1 if is_ambiguous or cost > _SPECIFIC_COST else 0.25
        )
        # A menu item repeats the example on every page.
        constancy = max(0.0, 2 * column[1:].count(column[0]) / len(indexes) - 1) ** 2
        return rating / (len(column) - 1) - _CONSTANT_PENALTY * constancy

    def _rate_extent(self, column: Column, index: int) -> float:
        """Return a penalty for a value that is cut from a text, or joins several elements, unlike the example."""
        example_contexts, contexts = self._contexts[0][column[0]], self._contexts[index][column[index]]
        if not any(context.is_whole for context in example_contexts):
            return 0.0
        if not any(context.is_whole for context in contexts):
            return 0.9 if contexts else 0.4
        is_joined = (
            any(context.node_count == 1 for context in example_contexts)
            and all(context.node_count > 1 for context in contexts)
            and any(
                other[index] and other[index] != column[index] and column[index].startswith(other[index])
                for other in self._element_columns
            )
        )
        return 0.5 * is_joined

    def _match_adjacent_text(self, column: Column, indexes: list[int], side: int, texts: Iterable[str]) -> list[bool]:
        """Return whether each value has the most frequent of `texts` before it (`side` 0) or after it (1)."""
        matches_by_text = (
            [any(context[side] == text for context in self._contexts[index][column[index]]) for index in indexes]
            for text in sorted(set(texts))
            if re.search(r"[^\W\d]", text)
        )
        return max(matches_by_text, key=sum, default=[])

    def _rate_support(self, column: Column, indexes: list[int]) -> float:
        """Reward values that have the same adjacent text as any occurrence of the example."""
        contexts = self._contexts[0][column[0]]
        return sum(
            weight * sum(self._match_adjacent_text(column, indexes, side, (str(context[side]) for context in contexts)))
            for side, weight in enumerate((0.2, 0.05))
        )

    def _rate_missing_labels(self, column: Column, indexes: list[int], candidate: Candidate) -> float:
        """Return a penalty for the values that lack a label which the rule's other values have."""
        rule, _, kind = candidate
        if "regex" in rule:
            labels = [context.before for context in self._contexts[0][column[0]]]
        else:
            labels = [find_label(self._example.page, self._example.scope, rule)]
        matches = self._match_adjacent_text(column, indexes, 0, labels)
        rate = sum(matches) / (len(matches) + 1)
        penalty = 0.0
        # A label may also follow its value. Then the text before it is incidental.
        successors = {context.after for context in self._contexts[0][column[0]] if context.before in labels} - {""}
        successors = set() if kind == "position" else successors
        for index, is_match in zip(indexes, matches, strict=False):
            if not is_match and successors.isdisjoint(item.after for item in self._contexts[index][column[index]]):
                # A text that the example page has elsewhere is the label of another field, or part of the template.
                texts = [column[index], *(context.before for context in self._contexts[index][column[index]][:1])]
                is_foreign = column[index] != column[0] and any(map(self._example.has_text, texts))
                penalty += rate**2 + 1.5 * rate * is_foreign
        return penalty


def _rate_shape(column: Column, index: int) -> float:
    """Compare a value with the example, and with the rule's other values, since the example may be unusual."""
    value = column[index]
    similarities = sorted(_compare_shapes(value, other) for other in set(column[1:]) - {"", value})
    upper_quartile = similarities[len(similarities) * 3 // 4] if len(similarities) > 3 else 0.0
    to_example = _compare_shapes(value, column[0])
    is_recased = value.isupper() != column[0].isupper()
    return max(to_example, 0.15 * to_example + 0.8 * upper_quartile) - 0.1 - 0.1 * is_recased


@lru_cache(65536)
def _compare_shapes(first: str, second: str) -> float:
    """Return the similarity of two values' formats, from 0 to 1."""
    first_features, second_features = _get_shape_features(first), _get_shape_features(second)
    overlap = 2 * len(first_features & second_features) / (len(first_features) + len(second_features))
    length_ratio = min(len(first), len(second)) / max(len(first), len(second))
    is_label = first.endswith(":") != second.endswith(":")
    return 0.0 if is_label else sqrt(overlap * min(1.0, length_ratio * 3))


@lru_cache(4096)
def _get_shape_features(value: str) -> frozenset[str]:
    """Return the character classes of `value`, and their adjacent pairs."""
    shape = re.sub(r"\d+", "0", re.sub(r"[^\W\d]+(?:[ '’-]+[^\W\d]+)*", "a", value[:200])).replace(" ", "")
    return frozenset([*shape, *map("".join, pairwise(f"^{shape}\n"))])
