"""`crawl why`: the state and fetch history of one URL."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.cli.terminal import print_output
from crawl_assets.config.project import Project
from crawl_assets.config.scope import Scope
from crawl_assets.config.seed_urls import complete_url
from crawl_assets.config.site import Site
from crawl_assets.config.site_files import slugify
from crawl_assets.core.errors import CrawlError, SiteFileError
from crawl_assets.core.formatters import format_timestamp
from crawl_assets.core.request import get_identity_url
from crawl_assets.core.urls import InvalidUrl, get_origin, normalize_url
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH
from crawl_assets.parse.robots import RobotsFile
from crawl_assets.query.tables import read_url_table, stream_table
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import read_fetches

_MAX_ATTEMPTS, _MAX_SEARCH_DAYS, _MAX_REFERRERS, _MAX_REQUESTS = 6, 7, 6, 5
_NOT_FOLLOWED_REASONS = {
    "nofollow": "that page asks robots not to follow its links",
    "rules": "no `follow` rule takes that link",
    "limit": "that page has too many links",
}


def explain_url(raw_url: str, site: str | None) -> None:
    project = Project.from_environment()
    try:
        url = normalize_url(complete_url(raw_url))
    except InvalidUrl as error:
        raise CrawlError(f"{raw_url!r} is {error}") from None
    site_names = [slugify(site)] if site else sorted({*project.list_site_names(), *project.crawlbase.list_site_names()})
    if not site_names:
        raise CrawlError("there is no site here; start one with `crawl add URL`")
    print_output(
        "\n\n".join(_explain_known_url(project, site_names, url) or _explain_unknown_url(project, site_names, url))
    )


def _explain_known_url(project: Project, site_names: list[str], url: str) -> list[str]:
    explanations = []
    for name in site_names:
        urls = read_url_table(store := project.crawlbase.get_site_store(name).find_crawl_store(url))
        rows = urls.filter(pc.equal(urls["url"], url)).slice(0, _MAX_REQUESTS).to_pylist()
        explanations += ["\n  ".join(_describe_url_row(store, urls, row)) for row in rows]
    return explanations


def _describe_url_row(store: SiteStore, urls: pa.Table, row: dict[str, Any]) -> Iterator[str]:
    yield f"{store.site_name}: {row['request']}"
    yield f"state: {row['state']} ({row['reason']})"
    if row["detail"] and row["detail"] != row["reason"]:
        yield "why: " + row["detail"].replace("\n", "\n    ")
    if row["found_on"]:
        depth = "" if row["depth"] is None else f"at depth {row['depth']}, "
        yield f"found: {depth}on " + "\n    from ".join(_iter_referrers(store, urls, row["found_on"]))
    elif row["depth"] == 0:
        yield "found: in the site's seed files"
    if row["score"] is not None:
        yield f"score: {row['score']:.3g} (the mean is 1), inlinks: {row['inlink_count']:,}"
    for label, column in (("declares as canonical", "canonical"), ("is an exact duplicate of", "duplicate_of")):
        if row[column]:
            yield f"it {label} {row[column]}"
    for attempt in _read_recent_attempts(store, row):
        status = f"HTTP {attempt['status']}, " if attempt["status"] else ""
        error = f": {attempt['error'].splitlines()[0]}" if attempt["error"] else ""
        yield (
            f"{format_timestamp(attempt['fetched_at'].timestamp())} "
            f"[{attempt['why']}] {status}{attempt['outcome']}{error}"
        )
    if row["reason"] == "robots":
        yield "next: every run reads robots.txt again, and fetches it once that allows it"
    elif row["depth"] == 0 and row["found_on"] is None:
        yield "next: every run fetches it"
    elif row["next_fetch"]:
        kick_hint = f"; `crawl kick {store.site_name}` makes it due now" if row["state"] == "buried" else ""
        yield f"next: due {format_timestamp(row['next_fetch'].timestamp())}{kick_hint}"
    else:
        yield "next: nothing, until the site or its settings change"


def _iter_referrers(store: SiteStore, urls: pa.Table, url: str | None) -> Iterator[str]:
    for _ in range(_MAX_REFERRERS):
        if url is None:
            return
        yield url
        if store.shard and not store.shard.owns_request(url):
            urls = read_url_table(store := store.get_site_store().find_crawl_store(url))
        row_index = pc.index(urls["url"], url).as_py()
        url = urls["found_on"][row_index].as_py() if row_index >= 0 else None
    if url:
        yield "…"


def _read_recent_attempts(store: SiteStore, row: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the last `_MAX_ATTEMPTS` attempts, searching the days up to the URL's last fetch."""
    last_fetched = row["last_fetched"]
    days = [day for day in store.list_days("fetched_pages") if last_fetched and day <= last_fetched.date()]
    attempts: list[dict[str, Any]] = []
    for path in [path for day in days[-_MAX_SEARCH_DAYS:] for path in store.list_parts("fetched_pages", day)]:
        for batch in store.iter_batches(path, ["request", "fetched_at", "why", "status", "outcome", "error"]):
            attempts += batch.filter(
                (pc.field("request") == row["request"]) & (pc.field("outcome") != "step")
            ).to_pylist()
    return attempts[-_MAX_ATTEMPTS:]


def _explain_unknown_url(project: Project, site_names: list[str], url: str) -> list[str]:
    sites: list[Site] = []
    in_scope: list[str] = []
    out_of_scope: list[str] = []
    for name in site_names:
        try:
            sites.append(project.load_site(name))
        except SiteFileError as error:
            out_of_scope.append(f"{name}: {error}")
    # A URL given with expanded variables is stored and displayed with their placeholders.
    input_url = url
    for site in sites:
        stored_url = _find_stored_url(site, project.crawlbase.get_site_store(site.name), input_url)
        if stored_url != input_url:
            url = stored_url
            if explanations := _explain_known_url(project, site_names, url):
                return explanations
    for site in sites:
        scope = Scope(site)
        explanation = _explain_missing_url(site, scope, project.crawlbase.get_site_store(site.name), url)
        (in_scope if scope.is_host_in_scope(url) else out_of_scope).append(
            f"{site.name}: {url} is not known. {explanation}"
        )
    return in_scope or out_of_scope


def _find_stored_url(site: Site, store: SiteStore, url: str) -> str:
    known_urls = [get_identity_url(seed.request) for seed in site.seeds if "$" in seed.request]
    if site.secrets.names_by_host:
        urls = stream_table(store, "urls").read_all()["url"]
        known_urls += urls.filter(pc.match_substring(urls, "$")).to_pylist()
    return site.secrets.find_placeholder_url(url, known_urls) or normalize_url(site.secrets.redact_text(url))


def _explain_missing_url(site: Site, scope: Scope, store: SiteStore, url: str) -> str:
    if any(get_identity_url(seed.request) == url for seed in site.seeds):
        return "It is a seed, and the next run fetches it."
    if scope.get_rejection_rule(url):
        return f"A link to it would be skipped. {scope.explain_rejection(url)}"
    if site.settings.robots == "obey" and not _load_stored_robots(store.find_crawl_store(url), url).can_fetch(url):
        return "A link to it would be skipped. robots.txt disallows it."
    for links in stream_table(store, "links"):
        for link in links.filter(pc.equal(links["url"], url)).to_pylist():
            if reason := _NOT_FOLLOWED_REASONS.get(link["verdict"]):
                return f"{link['source']} links to it, but {reason}."
    condition = "a `follow` rule takes a link to it" if site.settings.follow is not None else "a page links to it"
    return f"{scope.explain_rejection(url)} It is fetched once {condition}, if robots.txt and the limits allow."


def _load_stored_robots(store: SiteStore, url: str) -> RobotsFile:
    snapshot = store.read_table(SNAPSHOT_PATH, SCHEMA, ["request", "gone", "body_id"])
    row_filter = (pc.field("request") == get_origin(url) + "/robots.txt") & ~pc.field("gone")
    ids = snapshot.filter(row_filter)["body_id"].drop_null().to_pylist()
    return RobotsFile(b"".join(rows["body"][0].as_py() for rows in read_fetches(store, ids, ["id", "body"])))
