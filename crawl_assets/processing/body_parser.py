"""Parses a body once into its document, links and raw records. Runs in a worker process."""

import signal
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import xxhash

from crawl_assets.config.hooks import IMPORT_TIMEOUT_SECONDS, HookError
from crawl_assets.config.site import Site
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.request import Request
from crawl_assets.extract.extractor import PageExtractor
from crawl_assets.extract.record_processing import RecordProcessor
from crawl_assets.extract.records import RawRecord
from crawl_assets.parse.compression import GZIP_MAGIC, BodyTooLarge, DecodingError, decompress_body
from crawl_assets.parse.document import ParsedDocument, extract_document, extract_meta_tags
from crawl_assets.parse.file_text import convert_to_text_page
from crawl_assets.parse.links import MAX_LINKS_PER_PAGE, get_canonical_url
from crawl_assets.parse.page import BadBody, Page
from crawl_assets.parse.robots import get_robots_directives
from crawl_assets.parse.sitemaps import (
    SitemapEntry,
    extract_feed_document,
    parse_robots_sitemaps,
    parse_text_sitemap,
    parse_xml_sitemap,
)
from crawl_assets.parse.structured_data import extract_structured_data
from crawl_assets.processing.content_digest import RecordDigester, compute_text_digest
from crawl_assets.processing.link_selection import select_links
from crawl_assets.processing.outline_digest import compute_outline_digest
from crawl_assets.processing.parse_results import ParseBatch, ParseInput, ParseResult, build_asset_table
from crawl_assets.processing.rendered_links import extract_rendered_links

# SIGALRM's default action terminates the process, which is the only way to interrupt native code.
PARSE_TIMEOUT_SECONDS = 60
PROCESSING_TIMEOUT_SECONDS = 900
_SMALL_BATCH_BODIES, _SMALL_BATCH_RECORDS = 8, 200
_RECORDS_PER_CHUNK = 5000

_RowsByAsset = dict[str, list[tuple[Any, ...]]]


class BodyParser:
    def __init__(self, site: Site) -> None:
        signal.alarm(IMPORT_TIMEOUT_SECONDS)
        self._site = site
        self._extractor = PageExtractor(site)
        self._digester = RecordDigester(site.settings)

    def parse_bodies(self, bodies: list[ParseInput], assets: frozenset[str]) -> ParseBatch:
        rows: _RowsByAsset = {asset: [] for asset in assets}
        parse_results = []
        for body in bodies:
            signal.alarm(PARSE_TIMEOUT_SECONDS)
            parse_results.append(self._parse_body(body, rows))
        if len(bodies) < _SMALL_BATCH_BODIES and len(rows.get("extractions", ())) < _SMALL_BATCH_RECORDS:
            return ParseBatch(parse_results, row_tuples=rows)
        return ParseBatch(parse_results, {asset: build_asset_table(asset, rows[asset]) for asset in assets})

    def process_extractions(self, extractions: pa.Table) -> pa.Table:
        signal.alarm(PROCESSING_TIMEOUT_SECONDS)
        # Records are many times larger as Python objects, so process them in chunks, split at page boundaries.
        body_ids = extractions["body_id"].to_numpy()
        offsets = [0]
        for start in (np.flatnonzero(body_ids[1:] != body_ids[:-1]) + 1).tolist():
            if start - offsets[-1] >= _RECORDS_PER_CHUNK:
                offsets.append(start)
        chunks = (extractions.slice(start, end - start) for start, end in pairwise([*offsets, len(body_ids)]))
        return pa.concat_tables(map(self._processor.process_extractions, chunks))

    def call_function[T](self, timeout_seconds: int, function: Callable[..., T], *arguments: Any) -> T:
        """Run other code that applies the site's rules to its pages, under this process's limits."""
        signal.alarm(timeout_seconds)
        return function(*arguments)

    @cached_property
    def _processor(self) -> RecordProcessor:
        return RecordProcessor(self._site)

    def _parse_body(self, body: ParseInput, rows: _RowsByAsset) -> ParseResult:
        content = body.content
        if body.file_hash and body.file_hash == body.stored_hash:
            return ParseResult(body.file_hash)
        if body.file_hash:
            return ParseResult(body.file_hash, b"", links=[], content_digest=body.file_hash, key_hashes={})
        if body.is_raw:
            try:
                content = self._decompress_body(body)
            except (BodyTooLarge, DecodingError) as error:
                return ParseResult(
                    failure="too large" if isinstance(error, BodyTooLarge) else "truncated", error=str(error)
                )
            content = self._site.secrets.redact(content)
        parse_result = ParseResult(xxhash.xxh3_128_hexdigest(content))
        if parse_result.body_hash == body.stored_hash:
            return parse_result
        parse_result.content = content if body.is_raw else None
        fetched_at = datetime.fromtimestamp(body.fetched_at, UTC)
        page = Page(
            Request.from_identity(body.request), content, body.headers, fetched_at, orjson.loads(body.carried or "{}")
        )
        try:
            if body.crash_reason:
                raise BadBody(body.crash_reason)
            self._parse_page(body, page, parse_result, rows)
        except MemoryError:
            raise
        except Exception as error:  # Any parser exception fails only this page.
            is_expected = isinstance(error, BadBody | SiteFileError | BodyTooLarge | DecodingError)
            parse_result.failure = "rejected"
            parse_result.error = self._site.secrets.redact_text(str(error) if is_expected else f"unreadable: {error!r}")
            _add_error_row(rows, body, page, parse_result.error)
        return parse_result

    def _decompress_body(self, body: ParseInput) -> bytes:
        max_size = self._site.get_size_limit(body.role)
        content = decompress_body(body.content, body.headers.get("content-encoding", ""), max_size)
        # A sitemap can also be a gzip file. Redaction cannot find secrets in compressed data.
        if content.startswith(GZIP_MAGIC) and (body.role == "sitemap" or body.request.endswith(".xml.gz")):
            return decompress_body(content, "gzip", max_size)
        return content

    def _parse_page(self, body: ParseInput, page: Page, parse_result: ParseResult, rows: _RowsByAsset) -> None:
        settings = self._site.settings
        is_page = body.role == "page"
        title = None
        if settings.documents and is_page:
            page, title = convert_to_text_page(page) or (page, None)
        sitemap_entries = _parse_sitemap_entries(page, body.role)
        meta_tags = extract_meta_tags(page) if is_page else {}
        directives = get_robots_directives(page, meta_tags) if settings.robots == "obey" else set()
        records: list[RawRecord] = []
        followed_links = []
        try:
            if is_page and (self._site.has_records or settings.follow):
                records = self._extractor.extract_records(page)
        except HookError as error:
            parse_result.error = self._site.secrets.redact_text(str(error))
        try:
            if is_page and "outlinks" in rows and (settings.follow or self._site.hooks):
                followed_links = self._extractor.extract_links(page, None if parse_result.error else records)
        except HookError as error:
            parse_result.error = parse_result.error or self._site.secrets.redact_text(str(error))
        parse_result.canonical_url = get_canonical_url(page) if is_page else None
        if "outlinks" in rows:
            follow_all = settings.follow is None or not is_page
            if settings.render and is_page:
                followed_links += extract_rendered_links(page, settings.render, follow_all=follow_all)
            links = select_links(
                page,
                parse_result,
                sitemap_entries,
                followed_links,
                follow_all=follow_all,
                nofollow="nofollow" in directives,
            )
            rows["outlinks"].append((body.id, page.url, links))
            parse_result.links_incomplete = bool(parse_result.error)
        if parse_result.error:
            _add_error_row(rows, body, page, parse_result.error)
        else:
            self._add_records(body, page, records, parse_result, rows)
        feed = extract_feed_document(page) if is_page and sitemap_entries is not None else None
        is_document = feed is not None or (sitemap_entries is None and page.kind != "other")
        parse_result.is_indexed = is_document and "noindex" not in directives
        if "parsed_docs" in rows and is_document:
            text = self._add_document(body, page, meta_tags, feed or ParsedDocument(title), parse_result, rows)
            parse_result.outline_digest = (
                None if text is None else compute_outline_digest(page, text, has_records=bool(records))
            )
        if parse_result.links_truncated and not parse_result.error:
            parse_result.error = f"only its first {MAX_LINKS_PER_PAGE:,} links are followed"

    def _add_records(
        self, body: ParseInput, page: Page, records: list[RawRecord], parse_result: ParseResult, rows: _RowsByAsset
    ) -> None:
        keys: dict[str, list[bytes]] = {}
        row_prefix = (body.id, page.url, body.request, round(body.fetched_at * 1e6))
        extractions = rows.get("extractions", [])
        for table, values, key in records:
            # Decoded, because each bytes object from orjson keeps a buffer of 4 kB.
            extractions.append((*row_prefix, table, orjson.dumps(values).decode(), page.base_url, None))
            if key is not None:
                keys.setdefault(table, []).append(xxhash.xxh3_64_digest(key.encode()))
        parse_result.key_hashes = {table: b"".join(hashes) for table, hashes in keys.items()}
        parse_result.content_digest = (
            self._digester.compute_digest(records) if self._site.has_records else parse_result.body_hash
        )

    def _add_document(
        self,
        body: ParseInput,
        page: Page,
        meta_tags: dict[str, str],
        document: ParsedDocument,
        parse_result: ParseResult,
        rows: _RowsByAsset,
    ) -> str | None:
        """Append the `parsed_docs` row. `document` has a feed's content, or a file's title. Return the page's text."""
        structured: dict[str, Any] = {}
        invalid_block_count = 0
        if page.kind == "html":
            structured, invalid_block_count = extract_structured_data(page)
            document = extract_document(page, meta_tags, self._site.settings.ignore)
        # If rules extract records from an API response, do not store its source again as text.
        elif document.text is None and (page.kind == "text" or not self._site.has_records):
            document = document._replace(text=page.text)
        title, description, language, text = document
        if not self._site.has_records:
            parse_result.content_digest = compute_text_digest(title, text)
        row_prefix = (
            body.id,
            page.url,
            round(body.fetched_at * 1e6),
            title,
            description,
            language,
            parse_result.canonical_url,
        )
        rows["parsed_docs"].append(
            (
                *row_prefix,
                not parse_result.is_indexed,
                text,
                orjson.dumps(structured).decode() if structured else None,
                invalid_block_count,
            )
        )
        return text


def _parse_sitemap_entries(page: Page, role: str) -> list[SitemapEntry] | None:
    """Return the entries of a sitemap, feed or robots.txt, or None for any other body."""
    if role == "robots":
        return parse_robots_sitemaps(page)
    if role == "page":
        return parse_xml_sitemap(page) if page.kind == "xml" else None
    # Sitemaps are served with any media type.
    sitemap = page if page.kind == "xml" else replace(page, headers={"content-type": "application/xml"})
    sitemap_entries = parse_xml_sitemap(sitemap) if "<" in sitemap.text[:1000] else parse_text_sitemap(sitemap)
    if sitemap_entries is None:
        raise BadBody("neither a sitemap nor a feed")
    return sitemap_entries


def _add_error_row(rows: _RowsByAsset, body: ParseInput, page: Page, error: str) -> None:
    row = (body.id, page.url, body.request, round(body.fetched_at * 1e6), None, None, None, error)
    rows.get("extractions", []).append(row)
