"""Error messages for unknown site names. This module must stay fast to import."""

import re
from collections.abc import Iterable
from pathlib import Path

from crawl_assets.config.diagnostics import format_path, format_suggestion
from crawl_assets.config.site_files import get_site_paths, list_site_files, slugify

_STEM_AFFIXES = re.compile(r"^(.*-)?seeds-|-(ya?ml|txt|csv|tsv|py)$")
_COMMON_EXTENSIONS = (".yaml", ".yml", ".txt", ".csv")
_WRONG_DIRECTORY_HINT = "; this is the seeds directory, so run `crawl` from the parent directory"


def format_no_sites_error(directory: Path) -> str:
    if _is_cwd_seeds_directory(directory):
        return f"there is no site here{_WRONG_DIRECTORY_HINT}"
    return f"there is no site in ./{format_path(directory)}; start one with `crawl add URL`, or try `crawl demo`"


def format_unknown_site_error(directory: Path, name: str) -> str:
    if "://" in name:  # The URL is not quoted, since it may contain a secret.
        return "expected a site name, not a URL; `crawl add URL` creates a site for it"
    hint = suggest_site_fix(directory, name) or f"; start one with `crawl add URL --site {_get_stem(name)}`"
    return f"{format_path(directory)}: there is no site named {name!r}{hint}"


def suggest_site_fix(directory: Path, name: str, crawled_names: Iterable[str] = ()) -> str:
    """Return a suggestion that starts with `; `, or ""."""
    if _is_cwd_seeds_directory(directory):
        return _WRONG_DIRECTORY_HINT
    stem, sites = _get_stem(name), [*list_site_files(directory), *crawled_names]
    misplaced_paths = [path for path in get_site_paths(directory.parent, stem) if path.suffix in _COMMON_EXTENSIONS]
    if misplaced_paths and stem not in sites:
        return f"; move {format_path(misplaced_paths[0])} into {format_path(directory)}/"
    return format_suggestion(stem, (site for site in sites if site != slugify(name)))


def _get_stem(name: str) -> str:
    """Return `shop` for `seeds/shop.yaml` or for its slug."""
    return _STEM_AFFIXES.sub("", slugify(name))


def _is_cwd_seeds_directory(directory: Path) -> bool:
    return directory.absolute().parent.name == directory.name and not directory.exists()
