"""Brings each of a site's destinations up to date, independently, and records the failures in the manifest."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import NamedTuple
from urllib.parse import unquote

from crawl_assets.config.destinations import DeliverySettings, get_database_path, get_destination_kind
from crawl_assets.config.project import Project
from crawl_assets.config.site import Site
from crawl_assets.core.formatters import sanitize_text
from crawl_assets.delivery.alerts import build_alert_message
from crawl_assets.delivery.backoff import build_delivery_failure, get_redelivery_time
from crawl_assets.delivery.cursors import (
    URL_PASSWORD,
    Cursor,
    DeliveryError,
    compute_cursor_id,
    get_cursor_kind,
    list_delivery_notes,
)
from crawl_assets.delivery.notifications import list_notify_urls, send_notification
from crawl_assets.delivery.search_index import SearchDestination
from crawl_assets.delivery.source_tables import SourceTable, load_source_tables
from crawl_assets.delivery.table_sync import TableDestination, TableSync, get_snapshot_path
from crawl_assets.delivery.webhook_client import open_client
from crawl_assets.delivery.webhooks import post_changes
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import DeliveryCursor, DeliveryFailure
from crawl_assets.storage.temporary_parts import TemporaryParts

_SEARCH_TIMEOUT_SECONDS = 60
_MAX_ERROR_LENGTH = 400


class _Destination(NamedTuple):
    name: str
    """For messages: it contains no credential."""
    url: str
    deliver: Callable[[Cursor, bool], None]
    """Takes the cursor, and whether failed requests are retried."""


class Dispatcher:
    def __init__(self, project: Project, site: Site, lease: Lease, temporary_parts: TemporaryParts) -> None:
        self._project, self._site, self._lease, self._temporary_parts = project, site, lease, temporary_parts
        self._destinations = dict(self._iter_destinations())
        self._source_tables: list[SourceTable] | None = None
        self._source_lock = Lock()

    def update_cursors(self) -> None:
        """Match the stored cursors with the settings. Call it before a publication, where new alerts start."""
        manifest = self._lease.manifest
        cursors = {key: cursor for key, cursor in manifest.delivery_cursors.items() if key in self._destinations}
        unused = {key: cursor for key, cursor in manifest.delivery_cursors.items() if key not in cursors}
        positions = {key: DeliveryCursor(change_id=cursor.get("change_id", 0)) for key, cursor in unused.items()}
        for cursor_id in [key for key in self._destinations if key not in cursors]:
            kind = get_cursor_kind(cursor_id)
            if former_id := next((key for key in positions if get_cursor_kind(key) == kind), None):
                cursors[cursor_id] = positions.pop(former_id)  # Its URL was edited.
            elif kind == "alerts" and manifest.published_fingerprints:  # The first publication raises no alert.
                cursors[cursor_id] = DeliveryCursor(change_id=manifest.last_change_id)
        # A webhook that is configured again must not receive the whole journal again.
        cursors |= {key: position for key, position in positions.items() if get_cursor_kind(key) == "webhook"}
        if cursors != manifest.delivery_cursors:
            paths = [get_snapshot_path(key, table) for key in unused for table in unused[key].get("tables", ())]
            self._lease.commit(Transaction(deletes=paths, manifest_update={"delivery_cursors": cursors}))

    def deliver_changes(self) -> list[str]:
        """Return a note for each failure and warning."""
        self.update_cursors()
        if not self._lease.manifest.published_fingerprints:
            return []
        commit_lock = Lock()
        cursors = [Cursor(self._lease, cursor_id, commit_lock) for cursor_id in self._destinations]
        # A thread each, so that a destination that times out delays no other.
        with ThreadPoolExecutor(len(cursors) or 1, "delivery") as pool:
            list(pool.map(self._deliver_to, self._destinations.values(), cursors))
        failures = [failure for cursor in cursors if (failure := cursor.state.get("failure"))]
        undelivered: DeliveryFailure | None = None
        if failures:
            reasons = "\n".join(failure["reason"] for failure in failures)
            undelivered = min(failures, key=get_redelivery_time) | {"reason": reasons}
        if undelivered != self._lease.manifest.summary.get("undelivered"):
            self._lease.commit(Transaction(summary={"undelivered": undelivered}))
        return list_delivery_notes(self._lease.manifest)

    def _iter_destinations(self) -> Iterator[tuple[str, _Destination]]:
        site = self._site
        for number, settings in enumerate(site.settings.deliver, 1):
            url = site.secrets.substitute_url(settings.url)
            kind = get_destination_kind(url) or "webhook"
            if kind == "webhook":
                name = f"webhook {number}" if len(site.settings.deliver) > 1 else ""
                destination = _Destination(name, url, partial(post_changes, site, settings, url))
            else:
                destination = _Destination(_remove_credentials(url), url, partial(self._sync_tables, settings, url))
            yield compute_cursor_id(kind, url, settings.headers), destination
        for number, url in enumerate(list_notify_urls(site) if site.settings.alerts else (), 1):
            destination = _Destination(f"alerts to `notify` URL {number}", "", partial(self._send_alerts, url))
            yield compute_cursor_id("alerts", url), destination

    def _deliver_to(self, destination: _Destination, cursor: Cursor) -> None:
        previous_failure, previous_change_id, clock = cursor.state.get("failure"), cursor.change_id, self._project.clock
        is_backing_off = previous_failure is not None and clock() < get_redelivery_time(previous_failure)
        try:
            destination.deliver(cursor, not is_backing_off)
        except DeliveryError as error:
            reason = self._format_error(destination, str(error))
            has_advanced = cursor.change_id > previous_change_id
            failure = build_delivery_failure(None if has_advanced else previous_failure, reason, clock())
            cursor.commit({"name": destination.name, "failure": failure})
        else:
            last_change_id = self._lease.manifest.last_change_id
            cursor.commit({"name": destination.name, "failure": None, "change_id": last_change_id})

    def _format_error(self, destination: _Destination, message: str) -> str:
        # The lines after the first quote the statement or a row.
        message = self._site.secrets.redact_text(message.strip().partition("\n")[0])
        if password := URL_PASSWORD.match(destination.url):
            for spelling in (password[2], unquote(password[2])):
                message = message.replace(spelling, "***")
        return f"{destination.name}{destination.name and ': '}{sanitize_text(message)[:_MAX_ERROR_LENGTH]}"

    def _send_alerts(self, url: str, cursor: Cursor, retry: bool) -> None:
        site, manifest = self._site, self._lease.manifest
        if cursor.change_id < manifest.last_change_id and (
            message := build_alert_message(site.settings.alerts, self._lease.store, manifest, cursor.change_id)
        ):
            send_notification(site, url, f"{site.name} {message}", retry=retry)

    def _sync_tables(self, settings: DeliverySettings, url: str, cursor: Cursor, retry: bool) -> None:
        warnings: list[str] = []
        with self._connect(settings, url, retry) as destination:
            table_sync = TableSync(destination, cursor, self._temporary_parts)
            for source in (sources := self._load_source_tables()):
                warnings += (f"{_remove_credentials(url)}: {warning}" for warning in table_sync.sync_table(source))
            table_sync.delete_dropped_tables(source.name for source in sources)
        cursor.commit({"warnings": warnings})

    def _load_source_tables(self) -> list[SourceTable]:
        with self._source_lock:
            if self._source_tables is None:
                self._source_tables = load_source_tables(self._lease.store, self._lease.manifest)
            return self._source_tables

    @contextmanager
    def _connect(self, settings: DeliverySettings, url: str, retry: bool) -> Iterator[TableDestination]:
        kind = str(get_destination_kind(url))
        if kind == "elasticsearch":
            with open_client(self._site, settings.headers, _SEARCH_TIMEOUT_SECONDS) as client:
                yield SearchDestination(client, url, settings.batch, retry=retry)
            return
        # SQLAlchemy is slow to import.
        from crawl_assets.delivery.sql_databases import connect_file, connect_server
        from crawl_assets.delivery.sql_tables import SqlDestination

        if kind in ("sqlite", "duckdb"):
            path = self._project.seeds_directory.parent / get_database_path(url)
            connection = connect_file(kind, path.absolute())
        else:
            connection = connect_server(kind, url)
        with connection as database:
            yield SqlDestination(database)


def _remove_credentials(url: str) -> str:
    scheme, _, rest = url.partition("?")[0].partition("://")
    return f"{scheme}://{rest if rest.startswith('/') else rest.rpartition('@')[2]}"
