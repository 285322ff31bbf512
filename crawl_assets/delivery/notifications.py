"""Messages to a site's `notify` URLs, deduplicated by condition."""

import re
from contextlib import suppress

import orjson

from crawl_assets.config.destinations import get_destination_kind
from crawl_assets.config.loader import load_notify_settings
from crawl_assets.config.project import Project
from crawl_assets.config.site import Site
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.shards import parse_store_name
from crawl_assets.delivery.cursors import DeliveryError
from crawl_assets.delivery.webhook_client import open_client, send_with_retries, suppress_request_logs
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.manifest import SiteManifest

MAX_MESSAGE_LENGTH = 3000
# The syntax with which Slack, Discord, Mattermost and Rocket.Chat notify users, and Slack hides a link's target.
_MENTION_START = re.compile(r"<(?=[!@#]|\w+://)|(?<![\w/])@(?=\w)")


def notify_site(project: Project, site_name: str, condition: str, text: str) -> None:
    """Notify from outside a run. Errors are ignored: the site file or the crawlbase may be what is broken."""
    store_name, site_name = site_name, parse_store_name(site_name)[0]
    with suppress(CrawlError, OSError):
        notify_once(
            load_notify_settings(project.seeds_directory, site_name, project.environ),
            project.crawlbase.get_site_store(store_name),
            condition,
            text,
        )


def list_notify_urls(site: Site) -> list[str]:
    """Return the distinct `notify` URLs, with their variables substituted."""
    return list(dict.fromkeys(map(site.secrets.substitute_url, site.settings.notify)))


def notify_once(site: Site, store: SiteStore, condition: str, text: str) -> str | None:
    """Send `text` to each URL that has not received `condition` since it was last cleared.

    Return an error message if sending fails. The next call then tries those URLs again.
    """
    urls = list_notify_urls(site)
    if not urls or condition in (notified := store.read_manifest().notified_conditions):
        return None
    sent, errors = [], []
    for number, url in enumerate(urls, 1):
        if (entry := f"{condition} {compute_fingerprint(url)}") not in notified:
            try:
                send_notification(site, url, f"{site.name} {text}")
                sent.append(entry)
            except DeliveryError as error:
                errors.append(f"URL {number}: {error}" if len(urls) > 1 else str(error))
    if entries := sent if errors else [condition]:
        store.update_manifest(lambda manifest: manifest.notified_conditions.extend(entries))
    return "; ".join(errors) or None


def send_notification(site: Site, url: str, text: str, *, retry: bool = True) -> None:
    """Send `text` to `url` without deduplication. Raises DeliveryError."""
    message = site.secrets.redact_text(f"crawl-assets: {text}")[:MAX_MESSAGE_LENGTH]
    if get_destination_kind(url) != "webhook":
        _send_with_apprise(url, message)
        return
    # Slack parses only these three characters as markup for mentions and links.
    message = message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = orjson.dumps({"text": message, "mrkdwn": False, "unfurl_links": False})
    with open_client(site) as client:
        send_with_retries(client, ("POST", url, body, {}), retry=retry)


def _send_with_apprise(url: str, message: str) -> None:
    import apprise  # Slow to import.
    from apprise.logger import quiet_logs

    message = _MENTION_START.sub("\\g<0>\u200b", message)
    title, _, body = message.partition("\n")
    if not body:
        title, body = "crawl-assets", message.removeprefix("crawl-assets: ")
    # Apprise's log messages quote URLs and responses, so the error gives no detail.
    with quiet_logs(), suppress_request_logs():
        services = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        service = apprise.Apprise.instantiate(url, asset=services.asset)
        if not (service and services.add(service) and services.notify(body, title, body_format="text")):
            raise DeliveryError(f"Apprise could not send it by {url.partition(':')[0]}; `apprise -vv` shows why")


def clear_notifications(store: SiteStore, manifest: SiteManifest, *conditions: str) -> None:
    def list_remaining(current: SiteManifest) -> list[str]:
        return [entry for entry in current.notified_conditions if entry.partition(" ")[0] not in conditions]

    def remove_conditions(current: SiteManifest) -> None:
        current.notified_conditions = list_remaining(current)

    if list_remaining(manifest) != manifest.notified_conditions:
        store.update_manifest(remove_conditions)
