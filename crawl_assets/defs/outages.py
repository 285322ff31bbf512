"""Notifies of an inaccessible crawlbase and of unreadable manifests, without using the crawlbase."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import dagster as dg

from crawl_assets.config.loader import load_notify_settings
from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlbaseError, SiteFileError
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.defs.sensor_state import read_state, write_state
from crawl_assets.delivery.cursors import DeliveryError
from crawl_assets.delivery.notifications import list_notify_urls, send_notification

_STATE_NAME = "notified"
_OUTAGE = "/"  # The other conditions are site names, which cannot contain a slash.
_RETRY_SECONDS = 300
# The schedule and the sensor are evaluated in threads of one process.
_lock = threading.Lock()


@contextmanager
def notify_on_outage(instance: dg.DagsterInstance, project: Project) -> Iterator[None]:
    """If the block raises CrawlbaseError, notify each endpoint once per outage, and fail the tick."""
    try:
        yield
    except CrawlbaseError as error:
        text = f"no site is crawled, because the crawlbase is inaccessible: {error}"
        _notify_endpoints(instance, project, _OUTAGE, project.list_site_names(), text)
        raise dg.Failure(text) from None


def notify_unreadable_sites(instance: dg.DagsterInstance, project: Project, errors: Mapping[str, str]) -> None:
    """Notify each site in `errors` once. Every other condition is cleared, including an outage."""
    with _lock:
        state = read_state(instance, project, _STATE_NAME)
        if state.keys() - errors.keys():
            write_state(instance, project, _STATE_NAME, {name: state[name] for name in state.keys() & errors.keys()})
    for name, error in errors.items():
        _notify_endpoints(instance, project, name, [name], f"{name} is not crawled: {error}")


def _notify_endpoints(
    instance: dg.DagsterInstance, project: Project, condition: str, site_names: Iterable[str], text: str
) -> None:
    with _lock:
        state, now = read_state(instance, project, _STATE_NAME), project.clock()
        record = state.setdefault(condition, {"retry_at": now, "endpoints": []})
        # Loading every site's settings, or waiting for a dead endpoint, is too slow for each tick.
        if now < record["retry_at"]:
            return
        record["retry_at"] = now + _RETRY_SECONDS
        write_state(instance, project, _STATE_NAME, state)
    attempted_endpoints = set(record["endpoints"])
    for name in site_names:
        try:
            site = load_notify_settings(project.seeds_directory, name, project.environ)
        except SiteFileError:
            continue
        for url in list_notify_urls(site):
            # The URL is a credential, so only its digest is stored.
            if (endpoint := compute_fingerprint(url)) not in attempted_endpoints:
                attempted_endpoints.add(endpoint)
                with suppress(DeliveryError):
                    send_notification(site, url, text)
                    _record_delivery(instance, project, condition, endpoint)


def _record_delivery(instance: dg.DagsterInstance, project: Project, condition: str, endpoint: str) -> None:
    with _lock:
        state = read_state(instance, project, _STATE_NAME)
        if condition in state:
            state[condition]["endpoints"].append(endpoint)
            write_state(instance, project, _STATE_NAME, state)
