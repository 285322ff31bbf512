"""Appends URLs to seed files, for `crawl add`."""

import codecs
import string
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_path
from crawl_assets.config.inheritance import read_site_mapping
from crawl_assets.config.loader import read_seeds
from crawl_assets.config.seed_lists import is_plain_list
from crawl_assets.config.seed_urls import complete_url
from crawl_assets.config.seeds import SeedCollector
from crawl_assets.config.site_files import get_site_file_type, is_ignored_file, list_site_files, slugify
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.urls import get_host

_UTF_16_CODECS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class AddResult(NamedTuple):
    site: str
    path: Path
    """The file that received the new URLs; if there were none, one of the site's files."""
    new_count: int
    existing_count: int


def add_urls(directory: Path, urls: Iterable[str], site: str | None = None) -> list[AddResult]:
    """Add each URL to `site`, or to a site named after its host. Raises SiteFileError before it writes anything."""
    diagnostics = DiagnosticCollector()
    entries_by_site: dict[str, list[tuple[str, SeedCollector]]] = {}
    for number, text in enumerate(urls, 1):
        entry_seeds = SeedCollector(diagnostics)
        entry_seeds.add_url(text, {}, SourceLocation(f"URL {number}"))
        if entry_seeds.requests:
            name = slugify(site or get_host(next(iter(entry_seeds.requests))).removeprefix("www."))
            entries_by_site.setdefault(name, []).append((text, entry_seeds))
    diagnostics.raise_if_any()

    sites = list_site_files(directory)
    plans = [
        _plan_additions(directory, name, sites.get(name, []), entries) for name, entries in entries_by_site.items()
    ]
    for result, lines in plans:
        if lines:
            _append_lines(result.path, lines)
    return [result for result, _ in plans]


def _plan_additions(
    directory: Path, name: str, paths: list[Path], entries: list[tuple[str, SeedCollector]]
) -> tuple[AddResult, list[str]]:
    diagnostics = DiagnosticCollector()
    site_seeds = read_seeds(paths, read_site_mapping(directory, paths, diagnostics), diagnostics)
    lines = []
    initial_count = len(site_seeds.requests)
    for number, (text, entry_seeds) in enumerate(entries, 1):
        previous_sizes = len(site_seeds.requests), len(site_seeds.logins)
        site_seeds.add_url(text, {}, SourceLocation(f"URL {number}"))
        if previous_sizes != (len(site_seeds.requests), len(site_seeds.logins)):
            # Lines are ASCII, which is valid in every encoding. Ranges, placeholders and logins are kept verbatim.
            is_verbatim = "{" in text or entry_seeds.logins
            lines.append(
                quote(complete_url(text), safe=string.punctuation) if is_verbatim else next(iter(entry_seeds.requests))
            )
    diagnostics.raise_if_any()
    new_count = len(site_seeds.requests) - initial_count
    total_count = len({request for _, entry_seeds in entries for request in entry_seeds.requests})
    return AddResult(
        name, _select_list_path(directory, name, paths) if lines else paths[0], new_count, total_count - new_count
    ), lines


def _select_list_path(directory: Path, name: str, paths: list[Path]) -> Path:
    """Return the seed list to append to. Tables and YAML are never rewritten: the site gets a new list instead."""
    for path in paths:
        if get_site_file_type(path) == "list" and is_plain_list(path):
            return path
    for path in (directory / f"{name}.txt", directory / f"{name}.urls"):
        if not path.exists() and not is_ignored_file(path.name):
            return path
    raise SiteFileError(
        f"{format_path(directory)}: a file named {name} would not count as a site; choose another --site"
    )


def _append_lines(path: Path, lines: list[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            data = file.read()
            encoding = _UTF_16_CODECS.get(data[:2], "ascii")
            newline = "\r\n" if "\r\n".encode(encoding) in data else "\n"
            lacks_newline = data and not data.endswith(("\n".encode(encoding), "\r".encode(encoding)))
            file.write(((newline if lacks_newline else "") + newline.join(lines) + newline).encode(encoding))
    except OSError as error:
        raise SiteFileError(f"{format_path(path)}: cannot be written: {error.strerror}") from None
