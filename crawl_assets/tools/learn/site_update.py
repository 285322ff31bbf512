"""Learns one table of a site, and edits the text of the site's YAML file to hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.project import Project
from crawl_assets.config.rules import PageRule, RecordRule
from crawl_assets.config.site import Site
from crawl_assets.config.site_files import get_site_file_type, get_site_paths
from crawl_assets.config.table_names import validate_table_name
from crawl_assets.config.value_types import ensure_list
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import get_identity_url
from crawl_assets.extract.follow import LinkExtractor
from crawl_assets.learning.evaluation import Rule
from crawl_assets.learning.induction.examples import ExampleFinder, Examples, parse_examples
from crawl_assets.learning.induction.next_page import list_followed_requests
from crawl_assets.learning.induction.rule_selection import SampleRecord
from crawl_assets.learning.induction.table_induction import LearnedTable, learn_table
from crawl_assets.learning.json_candidates import is_json_page
from crawl_assets.learning.yaml_editing import YamlDocument
from crawl_assets.parse.page import Page
from crawl_assets.tools.learn.page_sample import load_sample


@dataclass
class SiteUpdate:
    document: YamlDocument
    """Edited, but not saved."""
    table: LearnedTable
    added_follow_rules: list[Rule]
    suggested_follow_rules: list[Rule]
    """Rules that were not added, since they would change which pages the site's other settings reach."""


def learn_site_table(
    project: Project,
    site_name: str,
    table_name: str,
    url: str,
    arguments: list[str],
    *,
    each: str | None = None,
    body: str | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> SiteUpdate:
    """`arguments` are `FIELD=VALUE` pairs. `each` is a CSS selector, or `none` for one record per page."""
    if "://" in site_name + table_name or table_name.startswith("/"):
        raise CrawlError("the site and the table come before the URL: `crawl learn SITE TABLE URL FIELD=VALUE...`")
    try:
        validate_table_name(table_name)
    except ValueError as error:
        raise CrawlError(str(error)) from None
    examples = parse_examples(arguments)
    site = project.load_site(site_name)
    document = _load_document(project, site, table_name)
    base_rule = _build_base_rule(site, document, table_name, each, has_examples=bool(examples))
    check_page = partial(_check_page, site, table_name, examples)
    sample = load_sample(project, site, url, body, check_page=check_page, notify=notify)
    table = learn_table(sample.page, sample.other_pages, examples, site.settings, base_rule)
    _validate_rule(RecordRule, table.rule, f"records.{table_name}")
    if table_name in site.settings.records:
        for name in examples:
            document.set_value(("records", table_name, "fields", name), abbreviate_source(table.rule["fields"][name]))
        return SiteUpdate(document, table, [], [])
    rules = [rule for rule in table.follow_rules if not _is_followed(site, rule, sample.page)]
    own_rules = document.parse_values().get("follow")
    can_add_rules = bool(own_rules and site.settings.follow) or _has_only_list_seeds(site, table.rule)
    if can_add_rules and rules:
        all_rules = [*ensure_list(own_rules or []), *map(abbreviate_follow_rule, rules)]
        document.set_value(("follow",), all_rules, block_depth=1)
    document.set_value(("records", table_name), abbreviate_table(table.rule), block_depth=2)
    if site.settings.follow is None and not is_json_page(sample.page) and not can_add_rules:
        rules = []  # The site follows every link.
    return SiteUpdate(document, table, *((rules, []) if can_add_rules else ([], rules)))


def _load_document(project: Project, site: Site, table_name: str) -> YamlDocument:
    """Return the site's file that has `records`, else its first YAML file, else a new one."""
    paths = [
        path for path in get_site_paths(project.seeds_directory, site.name) if get_site_file_type(path) == "settings"
    ]
    documents = [YamlDocument.load(path) for path in paths or [project.seeds_directory / f"{site.name}.yaml"]]
    document = max(documents, key=lambda document: "records" in document.parse_values())
    records = document.parse_values().get("records")
    if table_name in site.settings.records and not (isinstance(records, dict) and table_name in records):
        raise CrawlError(
            f"{site.name} inherits the table {table_name} from a file that other sites may share; "
            f"choose another name, or copy the table into {format_path(document.path)} first"
        )
    return document


def _build_base_rule(
    site: Site, document: YamlDocument, table_name: str, each: str | None, *, has_examples: bool
) -> Rule:
    if (existing := site.settings.records.get(table_name)) is None:
        if each not in (None, "none"):
            _validate_rule(PageRule, {"each": each}, "--each")
        return {} if each is None else {"each": None if each == "none" else {"css": each}}
    if each is not None or not has_examples:
        raise CrawlError(
            f"{format_path(document.path)} already has the table {table_name}: FIELD=VALUE adds or replaces a field. "
            "To start again, delete the table from the file"
        )
    return {"fields": {}} | existing.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _validate_rule(model: type[PageRule], rule: Rule, name: str) -> None:
    try:
        model.model_validate(rule)
    except ValidationError as error:
        raise CrawlError(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _check_page(site: Site, table_name: str, examples: Examples, page: Page) -> None:
    existing = site.settings.records.get(table_name)
    if not (page.kind in ("html", "xml") or is_json_page(page)):
        content_type = page.headers.get("content-type", "of an unknown type")
        raise CrawlError(f"{page.url} is {content_type}; rules are learned from HTML, XML and JSON")
    if existing and not existing.matches_request(page.request):
        raise CrawlError(
            f"the table {table_name} does not read {page.url}, since its `match` is {existing.match}; "
            "give a page that it reads, or another table name"
        )
    ExampleFinder(SampleRecord(page), site.settings).check_presence(examples)


def _is_followed(site: Site, rule: Rule, page: Page) -> bool:
    """Whether the site's `follow` rules already make the requests that `rule` makes from `page`."""
    links = (
        link for own in site.settings.follow or () for link in LinkExtractor(own).extract_links(page, items=[None])
    )
    return list_followed_requests(rule, page) <= {link.request for link in links}


def _has_only_list_seeds(site: Site, rule: Rule) -> bool:
    """Whether the site follows every link only to reach this list, so that `follow` loses no page that it needs."""
    settings = site.settings
    if settings.follow is not None or settings.sitemaps or settings.records or site.hooks:
        return False
    return all(search_pattern(rule.get("match", ""), get_identity_url(seed.request)) for seed in site.seeds)


def abbreviate_source(source: Any) -> Any:
    """Write `{css: h1}` as `h1`."""
    return source["css"] if isinstance(source, dict) and source.keys() == {"css"} else source


def abbreviate_follow_rule(rule: Rule) -> Any:
    return abbreviate_source({key: abbreviate_source(value) if key == "each" else value for key, value in rule.items()})


def abbreviate_table(rule: Rule) -> Rule:
    fields = {name: abbreviate_source(field) for name, field in rule["fields"].items()}
    return {key: abbreviate_source(value) for key, value in rule.items()} | {"fields": fields}
