"""Main-content extraction with trafilatura. It takes milliseconds per page, so fields opt in with `article`."""

import warnings
from functools import cache, lru_cache
from types import ModuleType

import turbohtml

from crawl_assets.extract.split_articles import contains_part, find_article_parts, merge_article_parts
from crawl_assets.parse.page import Page


def extract_article(page: Page, part: str, *, as_html: bool = False) -> str | None:
    if page.kind != "html":
        return None
    if part != "text":
        return _extract_metadata(page.text, page.url, page.fetched_at.date().isoformat()).get(part)
    content = _extract_content(page.text, page.url, as_html)
    if parts := find_article_parts(page.tree):
        text = turbohtml.parse(content or "").text if as_html else content or ""
        if 0 < sum(contains_part(text, element) for element in parts) < len(parts):
            return _extract_content(merge_article_parts(page.text), page.url, as_html)
    return content


def _extract_content(html: str, url: str, as_html: bool) -> str | None:
    text: str | None = _import_trafilatura().extract(
        html,
        url=url,
        include_comments=False,
        include_formatting=as_html,
        include_links=as_html,
        output_format="html" if as_html else "txt",
    )
    return text


@lru_cache(1)
def _extract_metadata(html: str, url: str, fetch_date: str) -> dict[str, str | None]:
    # `max_date` defaults to today, which would make a backfill nondeterministic.
    date_config = {"original_date": True, "extensive_search": False, "max_date": f"{fetch_date}T23:59:59"}
    return dict(_import_trafilatura().extract_metadata(html, default_url=url, date_config=date_config).as_dict())


@cache
def _import_trafilatura() -> ModuleType:
    with warnings.catch_warnings():
        # trafilatura's downloader, which is unused here, warns if PySocks is missing.
        warnings.filterwarnings("ignore", "SOCKS support in urllib3")
        import trafilatura
    return trafilatura
