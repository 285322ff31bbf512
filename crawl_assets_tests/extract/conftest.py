import json
import textwrap
from datetime import UTC, datetime

import pyarrow as pa
import pytest
import yaml

from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.settings import Settings
from crawl_assets.config.site import Seed, Site
from crawl_assets.core.request import Request
from crawl_assets.extract.extractor import PageExtractor
from crawl_assets.extract.record_processing import RecordProcessor
from crawl_assets.parse.page import Page
from crawl_assets.storage.schemas import EXTRACTIONS

URL = "http://shop.test/list"
FETCHED_AT = datetime(2024, 3, 10, 12, tzinfo=UTC)


def build_page(body, request=URL, *, content_type=None, carried=None, headers=None):
    is_json = not isinstance(body, str)
    return Page(
        Request(request) if isinstance(request, str) else request,
        (json.dumps(body) if is_json else body).encode(),
        {
            "content-type": content_type or ("application/json" if is_json else "text/html; charset=utf-8"),
            **(headers or {}),
        },
        FETCHED_AT,
        carried or {},
    )


class Scraper:
    """Runs a site's rules and hooks on in-memory pages."""

    def __init__(self, rules="{}", hooks=None):
        settings = Settings.model_validate(yaml.safe_load(textwrap.dedent(rules)))
        self.site = Site(
            "shop", settings, (Seed(URL, {}),), hooks and HookSource("seeds/shop.py", textwrap.dedent(hooks))
        )
        self.extractor = PageExtractor(self.site)

    def extract_raw(self, *args, **kwargs):
        return [record.values for record in self.extractor.extract_records(build_page(*args, **kwargs))]

    def extract_links(self, *args, **kwargs):
        page = build_page(*args, **kwargs)
        return self.extractor.extract_links(page, self.extractor.extract_records(page))

    def extract_requests(self, *args, **kwargs):
        return [link.request for link in self.extract_links(*args, **kwargs)]

    def build_extractions(self, *pages):
        rows = [
            {
                "body_id": body_id,
                "url": page.url,
                "request": page.request.identity,
                "fetched_at": page.fetched_at,
                "table": record.table,
                "values": json.dumps(record.values),
                "base_url": page.base_url,
            }
            for body_id, page in enumerate(pages)
            for record in self.extractor.extract_records(page)
        ]
        return pa.Table.from_pylist(rows, EXTRACTIONS)

    def process_pages(self, *pages):
        return RecordProcessor(self.site).process_extractions(self.build_extractions(*pages)).to_pylist()

    def extract_typed(self, *args, **kwargs):
        return [json.loads(row["record"]) for row in self.process_pages(build_page(*args, **kwargs)) if row["key"]]


@pytest.fixture(scope="session")
def make_scraper():
    return Scraper


@pytest.fixture(scope="session")
def make_page():
    return build_page
