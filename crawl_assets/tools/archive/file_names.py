"""Mapping of URLs to unique paths that resemble the URL and are safe on any file system."""

import mimetypes
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from urllib.parse import unquote

import xxhash

from crawl_assets.core.request import get_identity_url

_MAX_NAME_BYTES = 120
_MAX_DIRECTORY_PATH_BYTES = 600
# Separators, control characters and those invalid on Windows; prefixes of hidden files, options and formulas.
_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|\u202a-\u202e\u2066-\u2069]|^[.\s=+@~-]|[.\s]$')
_WINDOWS_DEVICE_NAME = re.compile(r"^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))", re.IGNORECASE)
_EXTENSION = re.compile(r"(?<=.)(?:\.tar)?\.[A-Za-z0-9]{1,8}$")
_EXTENSIONS_BY_TYPE = mimetypes.MimeTypes().types_map_inv[True]  # Python's built-in table, identical on every machine.


def reserve_path(root: Path, request: str, media_type: str) -> Path:
    """Create an empty file for `request`. Exclusive creation detects collisions on case-insensitive systems too."""
    base_url, _, query = get_identity_url(request).partition("?")
    host, *segments, name = base_url.split("/")[2:]
    directory = root
    for segment in (host, *segments):
        if len(str(directory.relative_to(root)).encode()) < _MAX_DIRECTORY_PATH_BYTES:
            directory = _reserve_directory(directory, _sanitize_name(unquote(segment)))
    stem, extension = _split_extension(unquote(name) or "index", media_type)
    stem = _sanitize_name(f"{stem}_{unquote(query)}" if query else stem)
    for candidate in _iter_name_candidates(stem, request):
        try:
            (path := directory / f"{candidate}{extension}").touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError("unreachable: _iter_name_candidates is infinite")


def _reserve_directory(parent: Path, name: str) -> Path:
    # A symlink could point outside the output directory.
    candidates = (parent / candidate for candidate in _iter_name_candidates(name, name))
    directory = next(path for path in candidates if not path.is_symlink() and (path.is_dir() or not path.exists()))
    directory.mkdir(exist_ok=True)
    return directory


def _iter_name_candidates(name: str, key: str) -> Iterator[str]:
    yield name
    for seed in count():
        yield f"{name}~{xxhash.xxh32_hexdigest(key.encode(), seed=seed)}"


def _split_extension(name: str, media_type: str) -> tuple[str, str]:
    match = _EXTENSION.search(name)
    if match and (media_type != "text/html" or match[0].lower() in (".html", ".htm")):
        return name[: match.start()], match[0]
    return name, "" if media_type == "application/octet-stream" else _EXTENSIONS_BY_TYPE.get(media_type, [""])[0]


def _sanitize_name(name: str) -> str:
    truncated = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _WINDOWS_DEVICE_NAME.sub("_", _UNSAFE_CHARACTERS.sub("_", truncated)) or "_"
