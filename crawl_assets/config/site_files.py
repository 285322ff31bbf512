"""Groups the files in the seeds directory by site.

Sensors and the CLI call this for hundreds of sites, so it imports only the standard library, and parses YAML only
to read `extends`.
"""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal

from crawl_assets.config.module_files import find_module_files

SiteFileType = Literal["list", "table", "settings", "hooks", "unreadable"]

SEEDS_DIRECTORY = Path("seeds")
MAX_SLUG_LENGTH = 60
MAX_BASE_DEPTH = 20
# A larger file is identified by its size and mtime, since reading it on every sensor tick would be slow.
_MAX_HASHED_BYTES = 1_000_000
MAX_OTHER_FILE_SIZE = 10_000_000

_TYPES_BY_EXTENSION: dict[str, SiteFileType] = {
    **dict.fromkeys(("txt", "urls", "list", "lst"), "list"),
    **dict.fromkeys(("csv", "tsv"), "table"),
    **dict.fromkeys(("yaml", "yml"), "settings"),
    "py": "hooks",
    # These are probably intended as site files, so they are reported instead of ignored.
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods", "numbers", "docx", "doc", "odt", "rtf"), "unreadable"),
    **dict.fromkeys(("json", "jsonl", "toml", "parquet", "gz"), "unreadable"),
}
_IGNORED_NAME = re.compile(
    r"""
      [._~\#].* | .*[~\r]                                      # hidden, private, lock and backup files
    | (readme|licen[cs]e|changelog)(\.[a-z]{2})?(\.txt)? | makefile | 4913
    | (requirements|robots)\.txt | conftest\.py
    | (.*[._-])?schema\.json | .*urlfilter.*
    | .*\.(md|rst|bak|old|orig|rej|save|sw[a-p]|te?mp|part|crdownload|lock|log|pyc|db|ini|env|lnk)
    | .*\.(pem|crt|cer|key|rules|filter|html?|xml|png|jpe?g|pdf|zip)
    | .*\.(txt|csv|tsv|ya?ml|py)[.:_](?!(txt|csv|tsv|ya?ml|py)$)[^.]+  # shop.yaml.disabled
    | .*:zone\.identifier
    """,
    re.VERBOSE | re.DOTALL,
)
_FILE_REFERENCE = re.compile(rb"""^[^#\n]*\b(?:filter|ca)_file["']? *:\s*["']?([^"'#,}\r\n]+)""", re.MULTILINE)


def list_site_files(directory: Path) -> dict[str, list[Path]]:
    """Return the paths of each site's files, by slug. Keys and paths are sorted."""
    paths = [directory / name for name in _list_file_names(directory)]
    referenced = set()
    if any(map(_may_be_referenced, paths)):
        own_paths = [*get_defaults_paths(directory), *paths]
        referenced = set(_find_referenced_paths(directory, [*own_paths, *list_base_paths(own_paths)]))
    sites: dict[str, list[Path]] = {}
    for path in paths:
        if get_site_file_type(path) == "settings" or path not in referenced:
            sites.setdefault(_get_site_name(path.name), []).append(path)
    return dict(sorted(sites.items()))


def get_site_paths(directory: Path, site: str) -> list[Path]:
    """Return one entry of `list_site_files`, if possible without reading the other sites' settings."""
    paths = [directory / name for name in _list_file_names(directory) if _get_site_name(name) == site]
    return list_site_files(directory).get(site, []) if any(map(_may_be_referenced, paths)) else paths


def has_site_files(directory: Path, site: str) -> bool:
    return site in map(_get_site_name, _list_file_names(directory))


def get_defaults_paths(directory: Path) -> list[Path]:
    """Return the paths of `_defaults.yaml` and its alternative spellings that exist."""
    names = (
        "_defaults.yaml",
        "_defaults.yml",
        "_defaults.YAML",
        "_defaults.YML",
        "_Defaults.yaml",
        "_defaults.yaml.txt",
    )
    # Deduplicated by inode: on a case-insensitive file system, several of these names are one file.
    paths_by_inode = {path.stat().st_ino: path for name in reversed(names) if (path := directory / name).is_file()}
    return sorted(paths_by_inode.values())


def get_tests_directory(directory: Path, site: str) -> Path:
    return directory / "_tests" / site


def get_renamed_path(path: Path, site: str) -> Path:
    """Return `path` with its extension kept and `site` as its stem."""
    return path.with_name(site + path.name.removeprefix(_split_file_name(path.name)[0]))


def resolve_base_path(path: Path, name: str) -> Path:
    """Return the file that `extends: name` in the file `path` refers to."""
    return Path(os.path.normpath(path.parent / name.replace("\\", "/")))


def list_base_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the files that `paths` extend, transitively and in ascending precedence. They need not exist."""
    visited_paths: set[Path] = set()
    base_paths: list[Path] = []

    def add_bases(path: Path, depth: int) -> None:
        if depth == MAX_BASE_DEPTH or get_site_file_type(path) != "settings":
            return
        for name in _parse_base_names(_read_file_prefix(path, MAX_OTHER_FILE_SIZE)):
            if (base_path := resolve_base_path(path, name)) not in visited_paths:
                visited_paths.add(base_path)
                add_bases(base_path, depth + 1)
                base_paths.append(base_path)

    for path in paths:
        add_bases(path, 0)
    return base_paths


def list_base_hook_paths(directory: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the hook files that the site with the files `paths` inherits, in ascending precedence."""
    return _find_hook_paths(list_base_paths([*get_defaults_paths(directory), *paths]))


def has_hook_files(directory: Path, paths: list[Path]) -> bool:
    return "hooks" in map(get_site_file_type, paths) or bool(list_base_hook_paths(directory, paths))


def hash_site_files(directory: Path, paths: Iterable[Path]) -> str:
    """Return a digest of `paths`, the defaults, and the base, filter, CA and module files that they refer to."""
    site_paths = [*get_defaults_paths(directory), *paths]
    base_paths = list_base_paths(site_paths)
    site_paths += [*base_paths, *_find_hook_paths(base_paths)]
    digest = hashlib.blake2b(digest_size=8)
    hook_paths = [path for path in site_paths if get_site_file_type(path) == "hooks" and path.is_file()]
    module_paths = find_module_files(hook_paths, directory)
    for path in [*site_paths, *_find_referenced_paths(directory, site_paths), *module_paths]:
        try:
            file_stat = path.stat()
            is_small = file_stat.st_size <= _MAX_HASHED_BYTES
            content = _read_file_prefix(path) if is_small else f"{file_stat.st_size} {file_stat.st_mtime_ns}".encode()
        except OSError:
            content = b"missing"
        digest.update(b"%b %d %b" % (os.fsencode(path.name), len(content), content))
    return digest.hexdigest()


@lru_cache(8192)
def is_ignored_file(name: str) -> bool:
    return _IGNORED_NAME.fullmatch(name.lower()) is not None


def get_site_file_type(path: Path) -> SiteFileType:
    return _split_file_name(path.name)[1]


def slugify(stem: str) -> str:
    """Return a name that is safe as a partition key, a directory and an S3 prefix: `My Shop` gives `my-shop`."""
    composed = unicodedata.normalize("NFKC", stem).casefold()
    unaccented = "".join(
        character for character in unicodedata.normalize("NFD", composed) if not unicodedata.combining(character)
    )
    if any(character.isalnum() and not character.isascii() for character in unaccented):
        unaccented = "x-" + composed.encode("punycode").decode()
    name = re.sub(r"[^a-z0-9_]+", "-", unaccented).strip("-_")
    if not name or len(name) > MAX_SLUG_LENGTH:
        digest = hashlib.blake2b(os.fsencode(composed), digest_size=4).hexdigest()
        return f"{name[: MAX_SLUG_LENGTH - 9].rstrip('-') or 'site'}-{digest}"
    return name


def _list_file_names(directory: Path) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            # A broken symlink is included, so that its site fails instead of losing its seeds.
            return sorted(entry.name for entry in entries if not entry.is_dir() and not is_ignored_file(entry.name))
    except FileNotFoundError, NotADirectoryError:
        return []


@lru_cache(8192)
def _get_site_name(name: str) -> str:
    return slugify(_split_file_name(name)[0])


@lru_cache(8192)
def _split_file_name(name: str) -> tuple[str, SiteFileType]:
    # Notepad appends .txt to any file name.
    name = re.sub(r"(?i)(\.(?:txt|csv|tsv|ya?ml))\.txt$", r"\1", name)
    stem, dot, extension = name.rpartition(".")
    file_type = _TYPES_BY_EXTENSION.get(extension.lower()) if dot else None
    # Any other extension is part of the name, as in `example.com`.
    return (stem, file_type) if file_type else (name, "list")


def _may_be_referenced(path: Path) -> bool:
    return get_site_file_type(path) not in ("settings", "hooks")


def _find_hook_paths(base_paths: list[Path]) -> list[Path]:
    return [hook_path for path in base_paths if path.is_file() and (hook_path := path.with_suffix(".py")).is_file()]


def _parse_base_names(content: bytes) -> tuple[str, ...]:
    return _parse_extends(content) if b"extends" in content.replace(b"\0", b"") else ()


@lru_cache(8192)
def _parse_extends(content: bytes) -> tuple[str, ...]:
    from crawl_assets.config.diagnostics import IgnoredDiagnostics
    from crawl_assets.config.text_decoding import decode_text
    from crawl_assets.config.yaml_file import get_located_items, parse_yaml

    mapping = parse_yaml(decode_text(content), "", IgnoredDiagnostics())  # The loader reports the errors.
    return tuple(name for name, _ in get_located_items(mapping, "extends") if isinstance(name, str)) if mapping else ()


def _find_referenced_paths(directory: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the paths in `filter_file` and `ca_file`, which can have a seed list's extension."""
    settings = (_read_file_prefix(path).replace(b"\0", b"") for path in paths if get_site_file_type(path) == "settings")
    names = (name for text in settings if b"_file" in text for name in _FILE_REFERENCE.findall(text))
    return [directory / name.strip().decode(errors="replace") for name in names]


def _read_file_prefix(path: Path, size: int = _MAX_HASHED_BYTES) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(min(size, os.fstat(file.fileno()).st_size))
    except OSError:
        # The loader reports the error for that site only.
        return b""
