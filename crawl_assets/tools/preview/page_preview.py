"""Preview of a page from a saved file, from the crawlbase, or else from a live fetch."""

import os
from collections.abc import Callable
from pathlib import Path

from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.preview.result import PreviewResult, build_preview
from crawl_assets.tools.preview.target import StoredUrlIndex, load_saved_body


def preview_page(
    project: Project,
    site_name: str,
    url: str | None,
    *,
    file: Path | None = None,
    body: str | None = None,
    live: bool = False,
    notify: Callable[[str], None] = lambda message: None,
) -> PreviewResult:
    """`url` may also be a path on the site, or a saved file. Without it, the page is the first seed."""
    if "://" in site_name or (site_name.startswith("/") and url is None):
        sites = ", ".join(project.list_site_names()) or "none yet, so start with `crawl add URL`"
        raise CrawlError(f"the site's name comes first: `crawl try SITE URL`. The sites here: {sites}")
    if url and not file and os.path.isfile(url):  # noqa: PTH113 (Path.is_file raises if the name is too long)
        file, url = Path(url), None
    if file and live:
        raise CrawlError("--live and --file are mutually exclusive")
    site = project.load_site(site_name)
    url_index = StoredUrlIndex(site, project.crawlbase.get_site_store(site.name))
    target = url_index.resolve_target(url, body and site.secrets.redact_text(body))
    if file:
        if url is None:
            target.notes.append(f"read as the first seed; for another page: crawl try {site.name} URL --file FILE")
        page_body = load_saved_body(target, file)
    elif not live and (stored := url_index.load_stored_page(target)):
        target, page_body = stored
    else:
        from crawl_assets.tools.preview.live_fetch import fetch_page  # The HTTP stack is slow to import.

        page_body = fetch_page(site, target, project.crawlbase.file_store.work_directory, notify)
    return build_preview(site, target, page_body, url_index.load_referrer(target))
