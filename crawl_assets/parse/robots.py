"""Parsers for robots.txt (RFC 9309), robots meta tags and X-Robots-Tag."""

import re
from dataclasses import dataclass, field

import webencodings
from protego import Protego

from crawl_assets.parse.page import Page

PRODUCT_TOKEN = "crawl-assets"
# RFC 9309 section 2.5 requires a parsing limit of at least 500 KiB.
MAX_ROBOTS_SIZE = 512 * 1024

# Includes the misspellings and missing colons that search engines accept.
_RECORD = re.compile(
    r"\s*+(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<disallow>d[ie]s+al+[oa]w|diasllow)"
    r"|(?P<delay>crawl[- ]?delay)|(?P<sitemap>site-?maps?))(?:\s*+:|\s)",
    re.IGNORECASE,
)
_PRODUCT_TOKEN_PATTERN = re.compile(r"\*(?!\S)|[a-z_-]*")
_SECONDS = re.compile(r"\d{1,9}(?:\.\d+)?|\.\d+")
_DIRECTIVES_WITH_VALUE = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_USER_AGENT_PREFIX = re.compile(r"\s*([\w-]+)\s*:(.*)")


@dataclass
class _RuleGroup:
    rules: list[str] = field(default_factory=list)
    delay: float = 0.0


class RobotsFile:
    """The rules in a robots.txt that apply to one user agent.

    Protego matches the paths. Groups are selected here, since Protego would also match a group for `crawl`.
    """

    def __init__(self, body: bytes, user_agent: str = PRODUCT_TOKEN) -> None:
        self.sitemaps: list[str] = []
        groups = self._parse_groups(body, (user_agent.lower(), "*"))
        group = groups.get(user_agent.lower()) or groups.get("*") or _RuleGroup()
        self.crawl_delay = group.delay
        self._path_matcher = Protego.parse("\n".join(["user-agent: *", *group.rules])) if group.rules else None

    def can_fetch(self, url: str) -> bool:
        return self._path_matcher is None or self._path_matcher.can_fetch(url, "*")

    def _parse_groups(self, body: bytes, user_agents: tuple[str, ...]) -> dict[str, _RuleGroup]:
        groups: dict[str, _RuleGroup] = {}
        group_agents: set[str] = set()
        # Crawl-delay does not end a group (section 2.2.4), but applies only to the user agents directly above it.
        delay_agents: set[str] = set()
        has_rules = has_delay = False
        for line in _decode_lines(body):
            if not (record := _RECORD.match(line)):
                continue
            value = line[record.end() :].strip()
            match record.lastgroup:
                case "agent":
                    line_agents = {*_PRODUCT_TOKEN_PATTERN.findall(value.lower())[:1]}.intersection(user_agents)
                    group_agents = line_agents if has_rules else group_agents | line_agents
                    delay_agents = line_agents if has_rules or has_delay else delay_agents | line_agents
                    has_rules = has_delay = False
                    groups = {name: _RuleGroup() for name in line_agents} | groups
                case "allow" | "disallow":
                    has_rules = True
                    for name in group_agents:
                        groups[name].rules.append(f"{record.lastgroup}: {value}")
                case "delay" if seconds := _SECONDS.match(value):
                    has_delay = True
                    for name in delay_agents:
                        groups[name].delay = max(groups[name].delay, float(seconds[0]))
                case "sitemap" if value:
                    self.sitemaps.append(value)
        return groups


def _decode_lines(body: bytes) -> list[str]:
    text = webencodings.decode(body[:MAX_ROBOTS_SIZE], webencodings.UTF8)[0]
    # The remainder of a corrupt byte order mark would prevent the first line from matching.
    lines = re.split(r"[\r\n]+", text.lstrip("\ufeff\ufffd"))
    return [line.partition("#")[0] for line in (lines[:-1] if len(body) > MAX_ROBOTS_SIZE else lines)]


def get_robots_directives(page: Page, meta_tags: dict[str, str]) -> set[str]:
    """Return which of `noindex` and `nofollow` apply to this crawler."""
    texts = [meta_tags.get("robots", ""), meta_tags.get(PRODUCT_TOKEN, "")]
    # Repeated headers are joined by newlines. Each applies to all user agents until it names one.
    for line in page.headers.get("x-robots-tag", "").lower().splitlines():
        user_agent = PRODUCT_TOKEN
        for directive in line.split(","):
            if (prefix := _USER_AGENT_PREFIX.match(directive)) and prefix[1] not in _DIRECTIVES_WITH_VALUE:
                user_agent, directive = prefix.groups()
            if user_agent == PRODUCT_TOKEN:
                texts.append(directive)
    if not any(texts):
        return set()
    directives = set(re.split(r"[\s,;]+", re.sub(r":\s+", ":", " ".join(texts).lower())))
    return {"noindex", "nofollow"} if "none" in directives else directives & {"noindex", "nofollow"}
