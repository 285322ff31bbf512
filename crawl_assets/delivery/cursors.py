"""Each destination's position in the journal, stored in the site's manifest."""

import re
from threading import Lock

from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import DeliveryCursor, SiteManifest

URL_PASSWORD = re.compile(r"^([^/]*//[^/:]*):([^/]+)@")


class DeliveryError(Exception):
    """A destination did not accept a delivery. The message is shown to users and stored."""


def compute_cursor_id(kind: str, url: str, headers: dict[str, str] | None = None) -> str:
    """Identify a destination without storing its URL, which can be a credential. A new password keeps the id."""
    return f"{kind}-{compute_fingerprint(URL_PASSWORD.sub(r'\1@', url), headers or {})}"


def get_cursor_kind(cursor_id: str) -> str:
    return cursor_id.partition("-")[0]


def list_delivery_notes(manifest: SiteManifest) -> list[str]:
    """Return the failures and warnings of the site's destinations."""
    undelivered = manifest.summary.get("undelivered")
    reasons = undelivered["reason"].splitlines() if undelivered else []
    return [
        *(f"changes wait for delivery: {reason}" for reason in reasons),
        *(warning for cursor in manifest.delivery_cursors.values() for warning in cursor.get("warnings", ())),
    ]


def describe_destinations(manifest: SiteManifest) -> list[dict[str, object]]:
    """Return the `destinations` of `crawl status --json`, whose keys are public."""
    return [
        {
            "name": cursor["name"] or "webhook",
            "last_change": cursor.get("change_id") or None,
            "is_current": not failure and cursor.get("change_id", 0) >= manifest.last_change_id,
            "error": failure and failure["reason"],
        }
        for cursor in sorted(manifest.delivery_cursors.values(), key=lambda cursor: cursor.get("name", ""))
        if "name" in cursor
        for failure in [cursor.get("failure")]
    ]


class Cursor:
    """Reads and commits one entry of `SiteManifest.delivery_cursors`."""

    def __init__(self, lease: Lease, cursor_id: str, commit_lock: Lock) -> None:
        """The cursors of a site share `commit_lock`, since each commit replaces the mapping of all of them."""
        self.lease, self.id, self._commit_lock = lease, cursor_id, commit_lock

    @property
    def state(self) -> DeliveryCursor:
        return self.lease.manifest.delivery_cursors.get(self.id, DeliveryCursor())

    @property
    def change_id(self) -> int:
        return self.state.get("change_id", 0)

    def commit(self, update: DeliveryCursor, transaction: Transaction | None = None) -> None:
        """Commit `update` together with `transaction`, unless neither changes anything."""
        if transaction or self.state | update != self.state:
            transaction = transaction or Transaction()
            with self._commit_lock:
                cursors = self.lease.manifest.delivery_cursors | {self.id: self.state | update}
                transaction.manifest_update["delivery_cursors"] = cursors
                self.lease.commit(transaction)
