"""Collects the errors in a site's files, so that one run reports all of them.

A message never quotes a URL, a header or a line of the file, since any of them may contain a secret.
"""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from crawl_assets.core.errors import SiteFileError

MAX_DIAGNOSTICS = 20


class SourceLocation(NamedTuple):
    file: str
    line: int = 0
    """1-based; 0 denotes the whole file."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class DiagnosticCollector:
    def __init__(self) -> None:
        self._entries: dict[tuple[SourceLocation, str], None] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, location: SourceLocation, message: str) -> None:
        """Record an error. Raise at MAX_DIAGNOSTICS, since a file in the wrong format has one on every line."""
        if len(self._entries) == MAX_DIAGNOSTICS:
            raise SiteFileError(f"{self}\n... and more")
        self._entries[location, message] = None

    def add_formatted(self, message: str) -> None:
        """Record a `message` that already includes its location."""
        self._entries[SourceLocation(""), message] = None

    def raise_if_any(self) -> None:
        if self._entries:
            raise SiteFileError(str(self))

    def __str__(self) -> str:
        return "\n".join(f"{location}: {text}" if location.file else text for location, text in sorted(self._entries))


class IgnoredDiagnostics(DiagnosticCollector):
    """For a caller that does not need the part of the site that has the errors."""

    def add(self, location: SourceLocation, message: str) -> None:
        pass


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory, if it is inside it."""
    try:
        return str(path.relative_to(Path.cwd()))
    except ValueError:
        return str(path)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return `; did you mean 'x'?`, or "" if no choice is similar to `word`."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    close_matches = difflib.get_close_matches(word.lower(), choices_by_lowercase, n=1, cutoff=0.7)
    return f"; did you mean {choices_by_lowercase[close_matches[0]]!r}?" if close_matches else ""
