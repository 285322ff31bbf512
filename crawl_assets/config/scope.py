"""Decides which URLs are in a site's scope and which hosts are trusted. All URL arguments are normalized."""

import re
from collections import defaultdict
from functools import lru_cache
from urllib.parse import quote, unquote

from crawl_assets.config.browser_settings import RenderRule, find_render_rule
from crawl_assets.config.file_types import get_file_type
from crawl_assets.config.patterns import UrlPattern
from crawl_assets.config.site import Site
from crawl_assets.config.url_filter import UrlFilter
from crawl_assets.core.request import get_identity_url
from crawl_assets.core.urls import get_host, get_hostname, get_origin, get_path, get_registered_domain

_LOGOUT = re.compile(r"[/?&=._](?:log|sign)[-_]?(?:out|off)(?:$|[/?&=.;])", re.IGNORECASE)


class Scope:
    def __init__(self, site: Site) -> None:
        settings = site.settings
        self._mode = settings.scope
        self._include = [UrlPattern(pattern) for pattern in settings.include]
        self._exclude = [UrlPattern(pattern) for pattern in settings.exclude]
        self._download = [UrlPattern(pattern) for pattern in settings.download]
        self._filter = None if site.url_filter is None else UrlFilter(site.url_filter)
        self._filter_file = settings.filter_file
        self._documents, self._has_login, self._render_rules = settings.documents, bool(settings.login), settings.render

        sitemaps = settings.sitemaps or []
        root_urls = [f"{origin}/" for origin in {get_origin(seed.request) for seed in site.seeds}]
        root_urls += sitemaps
        self._listed_keys = {key for url in root_urls for key in _get_allowed_keys(url)}
        self._http_hosts = {get_host(url) for url in root_urls if url.startswith("http:")}
        self._alias_keys = {key.removeprefix("www.") for key in self._listed_keys}
        self._domains = (
            {get_registered_domain(get_hostname(url)) for url in root_urls} - {None}
            if self._mode == "domain"
            else set()
        )
        self._directories: dict[str, set[str]] = defaultdict(set)
        if self._mode == "prefix":
            # A sitemap is usually at the root, so it would widen the seeds' prefix to the whole host.
            start_urls = (get_identity_url(seed.request) for seed in site.seeds) if site.seeds else sitemaps
            directories = {url.partition("?")[0].rpartition("/")[0] + "/" for url in start_urls}
            # Links contain the value of a variable that is not a credential, where the seed has its placeholder.
            directories |= {site.secrets.expand_placeholders(url, quote) for url in directories if "$" in url}
            for directory_url in directories:
                for key in _get_allowed_keys(directory_url):
                    self._directories[key.removeprefix("www.")].add(get_path(directory_url))

    def get_rejection_rule(self, url: str) -> str | None:
        """Return the rule that rejects `url` (scope, include, exclude, filter_file, type or login), or None."""
        if not self.is_host_in_scope(url) or (self._mode == "prefix" and not self._is_in_prefix(url)):
            return "scope"
        if self._include and not _find_matching_pattern(self._include, url):
            return "include"
        if self._exclude and _find_matching_pattern(self._exclude, url):
            return "exclude"
        if self._filter and not self._filter.accepts_url(url):
            return "filter_file"
        if get_file_type(get_path(url)) and not (self.is_download(url) or (self._documents and is_pdf(url))):
            return "type"
        if self._has_login and _LOGOUT.search(url, len(get_origin(url))):
            return "login"
        return None

    def explain_rejection(self, url: str) -> str:
        """Return a sentence that says whether `url` is rejected, why, and which setting to change."""
        match self.get_rejection_rule(url):
            case "scope" if self.is_host_in_scope(url):
                return "It is not below a seed's directory, as `scope: prefix` asks; add a seed or set `scope: host`."
            case "scope":
                return f"Its host {get_host(url)} is outside `scope: {self._mode}`; add a seed there or widen `scope`."
            case "include":
                return "It matches no pattern in `include`; add one that does."
            case "exclude":
                return (
                    f"It matches the pattern '{_find_matching_pattern(self._exclude, url)}' "
                    "in `exclude`; narrow or remove that."
                )
            case "filter_file":
                rule = self._filter.find_rule(url) if self._filter else None
                subject = f"Line {rule.line} of" if rule else "No rule in"
                return f"{subject} the `filter_file` {self._filter_file} {'refuses' if rule else 'accepts'} it."
            case "login":
                return "It looks like a link that logs out; if it is a page, list it as a seed."
            case "type" if is_pdf(url):
                return "It is a PDF; to read it, set `documents: true`, or to store it, add a pattern to `download`."
            case "type":
                return (
                    f"By its extension it is {get_file_type(get_path(url))}; to store it, add a pattern to `download`."
                )
        return "It is in scope and passes every filter."

    def is_host_in_scope(self, url: str) -> bool:
        """Whether the host of `url` is in scope, regardless of its path."""
        if self._mode == "any" or not self._alias_keys.isdisjoint(_get_alias_keys(get_origin(url))):
            return True
        return self._mode == "domain" and get_registered_domain(get_hostname(url)) in self._domains

    def is_download(self, url: str) -> bool:
        return _find_matching_pattern(self._download, url) is not None

    def get_render_rule(self, url: str) -> RenderRule | None:
        return find_render_rule(self._render_rules, url)

    def is_first_party(self, url: str) -> bool:
        """Whether a crawled page belongs to the site, as opposed to an untrusted third party."""
        return self._mode in ("host", "prefix") or self.is_listed(url)

    def is_listed(self, url: str) -> bool:
        """Whether the host of `url` is in a seed or sitemap URL. Its https upgrade counts; its www alias does not."""
        return not self._listed_keys.isdisjoint(_get_origin_keys(get_origin(url)))

    def is_trusted(self, url: str) -> bool:
        """Whether `url` may receive `headers` and logins: its host is listed, and https is not downgraded to http."""
        return self.is_listed(url) if url.startswith("https:") else get_host(url) in self._http_hosts

    def _is_in_prefix(self, url: str) -> bool:
        # The added slash lets /docs, which usually redirects to /docs/, count as that directory.
        path = get_path(url) + "/"
        ancestors = [path[: match.end()] for match in re.finditer("/", path)]
        return any(
            not self._directories.get(key, set()).isdisjoint(ancestors) for key in _get_alias_keys(get_origin(url))
        )


def _get_allowed_keys(url: str) -> tuple[str, ...]:
    """Return the keys that a listed `url` allows: its host and, for http, its hostname over https on any port."""
    return (get_host(url), f"{get_hostname(url)} over https") if url.startswith("http:") else (get_host(url),)


@lru_cache(4096)
def _get_origin_keys(origin: str) -> tuple[str, ...]:
    """Return the keys of which any one allows `origin`."""
    url = f"{origin}/"
    return (get_host(url), f"{get_hostname(url)} over https") if url.startswith("https:") else (get_host(url),)


@lru_cache(4096)
def _get_alias_keys(origin: str) -> tuple[str, ...]:
    return tuple(key.removeprefix("www.") for key in _get_origin_keys(origin))


def is_same_domain(url: str, other_url: str) -> bool:
    """Whether the URLs have the same hostname or registered domain."""
    domain = get_registered_domain(get_hostname(url))
    return (
        domain == get_registered_domain(get_hostname(other_url))
        if domain
        else get_hostname(url) == get_hostname(other_url)
    )


def is_pdf(url: str) -> bool:
    return get_path(url).lower().endswith(".pdf")


def _find_matching_pattern(patterns: list[UrlPattern], url: str) -> str | None:
    # Users write patterns for the decoded URL, such as /café/.
    decoded_url = unquote(url) if "%" in url else None
    for pattern in patterns:
        if pattern.search(url) or (decoded_url and pattern.search(decoded_url)):
            return pattern.pattern
    return None
