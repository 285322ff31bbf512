"""The fetch log as WARC 1.1: a response and its request for each body and redirect."""

import io
import json
import re
from datetime import UTC, datetime
from http.client import responses
from importlib.metadata import version
from typing import BinaryIO
from urllib.parse import quote, urlencode

import pyarrow.compute as pc
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawl_assets.core.request import Request, get_identity_url
from crawl_assets.core.urls import get_host, get_origin
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.tools.archive.bodies import (
    get_live_body_ids,
    iter_attempts_with_bodies,
    open_body,
    read_published_urls,
)

# Bodies are stored decompressed.
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")
_NON_PRINTABLE_ASCII = re.compile(r"[^\x20-\x7e]+")


def write_warc(
    store: SiteStore, file: BinaryIO, *, gzip: bool, history: bool = False, since: datetime | None = None
) -> int:
    """Write the live responses, or with `history` all stored ones. Return the response count."""
    writer = WARCWriter(file, gzip=gzip, warc_version="1.1")
    warc_info = {"software": f"crawl-assets/{version('crawl-assets')}", "format": "WARC File Format 1.1"}
    writer.write_record(writer.create_warcinfo_record(None, warc_info | {"isPartOf": store.name}))
    response_count = 0
    list_ids = _list_all_fetch_ids if history else _list_current_fetch_ids
    for crawl_store in store.list_crawl_stores():
        for attempt in iter_attempts_with_bodies(crawl_store, list_ids(crawl_store)):
            is_body_deleted = attempt.outcome in ("new", "rejected") and attempt.body is None
            if not (is_body_deleted or (since and attempt.fetched_at < since.timestamp())):
                with open_body(crawl_store, attempt) as (body, size):
                    _write_request_and_response(writer, attempt, body, size)
                response_count += 1
    return response_count


def _list_all_fetch_ids(store: SiteStore) -> list[int]:
    row_filter = (pc.field("id") == pc.field("body_id")) | pc.field("outcome").isin(["redirect", "gone"])
    batches = read_rows_after(store, "fetched_pages", 0, ["id", "body_id", "outcome"])
    return [row_id for batch in batches for row_id in batch.filter(row_filter)["id"].to_pylist()]


def _list_current_fetch_ids(store: SiteStore) -> list[int]:
    urls = read_published_urls(store)
    redirected = urls.filter(pc.field("redirects_to").is_valid())["request"].combine_chunks()
    row_filter = (pc.field("outcome") == "redirect") & pc.field("request").isin(redirected)
    latest_redirect_ids: dict[str, int] = {}
    for batch in read_rows_after(store, "fetched_pages", 0, ["id", "request", "outcome"]) if len(redirected) else ():
        redirects = batch.filter(row_filter)
        latest_redirect_ids.update(zip(redirects["request"].to_pylist(), redirects["id"].to_pylist(), strict=True))
    return [*get_live_body_ids(urls), *latest_redirect_ids.values()]


def _write_request_and_response(writer: WARCWriter, attempt: FetchAttempt, body: BinaryIO, size: int) -> None:
    request, status = Request.from_identity(attempt.request), attempt.status or 200
    stored_headers = {name: value for name, value in (attempt.headers or {}).items() if name not in _FRAMING_HEADERS}
    if attempt.location:
        # A client-side redirect was served with status 200.
        status, stored_headers["location"] = status if status >= 300 else 302, get_identity_url(attempt.location)
    headers = [
        (name, _quote_header_value(line)) for name, value in stored_headers.items() for line in value.split("\n")
    ]
    http_headers = StatusAndHeaders(
        f"{status} {responses.get(status, 'Unknown')}", [*headers, ("content-length", str(size))], "HTTP/1.1"
    )
    warc_headers = {"WARC-Date": f"{datetime.fromtimestamp(attempt.fetched_at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
    response_record = writer.create_warc_record(
        request.url, "response", body, size, "", warc_headers, http_headers=http_headers
    )

    request_headers, content = [("host", get_host(request.url))], b""
    if request.method != "GET":
        is_form = request.form is not None
        content = (urlencode(request.form or {}, doseq=True) if is_form else json.dumps(request.json)).encode()
        media_type = "application/x-www-form-urlencoded" if is_form else "application/json"
        request_headers += [("content-type", media_type), ("content-length", str(len(content)))]
    line = f"{request.method} {request.url.removeprefix(get_origin(request.url))} HTTP/1.1"
    http_headers = StatusAndHeaders(line, request_headers, is_http_request=True)
    request_record = writer.create_warc_record(
        request.url, "request", io.BytesIO(content), len(content), http_headers=http_headers
    )
    writer.write_request_response_pair(request_record, response_record)


def _quote_header_value(value: str) -> str:
    return _NON_PRINTABLE_ASCII.sub(lambda match: quote(match[0], errors="replace"), value)
