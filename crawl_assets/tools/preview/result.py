"""The result of parsing one body with the crawler's parser, per field and per link."""

import resource
import signal
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import FrameType
from typing import Any

import orjson

from crawl_assets.config.scope import Scope
from crawl_assets.config.settings import get_memory_limit
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import Request, get_identity_url
from crawl_assets.core.resource_limits import format_user_location, limit_memory, list_error_frames, list_frames
from crawl_assets.extract.columns import get_declared_columns, merge_types
from crawl_assets.extract.conversion import ConversionContext, compile_converter
from crawl_assets.extract.extractor import EXPECT_ERROR
from crawl_assets.extract.records import is_empty
from crawl_assets.parse.document import extract_document
from crawl_assets.parse.page import Page
from crawl_assets.processing.body_parser import BodyParser
from crawl_assets.processing.hook_output import redirect_hook_output
from crawl_assets.processing.parse_results import ParseInput, ParseResult
from crawl_assets.tools.preview.empty_sources import collect_hints
from crawl_assets.tools.preview.rule_warnings import find_unknown_carried_names, find_unmatched_follow_rules
from crawl_assets.tools.preview.target import PreviewTarget

_MAX_APP_SHELL_WORDS = 20


@dataclass
class PreviewRecord:
    key: str | None
    values: dict[str, Any]
    raw_values: dict[str, Any] | None
    """The values before conversion; None if the `process` hook changed the row count, so rows cannot be paired."""
    failures: dict[str, str]
    """Field name to conversion error."""
    drop_reason: str | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "values": self.values,
            "raw": self.raw_values,
            "failures": self.failures,
            "dropped": self.drop_reason,
        }


@dataclass
class PreviewTable:
    columns: dict[str, str]
    records: list[PreviewRecord]
    empty_reason: str | None

    def to_dict(self) -> dict[str, Any]:
        records = [record.to_dict() for record in self.records]
        return {"columns": self.columns, "records": records, "why_none": self.empty_reason}


@dataclass
class PreviewLink:
    request: str
    text: str
    verdict: str
    """`follow`, `next page`, or the reason for skipping the link."""
    reason: str | None = None
    carry: dict[str, Any] | None = None

    @property
    def is_followed(self) -> bool:
        return self.verdict in ("follow", "next page")

    def to_dict(self) -> dict[str, Any]:
        return {
            "request": self.request,
            "text": self.text,
            "verdict": self.verdict,
            "why": self.reason,
            "carry": self.carry,
        }


@dataclass
class PreviewResult:
    request: str
    notes: list[str]
    carried: dict[str, Any]
    error: str | None = None
    tables: dict[str, PreviewTable] = field(default_factory=dict)
    links: list[PreviewLink] = field(default_factory=list)
    unmatched_rules: list[str] = field(default_factory=list)
    """The `follow` rules that matched no link."""
    hints: dict[str, dict[str, str]] = field(default_factory=dict)
    """Why a source finds nothing, as `collect_hints` returns it."""

    def to_dict(self) -> dict[str, Any]:
        """Serialize for `crawl try --json`. The keys, nested ones included, are public."""
        return {
            "request": self.request,
            "notes": self.notes,
            "carried": self.carried,
            "problem": self.error,
            "tables": {name: table.to_dict() for name, table in self.tables.items()},
            "links": [link.to_dict() for link in self.links],
            "idle_rules": self.unmatched_rules,
            "hints": self.hints,
        }


def build_preview(
    site: Site, target: PreviewTarget, body: ParseInput, referrer: tuple[ParseInput, str] | None
) -> PreviewResult:
    """`referrer` is the linking page's body and the link's request, from which carried values are recomputed."""
    preview = PreviewResult(target.request, target.notes, orjson.loads(body.carried or "{}"))
    with _emulate_worker_process(site):
        body_parser = BodyParser(site.strip_seeds())
        if referrer:
            carry = body_parser.parse_bodies([referrer[0]], frozenset(["outlinks"])).results[0].carried_by_link or {}
            preview.carried |= orjson.loads(carry.get(referrer[1], "{}"))
            body = body._replace(carried=orjson.dumps(preview.carried).decode())
        parse_batch = body_parser.parse_bodies([body], frozenset(["extractions", "outlinks"]))
        extractions = parse_batch.tables_by_asset["extractions"]
        processed = body_parser.process_extractions(extractions).drop_columns("fetched_at").to_pylist()
        [parse_result] = parse_batch.results
        page = Page(
            Request.from_identity(body.request),
            parse_result.content or body.content,
            body.headers,
            carried=preview.carried,
        )
        if target.role == "page" and not parse_result.error:
            preview.unmatched_rules = list(find_unmatched_follow_rules(site, page))
        # After another error, such as a timeout, the rules must not run again.
        if target.role == "page" and (not parse_result.error or parse_result.error.startswith(EXPECT_ERROR)):
            preview.hints = collect_hints(site, page)
    preview.notes += find_unknown_carried_names(site, preview.carried)
    preview.error = parse_result.error or next((row["problem"] for row in processed if row["problem"]), None)
    if not preview.error and target.role == "page":
        extraction_rows = extractions.drop_columns("fetched_at").to_pylist()
        declared = get_declared_columns(site)
        for name in dict.fromkeys([*declared, *(row["table"] for row in processed)]):
            table_rows, raw_rows = (
                [row for row in rows if row["table"] == name] for rows in (processed, extraction_rows)
            )
            columns = merge_types(declared.get(name, {}), (orjson.loads(row["types"] or "{}") for row in table_rows))
            records = list(_build_records(site, name, table_rows, raw_rows, body))
            preview.tables[name] = PreviewTable(
                columns, records, None if records else _explain_empty_table(site, name, body)
            )
    if not site.settings.render and _is_mostly_empty(preview) and _is_app_shell(page):
        preview.notes.append(
            "it looks like an empty app shell that scripts fill; set `render: true`, and try with --live"
        )
    preview.links = _build_links(site, target, parse_result, parse_batch.tables_by_asset["outlinks"].to_pylist())
    return preview


def _is_mostly_empty(preview: PreviewResult) -> bool:
    records = (record for table in preview.tables.values() for record in table.records)
    # Fields such as the title are filled even without scripts, so compare with half of the values.
    filled_flags = [not is_empty(value) for record in records for value in record.values.values()]
    return sum(filled_flags) * 2 < len(filled_flags) or not filled_flags


def _is_app_shell(page: Page) -> bool:
    if page.kind != "html" or not page.tree.select("script:not([type*=json])"):
        return False
    text = extract_document(page, {}, ["noscript", "nav", "header", "footer"]).text or ""
    return len(text.split()) < _MAX_APP_SHELL_WORDS


@contextmanager
def _emulate_worker_process(site: Site) -> Iterator[None]:
    """Emulate a worker process: limit memory, turn SIGALRM into TimeoutError, and redirect hook output."""
    hook_paths = site.hooks.paths if site.hooks else ()

    def raise_timeout(_: int, frame: FrameType | None) -> None:
        location = format_user_location(list_frames(traceback.walk_stack(frame)), hook_paths)
        raise TimeoutError(f"parsing timed out{location}")

    previous_limits = resource.getrlimit(resource.RLIMIT_DATA)
    limit_memory(get_memory_limit(site.settings))
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    try:
        with redirect_hook_output(site.secrets):
            yield
    except MemoryError as error:
        location = format_user_location(list_error_frames(error), hook_paths)
        raise CrawlError(f"parsing the page exceeded the memory limit{location}") from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, previous_limits)
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


def _build_records(
    site: Site, table: str, rows: list[dict[str, Any]], raw_rows: list[dict[str, Any]], body: ParseInput
) -> Iterator[PreviewRecord]:
    key_counts: Counter[str | None] = Counter()
    for index, row in enumerate(rows):
        context = ConversionContext(raw_rows[0]["base_url"], datetime.fromtimestamp(body.fetched_at, UTC))
        failures = {
            name: _explain_conversion_failure(site, table, name, value, context)
            for name, value in orjson.loads(row["failures"] or "{}").items()
        }
        key_counts[row["key"]] += 1
        drop_reason = row["dropped"] or ("an earlier record has the same key" if key_counts[row["key"]] > 1 else None)
        raw_values = orjson.loads(raw_rows[index]["values"]) if len(rows) == len(raw_rows) else None
        yield PreviewRecord(row["key"], orjson.loads(row["record"]), raw_values, failures, drop_reason)


def _explain_conversion_failure(site: Site, table: str, name: str, raw_value: Any, context: ConversionContext) -> str:
    """Convert `raw_value` again to get the error message, since a crawl stores only the failed value."""
    settings = site.settings
    if table in settings.records and (rule := settings.records[table].fields.get(name)):
        convert = compile_converter(rule, locale=settings.locale, timezone=settings.timezone)
        try:
            for value in raw_value if rule.many and isinstance(raw_value, list) else [raw_value]:
                convert(value, context)
        except (ValueError, OverflowError) as error:
            return str(error)
    return "the value does not match the field's type"


def _explain_empty_table(site: Site, table: str, body: ParseInput) -> str:
    rule, request = site.settings.records[table], Request.from_identity(body.request)
    if not rule.matches_request(request):
        patterns = {"match": rule.match, "match_body": rule.match_body}
        return "the page does not match " + ", ".join(f"`{key}: {text}`" for key, text in patterns.items() if text)
    if not rule.fields:
        return "the `extract` hook returned no record"
    if rule.each:
        return "`each` matches nothing on this page"
    return f"its fields read {'JSON' if rule.body_format == 'json' else 'HTML or XML'}, which this page is not"


def _build_links(
    site: Site, target: PreviewTarget, parse_result: ParseResult, rows: list[dict[str, Any]]
) -> list[PreviewLink]:
    scope, seeds = Scope(site), {seed.request for seed in site.seeds}
    max_depth, next_pages = site.settings.max_depth, set(parse_result.next_pages or ())
    texts = {row["url"]: row["text"] for row in reversed(rows) if row["text"]}
    sitemaps = {row["url"] for row in rows if row["rel"] == "sitemap"}
    links = []
    for request in parse_result.links or ():
        url, carry = get_identity_url(request), (parse_result.carried_by_link or {}).get(request)
        verdict, reason = "next page" if request in next_pages else "follow", None
        # URL filters apply to pages, not to seeds or nested sitemaps.
        if not (request in seeds or (url in sitemaps and scope.is_host_in_scope(url))):
            if skip_reason := scope.get_rejection_rule(url):
                verdict, reason = skip_reason, scope.explain_rejection(url)
            elif verdict == "follow" and None not in (max_depth, target.depth) and target.depth == max_depth:
                verdict, reason = "depth", f"This page is at `max_depth` {max_depth}."
        links.append(PreviewLink(request, texts.get(url, ""), verdict, reason, orjson.loads(carry) if carry else None))
    skipped_links = {row["url"]: row["refusal"] for row in rows if row["refusal"]}
    return links + [PreviewLink(url, texts.get(url, ""), skip_reason) for url, skip_reason in skipped_links.items()]
