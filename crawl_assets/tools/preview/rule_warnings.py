"""Warnings for rules that are valid but match nothing, which often indicates a typo."""

from collections.abc import Iterable, Iterator

from crawl_assets.config.diagnostics import format_suggestion
from crawl_assets.config.rules import FollowRule
from crawl_assets.config.site import Site
from crawl_assets.extract.follow import LinkExtractor
from crawl_assets.parse.page import Page


def find_unknown_carried_names(site: Site, carried: Iterable[str]) -> Iterator[str]:
    """Yield a warning per field whose `carried` name no rule or seed provides. `carried` lists this page's names."""
    known_names = {*carried, *(name for rule in site.settings.follow or () for name in rule.carry)}
    known_names.update(name for seed in site.seeds for name in seed.metadata)
    for table, rule in site.settings.records.items():
        for name, field in rule.fields.items():
            if field.carried and field.carried not in known_names:
                suggestion = (
                    format_suggestion(field.carried, known_names) or "; add it to a `carry`, or to a seed's metadata"
                )
                yield f"{table}.{name}: nothing carries {field.carried!r}{suggestion}"


def find_unmatched_follow_rules(site: Site, page: Page) -> Iterator[str]:
    """Yield a description of each `follow` rule that applies to `page` but matches no link."""
    for rule_number, rule in enumerate(site.settings.follow or (), 1):
        # A `count` rule generates its link instead of matching one.
        if not rule.count and rule.matches_request(page.request) and not LinkExtractor(rule).extract_links(page):
            yield f"{rule_number} ({_describe_selectors(rule)})"


def _describe_selectors(rule: FollowRule) -> str:
    keys = {"css", "xpath", "json_", "structured", "header", "regex", "to"}
    sources = [("each", step) for step in rule.each] + [("", rule)]
    descriptions = (
        f"{label or key}: {value}"
        for label, source in sources
        for key, value in source.model_dump(include=keys, by_alias=True, exclude_none=True).items()
    )
    return ", ".join(descriptions) or "template"
