"""Decides where the value of one rule is on a redesigned page, or that this is uncertain."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from turbohtml import Node

from crawl_assets.learning.evaluation import normalize_text
from crawl_assets.learning.repair.locations import Location, Outline, locate_data
from crawl_assets.learning.repair.readers import Context, Example, RuleReader, Values
from crawl_assets.learning.repair.similarity import (
    WEIGHTS,
    LocationRanker,
    RankedLocation,
    compare_texts,
    is_other_shape,
)

_MIN_SCORE = 11.0
_MIN_MARGIN = 0.6
# A rule that still gives a value is replaced only on much better evidence.
_MIN_MARGIN_OVER_CURRENT = 4.0
_MIN_UNIDENTIFIED_MARGIN = 2.0
_MIN_IDENTIFYING_SCORE = 1.5
_MIN_IDENTIFYING_SIMILARITY = 0.3
_MIN_SUBJECT_SIMILARITY = 0.4
_MIN_TITLE_SIMILARITY = 0.8
_MIN_CONFIRMING_METADATA = 0.7
_MAX_CONVERSIONS = 60
_MAX_UNIT_LENGTH = 5
_MAX_ALTERNATIVES = 3
_MAX_ERROR_PAGE_LENGTH = 1000
_MIN_PROSE_LENGTH = 1000


class Finding(NamedTuple):
    """`locations` have one value. `features` are those of the first, which is the best."""

    locations: list[Location]
    features: dict[str, float]


class OutlineCache:
    def __init__(self) -> None:
        self._outlines: dict[tuple[int, Any], Outline] = {}

    def get_outline(self, context: Context) -> Outline:
        if context.identity not in self._outlines:
            self._outlines[context.identity] = Outline(*context)
        return self._outlines[context.identity]


class ValueLocator:
    """Searches the new side of `example` for what `reader` found on its old side."""

    def __init__(self, name: str, reader: RuleReader, example: Example, cache: OutlineCache) -> None:
        self._name, self._reader, self._example = name, reader, example
        self._old, self._new = cache.get_outline(example.old), cache.get_outline(example.new)
        self._target = self._locate_value(self._old, example.old)
        self.has_new_subject = (
            compare_texts(self._old.subject, self._new.subject) < _MIN_SUBJECT_SIMILARITY
            and compare_texts(self._old.title, self._new.title) < _MIN_TITLE_SIMILARITY
        )
        """The page or record describes something else than before, so its values differ."""

    @cached_property
    def _ranker(self) -> LocationRanker:
        return LocationRanker(self._target, self._name, self._old, self._new, many=self._reader.is_many)

    def _locate_value(self, outline: Outline, context: Context) -> Location:
        reader = self._reader
        if location := outline.locate_elements(reader.find_elements(context), reader.attribute):
            return location
        location = locate_data(reader.source, [normalize_text(value) for value in reader.read_raw_values(context)])
        if "xpath" in reader.source and not reader.is_many:  # The expression gives a text node or a string.
            containing = (item for item in outline.iter_elements(len(location.text) + 60) if location.text in item.text)
            if container := min(containing, key=lambda item: len(item.text), default=None):
                return replace(container, text=location.text)
        return location

    def has_changed_meaning(self) -> bool:
        """Return whether the value that the rule gives now has another shape, role or label than before."""
        current, target = self._locate_value(self._new, self._example.new), self._target
        return (
            is_other_shape(current, target)
            or current.names != target.names
            or current.cohesion < target.cohesion - 0.1
            or (current.label != target.label and not any(map(str.isdigit, target.label)))
        )

    def finds_same_kind(self) -> bool:
        """Return whether the rule still gives a value, and its shape is as before."""
        context = self._example.new
        has_value = bool(self._reader.read_values(context))
        return has_value and not is_other_shape(self._locate_value(self._new, context), self._target)

    def find_value(self) -> Finding | None:
        ranker, new, attribute = self._ranker, self._new, self._reader.attribute
        if self._reader.is_many:
            locations = list(new.iter_element_lists(ranker.min_length, ranker.max_length, attribute))
            if attribute and self._target.item_count == 1:  # Such as the link to the next page.
                locations += new.iter_elements(ranker.max_length, attribute)
                # The link with the next page's number has the same URL, but only on this page.
                locations = [item for item in locations if item.label.isdigit() <= self._target.label.isdigit()]
        else:
            locations = self._filter_readable(list(new.iter_elements(ranker.max_length, attribute)))
        ranked = ranker.rank_locations(locations)
        finding = self._select_best(ranked)
        if self._target.elements and ranked and ranked[0].features["metadata"] > _MIN_CONFIRMING_METADATA:
            return finding  # The value is visible. If two elements are equally likely, the data cannot decide.
        if finding and (finding.features["value"] or self._reader.is_many):
            return finding
        ranked = ranker.rank_locations(self._list_data_locations())
        if self._target.elements:  # Much of a page's data resembles any visible value.
            ranked = [item for item in ranked if item.features["alias"] or item.features["value"] == 1]
        data_finding = self._select_best(ranked)
        return data_finding if not finding or (data_finding and data_finding.features["value"]) else finding

    def _filter_readable(self, locations: list[Location]) -> list[Location]:
        """Keep what passes the rule's `regex` and type. The old value in another format counts as the old text."""
        reader = self._reader
        if "regex" not in reader.source and not reader.is_quantity:
            return locations
        old_values = reader.read_values(self._example.old)
        if reader.is_quantity:  # Dates in words are slow to parse.
            with_digits = [item for item in locations if re.search(r"\d", item.text)]
            locations = [item.location for item in self._ranker.rank_locations(with_digits)[:_MAX_CONVERSIONS]]
        for element_reader in reader.list_element_readers():
            found: dict[Node, tuple[Location, Values]] = {
                item.elements[0]: (item, values)
                for item in locations
                if (values := element_reader.read_values(Context(self._new.page, item.elements[0])))
            }
            # An element with much other text gives the same number only until that text has a number too.
            enclosing = {
                ancestor
                for element, (item, values) in found.items()
                for ancestor in element.ancestors
                if ancestor in found
                and found[ancestor][1] == values
                and len(found[ancestor][0].text) > len(item.text) + _MAX_UNIT_LENGTH
            }
            if found:
                return [
                    replace(item, text=self._target.text) if values == old_values else item
                    for element, (item, values) in found.items()
                    if element not in enclosing
                ]
        return []

    def _list_data_locations(self) -> list[Location]:
        reader, new = self._reader, self._new
        if reader.is_each:  # A step can also be one string of HTML.
            return [*new.object_lists, *(item for item in new.data_values if item.text.startswith("<"))]
        if reader.is_many:
            has_objects = isinstance(reader.read_raw_values(self._example.old)[0], dict)
            return new.object_lists if has_objects else new.data_lists
        return new.data_values

    def _select_best(self, ranked: list[RankedLocation]) -> Finding | None:
        ranked = [item for item in ranked if not item.is_excluded]
        if not ranked or (best := ranked[0]).score < _MIN_SCORE:
            return None
        value = best.location.text, best.location.item_count
        others = (item.score for item in ranked if (item.location.text, item.location.item_count) != value)
        margin = best.score - next(others, 0)
        if margin < _MIN_MARGIN or not self._is_identified(best, margin):
            return None
        if self._reader.read_values(self._example.new):
            current = self._ranker.score_location(self._locate_value(self._new, self._example.new))
            is_other_kind = is_other_shape(current.location, self._target) or (
                current.location.cohesion < 0.8 * min(best.location.cohesion, self._target.cohesion)
            )
            if best.score - current.score < (_MIN_MARGIN if is_other_kind else _MIN_MARGIN_OVER_CURRENT):
                return None
        locations = [item.location for item in ranked if (item.location.text, item.location.item_count) == value]
        return Finding(locations[:_MAX_ALTERNATIVES], best.features)

    def _is_identified(self, best: RankedLocation, margin: float) -> bool:
        """Return whether more than shape and position speak for `best`, since the value may have been removed."""
        old, new, features = self._old, self._new, best.features
        if features["similar value"] > _MIN_IDENTIFYING_SIMILARITY:
            return True
        if new.scope is None and 0 < new.text_length < min(_MAX_ERROR_PAGE_LENGTH, old.text_length / 3):
            return False  # A block page or an error page also has a heading that equals its title.
        if self._ranker.has_reliable_prediction and best.location.elements and not self._reader.is_many:
            return features["metadata"] > _MIN_IDENTIFYING_SIMILARITY
        # If the subject is the same, so is any text before the value, whether or not it is a label.
        has_label = self.has_new_subject or self._target.label.endswith(":")
        names = ["value", "similar value", "metadata", "alias", "names", "field name", *["label"] * has_label]
        # Prices and cursors change all the time, but a text seldom changes completely while its subject stays.
        is_change_expected = self.has_new_subject or self._reader.is_quantity or not self._target.elements
        min_score = _MIN_IDENTIFYING_SCORE * (1 if is_change_expected or has_label else 2)
        if sum(WEIGHTS[name] * features[name] for name in names) >= min_score:
            return True
        has_new_content = self.has_new_subject or self._reader.is_each
        is_new_markup = max(features["other role"], features["static text"]) < 0.5
        # A record has few elements, and several records must agree.
        is_clear = new.scope is not None or margin >= _MIN_UNIDENTIFIED_MARGIN
        is_main_text = min(len(best.location.text), len(self._target.text)) > _MIN_PROSE_LENGTH
        return is_main_text or (has_new_content and is_new_markup and is_clear)
