"""Extracts the links that a `follow` rule selects."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ada_url
from turbohtml import Node

from crawl_assets.config.browser_settings import RenderRule, append_hash_route
from crawl_assets.config.expressions import TEMPLATE_SLOT
from crawl_assets.config.field_rules import ValueSource
from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.rules import FollowRule
from crawl_assets.config.secrets.site_secrets import PLACEHOLDER
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.request import CAPTURE_HEADER, Request, get_identity_url
from crawl_assets.core.urls import InvalidUrl, get_host, get_origin, normalize_url
from crawl_assets.extract.elements import get_link, get_text
from crawl_assets.extract.fields import FieldExtractor
from crawl_assets.extract.form_encoding import declare_form_charset, find_form, get_form_charset
from crawl_assets.extract.json_paths import get_nested_value
from crawl_assets.extract.pagination import get_parameter, set_parameter
from crawl_assets.extract.records import is_empty, to_text
from crawl_assets.extract.sources import can_read_page, compile_condition, compile_source, flatten_values
from crawl_assets.extract.templates import render_body, render_template
from crawl_assets.parse.page import BadBody, Page


class FollowedLink(NamedTuple):
    request: str
    """The request's identity."""
    text: str
    carry: dict[str, Any] | None
    """Values to add to the source page's carried values."""
    paginates: bool
    items_digest: str | None = None
    """For a `count` link, a digest of the source page's items. A page with the same digest ends pagination."""
    is_generated: bool = False
    """Whether the URL was built rather than read from the page. All of its parameters are then intended."""


def resolve_link(
    request: Request, page: Page, render_rules: Sequence[RenderRule], rule_text: str = ""
) -> Request | None:
    """Resolve `request` against `page.base_url`. Return None if its URL is invalid.

    A header with a variable is kept only for the page's own host, or one that `rule_text`, its rule or hook, names.
    """
    try:
        url = append_hash_route(normalize_url(request.url, page.base_url), request.url, render_rules)
    except InvalidUrl:
        return None
    headers = request.headers
    if headers:
        host = get_host(url)
        may_have_secrets = host == get_host(page.url) or re.search(rf"//{re.escape(host)}(?![\w.:-])", rule_text)
        headers = {
            name: value
            for name, value in headers.items()
            # A request that is derived from a captured one is sent like any other.
            if name != CAPTURE_HEADER and (may_have_secrets or not PLACEHOLDER.search(value))
        }
    return Request(url, request.method.upper(), request.json, request.form, headers)


class LinkExtractor:
    def __init__(self, rule: FollowRule, render_rules: Sequence[RenderRule] = ()) -> None:
        self.rule = rule
        self._render_rules = render_rules
        self._is_generated = bool(rule.template or rule.count or rule.set)
        self._headers = {name.lower(): value for name, value in rule.headers.items()}
        self._body_format = rule.page_body_format
        self._paginates = rule.is_pagination
        self._carry_extractor = FieldExtractor(rule, rule.carry, with_parents=rule.from_ == "parent")
        self._find_targets = compile_source(
            ValueSource(css="a[href], area[href]") if rule.selects_all_anchors else rule
        )
        self._while_condition = rule.while_ and compile_condition(rule.while_)

    def validate_body(self, page: Page) -> None:
        """Raise BadBody if a JSON rule explicitly matches `page` and the body lacks the expected structure."""
        if self.rule.has_match_pattern and self._body_format == "json" and self.rule.matches_request(page.request):
            self._carry_extractor.match_finder.find_matches(page) if self.rule.each else self._find_targets(page, page)

    def extract_links(self, page: Page, *, items: list[Any] | None = None) -> list[FollowedLink]:
        """Return the rule's links. A `count` rule without `each` uses the page's `items`; None ends pagination."""
        rule = self.rule
        if not (
            rule.matches_request(page.request)
            and can_read_page(page, self._body_format, explicit_match=rule.has_match_pattern)
        ):
            return []
        try:
            if self._while_condition and not self._while_condition(page):
                return []
            matches = self._carry_extractor.match_finder.find_matches(page)
            if rule.count:
                if rule.each:
                    items = [
                        (get_text(page, item), get_link(page, item)) if isinstance(item, Node) else item
                        for item, _ in matches
                    ]
                matches = [] if items is None else matches[:1]
            items_digest = compute_fingerprint(items) if items else None
            return [
                FollowedLink(
                    identity, text, self._finalize_carry(carry, page), self._paginates, items_digest, self._is_generated
                )
                for (item, parent), carry in zip(
                    matches, self._carry_extractor.extract_rows(page, matches), strict=True
                )
                for request, text in self._build_requests(page, item, parent, carry)
                if (identity := self._resolve_identity(request, page)) and self._should_follow(identity, page)
            ]
        except BadBody:
            # Record extraction already validated the body, so this only means that the rule has no links.
            return []

    def _resolve_identity(self, request: Request, page: Page) -> str | None:
        link = resolve_link(request, page, self._render_rules, self.rule.template or "")
        if link and self._paginates and page.request.headers and get_origin(link.url) == get_origin(page.url):
            # The next page of a list needs the same headers as the first.
            inherited = {
                name: value
                for name, value in page.request.headers.items()
                if name not in ("content-type", CAPTURE_HEADER)
            }
            link = link._replace(headers=inherited | (link.headers or {}))
        return link.identity if link else None

    def _should_follow(self, identity: str, page: Page) -> bool:
        # A last page often links to itself, or repeats its cursor.
        if self._paginates and identity == page.request.identity:
            return False
        return self.rule.to is None or search_pattern(self.rule.to, get_identity_url(identity))

    def _finalize_carry(self, carry: dict[str, Any], page: Page) -> dict[str, Any] | None:
        values = {}
        for name, field in self.rule.carry.items():
            value = field.default if is_empty(carry[name]) and field.default is not None else carry[name]
            # Resolve now: the target page has a different base URL.
            values[name] = _resolve_urls(value, page.base_url) if field.type == "url" else value
        return values or None

    def _build_requests(
        self, page: Page, item: Any, parent: Any, carry: dict[str, Any]
    ) -> Iterator[tuple[Request, str]]:
        rule = self.rule
        if rule.count:
            values = [item]
        else:
            results = self._find_targets(page, {"page": page, "parent": parent}.get(rule.from_ or "", item))
            # A cursor may itself be a list, as Elasticsearch's search_after is.
            values = results[-1:] if rule.set else flatten_values(results)
        variables = {**page.carried, **carry, "url": page.url}
        for value in values:
            text = get_text(page, value) if isinstance(value, Node) and not rule.count else ""
            get_value = _build_variable_resolver(text if isinstance(value, Node) else value, item, variables)
            try:
                if rule.count:
                    request = self._build_next_page_request(page, rule.count)
                elif rule.set:
                    request = _build_cursor_request(page, rule.set, text if isinstance(value, Node) else value)
                else:
                    request = self._build_link_request(page, value, get_value)
                if self._headers:
                    headers = render_body(self._headers, get_value, preserve_types=False)
                    request = request._replace(headers=(request.headers or {}) | headers)
            except LookupError, ValueError:  # A value is missing, or the parameter of `count` or `set` is invalid.
                continue
            yield request, "" if rule.set else text

    def _build_link_request(self, page: Page, value: Any, get_value: Callable[[str], Any]) -> Request:
        """Raise LookupError if there is no URL, or a template variable has no value."""
        rule = self.rule
        form = find_form(value) if rule.template or rule.send else None
        if rule.template:
            charset = None if form is None else get_form_charset(page, form)
            url = render_template(rule.template, get_value, is_url=True, query_charset=charset)
        else:
            url = get_link(page, value) if isinstance(value, Node) else value
        if not (isinstance(url, str) and url.strip()):
            raise LookupError("url")
        if not rule.send:
            return Request(url)
        body_format, template = rule.send.format_and_body
        body = render_body(template, get_value, preserve_types=body_format == "json")
        return declare_form_charset(Request(url, rule.send.method or "POST", **{body_format: body}), page, form)

    def _build_next_page_request(self, page: Page, name: str) -> Request:
        rule = self.rule
        first = rule.first if rule.first is not None else int(rule.step == 1)
        if rule.template:
            prefix, _, _, suffix = TEMPLATE_SLOT.split(rule.template)
            numbers = re.findall(rf"{re.escape(prefix.lstrip('./?'))}(\d+){re.escape(suffix)}", page.url)
            return Request(f"{prefix}{int(numbers[-1] if numbers else first) + rule.step}{suffix}")
        current = get_parameter(page.request, name)
        number = (first if is_empty(current) else int(to_text(current))) + rule.step
        return set_parameter(page.request, name, str(number) if isinstance(current, str) else number)


def _build_variable_resolver(value: Any, item: Any, variables: dict[str, Any]) -> Callable[[str], Any]:
    """Return a function that resolves a template variable from `value`, then `item`, then `variables`."""

    def get_value(name: str) -> Any:
        if name == "value" and not isinstance(value, dict | Page):
            return value
        names = name.split(".")
        return next(
            iter(flatten_values([get_nested_value(value, names), get_nested_value(item, names), variables.get(name)])),
            None,
        )

    return get_value


def _build_cursor_request(page: Page, name: str, cursor: Any) -> Request:
    """Raise LookupError if `cursor` is empty."""
    if is_empty(cursor) or cursor is False:
        raise LookupError(name)
    return set_parameter(page.request, name, cursor)


def _resolve_urls(value: Any, base_url: str) -> Any:
    if isinstance(value, list):
        return [_resolve_urls(item, base_url) for item in value]
    with suppress(ValueError):
        return ada_url.join_url(base_url, value) if isinstance(value, str) else value
    return value
