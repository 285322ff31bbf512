"""The regular expressions in site files: their source locations, and searches with a timeout."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from crawl_assets.config.diagnostics import SourceLocation
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.resource_limits import PATTERN_FRAME_NAME

SEARCH_TIMEOUT_SECONDS = 2.0
_MAX_SIMPLE_GROUPS = 4
_ESCAPE_OR_GROUP_FLAG = re.compile(r"\\.|(?<=\()\?")
_QUANTIFIER = re.compile(r"[*+?{]")
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_LITERAL_BRACE = re.compile(r"(\\N\{|\\.)|\{(?![\d,]+\})")


class LocatedPattern(str):
    """The text of a pattern, with the file and line that it was read from."""

    location: SourceLocation


def locate_pattern(text: str, location: SourceLocation) -> LocatedPattern:
    pattern = LocatedPattern(text)
    pattern.location = location
    return pattern


class UrlPattern:
    """A pattern for URLs and request bodies. `search` raises SiteFileError after SEARCH_TIMEOUT_SECONDS.

    These are searched on the threads of a run, where no signal can interrupt `re`.
    """

    search: Callable[[str], object]

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.search = re.compile(str(pattern)).search if _is_simple(pattern) else self._search_with_timeout

    def _search_with_timeout(self, text: str) -> object:
        try:
            # The timeout counts the CPU time of the whole process, so the GIL is not released.
            return _compile_interruptible(self.pattern).search(text, concurrent=False, timeout=SEARCH_TIMEOUT_SECONDS)
        except TimeoutError, MemoryError:
            prefix = f"{self.pattern.location}: " if isinstance(self.pattern, LocatedPattern) else ""
            raise SiteFileError(
                f"{prefix}the pattern timed out after {SEARCH_TIMEOUT_SECONDS:g} s on a URL of {len(text)} characters; "
                "remove nested or adjacent repetition, such as (a+)+ or .*.*"
            ) from None


def search_pattern(pattern: str, text: str) -> bool:
    """Search as `UrlPattern` does, for callers that keep no compiled pattern."""
    return bool(_get_url_pattern(pattern, getattr(pattern, "location", None)).search(text))


def compile_match_finder(pattern: str, flags: int) -> Callable[[str], list[re.Match[str]]]:
    """Return a function that lists all matches. Its stack frame names the pattern's location if the worker dies."""
    find_matches = re.compile(str(pattern), flags).finditer
    list_matches = lambda text: list(find_matches(text))  # noqa: E731 (its body must be on its first line)
    if isinstance(pattern, LocatedPattern):
        file, line = pattern.location
        list_matches.__code__ = list_matches.__code__.replace(
            co_filename=file, co_firstlineno=line, co_name=PATTERN_FRAME_NAME
        )
    return list_matches


@lru_cache(1024)
def _get_url_pattern(pattern: str, _location: SourceLocation | None) -> UrlPattern:
    """`_location` is part of the cache key, since equal patterns of different sites have different messages."""
    return UrlPattern(pattern)


def _is_simple(pattern: str) -> bool:
    """Whether backtracking is at most quadratic. Such a pattern uses `re`, which is faster and has no timeout."""
    syntax = _ESCAPE_OR_GROUP_FLAG.sub("x", pattern)
    return (
        len(_QUANTIFIER.findall(syntax)) <= 1
        and not _REPEATED_GROUP.search(syntax)
        and syntax.count("(") <= _MAX_SIMPLE_GROUPS
    )


@lru_cache(1024)
def _compile_interruptible(pattern: str) -> Any:
    import regex  # Slow to import, and most sites have only simple patterns.

    # `regex` would read a literal such as {d} as a fuzzy-match constraint.
    return regex.compile(_LITERAL_BRACE.sub(lambda match: match[1] or r"\{", pattern), regex.VERSION0)
