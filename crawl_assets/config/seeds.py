"""Collects a site's start requests from all of its files."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import product

from crawl_assets.config.browser_settings import RenderRule, append_hash_route
from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation
from crawl_assets.config.request_options import RequestOptions, ScalarText
from crawl_assets.config.secrets.site_secrets import PLACEHOLDER
from crawl_assets.config.seed_patterns import PatternExpander, check_expansion_size
from crawl_assets.config.seed_urls import complete_url, split_login
from crawl_assets.config.site import DatedSeeds, Seed
from crawl_assets.config.standard_formats import Headers
from crawl_assets.config.validation import validate_mapping
from crawl_assets.config.yaml_file import YamlMapping, get_located_items
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.request import Request
from crawl_assets.core.urls import InvalidUrl, get_host

MAX_SEEDS = 5_000_000

_NUTCH_KEYS = ("nutch.score", "nutch.fetchInterval", "nutch.fetchInterval.fixed")
_PLACEHOLDER_PARAMETER = re.compile(rf"""[?&"]([^?&="]++)(?:=|": ?\[?")(?:[A-Za-z]++ )?{PLACEHOLDER.pattern}""")


class SeedEntry(RequestOptions):
    """An item of `urls` with request options or metadata."""

    url: str
    headers: Headers = {}
    """Sent with this request, in addition to the site's."""
    metadata: dict[str, ScalarText] = {}
    """Values that propagate along this seed's links, for `carried` fields."""


class SeedCollector:
    """Normalizes and deduplicates seed URLs, and records their logins and placeholders."""

    def __init__(
        self,
        diagnostics: DiagnosticCollector,
        carried_names: Iterable[str] = (),
        *,
        local_time: datetime | None = None,
        render_rules: list[RenderRule] | None = None,
    ) -> None:
        """`carried_names` are the metadata names that rules use. A column named `Category` matches `category`.

        Without `local_time`, dates are in UTC. Without `render_rules`, every hash route is kept.
        """
        self.requests: dict[str, dict[str, str]] = {}
        self.logins: dict[str, tuple[str, SourceLocation]] = {}
        """By host: `user:password` as written."""
        self.variables: dict[tuple[str, str], SourceLocation] = {}
        """Each (host, name) of a placeholder in a URL or body, and where it first appears."""
        self.placeholder_parameters: dict[tuple[str, str], None] = {}
        """The ordered set of (parameter name, placeholder name) pairs in queries and bodies."""
        self._dated_requests: set[str] = set()
        self._dated_entries: list[str] = []
        self._local_time = local_time or datetime.now(UTC)
        self._render_rules = [RenderRule.model_construct()] if render_rules is None else render_rules
        self._diagnostics = diagnostics
        self._exact_names = {*_NUTCH_KEYS, *carried_names}
        self._names_by_folded_name = {_fold_name(name): name for name in sorted(self._exact_names)}

    def __iter__(self) -> Iterator[Seed]:
        return map(Seed._make, self.requests.items())

    def build_dated_seeds(self) -> DatedSeeds | None:
        if not self._dated_requests:
            return None
        midnight = self._local_time.replace(hour=0, minute=0, second=0, microsecond=0, fold=0) + timedelta(days=1)
        return DatedSeeds(frozenset(self._dated_requests), tuple(self._dated_entries), midnight.timestamp())

    def resolve_metadata_name(self, raw_name: str) -> str:
        return (
            raw_name
            if raw_name in self._exact_names
            else self._names_by_folded_name.get(_fold_name(raw_name), raw_name)
        )

    def add_entries(self, mapping: YamlMapping) -> None:
        """Add the `urls` of a YAML file."""
        for value, location in get_located_items(mapping, "urls"):
            if isinstance(value, str):
                # One URL per line, under `urls: |`.
                for line in value.strip().split("\n"):
                    self.add_url(line, {}, location)
            elif not isinstance(value, YamlMapping):
                self._diagnostics.add(
                    location, "urls: each item is a URL or {url, method, json | form, headers, metadata}"
                )
            elif entry := validate_mapping(SeedEntry, value, location, self._diagnostics, parent_key="urls"):
                metadata = {self.resolve_metadata_name(name): text for name, text in entry.metadata.items()}
                self.add_url(entry.url, metadata, location, entry)

    def add_url(
        self, text: str, metadata: dict[str, str], location: SourceLocation, entry: SeedEntry | None = None
    ) -> None:
        if metadata:
            self._check_nutch_metadata(metadata, location)
        try:
            text = complete_url(text)
            if entry is None and "{" not in text:
                self._add_request(self._register_page_url(text, location), metadata, location)
            else:
                self._add_expanded_requests(text, entry, metadata, location)
        except InvalidUrl as error:
            self._diagnostics.add(location, str(error))

    def _add_expanded_requests(
        self, text: str, entry: SeedEntry | None, metadata: dict[str, str], location: SourceLocation
    ) -> None:
        expander = PatternExpander(self._local_time.date())
        url_count, texts = expander.expand_text(text)
        templates = [Request("")] if entry is None else _expand_entry(entry, expander, url_count)
        if expander.date_count:
            self._dated_entries.append(compute_fingerprint(text, entry and entry.model_dump(mode="json")))
        for url in (self._register_page_url(text, location) for text in texts):
            for template in templates:
                identity = template._replace(url=url).identity
                self.record_variables(identity, get_host(url), location)
                self._add_request(identity, metadata, location)
                if expander.date_count:
                    self._dated_requests.add(identity)

    def _register_page_url(self, text: str, location: SourceLocation) -> str:
        url = self.register_url(text, location)
        return url if "#" not in text else append_hash_route(url, text, self._render_rules)

    def register_url(self, text: str, location: SourceLocation) -> str:
        """Normalize a `complete_url` result, and record its login and placeholders. Raises InvalidUrl."""
        url, login = split_login(text)
        if login:
            known_login, first_location = self.logins.setdefault(get_host(url), (login, location))
            if known_login != login:
                raise InvalidUrl(f"this host has another login at {first_location}; a site has one login per host")
        if "$" in url:
            self.record_variables(url, get_host(url), location)
        return url

    def rewrite_requests(self, rewrite: Callable[[str], str], location: SourceLocation) -> None:
        """Replace each identity with `rewrite(identity)`, and register the placeholders that this adds."""
        requests, self.requests = self.requests, {}
        self._dated_requests = set(map(rewrite, self._dated_requests))
        for identity, metadata in requests.items():
            if (rewritten := rewrite(identity)) != identity:
                self.record_variables(rewritten, get_host(rewritten), location)
            self._add_request(rewritten, metadata, location)

    def record_placeholder_parameters(self, text: str) -> None:
        for pair in _PLACEHOLDER_PARAMETER.findall(text):
            self.placeholder_parameters[pair] = None

    def record_variables(self, text: str, host: str, location: SourceLocation) -> None:
        if "$" in text:
            self.record_placeholder_parameters(text)
            for name in PLACEHOLDER.findall(text):
                self.variables.setdefault((host, name), location)

    def _add_request(self, identity: str, metadata: dict[str, str], location: SourceLocation) -> None:
        known_metadata = self.requests.get(identity)
        self.requests[identity] = metadata if known_metadata is None else metadata | known_metadata
        if len(self.requests) > MAX_SEEDS:
            raise SiteFileError(f"{location}: more than {MAX_SEEDS:,} seeds; split them over several sites")

    def _check_nutch_metadata(self, metadata: dict[str, str], location: SourceLocation) -> None:
        for key in _NUTCH_KEYS:
            if key in metadata and not _is_non_negative_number(metadata[key]):
                example = "2.5" if key == "nutch.score" else "86400 (seconds)"
                self._diagnostics.add(location, f"{key} must be a number such as {example}, not {metadata[key][:20]!r}")


def _expand_entry(entry: SeedEntry, expander: PatternExpander, url_count: int) -> list[Request]:
    """Return the requests of `entry` with an empty URL: several if its body or headers have patterns."""
    body_format, body = entry.format_and_body
    body_count, bodies = expander.expand_value(body, parses_integers=body_format == "json")
    header_count, header_sets = expander.expand_value(entry.headers)
    check_expansion_size(url_count * body_count * header_count)
    method = "GET" if entry.is_get else entry.method or "POST"
    return [
        Request("", method, headers=headers, **{body_format: body}) for body, headers in product(bodies, header_sets)
    ]


def _fold_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _is_non_negative_number(text: str) -> bool:
    try:
        return 0 <= float(text) < math.inf
    except ValueError:
        return False
