"""Elasticsearch and OpenSearch: one index per table, written through the bulk API."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import chain
from typing import Any

import httpx
import orjson
import pyarrow as pa

from crawl_assets.crawler.retry_policy import compute_backoff
from crawl_assets.delivery.cursors import DeliveryError
from crawl_assets.delivery.source_tables import SourceTable
from crawl_assets.delivery.table_sync import shorten_identifier
from crawl_assets.delivery.webhook_client import MAX_ATTEMPTS, MAX_BATCH_BYTES, send_with_retries
from crawl_assets.query.table_union import rename_reserved_fields

_MAX_ID_BYTES = 512
_RESERVED_FIELDS = ("site", "key", "_id", "_index", "_type", "_source", "_routing", "_version", "_seq_no", "_ignored")
_KEYWORD = {"type": "keyword", "ignore_above": 8191}  # Lucene's limit for a term, at 4 bytes a character.
_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
_MAPPINGS: dict[str, dict[str, Any]] = {
    "url": _KEYWORD,
    "integer": {"type": "long"},
    "number": {"type": "double"},
    "boolean": {"type": "boolean"},
    "date": {"type": "date"},
    "datetime": {"type": "date"},
    # Stored but not indexed: the keys and types in a page's JSON would conflict with those of other pages.
    "json": {"type": "object", "enabled": False},
}


class SearchDestination:
    def __init__(self, client: httpx.Client, url: str, batch_size: int, *, retry: bool) -> None:
        self._client, self._batch_size, self._retry = client, batch_size, retry
        self._base_url = url.partition("+")[2].rstrip("/")

    @contextmanager
    def open_table(self, site: str, source: SourceTable) -> Iterator[_IndexWriter]:
        yield _IndexWriter(self, site, source)

    def delete_site_rows(self, site: str, table: str) -> None:
        # A query finds only the documents that were indexed before the last refresh.
        if self.send_request("POST", f"{table}/_refresh", allowed_status=HTTPStatus.NOT_FOUND).get("error"):
            return
        query = orjson.dumps({"query": {"term": {"site": site}}})
        result = self.send_request("POST", f"{table}/_delete_by_query", query, allowed_status=HTTPStatus.NOT_FOUND)
        if result.get("failures") or result.get("timed_out"):
            raise DeliveryError(f"some documents of {site} in index {table} could not be deleted")

    def send_request(self, method: str, path: str, body: bytes = b"", allowed_status: int = 0) -> dict[str, Any]:
        """Return the JSON response. Raise DeliveryError unless its status is 2xx or `allowed_status`."""
        headers = {"Content-Type": "application/x-ndjson"} if path == "_bulk" else {}
        response = send_with_retries(
            self._client,
            (method, f"{self._base_url}/{path}", body, headers),
            retry=self._retry,
            is_final=lambda status: status < HTTPStatus.INTERNAL_SERVER_ERROR and status != 429,
            read_body=True,
        )
        self._retry, result = True, {}
        with suppress(orjson.JSONDecodeError):
            result = value if isinstance(value := orjson.loads(response.content), dict) else {}
        if response.status_code == allowed_status:
            return {"error": response.status_code} | result
        if not response.is_success:
            raise DeliveryError(f"{method} /{path} returned HTTP {response.status_code}{_describe_error(result)}")
        return result

    def send_actions(self, actions: Iterable[bytes]) -> None:
        batch: list[bytes] = []
        batch_bytes = 0
        for action in actions:
            if batch and (len(batch) >= self._batch_size or batch_bytes + len(action) > MAX_BATCH_BYTES):
                self._send_batch(batch)
                batch, batch_bytes = [], 0
            batch.append(action)
            batch_bytes += len(action)
        if batch:
            self._send_batch(batch)

    def _send_batch(self, actions: list[bytes]) -> None:
        """The response is 200 even if some actions fail. Those that an overloaded server rejected are sent again."""
        for attempt in range(MAX_ATTEMPTS):
            response = self.send_request("POST", "_bulk", b"".join(actions))
            if response.get("errors") is False:
                return
            results = [next(iter(item.values())) for item in response.get("items", ())]
            if len(results) != len(actions):
                raise DeliveryError("the response to POST /_bulk is not that of a search server")
            failures = [pair for pair in zip(actions, results, strict=True) if pair[1].get("error")]
            if not failures:
                return
            actions, worst = [action for action, _ in failures], min(failures, key=lambda pair: pair[1]["status"])[1]
            if worst["status"] < HTTPStatus.TOO_MANY_REQUESTS or attempt == MAX_ATTEMPTS - 1:
                raise DeliveryError(f"document {worst.get('_id')} was rejected{_describe_error(worst)}")
            time.sleep(compute_backoff(attempt))


class _IndexWriter:
    def __init__(self, destination: SearchDestination, site: str, source: SourceTable) -> None:
        self._destination, self._site, self._index = destination, site, source.name
        self.warnings: list[str] = []
        names = rename_reserved_fields(list(source.columns), _RESERVED_FIELDS)
        self._type_names = dict(zip(names, source.columns.values(), strict=True))
        self._properties: dict[str, dict[str, Any]] = {"site": {"type": "keyword"}, "key": _KEYWORD}
        self._properties |= {
            name: _MAPPINGS.get(type_name.removeprefix("list[").removesuffix("]"), _TEXT)
            for name, type_name in self._type_names.items()
        }
        self._is_new = False
        self._description = self._describe_index()
        if not self._description:
            body = orjson.dumps({"mappings": {"properties": self._properties}})
            result = destination.send_request("PUT", self._index, body, HTTPStatus.BAD_REQUEST)
            self._is_new, self._description = "error" not in result, self._describe_index()
            # Another site may have created it first.
            if not (self._is_new or self._description):
                raise DeliveryError(f"index {self._index} could not be created{_describe_error(result)}")

    def read_state(self) -> str:
        """An index that was deleted and created again has another UUID."""
        return str(self._description.get("settings", {}).get("index", {}).get("uuid"))

    def write_rows(self, deleted_keys: list[str] | None, replaced_keys: list[str], rows: Iterator[pa.Table]) -> None:
        if not self._is_new:
            self._update_mapping()
            if deleted_keys is None:
                self._destination.delete_site_rows(self._site, self._index)
        deletions = (self._encode_action("delete", key) for key in deleted_keys or ())
        self._destination.send_actions(chain(deletions, chain.from_iterable(map(self._encode_documents, rows))))

    def _describe_index(self) -> dict[str, Any]:
        indexes = self._destination.send_request("GET", self._index, allowed_status=HTTPStatus.NOT_FOUND)
        # For an alias, the key is the name of the index behind it.
        return {} if "error" in indexes else next((item for item in indexes.values() if isinstance(item, dict)), {})

    def _update_mapping(self) -> None:
        """Add the missing fields. An existing mapping may have a user's own analyzer or type, so it is kept."""
        existing = self._description.get("mappings", {}).get("properties", {})
        for name in self._properties.keys() & existing.keys():
            actual, expected = existing[name].get("type", "object"), self._properties[name]["type"]
            # Otherwise the server would truncate a number in the index, or `site` would match parts of other names.
            if (actual, expected) == ("long", "double") or (name == "site" and actual != expected):
                raise DeliveryError(
                    f"field {name} of index {self._index} is {actual}, not {expected}; "
                    "delete the index, and each site loads it again"
                )
        if missing := {name: mapping for name, mapping in self._properties.items() if name not in existing}:
            self._destination.send_request("PUT", f"{self._index}/_mapping", orjson.dumps({"properties": missing}))

    def _encode_action(self, action: str, key: str) -> bytes:
        target = {"_index": self._index, "_id": shorten_identifier(f"{self._site}:{key}", _MAX_ID_BYTES)}
        return orjson.dumps({action: target}, option=orjson.OPT_APPEND_NEWLINE)

    def _encode_documents(self, rows: pa.Table) -> Iterator[bytes]:
        json_names = [name for name, type_name in self._type_names.items() if "json" in type_name]
        for row in rows.rename_columns(["key", *self._type_names]).to_pylist():
            document = {"site": self._site, **row, **{name: _parse_json(row[name]) for name in json_names}}
            options = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
            yield self._encode_action("index", row["key"]) + orjson.dumps(document, option=options)


def _parse_json(value: str | list[Any] | None) -> Any:
    return list(map(_parse_json, value)) if isinstance(value, list) else value and orjson.Fragment(value)


def _describe_error(result: dict[str, Any]) -> str:
    error = result.get("error")
    return f": {error.get('reason') or error.get('type')}" if isinstance(error, dict) else ""
