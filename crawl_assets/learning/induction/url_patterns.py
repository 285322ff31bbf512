"""Groups URLs by their shape, and writes the `match` pattern that separates one page type from the others."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crawl_assets.learning.text_patterns import escape_literal

_URL = re.compile(r"\w+://([^/?]*)([^?]*)\??(\S*)")
_LITERAL_SEGMENT = re.compile(r"[A-Za-z][A-Za-z_.-]{0,30}|v\d")


class UrlShape(NamedTuple):
    """What the URLs of one page type usually share. The fields are in order of importance."""

    host: str
    depth: int
    extension: str
    parameters: tuple[str, ...]
    section: str
    has_number: bool


def _split_url(url: str) -> tuple[str, list[str], list[str]]:
    """Return the host, the path segments and the parameter names."""
    host, path, query = match.groups() if (match := _URL.match(url)) else ("", "", "")
    return host, [segment for segment in path.split("/") if segment], re.findall(r"(?:^|&)([^=&]+)", query)


def get_url_shape(url: str) -> UrlShape:
    host, segments, parameters = _split_url(url)
    last = segments[-1] if segments else ""
    has_section = len(segments) > 1 or bool(segments and parameters)
    return UrlShape(
        host,
        len(segments),
        last.rpartition(".")[2] if re.search(r"\.[a-z]{3,5}$", last) else "",
        tuple(sorted(set(parameters))),
        re.sub(r"\d+", "0", segments[0]) if has_section else "",
        last.isdecimal(),
    )


def measure_url_distance(first: UrlShape, second: UrlShape) -> int:
    """Return 0 for equal shapes, and more for each difference."""
    weights = (4, 2, 2, 1, 3, 1)
    return sum(weight for weight, left, right in zip(weights, first, second, strict=True) if left != right)


def learn_match_pattern(included_urls: Sequence[str], excluded_urls: Sequence[str]) -> str | None:
    """Return the simplest pattern with the fewest errors. The first of `included_urls` always matches it."""

    def count_errors(pattern: str) -> int:
        # A missing page loses a record, while an extra one usually yields none.
        missed_count = sum(not re.search(pattern, url) for url in included_urls)
        return 2 * missed_count + sum(bool(re.search(pattern, url)) for url in excluded_urls)

    patterns = [pattern for pattern in _iter_patterns(included_urls) if re.search(pattern, included_urls[0])]
    return min(patterns, key=count_errors) or None


def _iter_patterns(urls: Sequence[str]) -> Iterator[str]:
    """Yield patterns for the first of `urls`, from those that a person would try first."""
    host, segments, parameters = _split_url(urls[0])
    other_segments = [_split_url(url)[1] for url in urls[1:]]
    parts = []
    for index, segment in enumerate(segments):
        values = {segment, *(other[index] for other in other_segments if len(other) == len(segments))}
        # With one URL, its last segment may be either a record's name or a fixed route.
        is_fixed = len(values) == 1 and (index < len(segments) - 1 or len(urls) > 1 or len(segments) == 1 or parameters)
        if is_fixed and _LITERAL_SEGMENT.fullmatch(segment):
            parts.append(segment.replace(".", r"\."))
        else:
            parts.append(r"\d+" if all(map(str.isdecimal, values)) else "[^/]+")
    literals = [index for index, part in enumerate(parts) if part not in (r"\d+", "[^/]+")]
    path = "".join(f"/{part}" for part in parts)
    end = r"/?(\?|$)"
    tail = "".join(f"/{part}" for part in parts[literals[0] :]) if literals else path
    if literals:
        prefix = "/".join(parts[literals[0] : literals[-1] + 1])
        yield f"/{prefix}" + "/" * (literals[-1] < len(parts) - 1)
        yield from (f"/{parts[index]}/" for index in literals)
        yield tail
        yield tail + end
    yield ""
    yield from (f"[?&]{name}=" for name in parameters if re.fullmatch(r"[\w-]+", name))
    if extension := get_url_shape(urls[0]).extension:
        yield rf"\.{extension}"
    last_segment = segments[-1] if segments else ""
    if suffix := re.search(r"[_-][A-Za-z]{0,3}[_-]?\d+(?:\.[a-z]+)?$", last_segment):
        yield escape_literal(suffix[0]) + end
    if first_word := re.match(r"[A-Za-z]+[_-]", last_segment):
        yield f"/{first_word[0]}"
    yield f"//[^/]+{path}{end}"
    yield f"//[^/]+{path}/?$"
    yield rf"//[^/]+{path}(/page/\d+)?{end}"
    yield "//" + re.escape(host).replace(r"\-", "-") + (tail if tail == path and literals else "/")
