"""The keys of a site's YAML file, with their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from crawl_assets.config.alerts import AlertRule
from crawl_assets.config.browser_settings import BrowserOrPath, BrowserSettings, LoginForm, RenderRules
from crawl_assets.config.destinations import DeliveryOrUrl
from crawl_assets.config.rules import FollowRule, RecordRules
from crawl_assets.config.standard_formats import Cron, Headers, HeaderValue, Locale, Selector, Timezone
from crawl_assets.config.value_types import (
    Bytes,
    Count,
    OneOrMore,
    OrEmpty,
    OrNone,
    Pattern,
    Seconds,
    ShorthandSchema,
    StrictModel,
)
from crawl_assets.core.resource_limits import DEFAULT_MEMORY_LIMIT_BYTES
from crawl_assets.core.shards import MAX_SHARD_COUNT

_STRING_SHORTHAND = ShorthandSchema({"type": "string"})


class PageRecrawlRule(StrictModel):
    match: Pattern
    """A regular expression, searched in the URL."""
    min: Seconds | None = None
    """Default: the site's."""
    max: Seconds | None = None
    """Default: the site's."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is longer than max")
        return self


class RecrawlSettings(StrictModel):
    min: Seconds = 3600
    """The minimum interval between fetches of a page."""
    max: Seconds | None = None
    """The maximum interval. Default: 1d for a site with records, else 30d."""
    budget: OrNone[Annotated[Count, Field(ge=1)]] = None
    """The maximum number of revisits per day."""
    pages: OneOrMore[PageRecrawlRule] = []
    """Intervals for matching URLs. The first match applies."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max is not None and self.min > self.max:
            if "min" in self.model_fields_set:
                raise ValueError("min is longer than max")
            # An explicit `max` takes precedence over the default of `min`.
            object.__setattr__(self, "min", self.max)
        return self


def _expand_recrawl(value: Any) -> Any:
    return value if isinstance(value, dict | RecrawlSettings) else {"min": value, "max": value}


class Settings(StrictModel):
    # `inheritance.py` applies and removes these two. They are declared for the JSON Schema and for suggestions.
    extends: OneOrMore[str] = []
    """Base files whose settings and hooks this file inherits, such as _platform.yaml. A later one takes precedence."""
    vars: dict[str, Any] = {}
    """Values for ${vars.NAME} in this file and in its base files. They are not secret."""

    urls: OneOrMore[Any] = []
    """Where the crawl starts: URLs, with patterns such as {1..30}, {a,b} or {today}, or requests."""
    sitemaps: OrEmpty[OneOrMore[str] | None] = None
    """Sitemaps or feeds to read. Default: those that robots.txt names, unless `follow` or `max_depth` is set."""

    scope: Literal["prefix", "host", "domain", "any"] = "host"
    """Which hosts and paths are crawled, relative to the seeds."""
    include: OneOrMore[Pattern] = []
    """Regular expressions; a URL must match one. Seeds always pass."""
    exclude: OneOrMore[Pattern] = []
    """Regular expressions; a URL must match none. Seeds always pass."""
    filter_file: OrNone[str] = None
    """A Nutch regex-urlfilter file, relative to the seeds directory."""
    download: OneOrMore[Pattern] = []
    """Regular expressions for URLs to store whatever their type, such as images or PDFs."""
    documents: bool = False
    """Whether PDFs and text files are fetched, and read as pages of plain text."""
    max_depth: OrNone[Annotated[Count, Field(ge=0)]] = None
    """The maximum link depth. Seeds have depth 0."""
    max_pages: Count = Field(100_000, ge=1)
    """The maximum number of live URLs."""
    shards: Count = Field(1, ge=1, le=MAX_SHARD_COUNT)
    """The number of runs that the crawl is split into, by registered domain."""
    max_time: Seconds = Field(3600, gt=0)
    """The maximum fetching time per run."""
    max_size: Bytes = Field(50_000_000, gt=0, le=1_000_000_000)
    """The maximum size of a body, before and after decompression."""
    max_download: Bytes = Field(5_000_000_000, gt=0)
    """The maximum size of a download, instead of `max_size`."""

    concurrency: Count = Field(2, ge=1, le=256)
    """The maximum number of concurrent requests per host."""
    delay: Seconds = 0.5
    """The minimum interval between request starts on a host."""
    timeout: Seconds = Field(60, gt=0)
    """The timeout for a whole response, or for rendering a page. For a download, the idle timeout."""
    robots: Literal["obey", "ignore"] = "obey"
    """Whether robots.txt, robots meta tags and X-Robots-Tag apply."""
    contact: OrNone[HeaderValue] = None
    """A URL or email address, sent in the User-Agent header."""
    headers: Headers = {}
    """Sent to the listed hosts only. ${NAME} reads an environment variable."""
    proxy: OrEmpty[OneOrMore[str]] = []
    """Proxy URLs: http://, https:// or socks5://, with an optional login. A list rotates, and skips a failing one."""
    ca_file: OrNone[str] = None
    """A PEM file of additional certificate authorities to trust, relative to the seeds directory."""
    login: OrNone[LoginForm] = None
    """A form to submit before the first page, and again when the session ends."""
    render: RenderRules = []
    """true, or the pages to render in a browser. The first match applies."""
    browser: BrowserOrPath = BrowserSettings.model_construct()
    """The browser executable: a path, or {path, sandbox}."""

    schedule: OrNone[Cron] = "0 3 * * *"
    """When to run, as a cron expression in `timezone`, or `none`."""
    timezone: Timezone = "UTC"
    """The time zone of `schedule`, and of times on pages that specify none."""
    locale: Locale | None = None
    """The locale of the site's numbers and dates, such as de_DE."""
    recrawl: Annotated[RecrawlSettings, BeforeValidator(_expand_recrawl), _STRING_SHORTHAND] = (
        RecrawlSettings.model_construct()
    )
    """The revisit interval. A single duration sets both `min` and `max`."""

    follow: OrEmpty[OneOrMore[FollowRule] | None] = None
    """Which links to follow. Default: all. `none` follows no link."""
    records: RecordRules = {}
    """One entry per table."""
    ignore: OneOrMore[Selector] = []
    """CSS selectors for elements that are excluded from a page's text and from change detection."""

    deliver: OrEmpty[OneOrMore[DeliveryOrUrl]] = []
    """The URLs of webhooks, databases and search servers, or {url, secret, headers, batch}."""
    notify: OrEmpty[OneOrMore[str]] = []
    """Webhook or Apprise URLs, for a message when the site needs attention or an alert is raised."""
    alerts: OrEmpty[OneOrMore[AlertRule]] = []
    """Conditions on changes: {table, when, name}."""


def get_memory_limit(settings: Settings | None) -> int:
    """Return the bytes that parsing a page or importing the hooks may allocate. A tree is larger than its body."""
    return max(DEFAULT_MEMORY_LIMIT_BYTES, 40 * settings.max_size if settings else 0)
