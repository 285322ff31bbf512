"""Scrapy, tuned for speed. Usage: run_scrapy.py pages|api OUTPUT.jsonl URL..."""

import sys
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import HtmlResponse

SETTINGS = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "CONCURRENT_REQUESTS": 64,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "COOKIES_ENABLED": False,
    "DOWNLOAD_DELAY": 0,
    "HTTPPROXY_ENABLED": False,
    "LOG_LEVEL": "ERROR",
    "ROBOTSTXT_OBEY": True,
    # Each of these listens on a port by default.
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}


class PageSpider(Spider):
    """Follows links within each origin. A set of URLs costs less than Scrapy's request fingerprints."""

    name = "pages"

    def __init__(self, start_urls):
        super().__init__(start_urls=start_urls)
        self.known_urls = set(start_urls)

    def parse(self, response):
        if not isinstance(response, HtmlResponse):
            return
        root = response.selector.root
        yield {
            "url": response.url,
            "title": root.findtext(".//title"),
            "heading": next(("".join(heading.itertext()) for heading in root.iter("h1", "h2")), None),
        }
        prefix = "{0.scheme}://{0.netloc}/".format(urlsplit(response.url))
        references = {href.split("#", 1)[0] for href in root.xpath("//a/@href", smart_strings=False)}
        new_urls = {url for url in map(response.urljoin, references) if url.startswith(prefix)} - self.known_urls
        self.known_urls |= new_urls
        yield from (Request(url, dont_filter=True) for url in new_urls)


class ApiSpider(Spider):
    name = "api"

    def parse(self, response):
        data = response.json()
        if data["next"]:
            yield response.follow(data["next"])
        yield from data["items"]


if __name__ == "__main__":
    spider_name, output_path, *start_urls = sys.argv[1:]
    process = CrawlerProcess(SETTINGS | {"FEEDS": {output_path: {"format": "jsonlines", "overwrite": True}}})
    process.crawl({"pages": PageSpider, "api": ApiSpider}[spider_name], start_urls=start_urls)
    process.start()
