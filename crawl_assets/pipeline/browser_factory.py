"""Creates a site's transports, and the browser client, which is imported only if the site needs it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from crawl_assets.config.scope import Scope
from crawl_assets.config.site import Site
from crawl_assets.http.host_locks import HostLockManager
from crawl_assets.http.transport import TransportFactory

if TYPE_CHECKING:
    from crawl_assets.browser.browser_client import BrowserClient


def create_transport_factory(site: Site, scope: Scope) -> TransportFactory:
    proxies = [site.secrets.substitute_setting(proxy) for proxy in site.settings.proxy]
    return TransportFactory(proxies, site.certificates, scope.is_listed)


def create_browser_client(
    site: Site,
    scope: Scope,
    transport_factory: TransportFactory,
    host_locks: HostLockManager,
    clock: Callable[[], float] = time.time,
) -> BrowserClient | None:
    if not (site.settings.login or site.settings.render):
        return None
    from crawl_assets.browser.browser_client import BrowserClient

    return BrowserClient(site, scope, transport_factory, host_locks, clock)
