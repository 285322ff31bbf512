"""Decides whether a response body is stored, and whether as a page or as a download."""

from crawl_assets.config.file_types import get_file_type
from crawl_assets.config.patterns import UrlPattern
from crawl_assets.config.scope import Scope, is_pdf
from crawl_assets.config.site import Site
from crawl_assets.core.urls import get_path
from crawl_assets.crawldb.url_record import UrlRecord
from crawl_assets.crawler.downloads import MAX_INLINE_BYTES
from crawl_assets.parse.file_text import DOCUMENT_TYPES
from crawl_assets.parse.page import is_csv, parse_content_type


class DownloadPolicy:
    def __init__(self, site: Site, scope: Scope) -> None:
        self._settings, self._scope = site.settings, scope
        self._record_patterns = [UrlPattern(rule.match) for rule in site.settings.records.values() if rule.match]
        self._reads_csv = any(rule.body_format == "csv" and not rule.match for rule in site.settings.records.values())
        # A site without extraction or link rules stores its seeds as they are.
        self._stores_seeds = not (site.has_records or site.settings.follow)

    def expects_download(self, url_record: UrlRecord) -> bool:
        """Predict from the URL alone, before the request is sent."""
        if url_record.role != "page":
            return False
        if (
            url_record.is_root
            and self._stores_seeds
            and (self._settings.max_depth == 0 or get_file_type(get_path(url_record.url)))
        ):
            return True
        return bool(self._settings.download) and self._scope.is_download(url_record.url)

    def get_download_encoding(self, url_record: UrlRecord) -> str:
        """Return an encoding that can be decoded as a stream. Most files are already compressed."""
        return "identity" if get_file_type(get_path(url_record.url)) else "gzip"

    def is_download(self, url_record: UrlRecord, content_type: str) -> bool:
        is_file_seed = url_record.is_root and self._stores_seeds and parse_content_type(content_type)[0] == "other"
        return (is_file_seed and url_record.role == "page") or self.expects_download(url_record)

    def is_parsable(self, url_record: UrlRecord, content_type: str) -> bool:
        """Return whether the parser or an extraction rule can use the body."""
        if (
            parse_content_type(content_type)[0] != "other"
            or url_record.role != "page"
            or url_record.request.endswith(".xml.gz")
        ):
            return True
        if self._reads_csv and is_csv(url_record.url, content_type):
            return True
        if self._settings.documents and content_type.lower().lstrip().startswith(DOCUMENT_TYPES):
            return (
                "octet-stream" not in content_type
                or get_file_type(get_path(url_record.url)) is None
                or is_pdf(url_record.url)
            )
        # APIs use arbitrary content types.
        return (url_record.is_root and not self._stores_seeds) or any(
            pattern.search(url_record.request) for pattern in self._record_patterns
        )

    def get_max_inline_size(self, url_record: UrlRecord, content_type: str) -> int:
        """Return the size above which a download is stored as a separate file and is not parsed."""
        max_size = self._settings.max_size
        return max_size if self.is_parsable(url_record, content_type) else min(max_size, MAX_INLINE_BYTES)
