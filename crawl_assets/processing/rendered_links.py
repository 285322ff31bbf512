"""The links that only a rendered page has: to its captured responses, and to hash routes."""

import re
from collections.abc import Iterable
from itertools import islice
from urllib.parse import quote, unquote

from crawl_assets.config.browser_settings import RenderRule, find_render_rule
from crawl_assets.core.request import Request, is_captured
from crawl_assets.core.urls import get_hash_route
from crawl_assets.extract.follow import FollowedLink, resolve_link
from crawl_assets.parse.links import MAX_LINKS_PER_PAGE
from crawl_assets.parse.page import Page

# It precedes the doctype of the stored DOM, where no script can write. So the links can be parsed again offline.
_CAPTURE_COMMENT = re.compile(rb"<!--captured ([^<>]*)-->")


def build_capture_comment(identities: Iterable[str]) -> bytes:
    text = " ".join(quote(identity, safe=":/?=&") for identity in sorted(identities))
    return f"<!--captured {text}-->".encode() if text else b""


def extract_rendered_links(page: Page, rules: list[RenderRule], *, follow_all: bool) -> list[FollowedLink]:
    if page.kind != "html":
        return []
    links = []
    rule = None if is_captured(page.request.identity) else find_render_rule(rules, page.url)
    if rule and rule.capture and (comment := _CAPTURE_COMMENT.match(page.body)):
        # Like a next page, a captured response is read only after its page, and expires with it.
        links += [
            FollowedLink(identity, "", None, paginates=True, is_generated=True)
            for identity in map(unquote, comment[1].decode(errors="replace").split())
            if is_captured(identity)
        ]
    for anchor in islice(page.tree.iter_elements("a"), MAX_LINKS_PER_PAGE if follow_all else 0):
        href = anchor.attr("href") or ""
        if get_hash_route(href) and (link := resolve_link(Request(href), page, rules)):
            links.append(FollowedLink(link.identity, " ".join(anchor.text.split()), None, paginates=False))
    return links
