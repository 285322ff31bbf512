"""Ranks the locations of a new page by the evidence that they hold what one location of the old page held."""

import html
import math
import re
from functools import lru_cache
from typing import NamedTuple

from crawl_assets.learning.repair.locations import Location, NameWeights, Outline, split_name

# Points for each feature, whose range is 0 to 1. benchmarks/repair.py measures the effect of a change.
WEIGHTS = {
    "value": 4.0,
    "similar value": 2.0,
    "metadata": 7.0,
    "alias": 1.0,
    "names": 3.0,
    "field name": 1.0,
    "label": 1.5,
    "heading": 1.5,
    "tag": 1.0,
    "position": 2.0,
    "shape": 5.0,
    "item count": 2.5,
    "cohesion": 3.0,
    "single item": -2.5,
    "other role": -3.0,
    "static text": -3.0,
    "other region": -2.5,
    "other markup": -1.0,
    "repeated": -2.5,
}
MIN_RECORD_SIMILARITY = 0.4
"""From this `compare_texts`, two items of a list are taken to be one record."""
_MAX_METADATA_SOURCES = 8
_MIN_METADATA_SIMILARITY = 0.5
_MIN_RELIABLE_SIMILARITY = 0.95
_MIN_SHAPE_SIMILARITY = 0.4
_MAX_LENGTH_RATIO = 8
_WORD = re.compile(r"[\u3040-\u9fff]|\d+(?:[.,]\d+)*|[^\W\d_\u3040-\u9fff]+")


class RankedLocation(NamedTuple):
    score: float
    location: Location
    features: dict[str, float]
    is_excluded: bool
    """It is known to hold something else, such as the price before a reduction."""


class _TextProfile(NamedTuple):
    words: frozenset[str]
    length: int
    digit_share: float
    capital_share: float
    punctuation: frozenset[str]


@lru_cache(20_000)
def _profile_text(text: str) -> _TextProfile:
    if "&" in text or "<" in text:  # Structured data often contains markup.
        text = re.sub(r"</?[a-z][^<>]*>", " ", html.unescape(text))
    words = _WORD.findall(text)
    count = len(words) or 1
    return _TextProfile(
        frozenset(map(str.casefold, words)),
        sum(map(len, words)) or 1,
        sum(word[0].isdigit() for word in words) / count,
        sum(word[0].isupper() for word in words) / count,
        frozenset(re.findall(r"[$€£¥%@/]|[.!?:]$", text)),
    )


def compare_texts(first: str, second: str) -> float:
    """Return 1 for texts with the same words and length, and 0 for texts without a common word."""
    left, right = _profile_text(first), _profile_text(second)
    common_count = len(left.words & right.words)
    if not common_count:
        return 0.0
    return 2 * common_count / (len(left.words) + len(right.words)) * math.sqrt(_get_ratio(left.length, right.length))


def compare_shapes(first: Location, second: Location) -> float:
    """Return how alike two values are in length, digits, capitals and punctuation, from 0 to 1."""
    left, right = _profile_text(first.text), _profile_text(second.text)
    length_ratio = _get_ratio(left.length / first.item_count + 4, right.length / second.item_count + 4)
    return (
        math.sqrt(length_ratio)
        * (1 - abs(left.digit_share - right.digit_share))
        * (1 - abs(left.capital_share - right.capital_share) / 2)
        * 0.85 ** len(left.punctuation ^ right.punctuation)
    )


def is_other_shape(first: Location, second: Location) -> bool:
    return compare_shapes(first, second) < _MIN_SHAPE_SIMILARITY


def _get_ratio(first: float, second: float) -> float:
    return min(first, second) / max(first, second)


def _get_distance(offset: int) -> float:
    return math.copysign(math.log1p(abs(offset) / 200), offset)


class LocationRanker:
    """`target` is the location on the old page. `name` is the field's name, which pages often use as a class."""

    def __init__(self, target: Location, name: str, old: Outline, new: Outline, *, many: bool) -> None:
        self._target, self._old, self._many = target, old, many
        self._field_stems = split_name(name)
        self._name_scores: dict[tuple[tuple[str, float], ...], float] = {}
        self._aliases: dict[str, bool] = {}
        self._name_counts = new.name_counts
        self._predictions = self._predict_values(new)
        self.max_length = (
            max([len(target.text), *(len(text) for text, _ in self._predictions)]) * _MAX_LENGTH_RATIO + 40
        )
        self.min_length = len(target.text) // (_MAX_LENGTH_RATIO * 2)

    def _predict_values(self, new: Outline) -> list[tuple[str, float]]:
        """Return the new page's metadata that repeated the target on the old page or is named like it, with weights."""
        target = self._target
        old_weights = {
            repr(item.rule): compare_texts(item.text, target.text)
            for item in (self._old.data_lists if self._many else self._old.data_values)
            if _get_ratio(len(item.text), len(target.text) or 1) > 0.3
        }
        stems = {*self._field_stems, *(stem for stem, weight in target.names.items() if weight == 1)}
        weights: dict[str, float] = {}
        for item in new.data_lists if self._many else new.data_values:
            weight = old_weights.get(repr(item.rule), 0)
            if weight < _MIN_METADATA_SIMILARITY and "json" not in (item.rule or ()):
                # The first step of a path is the type of the whole page, which says nothing about one value.
                step_stems = split_name(re.split("[.:=]", item.role, maxsplit=1)[-1])
                weight = 0.7 * bool(stems.intersection(step_stems)) * (not is_other_shape(item, target))
            if weight >= _MIN_METADATA_SIMILARITY:
                weights[item.text] = max(weight, weights.get(item.text, 0))
        return sorted(weights.items(), key=lambda item: -item[1])[:_MAX_METADATA_SOURCES]

    @property
    def has_reliable_prediction(self) -> bool:
        """Whether metadata that equalled the target on the old page has a value on the new one."""
        return any(weight > _MIN_RELIABLE_SIMILARITY for _, weight in self._predictions)

    def rank_locations(self, locations: list[Location]) -> list[RankedLocation]:
        return sorted(map(self.score_location, locations), key=lambda ranked: -ranked.score)

    def score_location(self, location: Location) -> RankedLocation:
        target, text = self._target, location.text
        is_same_value = text == target.text
        similarity = compare_texts(text, target.text)
        # A short value may equal another by coincidence.
        information = min(1.0, 0.25 + len(target.text) / 20)
        different_flags = target.flags ^ location.flags
        is_element = bool(location.elements and target.elements)
        predictions = self._predictions if location.elements else ()
        metadata = max((compare_texts(text, value) ** 2 * weight for value, weight in predictions), default=0)
        is_known_role = location.role not in ("", target.role) and location.role in self._old.texts_by_role
        is_alias = is_known_role and self._is_alias(location.role)
        # Numbers of different meanings are often equal.
        support = max(metadata, similarity) * (1 - _profile_text(text).digit_share)
        features = {
            "value": is_same_value * information,
            "similar value": similarity**2 * information,
            "metadata": metadata,
            "alias": is_alias,
            "names": self._compare_names(location.names),
            "field name": max((location.names.get(stem, 0) for stem in self._field_stems), default=0),
            "label": compare_texts(location.label, target.label),
            "heading": compare_texts(location.heading, target.heading),
            "tag": (location.tag == target.tag) * (0.4 if target.tag in ("div", "span") else 1),
            "position": math.exp(-abs(_get_distance(location.offset or 0) - _get_distance(target.offset or 0)))
            if is_element
            else 0.5,
            "shape": compare_shapes(location, target),
            "item count": _get_ratio(location.item_count, target.item_count),
            "cohesion": location.cohesion,
            "single item": location.item_count == 1 < target.item_count,
            "other role": (is_known_role and not is_alias) * (1 - support),
            "static text": (similarity < 0.5 and len(text) > 3 and self._old.contains_text(text)) * (1 - support),
            "other region": "peripheral" in different_flags,
            "other markup": len(different_flags & {"link", "heading"}) / 2,
            "repeated": 0
            if self._many
            else (1 - _get_ratio(location.repeat_count, target.repeat_count)) / 2
            + (location.is_first != target.is_first) / 2,
        }
        score = sum(WEIGHTS[name] * value for name, value in features.items())
        is_taken = max(features["other role"], features["static text"]) > 0.9 and not is_same_value
        return RankedLocation(score, location, features, "struck" in different_flags or (is_taken and not self._many))

    def _is_alias(self, role: str) -> bool:
        """Return whether a location with `role` repeated the target on the old page."""
        if role not in self._aliases:
            texts = self._old.texts_by_role[role]
            self._aliases[role] = compare_texts(" ".join(texts) if self._many else texts[0], self._target.text) > 0.9
        return self._aliases[role]

    def _compare_names(self, names: NameWeights) -> float:
        """Return the cosine similarity to the target's names. A name that the page uses often counts less."""
        if (score := self._name_scores.get(key := tuple(names.items()))) is None:
            left, right = (
                {stem: weight / math.log2(2 + self._name_counts[stem] / 2) for stem, weight in side.items()}
                for side in (self._target.names, names)
            )
            product = sum(weight * right.get(stem, 0) for stem, weight in left.items())
            score = product and product / math.hypot(*left.values()) / math.hypot(*right.values())
            self._name_scores[key] = score
        return score
