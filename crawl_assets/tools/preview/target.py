"""The target of `crawl try`: resolving its request, and loading its body from the crawlbase or a saved file."""

import json
import mimetypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
import pyarrow.compute as pc

from crawl_assets.config.seed_urls import complete_url, split_login
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count, format_timestamp
from crawl_assets.core.request import Request, get_identity_url, parse_form
from crawl_assets.core.urls import InvalidUrl, normalize_url
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH
from crawl_assets.crawldb.url_record import MAX_REDIRECTS, UNKNOWN_DEPTH
from crawl_assets.processing.derived_rows import read_stored_bodies
from crawl_assets.processing.parse_results import ParseInput
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import group_ids_by_part

_COLUMNS = ["request", "role", "depth", "carried", "body_id", "stored_id", "target", "parent", "gone", "status"]


@dataclass
class PreviewTarget:
    """A request, with its metadata from the site files and the last crawl."""

    request: str
    role: str = "page"
    depth: int | None = None
    carried: str | None = None
    notes: list[str] = field(default_factory=list)

    def build_body(self, content: bytes, headers: dict[str, str]) -> ParseInput:
        """Wrap `content` that was not stored, and so still needs decompression and redaction."""
        return ParseInput(0, self.request, self.role, headers, content, time.time(), self.carried, is_raw=True)


class StoredUrlIndex:
    """Reads a few columns of the stored URL state, since loading it all takes seconds on a large site."""

    def __init__(self, site: Site, store: SiteStore) -> None:
        self._site, self._store = site, store.find_sample_store()
        self._urls = self._store.read_table(SNAPSHOT_PATH, SCHEMA, _COLUMNS)

    def resolve_target(self, url_or_path: str | None, body: str | None) -> PreviewTarget:
        """Resolve `url_or_path`. Without `body`, prefer the GET request, else the first known request to the URL."""
        start_requests = [*(seed.request for seed in self._site.seeds), *(self._site.settings.sitemaps or ())]
        url = (
            get_identity_url(start_requests[0])
            if url_or_path is None
            else self._resolve_url(url_or_path, start_requests)
        )
        rows = {row["request"]: row for row in self._find_rows(url)}
        candidates = list(
            dict.fromkeys([*(request for request in start_requests if get_identity_url(request) == url), *rows])
        )
        if body is None:
            request = url if url in candidates or not candidates else candidates[0]
        else:
            expected_request = _build_post_request(url, body)
            expected_body = self._expand_body(expected_request)
            matches = (
                candidate
                for candidate in candidates
                if self._expand_body(Request.from_identity(candidate)) == expected_body
            )
            request = next(matches, expected_request.identity)
        target = _build_target(rows[request]) if request in rows else PreviewTarget(request)
        if request in start_requests:
            metadata = next((seed.metadata for seed in self._site.seeds if seed.request == request), None)
            target.role, target.depth = "sitemap" if metadata is None else "page", 0
            target.carried = orjson.dumps(metadata).decode() if metadata else None
        if body is None and len(candidates) > 1:
            target.notes.append(
                f"this URL has {format_count(len(candidates) - 1, 'other request')}; pick one with --body"
            )
        return target

    def load_stored_page(self, target: PreviewTarget) -> tuple[PreviewTarget, ParseInput] | None:
        """Follow the stored redirects of `target`. Return the final target and its latest body, even a rejected one."""
        row = self._find_row(target.request)
        for _ in range(MAX_REDIRECTS):
            if row is None or row["target"] is None:
                break
            status, row = row["status"], self._urls.slice(row["target"], 1).to_pylist()[0]
            row = self._find_row(row["request"]) or row  # Another shard may own it.
            target = _build_target(row, [*target.notes, f"redirected from {target.request} (HTTP {status})"])
        if row is None or (body := self._load_body(row["stored_id"], target.carried)) is None:
            return None
        target.notes.append(f"the body stored {format_timestamp(body.fetched_at)}; --live fetches it again")
        if row["gone"]:
            target.notes.append(f"the page has gone since (HTTP {row['status']})")
        return target, body

    def load_referrer(self, target: PreviewTarget) -> tuple[ParseInput, str] | None:
        """Return the body that links to `target` and the link's request, if the `carry` rules may have changed."""
        has_carry_rules = any(rule.carry for rule in self._site.settings.follow or ())
        if (
            not has_carry_rules
            or self._store.read_manifest().checkpoint_fingerprints.get("links") == self._site.fingerprints.links
        ):
            return None
        row = self._find_row(target.request)
        for _ in range(MAX_REDIRECTS):
            if row is None or row["parent"] is None:
                break
            link, row = row["request"], self._urls.slice(row["parent"], 1).to_pylist()[0]
            if row["target"] is None and (body := self._load_body(row["body_id"], row["carried"])):
                return body, link
        return None

    def _load_body(self, body_id: int | None, carried: str | None) -> ParseInput | None:
        parts = group_ids_by_part(self._store, [body_id] if body_id else [])
        body_batches = (read_stored_bodies(self._store, part, ids, dict.fromkeys(ids, carried)) for part, ids in parts)
        return next((bodies[0] for batches in body_batches for bodies in batches), None)

    def _find_row(self, request: str) -> dict[str, Any] | None:
        return next((row for row in self._find_rows(request) if row["request"] == request), None)

    def _find_rows(self, request: str) -> list[dict[str, Any]]:
        """Return the row of `request` and, if it is a plain URL, the rows of other requests to that URL."""
        if self._store.shard and not self._store.shard.owns_request(request):
            self._store = self._store.get_site_store().find_crawl_store(request)
            self._urls = self._store.read_table(SNAPSHOT_PATH, SCHEMA, _COLUMNS)
        requests = self._urls["request"]
        mask = pc.or_(pc.equal(requests, request), pc.starts_with(requests, f"{request} "))
        rows: list[dict[str, Any]] = self._urls.filter(mask).to_pylist()
        return rows

    def _expand_body(self, request: Request) -> str:
        body = json.dumps([request.json, request.form], sort_keys=True)
        return self._site.secrets.expand_placeholders(body, lambda value: json.dumps(value)[1:-1])

    def _resolve_url(self, url_or_path: str, start_requests: list[str]) -> str:
        first_seed = get_identity_url(start_requests[0])
        try:
            url = (
                normalize_url(url_or_path, first_seed)
                if url_or_path.startswith(("/", "?"))
                else split_login(complete_url(url_or_path))[0]
            )
        except InvalidUrl as error:
            raise CrawlError(
                f"{self._site.secrets.redact_text(url_or_path)!r} is neither a file nor a valid URL: {error}"
            ) from None
        # The shell has usually expanded ${KEY}, while the stored request has the placeholder.
        secrets, requests = self._site.secrets, self._urls["request"]
        redacted_url = normalize_url(secrets.redact_text(url))
        if not secrets.names_by_host or self._find_rows(redacted_url):
            return redacted_url
        known_requests = [*start_requests, *requests.filter(pc.match_substring(requests, "$")).to_pylist()]
        return secrets.find_placeholder_url(url, map(get_identity_url, known_requests)) or redacted_url


def _build_target(row: dict[str, Any], notes: Sequence[str] = ()) -> PreviewTarget:
    depth = None if row["depth"] == UNKNOWN_DEPTH else row["depth"]
    return PreviewTarget(row["request"], row["role"], depth, row["carried"], list(notes))


def _build_post_request(url: str, body: str) -> Request:
    if body.lstrip().startswith(("{", "[")):
        try:
            return Request(url, "POST", json=orjson.loads(body))
        except orjson.JSONDecodeError as error:
            raise CrawlError(f"--body is not JSON: {error}") from None
    if "=" not in body:
        raise CrawlError("""--body takes JSON such as '{"page": 2}', or a form such as 'q=tea&page=2'""")
    return Request(url, "POST", form=parse_form(body))


def load_saved_body(target: PreviewTarget, path: Path) -> ParseInput:
    media_type, content_encoding = mimetypes.guess_type(path.name)
    target.notes.append(f"the file {path}")
    # Other extensions, such as .php or .txt, do not identify the content type, which is then sniffed.
    headers = {"content-type": media_type} if media_type and media_type.endswith(("html", "xml", "json")) else {}
    return target.build_body(path.read_bytes(), headers | {"content-encoding": content_encoding or ""})
