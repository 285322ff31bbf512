"""At-least-once delivery of the journal to a site's `deliver` webhook, in signed batches."""

import hashlib
import hmac
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import orjson

from crawl_assets.config.destinations import DeliverySettings
from crawl_assets.config.site import Site
from crawl_assets.delivery.cursors import Cursor, DeliveryError
from crawl_assets.delivery.webhook_client import MAX_BATCH_BYTES, open_client, send_with_retries
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_rows_after

# A slow endpoint must not block crawling. A later run resumes from the cursor.
DELIVERY_TIMEOUT_SECONDS = 300


def post_changes(site: Site, settings: DeliverySettings, url: str, cursor: Cursor, retry: bool) -> None:
    """Post the changes after `cursor`, in order. Without `retry`, no request is retried until a batch is accepted."""
    if cursor.change_id >= cursor.lease.manifest.last_change_id:
        return
    deadline, batch_size = time.monotonic() + DELIVERY_TIMEOUT_SECONDS, settings.batch
    with open_client(site, settings.headers) as client:
        for changes in _iter_batches(cursor.lease.store, cursor.change_id, settings.batch):
            while changes:
                if time.monotonic() > deadline:
                    raise DeliveryError(f"delivery timed out after {DELIVERY_TIMEOUT_SECONDS} s")
                batch = changes[:batch_size]
                response = send_with_retries(
                    client,
                    ("POST", url, *_build_signed_request(site, settings, batch)),
                    retry=retry,
                    is_final=lambda status: status == HTTPStatus.CONTENT_TOO_LARGE,
                )
                if response.is_success:
                    cursor.commit({"change_id": batch[-1]["id"]})
                    del changes[: len(batch)]
                    retry = True
                elif len(batch) > 1:
                    batch_size = len(batch) // 2
                else:
                    raise DeliveryError(f"the endpoint returned HTTP {response.status_code}")


def _build_signed_request(
    site: Site, settings: DeliverySettings, changes: list[dict[str, Any]]
) -> tuple[bytes, dict[str, str]]:
    body = orjson.dumps({"site": site.name, "changes": changes}, option=orjson.OPT_UTC_Z)
    headers = {"Idempotency-Key": f"{quote(site.name)}-{changes[0]['id']}-{changes[-1]['id']}"}
    if settings.secret:
        digest = hmac.new(site.secrets.substitute_setting(settings.secret).encode(), body, hashlib.sha256).hexdigest()
        headers["X-Crawl-Signature"] = f"sha256={digest}"
    return body, headers


def _iter_batches(store: SiteStore, after_id: int, batch_size: int) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    batch_bytes = 0
    for rows in read_rows_after(store, "changes", after_id):
        for change in rows.to_pylist():
            batch_bytes += sum(len(change[name] or "") for name in ("before", "after", "diff"))
            batch.append(
                change | {name: change[name] and orjson.Fragment(change[name]) for name in ("before", "after")}
            )
            if len(batch) == batch_size or batch_bytes > MAX_BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
    if batch:
        yield batch
