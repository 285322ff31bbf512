"""Selection of the links that are added to the frontier."""

import orjson

from crawl_assets.core.request import get_identity_url
from crawl_assets.core.session_tokens import has_expiring_token, map_session_urls
from crawl_assets.extract.follow import FollowedLink
from crawl_assets.parse.links import MAX_LINKS_PER_PAGE, Link, extract_links, resolve_href
from crawl_assets.parse.page import Page
from crawl_assets.parse.sitemaps import SitemapEntry
from crawl_assets.processing.parse_results import ParseResult


def select_links(
    page: Page,
    parse_result: ParseResult,
    sitemap_entries: list[SitemapEntry] | None,
    followed_links: list[FollowedLink],
    *,
    follow_all: bool,
    nofollow: bool,
) -> list[Link]:
    """Set the links to follow in `parse_result`. Return all links, with a refusal reason for those not followed."""
    links = (
        extract_links(page)
        if sitemap_entries is None
        else _resolve_sitemap_entries(page, sitemap_entries, parse_result)
    )
    links, followed_links = _remove_session_ids(page, links, followed_links)
    candidates = dict.fromkeys(link.request for link in followed_links)
    if follow_all:
        candidates |= dict.fromkeys([url for url, _, _, refusal_reason in links if refusal_reason is None])
        parse_result.sitemaps = {
            url for url, text, rel, _ in links if rel and rel in ("feed", "sitemap") and text is None
        }
    if followed_links:
        extracted_urls = {link[0] for link in links}
        links += [
            (url, link.text, "follow", None)
            for link in followed_links
            if (url := get_identity_url(link.request)) not in extracted_urls
        ]
    # Sitemaps are limited by size only: with hreflang alternates, a valid one has far more than 50,000 links.
    # For a page, `extract_links` stops at twice the limit.
    parse_result.links_truncated = (
        sitemap_entries is None and max(len(candidates), len(links) // 2 + 1) > MAX_LINKS_PER_PAGE
    )
    parse_result.links = (
        [] if nofollow else list(candidates)[: MAX_LINKS_PER_PAGE if parse_result.links_truncated else None]
    )
    if follow_all and not nofollow and not parse_result.links_truncated and not followed_links:
        return links

    selected_requests = set(parse_result.links)
    selected_links = [link for link in followed_links if link.request in selected_requests]
    # A token expires like a cursor, so its request is sent right after this page and then replaces the earlier one.
    parse_result.next_pages = list(
        dict.fromkeys(link.request for link in selected_links if link.paginates or has_expiring_token(link.request))
    )
    parse_result.listing_digest = next((link.items_digest for link in selected_links if link.items_digest), None)
    parse_result.carried_by_link = {
        link.request: orjson.dumps(link.carry).decode() for link in reversed(selected_links) if link.carry
    }
    selected_urls = set(map(get_identity_url, selected_requests))
    return [
        (url, text, rel, refusal_reason)
        if refusal_reason or url in selected_urls
        else (url, text, rel, "nofollow" if nofollow else "limit" if url in candidates else "rules")
        for url, text, rel, refusal_reason in links
    ]


def _remove_session_ids(
    page: Page, links: list[Link], followed_links: list[FollowedLink]
) -> tuple[list[Link], list[FollowedLink]]:
    requests = [link[0] for link in links if "?" in link[0] and not link[3]]
    replacements = map_session_urls(requests + [link.request for link in followed_links], page.url)
    if not replacements:
        return links, followed_links
    return [(replacements.get(link[0], link[0]), *link[1:]) for link in links], [
        link if link.is_generated else link._replace(request=replacements.get(link.request, link.request))
        for link in followed_links
    ]


def _resolve_sitemap_entries(page: Page, sitemap_entries: list[SitemapEntry], parse_result: ParseResult) -> list[Link]:
    links: list[Link] = []
    parse_result.modified_at_by_link = {}
    for href, is_sitemap, modified_at, title in sitemap_entries:
        url, refusal_reason = resolve_href(href, page.url)
        links.append((url, title, "sitemap" if is_sitemap else "listed", refusal_reason))
        if modified_at:
            parse_result.modified_at_by_link[url] = modified_at
    return links
