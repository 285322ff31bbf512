"""The `FIELD=VALUE` arguments: finds each value on the example page, also where the page formats it differently."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from turbohtml import Element, Node

from crawl_assets.config.settings import Settings
from crawl_assets.config.table_names import find_invalid_field_name
from crawl_assets.core.errors import CrawlError
from crawl_assets.extract.elements import get_number_text, get_text
from crawl_assets.extract.json_paths import iter_objects
from crawl_assets.learning.candidates import (
    find_attribute_occurrences,
    find_text_occurrences,
    is_markup_scope,
    iter_node_candidates,
    list_element_candidates,
    list_value_candidates,
    sort_candidates,
)
from crawl_assets.learning.evaluation import (
    Candidate,
    Rule,
    compile_reader,
    get_root,
    normalize_text,
    select_elements,
    select_strings,
)
from crawl_assets.learning.induction.field_types import compile_value_converter, get_literal_type, iter_type_options
from crawl_assets.learning.induction.rule_selection import SampleRecord
from crawl_assets.learning.induction.text_context import list_visible_texts
from crawl_assets.learning.json_candidates import iter_data_values, iter_json_documents

type Examples = dict[str, list[str]]
"""The values of each field. More than one makes it a list."""

_TYPED_ATTRIBUTES = ("href", "src", "datetime")
_NUMBER_TOKEN = re.compile(r"\d+(?:[.,]\d+| \d{3}(?!\d))*")
_DATE_TOKEN = re.compile(
    r"\d{1,4}[./-]\d\d?[./-]\d{1,4}|\d\d?\w{0,2}\.? \w{3,}\.?,? \d{4}|\w{3,}\.? \d\d?\w{0,2},? \d{4}"
)
_SHORT_WRAPPERS = "descendant-or-self::*[*][not(*/*/*)][string-length(normalize-space()) < 40]"
_MAX_UNIT_LENGTH = 12
_MAX_SPLIT_NUMBER_RULES = 15
_MAX_CONVERSIONS, _MAX_SPELLINGS = 60, 5
_MAX_SHOWN_LENGTH = 100


def parse_examples(arguments: list[str]) -> Examples:
    examples: Examples = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if not separator:
            raise CrawlError(f'{argument!r} is not FIELD=VALUE; quote a value that has spaces: name="Harbour Lamp"')
        if not normalize_text(value):
            raise CrawlError(f"{name}= has no value; write it as the page shows it, in single quotes if it has a $")
        examples.setdefault(name, []).append(normalize_text(value))
    if invalid := find_invalid_field_name(examples):
        raise CrawlError(invalid[1])
    return examples


@dataclass
class ExampleFinder:
    """Searches one record for the user's values."""

    record: SampleRecord
    settings: Settings

    def list_candidates(self, values: list[str]) -> list[Candidate]:
        """Return the rules that give `values`, with the type that their notation implies, cheapest first."""
        if len(values) > 1:
            return self._list_many_candidates(values)
        page, scope = self.record.page, self.record.scope
        candidates = []
        for spelling, options in self.find_spellings(values[0]).items():
            for candidate in list_value_candidates(page, spelling, scope):
                typed = self._add_type(candidate, options, spelling) if options else candidate
                candidates += [typed] if typed else []
        for element in self._find_split_numbers(values[0]):
            sources = list_element_candidates(page, element, scope)[:_MAX_SPLIT_NUMBER_RULES]
            candidates += [source._replace(rule=source.rule | {"type": "number"}) for source in sources]
        return sort_candidates(candidates)

    def _find_split_numbers(self, value: str) -> list[Element]:
        """Return the elements that give `value` only as numbers, such as `53<sup>99</sup>`."""
        page, scope = self.record.page, self.record.scope
        if get_literal_type(value) != "number" or not is_markup_scope(page, scope):
            return []
        convert, digits = compile_value_converter({"type": "number"}, self.settings), re.sub(r"\D", "", value)
        return [
            element
            for element in select_elements(get_root(page, scope), _SHORT_WRAPPERS)
            if digits in re.sub(r"\D", "", element.text)
            and convert(get_number_text(page, element), page) == float(value) != convert(get_text(page, element), page)
        ]

    def _add_type(self, candidate: Candidate, options: Rule, spelling: str) -> Candidate | None:
        """Return `candidate` with `options`, and without an `attr` that the type reads by default."""
        page, convert = self.record.page, compile_value_converter(options, self.settings)
        rules = [candidate.rule | options]
        if candidate.rule.get("attr") in _TYPED_ATTRIBUTES:
            rules.insert(0, {key: value for key, value in rules[0].items() if key != "attr"})
        for rule in rules:
            if convert(compile_reader(rule)(page, self.record.scope), page) == convert(spelling, page):
                return candidate._replace(rule=rule)
        return None

    def _list_many_candidates(self, values: list[str]) -> list[Candidate]:
        page, scope = self.record.page, self.record.scope
        spelling, options = [*self.find_spellings(values[0]).items()][-1]
        sources = [candidate for candidate, item in iter_data_values(page, scope) if normalize_text(item) == spelling]
        sources += [
            source
            for node in self.find_nodes(values[0])
            for source in iter_node_candidates(node, get_root(page, scope))
        ]
        # Every item of a JSON list, instead of one.
        sources += [
            source._replace(rule=source.rule | {"json": re.sub(r"\[\d+\](?!.*\[)", "[]", source.rule["json"])})
            for source in sources
            if source.kind == "json"
        ]
        convert = compile_value_converter({"many": True, **options}, self.settings)
        expected = convert(values, page)
        candidates = []
        for source in sort_candidates(sources) if expected else ():
            rule = source.rule | {"many": True} | options
            found = list(map(normalize_text, convert(compile_reader(rule)(page, scope), page) or ()))
            if set(map(normalize_text, expected)) <= set(found):
                candidates.append((len(found), source._replace(rule=rule)))
        # The user may have typed only some items, so the shortest list that has them all is taken.
        shortest = min((length for length, _ in candidates), default=0)
        return [candidate for length, candidate in candidates if length == shortest]

    def find_nodes(self, value: str) -> list[Element]:
        """Return elements that have a spelling of `value` in their text or in an attribute."""
        page, scope = self.record.page, self.record.scope
        if not is_markup_scope(page, scope):
            return []
        root = get_root(page, scope)
        nodes: list[Node | None] = [*self._find_split_numbers(value)]
        for spelling in self.find_spellings(value):
            nodes += [
                node if isinstance(node, Element) else node.parent
                for node, _ in find_text_occurrences(page, root, spelling)
            ]
            nodes += [element for element, _ in find_attribute_occurrences(root, spelling)]
        return [node for node in dict.fromkeys(nodes) if isinstance(node, Element)]

    def find_spellings(self, value: str) -> dict[str, Rule]:
        """Return `value` and the texts that convert to it, such as `$1,299.00` for `1299`, each with its type."""
        page, field_type = self.record.page, get_literal_type(value)
        # The user's decimal separator is a point, whatever the site's locale is.
        expected = compile_value_converter({"type": field_type, "locale": "en_US"}, self.settings)(value, page)
        if field_type == "text" or expected is None:
            return {value: {}}
        converters = [
            (options, compile_value_converter(options, self.settings))
            for options in iter_type_options(field_type, page)
        ]
        spellings: dict[str, Rule] = {}
        texts = dict.fromkeys([value, *self._iter_similar_texts(value, field_type)])
        for text in islice(texts, _MAX_CONVERSIONS):
            if options := next((options for options, convert in converters if convert(text, page) == expected), None):
                spellings[text] = options
        return dict(islice(spellings.items(), _MAX_SPELLINGS)) or {value: {}}

    def _iter_similar_texts(self, value: str, field_type: str) -> Iterator[str]:
        """Yield the texts that may convert to `value`, by a test that is faster than a conversion."""
        if field_type == "url":
            name = value.rstrip("/").rpartition("/")[2]
            yield from (text for text in self._texts if name in text and " " not in text)
        elif field_type == "number":
            digits = re.sub(r"\D", "", value.rstrip("0") if "." in value else value)
            for text in self._texts:
                if digits in re.sub(r"\D", "", text):
                    tokens = [item for item in _NUMBER_TOKEN.findall(text) if digits in re.sub(r"\D", "", item)]
                    yield from [text] * (len(text) <= len(value) + _MAX_UNIT_LENGTH) + tokens
        elif field_type.startswith("date"):
            day = re.compile(rf"(?<!\d)0?{int(value[8:10])}(?!\d)")
            for text in self._texts:
                if value[2:4] in text and day.search(text):
                    yield from [text] * (len(text) < 40) + list(filter(day.search, _DATE_TOKEN.findall(text)))

    @cached_property
    def _texts(self) -> list[str]:
        return list(dict.fromkeys(self._iter_texts()))

    def _iter_texts(self) -> Iterator[str]:
        page, scope = self.record.page, self.record.scope
        yield from (normalize_text(item) for _, item in iter_data_values(page, scope))
        # A value far down a JSON list has no rule of its own, but may be the example for `each`.
        for _, document in iter_json_documents(page) if scope is None else ():
            values = (value for item, _ in iter_objects(document) for value in item.values())
            yield from (normalize_text(value) for value in values if not isinstance(value, dict | list))
        if is_markup_scope(page, scope):
            root = get_root(page, scope)
            yield from map(normalize_text, list_visible_texts(root))
            # A price or a date may be split over several elements.
            wrappers = select_elements(root, _SHORT_WRAPPERS)
            yield from (get_text(page, item) for item in wrappers)
            attributes = " or ".join(f'name()="{name}"' for name in (*_TYPED_ATTRIBUTES, "content", "data-src"))
            yield from map(normalize_text, select_strings(root, f"descendant-or-self::*/@*[{attributes}]"))

    def check_presence(self, examples: Examples) -> None:
        """Raise CrawlError, with the nearest text, for each value that is not in the record."""
        errors = []
        for name, value in ((name, value) for name, values in examples.items() for value in values):
            spellings = self.find_spellings(value).keys()
            if not (self.find_nodes(value) or spellings & self._texts or self.list_candidates([value])):
                nearest = self._find_nearest_text(value)
                hint = f"; the nearest text is {nearest!r}" if nearest else ", and no text resembles it"
                errors.append(f"{name}: {value[:_MAX_SHOWN_LENGTH]!r} is not on the page{hint}")
        if errors:
            raise CrawlError("\n".join(errors))

    def _find_nearest_text(self, value: str) -> str | None:
        """Return the text, or the part of a long text, that is most similar to `value`."""
        word_count = len(value.split())
        texts: dict[str, str] = {}
        for text in self._texts:
            words = text.split()
            windows = (" ".join(words[index : index + word_count]) for index in range(len(words) - word_count + 1))
            texts |= {item.casefold(): item for item in (text, *islice(windows, 200))}
        matches = difflib.get_close_matches(value.casefold()[:_MAX_SHOWN_LENGTH], texts, 1, 0.5)
        return texts[matches[0]][:_MAX_SHOWN_LENGTH] if matches else None
