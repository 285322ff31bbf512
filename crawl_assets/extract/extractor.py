"""Applies a site's compiled rules and hooks to pages."""

from collections.abc import Iterable, Mapping
from typing import Any

from crawl_assets.config.hooks import load_hooks
from crawl_assets.config.rules import RecordRule
from crawl_assets.config.site import Site
from crawl_assets.config.table_names import validate_table_name
from crawl_assets.core.request import Request
from crawl_assets.extract.fields import FieldExtractor
from crawl_assets.extract.follow import FollowedLink, LinkExtractor, resolve_link
from crawl_assets.extract.form_encoding import declare_form_charset
from crawl_assets.extract.hook_headers import convert_hook_headers
from crawl_assets.extract.hook_values import encode_carry, encode_record
from crawl_assets.extract.pagination import get_parameter
from crawl_assets.extract.records import RawRecord, build_key
from crawl_assets.extract.sources import can_read_page, compile_condition
from crawl_assets.parse.page import BadBody, Page

EXPECT_ERROR = "`expect` of table"


class _TableExtractor:
    def __init__(self, name: str, rule: RecordRule) -> None:
        self._name = name
        self._rule = rule
        self._body_format = rule.body_format
        self._fields = FieldExtractor(rule, rule.fields)
        self._expect_condition = rule.expect and compile_condition(rule.expect)
        self._defaults = {name: field.default for name, field in rule.fields.items() if field.default is not None}

    def extract_records(self, page: Page) -> list[RawRecord]:
        rule = self._rule
        if not rule.matches_request(page.request):
            return []
        readable = can_read_page(page, self._body_format, explicit_match=rule.has_match_pattern)
        if (
            rule.expect
            and self._expect_condition
            and (readable or rule.has_match_pattern)
            and not self._expect_condition(page)
        ):
            expected = rule.expect.model_dump(exclude_none=True).values()
            raise BadBody(f"{EXPECT_ERROR} {self._name} did not match: {' '.join(map(str, expected))}")
        if not (readable and rule.fields):
            return []
        rows = self._fields.extract_rows(page, self._fields.match_finder.find_matches(page))
        if not rule.each:
            return [RawRecord(self._name, values, None) for values in rows]
        name, url = self._name, page.url
        return [
            RawRecord(name, row, build_key(rule.key, row, url) or self._build_key_with_defaults(row, url))
            for row in rows
        ]

    def _build_key_with_defaults(self, values: dict[str, Any], url: str) -> str | None:
        nonempty_values = {name: value for name, value in values.items() if value not in (None, "", [])}
        return build_key(self._rule.key, {**self._defaults, **nonempty_values}, url)


class PageExtractor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._hook_text = "\n".join(site.hooks.sources) if site.hooks else ""
        self._rules = site.settings.records
        self._table_extractors = [_TableExtractor(name, rule) for name, rule in self._rules.items()]
        link_extractors = [LinkExtractor(rule, site.settings.render) for rule in site.settings.follow or ()]
        self._link_extractors = [extractor for extractor in link_extractors if not extractor.rule.count]
        self._page_number_extractors = [extractor for extractor in link_extractors if extractor.rule.count]
        self._api_link_extractors = [
            extractor
            for extractor in link_extractors
            if extractor.rule.has_match_pattern and extractor.rule.page_body_format == "json"
        ]
        self._seed_requests = {seed.request for seed in site.seeds} if self._page_number_extractors else set()
        self._hooks = site.hooks and load_hooks(site.hooks)

    def extract_records(self, page: Page) -> list[RawRecord]:
        """Return the records from the rules, then from the `extract` hook. Raises BadBody or HookError."""
        for extractor in self._api_link_extractors:
            extractor.validate_body(page)
        records = [record for table in self._table_extractors for record in table.extract_records(page)]
        if self._hooks and (extract_hook := self._hooks.get_hook("extract")):
            with self._hooks.convert_errors("extract", page.url):
                records += filter(
                    None, (self._convert_hook_record(result, page) for result in _iter_hook_results(extract_hook(page)))
                )
        return records

    def extract_links(self, page: Page, records: list[RawRecord] | None) -> list[FollowedLink]:
        """Return the deduplicated links from the `follow` rules and the `links` hook. Propagates hook errors.

        `records` is None if extraction failed. `count` rules are then skipped, since the last page is undetectable.
        """
        links = [link for extractor in self._link_extractors for link in extractor.extract_links(page)]
        if self._hooks and (links_hook := self._hooks.get_hook("links")):
            with self._hooks.convert_errors("links", page.url):
                links += filter(
                    None, (self._convert_hook_link(result, page) for result in _iter_hook_results(links_hook(page)))
                )
        if records is not None:
            for extractor in self._page_number_extractors:
                links += extractor.extract_links(page, items=self._get_list_items(extractor, page, records, links))
        return _merge_duplicate_links(links)

    def _convert_hook_link(self, result: Any, page: Page) -> FollowedLink | None:
        request = _convert_hook_request(result)
        if request.headers is not None:
            request = request._replace(
                headers=convert_hook_headers(request.headers, self._site.secrets, self._hook_text, page)
            )
        link = resolve_link(declare_form_charset(request, page), page, self._site.settings.render, self._hook_text)
        carry = None if request.carry is None else encode_carry(request.carry)
        return FollowedLink(link.identity, "", carry or None, False) if link else None

    def _convert_hook_record(self, result: Any, page: Page) -> RawRecord | None:
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], str)):
            raise TypeError(f'yield a table and a record, such as ("products", {{"name": name}}), not {result!r:.80}')
        table, values = validate_table_name(result[0]), encode_record(result[1], page.url)
        rule = self._rules.get(table)
        if rule and not rule.fields and not rule.matches_request(page.request):
            return None
        return RawRecord(table, values, build_key(rule.key, values, page.url) if rule and rule.key else None)

    def _get_list_items(
        self, extractor: LinkExtractor, page: Page, records: list[RawRecord], links: list[FollowedLink]
    ) -> list[Any] | None:
        """Return the items on a numbered page, or None to end pagination."""
        list_tables = {name for name, rule in self._rules.items() if rule.each and rule.matches_request(page.request)}
        if items := [record.values for record in records if record.table in list_tables]:
            return items
        # Detail pages have links and records too, so those count as items only on a known list page.
        rule = extractor.rule
        if not (
            rule.has_match_pattern
            or rule.template
            or page.request.identity in self._seed_requests
            or get_parameter(page.request, rule.count or "") is not None
        ):
            return None
        if rule.while_:
            return []
        if any(self._rules[name].has_match_pattern for name in list_tables):
            return None
        hook_record_flags = (
            record.table not in self._rules or not self._rules[record.table].fields for record in records
        )
        followed = [link.request for link in links if not link.paginates]
        return [*followed, *(record.values for record in records)] if followed or any(hook_record_flags) else None


def _iter_hook_results(returned: Any) -> Iterable[Any]:
    if isinstance(returned, str | Mapping | Request):
        raise TypeError(f"use yield or return a list instead of returning {returned!r:.80}")
    return () if returned is None else returned


def _convert_hook_request(result: Any) -> Request:
    # An anchor without an href yields None, which is ignored like an invalid URL.
    request = Request(result or "about:blank") if result is None or isinstance(result, str) else result
    if not (isinstance(request, Request) and isinstance(request.url, str)):
        raise TypeError(f"yield a URL or a Request, not {result!r:.80}")
    if request.method.upper() not in ("GET", "POST", "PUT", "PATCH"):
        raise ValueError(f"Request.method must be GET, POST, PUT or PATCH, not {request.method}")
    if request.json is not None and request.form is not None:
        raise ValueError("Request accepts json or form, not both")
    has_body = request.json is not None or request.form is not None
    return request._replace(method="POST") if has_body and request.method.upper() == "GET" else request


def _merge_duplicate_links(links: list[FollowedLink]) -> list[FollowedLink]:
    """Merge links to the same request, such as a card's image and title. The first value of each attribute wins."""
    merged: dict[str, FollowedLink] = {}
    for link in links:
        if first := merged.get(link.request):
            carry = {**(link.carry or {}), **(first.carry or {})} or None
            paginates, items_digest = first.paginates or link.paginates, first.items_digest or link.items_digest
            is_generated = first.is_generated or link.is_generated
            link = FollowedLink(link.request, first.text or link.text, carry, paginates, items_digest, is_generated)
        merged[link.request] = link
    return list(merged.values())
