"""The URL that an image or frame shows once a lazy-loading script has replaced its placeholder."""

import re
from collections.abc import Iterator
from itertools import islice

from turbohtml import Element

LAZY_TAGS = ("img", "source", "iframe", "video")
_LAZY_ATTRIBUTES = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-srcset", "data-lazy-srcset")
# An unclosed <picture> can contain every image of the page.
_MAX_ALTERNATIVE_COUNT = 16
# A URL may contain commas, so only whitespace ends it (HTML Standard, "parse a srcset attribute").
_SRCSET_CANDIDATE = re.compile(r"[\s,]*+(\S++)(?:(?<=,)|\s*+(\d++(?:\.\d++)?)?[^,]*+)")


def get_source_url(element: Element) -> str | None:
    """Return the unresolved URL of one of `LAZY_TAGS`, or None if it has only an inline placeholder."""
    candidates = islice(_iter_alternatives(element), _MAX_ALTERNATIVE_COUNT)
    urls = (url for candidate in candidates for url in _iter_urls(candidate))
    return next((url for url in urls if url and not url.lower().startswith(("data:", "about:", "#"))), None)


def _iter_alternatives(element: Element) -> Iterator[Element]:
    yield element
    if isinstance(parent := element.parent, Element) and parent.tag in ("picture", "video"):
        yield from parent.iter_elements("source")
    yield from element.iter_elements("source")
    sibling = next((node for node in element.next_siblings if isinstance(node, Element)), None)
    if sibling is not None and sibling.tag == "noscript":
        yield from sibling.iter_elements(element.tag)


def _iter_urls(element: Element) -> Iterator[str]:
    for name in _LAZY_ATTRIBUTES:
        url = _get_attribute_url(element, name)
        # These attributes also hold flags such as `true`, and templates such as `cup_{width}x.jpg`.
        if ("/" in url or "." in url) and "{" not in url:
            yield url
    yield _get_attribute_url(element, "src")
    yield _get_attribute_url(element, "srcset")


def _get_attribute_url(element: Element, name: str) -> str:
    """Return the value of the attribute `name`, or for a srcset its largest image."""
    value = (element.attr(name) or "").strip()
    if not name.endswith("srcset"):
        return value
    candidates: list[tuple[str, str]] = _SRCSET_CANDIDATE.findall(value.rstrip(", \t\r\n"))
    return max(candidates, key=lambda candidate: float(candidate[1] or 1), default=("", ""))[0].rstrip(",")
