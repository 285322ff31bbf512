"""The headers of a page request that depend on its link: `Referer`, `Origin` and the request's own `headers`."""

from crawl_assets.config.scope import Scope
from crawl_assets.config.secrets.site_secrets import LINK_HEADERS, PLACEHOLDER, SiteSecrets
from crawl_assets.core.request import Request
from crawl_assets.core.urls import get_origin
from crawl_assets.crawldb.url_record import MAX_REDIRECTS, UrlRecord

# The limit in the Referrer Policy specification.
_MAX_REFERER_LENGTH = 4096


def build_referrer_headers(url_record: UrlRecord, request: Request) -> dict[str, str]:
    """Apply the default policy of browsers, strict-origin-when-cross-origin."""
    page = _find_linking_page(url_record)
    if page is None or page.role != "page":
        return {}
    page_url = page.url.partition("#")[0]
    if page_url.startswith("https:") and request.url.startswith("http:"):
        return {}
    origin = get_origin(page_url)
    sends_path = request.url.startswith(f"{origin}/") and len(page_url) <= _MAX_REFERER_LENGTH
    headers = {"referer": page_url if sends_path else f"{origin}/"}
    return headers if request.method == "GET" else headers | {"origin": origin}


def _find_linking_page(url_record: UrlRecord) -> UrlRecord | None:
    """A redirect keeps the referrer of its first request."""
    for _ in range(MAX_REDIRECTS):
        if url_record.parent is None or url_record.parent.redirect_target is not url_record:
            foreign_parent = url_record.foreign_parent if url_record.depth else None
            return url_record.parent or (UrlRecord(foreign_parent) if foreign_parent else None)
        url_record = url_record.parent
    return None


def resolve_own_headers(request: Request, scope: Scope, secrets: SiteSecrets, secret_host: str) -> dict[str, str]:
    """Return `request.headers` with the variables of `secret_host` substituted. Raises ValueError.

    An unlisted host gets only Content-Type, which describes the body.
    """
    is_trusted = scope.is_trusted(request.url)
    hosts = (secret_host, LINK_HEADERS) if secret_host else ()
    allowed_variables = {name for host in hosts for name in secrets.names_by_host.get(host, ())}
    headers = {}
    for name, template in (request.headers or {}).items():
        variables = set(PLACEHOLDER.findall(template))
        if is_trusted and (unknown := variables - secrets.values.keys()):
            raise ValueError(f"the header {name} needs the environment variable {min(unknown)}, which is not set")
        if (is_trusted or name == "content-type") and variables <= allowed_variables:
            headers[name] = secrets.substitute_setting(template)
    return headers
