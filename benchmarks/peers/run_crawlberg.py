"""crawlberg, a Rust crawler that also converts each page to Markdown. Usage: run_crawlberg.py OUTPUT.jsonl URL..."""

import asyncio
import json
import sys
from pathlib import Path

from crawlberg import crawl, create_engine
from crawlberg.options import BrowserConfig, CrawlConfig, SsrfPolicy

CONFIG = CrawlConfig(
    browser=BrowserConfig(mode="never"),
    download_documents=False,
    max_concurrent=8,
    max_depth=100,
    max_pages=100_000,
    rate_limit_ms=0,
    respect_robots_txt=True,
    # The benchmark's servers are on loopback.
    ssrf=SsrfPolicy(deny_private=False),
    stay_on_domain=True,
)


async def crawl_site(start_url):
    """An engine for each site makes `max_concurrent` a limit per host."""
    result = await crawl(create_engine(CONFIG), start_url)
    return "".join(
        json.dumps({"url": page.url, "title": page.metadata.title}) + "\n"
        for page in result.pages
        if page.status_code == 200 and "html" in page.content_type
    )


async def crawl_sites(start_urls):
    return "".join(await asyncio.gather(*map(crawl_site, start_urls)))


if __name__ == "__main__":
    output_path, *start_urls = sys.argv[1:]
    Path(output_path).write_text(asyncio.run(crawl_sites(start_urls)))
