"""Learns a whole `records` rule: `each`, the fields, `match` and `key`, and the links that a list needs followed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turbohtml import Element

from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.rules import RecordRule
from crawl_assets.config.settings import Settings
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import get_identity_url
from crawl_assets.extract.elements import get_text
from crawl_assets.extract.fields import FieldExtractor
from crawl_assets.extract.sources import can_read_page, flatten_values
from crawl_assets.learning.evaluation import Candidate, Rule, compile_reader, normalize_text
from crawl_assets.learning.induction.examples import ExampleFinder, Examples
from crawl_assets.learning.induction.field_types import compile_value_converter, guess_type, refine_type
from crawl_assets.learning.induction.json_pagination import learn_json_next_rule
from crawl_assets.learning.induction.keys import (
    Row,
    choose_detail_key,
    choose_list_key,
    learn_identifier_field,
    learn_link_field,
)
from crawl_assets.learning.induction.list_items import find_items, learn_each, limit_items, list_item_texts
from crawl_assets.learning.induction.next_page import learn_next_rule, list_followed_requests
from crawl_assets.learning.induction.page_types import select_similar_pages
from crawl_assets.learning.induction.proposals import propose_each, propose_fields
from crawl_assets.learning.induction.rule_selection import SampleRecord, choose_candidate
from crawl_assets.learning.induction.url_patterns import learn_match_pattern
from crawl_assets.learning.json_candidates import is_json_page
from crawl_assets.learning.selectors import list_selectors
from crawl_assets.parse.page import BadBody, Page

_MAX_PAGES, _MAX_ITEMS_PER_PAGE, _MAX_RECORDS = 20, 25, 60


@dataclass
class LearnedTable:
    rule: Rule
    """The value of `records.TABLE`."""
    rows_by_page: list[list[Row]]
    """The typed records of each sampled page that the rule reads, starting with the example."""
    follow_rules: list[Rule]


def learn_table(
    page: Page, other_pages: Sequence[Page], examples: Examples, settings: Settings, base_rule: Rule | None = None
) -> LearnedTable:
    """Learn from `examples` on `page`, or propose fields if there are none.

    The keys of `base_rule` are kept, and its fields are extended. An empty `each` in it means one record per page.
    """
    return _TableLearner(page, other_pages, settings, base_rule or {}).learn_table(examples)


def extract_rows(rule: Rule, page: Page, settings: Settings) -> list[Row]:
    """Return the typed values that the `records` rule reads from `page`, whatever its `match` is."""
    model = RecordRule.model_validate(rule | {"key": list(rule["fields"])[:1]})
    if not can_read_page(page, model.body_format, explicit_match=False):
        return []
    extractor = FieldExtractor(model, model.fields)
    try:
        rows = extractor.extract_rows(page, extractor.match_finder.find_matches(page))
    except BadBody:
        return []
    converters = {name: compile_value_converter(field, settings) for name, field in model.fields.items()}
    return [{name: converters[name](value, page) for name, value in row.items()} for row in rows]


class _TableLearner:
    def __init__(self, page: Page, other_pages: Sequence[Page], settings: Settings, base_rule: Rule) -> None:
        self._page, self._other_pages, self._settings, self._base_rule = page, other_pages, settings, base_rule
        self._similar_pages = select_similar_pages(page, other_pages)
        self._page_finder = ExampleFinder(SampleRecord(page), settings)

    def learn_table(self, examples: Examples) -> LearnedTable:
        each = self._base_rule.get("each")
        if "each" not in self._base_rule and "fields" not in self._base_rule:
            each = learn_each(self._page_finder, examples) if examples else propose_each(self._page)
        records = self._list_item_records(each, examples) if each else self._list_page_records()
        fields = self._learn_fields(examples, records) if examples else self._propose_fields(records)
        if "fields" in self._base_rule:
            old_fields = self._base_rule["fields"]
            if each and "table" in each[-1]:
                fields = self._convert_to_columns({"each": each, "fields": fields}, records[0].scope)["fields"]
            required = {
                name: fields[name] | {"required": True} for name in fields if old_fields.get(name, {}).get("required")
            }
            rule = self._base_rule | {"fields": old_fields | fields | required}
            return LearnedTable(rule, self._extract_matching_rows(rule), [])
        follow_rules = self._complete_list_fields(each, fields, records) if each else []
        rule = ({"each": each} if each else {}) | {"fields": fields}
        if each and isinstance(records[0].scope, Element) and records[0].scope.tag == "tr":
            rule = self._convert_to_columns(rule, records[0].scope)
        rule = self._add_match(rule, follow_rules)
        rows_by_page = self._extract_matching_rows(rule)
        rows = [row for page_rows in rows_by_page for row in page_rows]
        if key := choose_list_key(rule["fields"], rows_by_page) if each else choose_detail_key(fields, rows):
            rule["key"] = key[0] if len(key) == 1 else key
        scope = {"match": rule["match"]} if "match" in rule else {}
        ordered_rule: Rule = {name: rule[name] for name in ("match", "each", "key", "fields") if name in rule}
        return LearnedTable(ordered_rule, rows_by_page, [scope | follow_rule for follow_rule in follow_rules])

    def _list_page_records(self) -> list[SampleRecord]:
        return [self._page_finder.record, *map(SampleRecord, limit_items(self._similar_pages, _MAX_PAGES))]

    def _list_item_records(self, each: Any, examples: Examples) -> list[SampleRecord]:
        """Return a sample of the matches of `each`, starting with the one that has the most of `examples`."""
        items = find_items(each, self._page)
        if not items:
            raise CrawlError(f"`each` matches nothing on {self._page.url}")
        example = max(items, key=self._compile_item_rater(examples))
        records = [SampleRecord(self._page, example)]
        for page in (self._page, *self._similar_pages[:_MAX_PAGES]):
            page_items = items if page is self._page else find_items(each, page)
            sample = limit_items(page_items, _MAX_ITEMS_PER_PAGE)
            records += [SampleRecord(page, item) for item in sample if item is not example]
        return records[:_MAX_RECORDS]

    def _compile_item_rater(self, examples: Examples) -> Callable[[Any], tuple[int, int]]:
        spellings = [self._page_finder.find_spellings(values[0]) for values in examples.values()]

        def rate_item(item: Any) -> tuple[int, int]:
            texts = list_item_texts(self._page, item)
            exact_count = sum(not options.keys().isdisjoint(texts) for options in spellings)
            joined = "\n".join(texts)
            partial_count = sum(any(spelling in joined for spelling in options) for options in spellings)
            return (partial_count, exact_count) if spellings else (len(texts), 0)

        return rate_item

    def _learn_fields(self, examples: Examples, records: list[SampleRecord]) -> dict[str, Rule]:
        finder = ExampleFinder(records[0], self._settings)
        fields = {}
        for name, values in examples.items():
            if candidates := finder.list_candidates(values):
                fields[name] = self._choose_rule(candidates, records, values[0])
            elif records[0].scope is not None and (candidates := self._page_finder.list_candidates(values)):
                fields[name] = self._choose_rule(candidates, self._list_page_records(), values[0]) | {"from": "page"}
            else:
                self._page_finder.check_presence(examples)
                raise CrawlError(f"{name}: no rule selects just {' and '.join(map(repr, values))}; try a longer value")
        return fields

    def _choose_rule(self, candidates: list[Candidate], records: list[SampleRecord], example: str | None) -> Rule:
        rule = choose_candidate(candidates, records[0], records[1:]).rule
        if example is None:
            read = compile_reader(rule)
            values = flatten_values([read(record.page, record.scope) for record in records])
            rule = rule | ({} if (field_type := guess_type(values)) == "text" else {"type": field_type})
            example = normalize_text(values[0]) if values else None
        return refine_type(_collapse_whitespace(rule, records), records, self._settings, example=example)

    def _propose_fields(self, records: list[SampleRecord]) -> dict[str, Rule]:
        if not (proposal := propose_fields(records[0], records[1:])):
            raise CrawlError(
                f"{self._page.url} has no structured data, list or labelled value to propose fields from; "
                'give values as the page shows them, such as name="Harbour Lamp"'
            )
        return {name: self._choose_rule(candidates, records, None) for name, candidates in proposal.items()}

    def _complete_list_fields(self, each: Rule, fields: dict[str, Rule], records: list[SampleRecord]) -> list[Rule]:
        """Add the items' ID and link to `fields`. Return the rules that follow the next page and those links."""
        page, used_names = self._page, {name.lower() for name in fields}
        sources = [{key: value for key, value in rule.items() if key != "type"} for rule in fields.values()]
        identifier = learn_identifier_field(records)
        if identifier and identifier[0].lower() not in used_names and identifier[1] not in sources:
            fields[identifier[0]] = identifier[1]
        if is_json_page(page):
            next_rule = learn_json_next_rule(page, len(find_items(each, page)))
        else:
            next_rule = learn_next_rule(page, [other for other in self._similar_pages[:6] if find_items(each, other)])
        follow_rules = [next_rule] if next_rule else []
        if link := learn_link_field(records, self._settings):
            readers = [compile_reader(rule) for rule in (link, *fields.values())]
            link_value, *values = (read(page, records[0].scope) for read in readers)
            if "link" not in used_names and link_value not in values:
                fields["link"] = link
            follow_rules.append({"each": each} | {key: value for key, value in link.items() if key != "type"})
        return follow_rules

    def _convert_to_columns(self, rule: Rule, row: Element) -> Rule:
        """Read a table's cells by their headers instead of their positions, where that gives the same values."""
        if (table := row.closest("table")) is None:
            return rule
        selectors = (selector.css for selector in list_selectors(table, self._page.tree))
        each = {"table": next((css for css in selectors if self._page.tree.select(css) == [table]), "table")}
        cells = table.select(
            ":scope > thead > tr > *, :scope > :first-child > tr:first-child > *, caption + * > :first-child > *"
        )
        headers = list(dict.fromkeys(filter(None, (get_text(self._page, cell) for cell in cells))))

        def read_columns(each: Rule, fields: list[Rule]) -> list[list[Any]]:
            named_fields = {f"field_{index}": field for index, field in enumerate(fields)}
            rows = extract_rows({"each": each, "fields": named_fields}, self._page, self._settings) if fields else []
            return [[row[name] for row in rows if row[name] is not None] for name in named_fields]

        fields = dict(rule["fields"])
        for (name, field), expected in zip(
            rule["fields"].items(), read_columns(rule["each"], [*fields.values()]), strict=True
        ):
            options = {key: value for key, value in field.items() if key not in ("css", "xpath")}
            columns = [{"column": header} | options for header in headers if "from" not in field]
            results = zip(columns, read_columns(each, columns), strict=True)
            fields[name] = next((column for column, values in results if values == expected), field)
        return rule if fields == rule["fields"] else {"each": each, "fields": fields}

    def _add_match(self, rule: Rule, follow_rules: list[Rule]) -> Rule:
        included = [self._page.url]
        excluded: list[str] = []
        similar_urls = {page.url for page in self._similar_pages}
        for page in self._other_pages:
            rows = extract_rows(rule, page, self._settings) if page.url in similar_urls else []
            filled_count = max((sum(value is not None for value in row.values()) for row in rows), default=0)
            # One empty field does not show that a page is of another type.
            is_single_field = len(rule["fields"]) == 1 and bool(rows)
            (included if is_single_field or 2 * filled_count >= len(rule["fields"]) else excluded).append(page.url)
        if follow_rules and "each" not in follow_rules[0]:
            included += map(get_identity_url, list_followed_requests(follow_rules[0], self._page))
        for follow_rule in follow_rules:
            if "each" in follow_rule:
                excluded += map(get_identity_url, sorted(list_followed_requests(follow_rule, self._page))[:5])
        pattern = learn_match_pattern(included, excluded)
        rule = ({"match": pattern} if pattern else {}) | rule
        if "each" not in rule and any(search_pattern(pattern or "", url) for url in excluded):
            rule["fields"] = self._require_field(rule, included)
        return rule

    def _require_field(self, rule: Rule, included_urls: list[str]) -> dict[str, Rule]:
        """Where URLs do not tell the page types apart, require the field that drops the most other pages."""
        rows = [
            (page.url in included_urls, row)
            for page in self._other_pages
            for row in extract_rows(rule, page, self._settings)
        ]
        names = [
            name for name in rule["fields"] if all(row[name] is not None for is_included, row in rows if is_included)
        ]
        drop_counts = {name: sum(row[name] is None for _, row in rows) for name in names}
        name = max(drop_counts, key=drop_counts.__getitem__, default="")
        fields: dict[str, Rule] = rule["fields"]
        return fields | {name: fields[name] | {"required": True}} if drop_counts.get(name) else fields

    def _extract_matching_rows(self, rule: Rule) -> list[list[Row]]:
        model = RecordRule.model_validate(rule | {"key": list(rule["fields"])[:1]})
        required_names = [name for name, field in model.fields.items() if field.required]
        pages = [self._page, *(page for page in self._other_pages if model.matches_request(page.request))]
        rows_by_page = (
            [
                row
                for row in extract_rows(rule, page, self._settings)
                if all(row[name] is not None for name in required_names)
            ]
            for page in pages
        )
        return [rows for rows in rows_by_page if rows]


def _collapse_whitespace(rule: Rule, records: list[SampleRecord]) -> Rule:
    """An XPath text node keeps its line breaks, unlike an element's text."""
    if "text()" not in rule.get("xpath", "") or rule.keys() & {"many", "regex", "attr"}:
        return rule
    collapsed = rule | {
        "xpath": f"normalize-space({rule['xpath']}{'[normalize-space()]' * rule['xpath'].endswith('()')})"
    }
    old_values, new_values = (
        [read(record.page, record.scope) for record in records] for read in map(compile_reader, (rule, collapsed))
    )
    is_equivalent = list(map(normalize_text, old_values)) == list(map(normalize_text, new_values))
    return collapsed if is_equivalent and old_values != new_values else rule
