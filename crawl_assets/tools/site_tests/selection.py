"""Selects the few stored pages that together exercise every rule and field of a site."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from urllib.parse import urlsplit

import pyarrow.compute as pc

from crawl_assets.config.site import Site
from crawl_assets.core.request import Request, get_identity_url
from crawl_assets.extract.records import is_empty
from crawl_assets.learning.stored_pages import StoredPages
from crawl_assets.storage.crawlbase import SiteStore, get_current_table_path
from crawl_assets.tools.preview.result import PreviewResult
from crawl_assets.tools.site_tests.saved_pages import SavedPage

MAX_PAGES_PER_RULE = 3
_MIN_PAGES_PER_TABLE = 2
_MAX_URL_SHAPES = 20
_SAMPLE_SIZE = 10

type _Feature = tuple[Hashable, ...]


def list_candidate_requests(site: Site, store: SiteStore, stored_pages: StoredPages) -> list[str]:
    """Return a bounded list of live requests, which includes rare kinds of page."""
    requests = stored_pages.sample_requests(len(stored_pages.requests))
    live_requests = set(requests)
    candidates = list(islice((seed.request for seed in site.seeds if seed.request in live_requests), 2))
    for rule in [*site.settings.records.values(), *(site.settings.follow or ())]:
        matching_requests = (request for request in requests if rule.matches_request(Request.from_identity(request)))
        candidates += islice(matching_requests, MAX_PAGES_PER_RULE)
    example_urls = set(_iter_example_urls(store))
    requests_by_shape: dict[_Feature, str] = {}
    for request in requests:
        if (url := get_identity_url(request)) in example_urls:
            example_urls.remove(url)
            candidates.append(request)
        if len(requests_by_shape) < _MAX_URL_SHAPES:
            requests_by_shape.setdefault(_get_url_shape(url), request)
    return list(dict.fromkeys([*candidates, *requests_by_shape.values(), *requests[:_SAMPLE_SIZE]]))


def _iter_example_urls(store: SiteStore) -> Iterator[str]:
    """Yield, for each published column, the URL of a record that has a value and of one that has none."""
    for table in store.cached_manifest.tables:
        found_features: set[_Feature] = set()
        for batch in store.iter_batches(get_current_table_path(table)):
            for index, column in enumerate(batch.columns):
                for is_filled in (True, False):
                    row_index = pc.index(column.is_valid(), is_filled).as_py()
                    if row_index >= 0 and (index, is_filled) not in found_features:
                        found_features.add((index, is_filled))
                        yield batch["url"][row_index].as_py()


def _get_url_shape(url: str) -> _Feature:
    parts = urlsplit(url)
    directories = re.sub(r"\d+", "0", parts.path).split("/")[1:-1]
    return len(directories), *directories[:1], *sorted(set(re.findall(r"([^&=]+)=", parts.query)))


def select_pages(
    site: Site, kept: list[tuple[SavedPage, PreviewResult]], candidates: list[tuple[SavedPage, PreviewResult]]
) -> list[SavedPage]:
    """Return the pages of `kept`, and greedily those of `candidates` that cover something more."""
    selected = [page for page, _ in kept]
    counts = Counter(feature for _, preview in kept for feature in _list_features(site, preview))
    remaining = [(page, _list_features(site, preview)) for page, preview in candidates]
    table_names = {name for _, preview in [*kept, *candidates] for name in preview.tables}
    max_count = MAX_PAGES_PER_RULE * (len(table_names) + max(len(site.settings.follow or ()), 1))

    def get_gain(features: set[_Feature]) -> tuple[int, int]:
        rule_count = sum(not counts[feature] for feature in features if feature[0] in ("table", "follow"))
        return rule_count, sum(
            counts[feature] < (_MIN_PAGES_PER_TABLE if feature[0] == "table" else 1) for feature in features
        )

    while remaining:
        page, features = best = max(remaining, key=lambda item: (get_gain(item[1]), -len(item[0].body)))
        rule_count, feature_count = get_gain(features)
        if not rule_count and (not feature_count or len(selected) >= max_count):
            break
        remaining.remove(best)
        selected.append(page)
        counts.update(features)
    return selected


def _list_features(site: Site, preview: PreviewResult) -> set[_Feature]:
    tables = {name: table.records for name, table in preview.tables.items() if table.records}
    verdicts = frozenset(link.verdict for link in preview.links if link.is_followed)
    # The combination tells the last page of a list from the others.
    features: set[_Feature] = {("page", frozenset(tables), verdicts)}
    for name, records in tables.items():
        features.add(("table", name))
        features.update(("dropped", name) for record in records if record.drop_reason)
        features.update(
            ("field", name, field, is_empty(value)) for record in records for field, value in record.values.items()
        )
    unmatched_numbers = {int(description.split()[0]) for description in preview.unmatched_rules}
    request = Request.from_identity(preview.request)
    for number, rule in enumerate(site.settings.follow or (), 1):
        if verdicts and number not in unmatched_numbers and rule.matches_request(request):
            features.add(("follow", number))
    return features
