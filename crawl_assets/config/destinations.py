"""The `deliver` and `notify` settings: which URLs they accept, and the kind of destination that each denotes."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import BeforeValidator, Field

from crawl_assets.config.diagnostics import format_suggestion
from crawl_assets.config.standard_formats import Headers
from crawl_assets.config.value_types import Count, ShorthandSchema, StrictModel
from crawl_assets.core.extras import check_extra

type DestinationKind = Literal["webhook", "postgresql", "mysql", "sqlite", "duckdb", "elasticsearch"]

_KINDS_BY_SCHEME: dict[str, DestinationKind] = {
    "https": "webhook",
    "http": "webhook",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
    "elasticsearch+https": "elasticsearch",
    "elasticsearch+http": "elasticsearch",
    "opensearch+https": "elasticsearch",
    "opensearch+http": "elasticsearch",
}


class DeliverySettings(StrictModel):
    url: str
    """The URL of a webhook, a database or a search server."""
    secret: str | None = None
    """For a webhook, the key of each batch's HMAC signature."""
    headers: Headers = {}
    """Sent with each request to a webhook or a search server."""
    batch: Count = Field(500, ge=1, le=100_000)
    """The maximum number of changes per request."""


DeliveryOrUrl = Annotated[
    DeliverySettings,
    BeforeValidator(lambda value: {"url": value} if isinstance(value, str) else value),
    ShorthandSchema({"type": "string"}),
]


def get_destination_kind(url: str) -> DestinationKind | None:
    return _KINDS_BY_SCHEME.get(url.partition(":")[0].lower())


def get_database_path(url: str) -> str:
    """Return the file of a sqlite:/// or duckdb:/// URL. A fourth slash starts an absolute path."""
    return url.partition(":///")[2]


def validate_destination(url: str, options: dict[str, Any]) -> None:
    """Raise ValueError unless `url` is a valid database or search server URL. The message never quotes it."""
    scheme = url.partition(":")[0].lower()
    kind = get_destination_kind(url)
    if kind is None:
        suggestion = format_suggestion(scheme, _KINDS_BY_SCHEME) if "://" in url else ""
        raise ValueError(
            "not an http or https URL, nor one that starts with postgresql://, mysql://, sqlite:///, duckdb:/// "
            f"or elasticsearch+https://{suggestion}"
        )
    for name in ("secret",) if kind == "elasticsearch" else ("secret", "headers", "batch"):
        if options.get(name) is not None:
            raise ValueError(f"`{name}` does not apply to a {scheme} destination")
    if kind in ("sqlite", "duckdb"):
        if not re.fullmatch(r"\w+:///(?!:memory:|~)[^?\0]*[^?\0/]", url):
            raise ValueError(f"write a file as {scheme}:///relative/path.db or {scheme}:////absolute/path.db")
    elif kind == "elasticsearch":
        example = f"{scheme}://search.example:9200"
        if not (parts := _split_server_url(url, example)).hostname or parts.query:
            raise ValueError(f"write a host and no query, such as {example}")
    else:
        example = f"{scheme}://user:${{PASSWORD}}@db.example/warehouse"
        if not _split_server_url(url, example).path.strip("/"):
            raise ValueError(f"the URL names no database; write it as {example}")
        if missing_message := check_extra(kind):
            raise ValueError(f"{scheme} {missing_message}")


def _split_server_url(url: str, example: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.port != 0 and "://" in url and "@" not in parts.path and not re.search(r"[\s#]", url):
            return parts
    except ValueError:
        pass
    hint = "; percent-encode any / ? # in its password" if "@" in url else ""
    raise ValueError(f"not a URL such as {example}{hint}")


def validate_apprise_url(url: str) -> None:
    """Raise ValueError unless Apprise has a service for `url` and accepts its parameters."""
    from apprise import Apprise  # Slow to import, and a webhook does not need it.
    from apprise.logger import quiet_logs

    with quiet_logs():  # Its messages quote the URL.
        if "://" not in url or Apprise.instantiate(url) is None:
            raise ValueError(
                "not an http or https URL, nor a valid Apprise URL such as mailtos://me:${PASSWORD}@mail.example"
            )
