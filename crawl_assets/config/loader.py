"""Loads a site's files into a `Site`, or reports all of their errors."""

import os
import re
import ssl
import time
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from pathlib import Path
from zoneinfo import ZoneInfo

from crawl_assets.config.alerts import validate_alerts
from crawl_assets.config.browser_settings import RenderRule
from crawl_assets.config.diagnostics import (
    DiagnosticCollector,
    IgnoredDiagnostics,
    SourceLocation,
    format_path,
    format_suggestion,
)
from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.inheritance import read_site_mapping
from crawl_assets.config.patterns import locate_pattern
from crawl_assets.config.secrets.collection import bind_rule_placeholders, collect_secrets
from crawl_assets.config.secrets.hook_credentials import bind_hook_credentials
from crawl_assets.config.secrets.literal_credentials import LiteralCredentials
from crawl_assets.config.secrets.site_secrets import PLACEHOLDER, SESSION_NAME
from crawl_assets.config.seed_lists import read_seed_list
from crawl_assets.config.seed_patterns import PatternExpander
from crawl_assets.config.seed_urls import complete_url
from crawl_assets.config.seeds import SeedCollector
from crawl_assets.config.settings import Settings, get_memory_limit
from crawl_assets.config.site import Site, find_carried_names
from crawl_assets.config.site_files import (
    get_site_file_type,
    get_site_paths,
    list_base_hook_paths,
    list_site_files,
    slugify,
)
from crawl_assets.config.site_suggestions import format_unknown_site_error
from crawl_assets.config.text_decoding import read_text
from crawl_assets.config.url_filter import UrlFilter
from crawl_assets.config.validation import locate_patterns, validate_mapping
from crawl_assets.config.value_types import is_disabled
from crawl_assets.config.yaml_file import YamlMapping, get_located_items
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.extras import check_extra
from crawl_assets.core.urls import InvalidUrl, get_origin

_RELATIVE_SITEMAP = re.compile(r"/(?!/)|\./|[^/:]*\.(xml|gz|txt|rss|atom)(\?|$)")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", re.ASCII)
_MAX_CHECKED_LIST_BYTES = 10_000


def load_site(
    directory: Path,
    name: str,
    environ: Mapping[str, str],
    *,
    paths: list[Path] | None = None,
    is_offline: bool = False,
    now: float | None = None,
) -> Site:
    """Raises SiteFileError, with one line per diagnostic. `paths` are the site's files, if they are listed already.

    With `is_offline` the site is only for parsing: it needs no secret or CA file, and this process imports its hooks.
    `now` determines `{today}`.
    """
    paths = paths or get_site_paths(directory, slugify(name))
    if not paths:
        raise SiteFileError(format_unknown_site_error(directory, name))

    diagnostics = DiagnosticCollector()
    mapping, settings = _load_settings(directory, paths, diagnostics)

    local_time = datetime.fromtimestamp(now or time.time(), ZoneInfo(settings.timezone if settings else "UTC"))
    seeds = read_seeds(paths, mapping, diagnostics, local_time, settings.render if settings else None)
    sitemaps = _read_sitemap_urls(mapping, seeds, diagnostics)
    if not seeds.requests and not sitemaps and not diagnostics:
        diagnostics.add(
            SourceLocation(format_path(paths[0])),
            _format_no_seeds_error(slugify(name), paths, list_site_files(directory)),
        )
    rules = (settings and settings.follow) or []
    reserved_names = {SESSION_NAME, *PLACEHOLDER.findall(repr(mapping)), *(name for _, name in seeds.variables)}
    literals = LiteralCredentials(chain(seeds.requests, sitemaps), rules, reserved_names)
    if literals:
        file_location = SourceLocation(format_path(paths[0]))
        seeds.rewrite_requests(literals.replace_in_identity, file_location)
        sitemaps = [seeds.register_url(literals.replace_in_identity(url), file_location) for url in sitemaps]
        rules = [literals.replace_in_rule(rule) for rule in rules]
    for rule, (_, location) in zip(rules, get_located_items(mapping, "follow"), strict=False):
        bind_rule_placeholders(rule, location, seeds, sitemaps, diagnostics, literals.values)
    if hooks := _load_hook_source(directory, paths, settings, diagnostics, in_process=is_offline):
        bind_hook_credentials(hooks, seeds, literals, environ)
    connection_diagnostics = IgnoredDiagnostics() if is_offline else diagnostics
    secrets = collect_secrets(mapping, seeds, environ, connection_diagnostics, literals)
    url_filter = _load_url_filter(directory, mapping, diagnostics)
    certificates = _load_certificates(directory, mapping, connection_diagnostics)
    if settings and not is_offline:
        validate_alerts(mapping, settings, hooks, diagnostics)
    # Checked at load time because parsing stored bodies needs it too. A browser is needed only for fetching.
    if settings and settings.documents and (missing_message := check_extra("pdf")):
        diagnostics.add(mapping.locations["documents"], f"documents: this {missing_message}")
    if diagnostics or settings is None:
        raise SiteFileError(secrets.redact_text(str(diagnostics)))

    # `urls` may contain a literal login, which `Site.seeds` omits.
    settings = settings.model_copy(
        update={
            "urls": [],
            "sitemaps": None if settings.sitemaps is None else sitemaps,
            "follow": settings.follow and rules,
        }
    )
    return Site(
        slugify(name), settings, tuple(seeds), hooks, url_filter, certificates, secrets, seeds.build_dated_seeds()
    )


def check_site(directory: Path, name: str, environ: Mapping[str, str]) -> None:
    """Raise as `load_site` does. If the seed lists are large, check only the settings and hooks."""
    paths = get_site_paths(directory, name)
    list_paths = [path for path in paths if get_site_file_type(path) in ("list", "table") and path.is_file()]
    if sum(path.stat().st_size for path in list_paths) <= _MAX_CHECKED_LIST_BYTES:
        load_site(directory, name, environ)
        return
    diagnostics = DiagnosticCollector()
    mapping, settings = _load_settings(directory, paths, diagnostics)
    secrets = collect_secrets(mapping, SeedCollector(diagnostics, ()), environ, diagnostics)
    hooks = _load_hook_source(directory, paths, settings, diagnostics)
    if settings:
        validate_alerts(mapping, settings, hooks, diagnostics)
    if diagnostics:
        raise SiteFileError(secrets.redact_text(str(diagnostics)))


def load_notify_settings(directory: Path, name: str, environ: Mapping[str, str]) -> Site:
    """Load only `notify` and `ca_file`, so that errors in the other settings can be notified."""
    merged = read_site_mapping(directory, get_site_paths(directory, name), IgnoredDiagnostics())
    mapping = YamlMapping()
    for key in merged.keys() & {"notify", "ca_file"}:
        mapping.set_item(key, merged[key], merged.locations[key])
    diagnostics = DiagnosticCollector()
    settings = validate_mapping(Settings, mapping, SourceLocation(name), diagnostics)
    secrets = collect_secrets(mapping, SeedCollector(diagnostics, ()), environ, diagnostics)
    certificates = _load_certificates(directory, mapping, diagnostics)
    if diagnostics or settings is None:
        raise SiteFileError(secrets.redact_text(str(diagnostics)))
    return Site(name, settings, certificates=certificates, secrets=secrets)


def _load_settings(
    directory: Path, paths: list[Path], diagnostics: DiagnosticCollector
) -> tuple[YamlMapping, Settings | None]:
    mapping = read_site_mapping(directory, paths, diagnostics)
    if diagnostics:  # Validation would repeat these errors with less specific messages.
        raise SiteFileError(str(diagnostics))
    location = SourceLocation(format_path(paths[0]))
    return mapping, validate_mapping(Settings, mapping, location, diagnostics, context=locate_patterns(mapping))


def read_seeds(
    paths: list[Path],
    mapping: YamlMapping,
    diagnostics: DiagnosticCollector,
    local_time: datetime | None = None,
    render_rules: list[RenderRule] | None = None,
) -> SeedCollector:
    seeds = SeedCollector(
        diagnostics, find_carried_names(mapping.get("records")), local_time=local_time, render_rules=render_rules
    )
    seeds.add_entries(mapping)
    for path in paths:
        if get_site_file_type(path) in ("list", "table"):
            read_seed_list(path, seeds, diagnostics)
        elif get_site_file_type(path) == "unreadable":
            hint = "save URLs as .csv or .txt and settings as .yaml, then move this file away"
            diagnostics.add(SourceLocation(format_path(path)), f"{path.suffix} files are not read; {hint}")
    return seeds


def _format_no_seeds_error(name: str, paths: list[Path], sites: Mapping[str, object]) -> str:
    if name in ("default", "defaults"):
        return "this site has no URL to start from; for settings that all sites share, name the file _defaults.yaml"
    if all(get_site_file_type(path) == "hooks" for path in paths):
        suggestion = format_suggestion(name, (other for other in sites if other != name))
        return f"hooks for a site that has no other file; give them their site's name{suggestion}"
    return f"this site has no URL to start from; list one under `urls:` or run `crawl add URL --site {name}`"


def _read_sitemap_urls(mapping: YamlMapping, seeds: SeedCollector, diagnostics: DiagnosticCollector) -> list[str]:
    urls: list[str] = []
    for text, location in get_located_items(mapping, "sitemaps"):
        if not isinstance(text, str) or is_disabled(text):
            continue
        texts = [text]
        if _RELATIVE_SITEMAP.match(text):
            texts = [f"{origin}/{text.lstrip('/')}" for origin in dict.fromkeys(map(get_origin, seeds.requests))]
        if not texts and not diagnostics:
            diagnostics.add(location, "sitemaps: a relative URL requires a seed; write the URL in full")
        try:
            urls += [
                seeds.register_url(url, location)
                for text in texts
                for url in PatternExpander(None).expand_text(complete_url(text)).values
            ]
        except InvalidUrl as error:
            diagnostics.add(location, f"sitemaps: {error}")
    return list(dict.fromkeys(urls))


def _read_referenced_file(
    directory: Path, mapping: YamlMapping, key: str, diagnostics: DiagnosticCollector
) -> tuple[str, str] | None:
    """Return the display path and the text of the file that the setting `key` refers to."""
    name = mapping.get(key)
    if not isinstance(name, str) or is_disabled(name):
        return None
    path = directory / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        suggestion = format_suggestion(name, (other.name for other in directory.iterdir()))
        diagnostics.add(mapping.locations[key], f"{key}: there is no file {format_path(path)}{suggestion}")
        return None
    text = read_text(path, diagnostics)
    return None if text is None else (format_path(path), text)


def _load_url_filter(directory: Path, mapping: YamlMapping, diagnostics: DiagnosticCollector) -> str | None:
    if not (referenced_file := _read_referenced_file(directory, mapping, "filter_file", diagnostics)):
        return None
    file_name, text = referenced_file
    url_filter = UrlFilter(text)
    for line, message in url_filter.errors:
        diagnostics.add(SourceLocation(file_name, line), message)
    if not url_filter.errors and not any(rule.is_accept for rule in url_filter.rules):
        diagnostics.add(
            SourceLocation(file_name), "no rule accepts any URL; end the file with `+.` to accept all remaining URLs"
        )
    return locate_pattern(text, SourceLocation(file_name))


def _load_certificates(directory: Path, mapping: YamlMapping, diagnostics: DiagnosticCollector) -> str | None:
    if not (referenced_file := _read_referenced_file(directory, mapping, "ca_file", diagnostics)):
        return None
    file_name, text = referenced_file
    # A bundle can contain non-ASCII comments, which the ssl module rejects, or a private key.
    certificates = "".join(f"{certificate}\n" for certificate in _CERTIFICATE.findall(text))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except ssl.SSLError, ValueError:
        diagnostics.add(
            mapping.locations["ca_file"],
            f"ca_file: {file_name} contains no valid PEM block -----BEGIN CERTIFICATE-----",
        )
    return certificates


def _load_hook_source(
    directory: Path,
    paths: list[Path],
    settings: Settings | None,
    diagnostics: DiagnosticCollector,
    *,
    in_process: bool = False,
) -> HookSource | None:
    hook_paths = [path for path in paths if get_site_file_type(path) == "hooks"]
    for extra_path in hook_paths[1:]:
        diagnostics.add(
            SourceLocation(format_path(extra_path)),
            f"this site already has hooks in {format_path(hook_paths[0])}; keep one file",
        )
    base_paths = list_base_hook_paths(directory, paths)
    source = read_text(hook_paths[0], diagnostics) if hook_paths else ""
    if source is None or not (hook_paths or base_paths):
        return None
    from crawl_assets.config.hook_inspection import inspect_hooks

    hooks = HookSource(
        format_path(hook_paths[0] if hook_paths else base_paths[-1]),
        source,
        str(directory.absolute()),
        tuple(str(path.absolute()) for path in base_paths),
    )
    try:
        return inspect_hooks(hooks, get_memory_limit(settings), in_process=in_process)._replace(site_name=paths[0].stem)
    except SiteFileError as error:
        diagnostics.add_formatted(str(error))
        return None
