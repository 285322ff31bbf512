"""`Page`: a response body, with the lazily parsed representations that rules and hooks use."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from html import escape
from typing import TYPE_CHECKING, Any, Literal

import ada_url
import turbohtml
import turbohtml.detect
import webencodings

from crawl_assets.core.request import Request
from crawl_assets.parse.lenient_json import parse_json_response
from crawl_assets.parse.row_fragments import wrap_bare_rows
from crawl_assets.parse.structured_data import extract_structured_data

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

BodyKind = Literal["html", "xml", "json", "text", "other"]

_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_DEFAULT_NAMESPACE = re.compile(r"""(<[\w:.-]++[^<>]*?)\sxmlns=(?:"[^"<]*"|'[^'<]*')""")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_SELF_CLOSED = r"<(%s)(\s[^<>]*)?/>"
_ANY_SELF_CLOSED = re.compile(_SELF_CLOSED % r"[\w:.-]++")
# XHTML allows these to be self-closing, but an HTML parser would treat the rest of the page as their raw text.
_RAW_SELF_CLOSED = re.compile((_SELF_CLOSED % "script|title|style|textarea|iframe").encode())
_MEDIA_TYPE = re.compile(r"""[\s"']*([\w.+*-]+/[\w.+*-]+)""")
_CSV_TYPE = re.compile(r"csv|(?:comma|tab)-separated", re.IGNORECASE)
_JSON_LINES_TYPE = re.compile(r"ndjson|jsonl|json-seq", re.IGNORECASE)
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w:.-]+)""")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w:.-]+)""")
_XML_ROOT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|<\?[^>]*+>|<!--.*?-->|<!(?i:doctype)[^>]*+>)*+<([\w:]+)", re.DOTALL)
_SITEMAP_AND_FEED_ROOTS = (b"urlset", b"sitemapindex", b"rss", b"feed", b"rdf:RDF")
_METADATA_TAGS = ("base", "title", "meta", "link", "script", "area", "iframe", "frame")
_BYTE_ORDER_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16le", b"\xfe\xff": "utf-16be"}


class BadBody(Exception):
    """A 200 response that is really an error, such as a block page. The page keeps its last valid body."""


@lru_cache(256)
def parse_content_type(header: str) -> tuple[BodyKind, str | None]:
    """Return the body kind of a Content-Type `header`, and its charset if that is a WHATWG encoding label."""
    label, media_match = _CHARSET.search(header.lower()), _MEDIA_TYPE.match(header.lower())
    encoding = label and webencodings.lookup(label[1])
    charset = encoding.name if encoding else None
    # A missing or unknown media type is treated as text, and the content is then sniffed.
    is_known = media_match and media_match[1] not in ("*/*", "unknown/unknown", "application/unknown")
    media_type = media_match[1] if media_match and is_known else "text/plain"
    if media_type in ("text/html", "application/xhtml+xml"):
        return "html", charset
    if media_type.endswith(("/json", "+json")):
        return "json", charset
    if media_type.endswith(("/xml", "+xml")) and not media_type.startswith("image/"):
        return "xml", charset
    return ("text" if media_type == "text/plain" else "other"), charset


def is_csv(url: str, content_type: str) -> bool:
    """Return whether `content_type` or the extension of `url` declares CSV or TSV."""
    return bool(_CSV_TYPE.search(content_type)) or url.partition("?")[0].lower().endswith((".csv", ".tsv"))


def _decode_probable_utf8(body: bytes) -> str:
    """Decode as UTF-8, unless most non-ASCII characters are invalid in it. A few are strings cut at a byte limit."""
    text = body.decode(errors="replace")
    invalid_count = text.count("\ufffd")
    is_mostly_valid = not invalid_count or 2 * invalid_count <= len(text) - len(text.encode("ascii", "ignore"))
    # ISO-2022-JP is valid UTF-8, with escape characters.
    if is_mostly_valid and not (text.isascii() and "\x1b" in text):
        return text
    return body.decode(f"whatwg-{turbohtml.detect.detect(body).encoding or 'utf-8'}")


@dataclass
class Page:
    """A fetched page, as passed to hooks."""

    request: Request
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    fetched_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    carried: Mapping[str, Any] = field(default_factory=dict)
    """The seed's metadata, and the values that `follow` rules carried here."""

    @property
    def url(self) -> str:
        return self.request.url

    @cached_property
    def kind(self) -> BodyKind:
        content_type = self.headers.get("content-type", "")
        kind = parse_content_type(content_type)[0]
        if root := _XML_ROOT.match(self.body, 0, 2048):
            # Sitemaps and feeds are served with any media type, and XHTML sometimes as generic XML.
            if root[1] in _SITEMAP_AND_FEED_ROOTS:
                return "xml"
            if kind == "xml" and root[1] == b"html":
                return "html"
        if kind == "text" and "text/plain" not in content_type.lower():
            prefix = self.body[:512].removeprefix(b"\xef\xbb\xbf").lstrip()
            if prefix.startswith(b"<"):
                return "xml" if prefix.startswith(b"<?xml") and b"<html" not in prefix else "html"
            if b"\0" in prefix and not prefix.startswith(tuple(_BYTE_ORDER_MARKS)):
                return "other"
        return kind

    @property
    def _charset(self) -> str | None:
        return parse_content_type(self.headers.get("content-type", ""))[1]

    @cached_property
    def tree(self) -> turbohtml.Document:
        """The parsed HTML or XML, for CSS and XPath queries."""
        if self.kind == "xml":
            # Convert CDATA to text and remove default namespaces, so that `//entry/title` matches without a prefix.
            source = _CDATA.sub(lambda section: escape(section[1], quote=False), self.text.lstrip())
            source = _DEFAULT_NAMESPACE.sub(r"\1", source)
            source = _BARE_AMPERSAND.sub("&amp;", source)
            # Feeds and sitemaps are often malformed, so fall back to the HTML parser.
            with suppress(turbohtml.HTMLParseError):
                return turbohtml.parse_xml(source)
            return turbohtml.parse(_ANY_SELF_CLOSED.sub(r"<\1\2></\1>", source), positions=False)
        body, charset = self.body, self._charset
        if "xml" in self.headers.get("content-type", ""):
            body, charset = _RAW_SELF_CLOSED.sub(rb"<\1\2></\1>", body), charset or self._xml_charset
        # Shadow roots remain <template> elements, so that selectors search them too.
        return turbohtml.parse(
            wrap_bare_rows(body),
            encoding=charset,
            detect_encoding=True,
            positions=False,
            allow_declarative_shadow_roots=False,
        )

    @cached_property
    def metadata_elements(self) -> dict[str, list[turbohtml.Element]]:
        """The elements in `_METADATA_TAGS`, by tag, collected in a single traversal."""
        elements: dict[str, list[turbohtml.Element]] = {tag: [] for tag in _METADATA_TAGS}
        for element in self.tree.iter_elements(_METADATA_TAGS) if self.kind == "html" else ():
            elements[element.tag].append(element)
        return elements

    @property
    def _xml_charset(self) -> str | None:
        declaration = _XML_ENCODING.match(self.body, 0, 200)
        encoding = declaration and webencodings.lookup(declaration[1].decode())
        # A declaration that is readable as ASCII cannot be in UTF-16.
        return encoding.name if encoding and not encoding.name.startswith("utf-16") else None

    @cached_property
    def text(self) -> str:
        """The body's source, decoded as a browser would."""
        # Importing turbohtml.detect registers the whatwg-* codecs. Python's own lack characters that browsers decode.
        for bom, name in _BYTE_ORDER_MARKS.items():
            if self.body.startswith(bom):
                return self.body[len(bom) :].decode(f"whatwg-{name}")
        label = self.tree.encoding if self.kind == "html" else self._charset
        if self.kind == "xml":
            label = label or self._xml_charset
        elif self.kind != "html" and label in (None, "utf-8"):
            return _decode_probable_utf8(self.body)
        return self.body.decode(f"whatwg-{label or 'utf-8'}")

    @cached_property
    def html(self) -> LexborHTMLParser:
        """A selectolax tree, separate from `tree`, so a hook may modify it."""
        from selectolax.lexbor import LexborHTMLParser

        return LexborHTMLParser(wrap_bare_rows(self.text.encode()).decode())

    @property
    def is_json_lines(self) -> bool:
        return _JSON_LINES_TYPE.search(self.headers.get("content-type", "")) is not None

    @cached_property
    def json(self) -> Any:
        try:
            return parse_json_response(self.text, is_json_lines=self.is_json_lines)
        except ValueError as error:
            raise BadBody(f"not JSON: {error}") from None

    @cached_property
    def structured(self) -> dict[str, Any]:
        """Lists of items under `json-ld` and `microdata`, and lists of values by name under `opengraph`."""
        return extract_structured_data(self)[0]

    @cached_property
    def base_url(self) -> str:
        """The URL against which relative links are resolved."""
        for base in self.metadata_elements["base"]:
            if (href := base.attr("href")) is not None:
                with suppress(ValueError):
                    if not (url := ada_url.join_url(self.url, href)).startswith(("javascript:", "data:")):
                        return url
                break
        return self.url
