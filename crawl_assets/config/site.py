"""The validated configuration of one site."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.secrets.site_secrets import SiteSecrets
from crawl_assets.config.settings import Settings
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.shards import Shard

# Increment when a release parses the same body differently. Stored bodies are then parsed again.
PARSER_VERSION = 2
# The limit in the sitemaps protocol.
MAX_SITEMAP_SIZE = 50 * 2**20


class Seed(NamedTuple):
    request: str
    """The request's identity."""
    metadata: dict[str, str]


class DatedSeeds(NamedTuple):
    """The seeds that were expanded from `{today}`."""

    requests: frozenset[str]
    entries: tuple[str, ...]
    """A digest of each as it is written. Fingerprints use these, since a new day is no edit of the site's files."""
    expires_at: float
    """The next midnight in the site's `timezone`."""


class Fingerprints(NamedTuple):
    """Digests of the settings that each kind of result depends on."""

    documents: str
    links: str
    records: str
    scope: str

    def to_dict(self) -> dict[str, str]:
        """Serialize for head.json and the `seeds` asset. The keys and their order are the stored format."""
        return {"documents": self.documents, "links": self.links, "records": self.records, "scope": self.scope}


def find_carried_names(value: Any) -> Iterator[str]:
    """Yield the value of every `carried` key in the nested `value`."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield from [child] if key == "carried" and isinstance(child, str) else find_carried_names(child)


@dataclass(frozen=True)
class Site:
    name: str
    settings: Settings = field(repr=False)
    seeds: tuple[Seed, ...] = field(default=(), repr=False)
    hooks: HookSource | None = field(default=None, repr=False)
    url_filter: str | None = field(default=None, repr=False)
    """The text of `filter_file`."""
    certificates: str | None = field(default=None, repr=False)
    """The text of `ca_file`."""
    secrets: SiteSecrets = field(default_factory=SiteSecrets, repr=False)
    dated_seeds: DatedSeeds | None = field(default=None, repr=False)

    @cached_property
    def has_records(self) -> bool:
        return bool(self.settings.records or (self.hooks and "extract" in self.hooks.hook_names))

    @cached_property
    def reads_carried(self) -> bool:
        """Whether records can depend on carried values."""
        rules = self.settings.model_dump(include={"records"})
        return any(find_carried_names(rules)) or bool(self.hooks and self.hooks.reads_carried)

    @property
    def _has_seed_count_rule(self) -> bool:
        """Whether a `count` rule has no URL pattern or template, and therefore applies to the seeds."""
        return any(rule.count and not (rule.has_match_pattern or rule.template) for rule in self.settings.follow or ())

    def strip_seeds(self) -> Site:
        """Return the site without its seeds, which can number millions, unless a rule needs them."""
        return self if self._has_seed_count_rule else replace(self, seeds=(), dated_seeds=None)

    def restrict_to_shard(self, shard: Shard) -> Site:
        """Return the site as one shard sees it, with its part of the daily revisits."""
        recrawl = self.settings.recrawl
        if recrawl.budget is None:
            return self
        budget = max((recrawl.budget + shard.total - shard.number) // shard.total, 1)
        recrawl = recrawl.model_copy(update={"budget": budget})
        return replace(self, settings=self.settings.model_copy(update={"recrawl": recrawl}))

    def get_size_limit(self, role: str) -> int:
        """Return the maximum body size in bytes for a URL with `role`."""
        return self.settings.max_size if role == "page" else max(self.settings.max_size, MAX_SITEMAP_SIZE)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        import turbohtml  # Slow to import, and some importers of this module parse nothing.

        def hash_settings(*keys: str, version: int = PARSER_VERSION) -> str:
            return compute_fingerprint(version, self.settings.model_dump(mode="json", include=set(keys)))

        hooks = self.hooks and self.hooks.fingerprint_input
        documents = compute_fingerprint(turbohtml.__version__, hash_settings("ignore", "robots", "documents"))
        rules = hash_settings("records", "locale", "timezone", "documents")
        records = compute_fingerprint(turbohtml.__version__, rules, hooks) if self.has_records else documents
        # Numbered pagination ends at a page without records, so links depend on the record rules.
        seeds = sorted(seed.request for seed in self.seeds)
        if dated_seeds := self.dated_seeds:
            seeds = [request for request in seeds if request not in dated_seeds.requests] + sorted(dated_seeds.entries)
        links = compute_fingerprint(
            turbohtml.__version__,
            hash_settings("follow", "robots", *["render"] * bool(self.settings.render)),
            hooks,
            records if self.settings.follow or hooks else None,
            seeds if self._has_seed_count_rule else None,
        )
        # Without the parsers' versions: a change of `scope` counts as an edit by the user, and retries skipped URLs.
        link_keys = ("sitemaps", "scope", "include", "exclude", "download", "max_size", "max_depth", "follow", "robots")
        link_settings = hash_settings(*link_keys, version=1)
        download_settings = hash_settings("documents", "max_download", version=1), bool(self.settings.login)
        scope = compute_fingerprint(link_settings, download_settings, hooks, self.url_filter, seeds)
        return Fingerprints(documents, links, records, scope)
