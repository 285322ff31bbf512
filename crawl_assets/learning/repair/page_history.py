"""Reads a bounded sample of a site's pages, each with its earlier bodies and the values that were published from it."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any

import orjson
import pyarrow.compute as pc

from crawl_assets.config.rules import PageRule
from crawl_assets.config.site import Site
from crawl_assets.core.request import Request
from crawl_assets.learning.evaluation import normalize_text
from crawl_assets.learning.stored_pages import StoredPage, StoredPages
from crawl_assets.publish.reconciliation import PUBLISHED_PATH, PUBLISHED_SCHEMA
from crawl_assets.storage.crawlbase import SiteStore

_MAX_SAMPLE_PAGES = 100
_MAX_SAMPLE_BYTES = 8 << 20
_MIN_SAMPLE_PAGES = 12
_RECENT_BODY_COUNT = 2
# For the first `_MIN_SAMPLE_PAGES`, these indexes into the earlier bodies are read too, and the oldest.
_DISTANT_BODY_INDEXES = (3, 7, 15, 31)
_MAX_HISTORY_LENGTH = 64
_MAX_JOURNAL_PARTS = 30
_MAX_JOURNAL_ROWS = 1_000_000


@dataclass
class PageHistory:
    current: StoredPage
    earlier: list[StoredPage]
    """Newest first."""
    published: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    """By table and field: the published values, and those that they replaced since the last edit of the rule."""


@dataclass
class SiteSample:
    histories: list[PageHistory]
    requests: frozenset[str] = frozenset()
    """All live pages of the site."""


def read_site_sample(site: Site, store: SiteStore) -> SiteSample:
    # A redesign can make bodies invalid, through `expect` or the `each` of a JSON API.
    stored_pages = StoredPages(store, include_rejected=True)
    pages = _load_sample(site, stored_pages)
    body_ids = [page.body_id for page in pages]
    earlier_ids = stored_pages.list_earlier_body_ids(body_ids[_MIN_SAMPLE_PAGES:], _RECENT_BODY_COUNT)
    for body_id, ids in stored_pages.list_earlier_body_ids(body_ids[:_MIN_SAMPLE_PAGES], _MAX_HISTORY_LENGTH).items():
        distant_ids = (ids[index] for index in _DISTANT_BODY_INDEXES if index < len(ids))
        earlier_ids[body_id] = [*ids[:_RECENT_BODY_COUNT], *distant_ids, *ids[-1:]]
    histories = {page.page.request.identity: PageHistory(page, []) for page in pages}
    for request, body_id in _add_published_values(store, histories).items():
        # During a hold, the published body is the last one on which the rules are known to have worked.
        if body_id < (current_id := histories[request].current.body_id):
            earlier_ids[current_id].append(body_id)
    for request, body_id in stored_pages.find_redirected_bodies(histories).items():
        earlier_ids[histories[request].current.body_id].append(body_id)
    earlier = stored_pages.load_earlier_pages({old_id: page for page in pages for old_id in earlier_ids[page.body_id]})
    for history in histories.values():
        loaded_ids = earlier.keys() & earlier_ids[history.current.body_id]
        history.earlier = [earlier[body_id] for body_id in sorted(loaded_ids, reverse=True)]
    _add_replaced_values(store, histories)
    return SiteSample(list(histories.values()), frozenset(stored_pages.requests))


def _load_sample(site: Site, stored_pages: StoredPages) -> list[StoredPage]:
    """Take pages for each rule in turn: the seeds, the newest bodies, which show a redesign first, and random ones."""
    rules: list[PageRule] = [*site.settings.records.values(), *(site.settings.follow or ())]
    shuffled = stored_pages.sample_requests(len(stored_pages.requests))
    selections = [stored_pages.list_seed_requests(_MIN_SAMPLE_PAGES // 2)]
    for rule in {(rule.match, rule.match_body): rule for rule in rules}.values():
        for requests in (stored_pages.requests, shuffled):
            matching = (request for request in requests if rule.matches_request(Request.from_identity(request)))
            selections.append(list(islice(matching, _MAX_SAMPLE_PAGES)))
    requests = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*selections)))))
    first_count = max(_MIN_SAMPLE_PAGES, 2 * len(selections))
    pages = stored_pages.load_pages(requests[:first_count])
    mean_size = sum(len(page.page.body) for page in pages) // (len(pages) or 1)
    limit = min(_MAX_SAMPLE_PAGES, _MAX_SAMPLE_BYTES // (mean_size or 1))
    return pages + stored_pages.load_pages(requests[first_count:limit])


def _add_published_values(store: SiteStore, histories: dict[str, PageHistory]) -> dict[str, int]:
    """Return the id of the body from which each page's records were published."""
    published = store.read_table(PUBLISHED_PATH, PUBLISHED_SCHEMA, ["table", "request", "record", "body_id"])
    rows = published.filter(pc.field("request").isin(list(histories) or [""])).to_pylist()
    for row in rows:
        for name, value in orjson.loads(row["record"]).items():
            histories[row["request"]].published[row["table"], name].update(_list_texts(value))
    return {row["request"]: row["body_id"] for row in rows if row["body_id"]}


def _add_replaced_values(store: SiteStore, histories: dict[str, PageHistory]) -> None:
    histories_by_url = defaultdict(list)
    for history in histories.values():
        histories_by_url[history.current.page.url].append(history)
    edited_fields = set()
    row_count = 0
    for path in list(store.list_files("changes"))[::-1][: _MAX_JOURNAL_PARTS * bool(histories)]:
        if row_count > _MAX_JOURNAL_ROWS:
            break
        rows = []
        for batch in store.iter_batches(path, ["table", "url", "cause", "fields", "before"]):
            row_count += len(batch)
            rows += batch.filter(
                pc.field("url").isin(list(histories_by_url)) & pc.field("before").is_valid()
            ).to_pylist()
        for row in reversed(rows):
            for name, value in orjson.loads(row["before"]).items():
                if row["cause"] == "rules" and name in (row["fields"] or ()):
                    edited_fields.add((row["table"], name))
                for history in histories_by_url[row["url"]] if (row["table"], name) not in edited_fields else ():
                    history.published[row["table"], name].update(_list_texts(value))


def _list_texts(value: Any) -> list[str]:
    return [normalize_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
