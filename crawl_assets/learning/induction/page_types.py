"""Selects the pages that a rule is tested on: those of the example's type, and some of each other type."""

from collections.abc import Iterable, Sequence

from crawl_assets.core.request import get_identity_url
from crawl_assets.learning.evaluation import select_strings
from crawl_assets.learning.induction.url_patterns import UrlShape, get_url_shape, measure_url_distance
from crawl_assets.learning.json_candidates import is_json_page
from crawl_assets.learning.selectors import is_stable_name
from crawl_assets.parse.page import Page

_MAX_SAME_SHAPE, _MAX_OTHER_SHAPES = 20, 12
_MIN_OVERLAP = 0.3


def select_requests(url: str, requests: Iterable[str]) -> list[str]:
    """Return some of `requests` that have the shape of `url`, and one or two of each of the nearest other shapes."""
    by_shape: dict[UrlShape, list[str]] = {}
    for request in requests:
        by_shape.setdefault(get_url_shape(get_identity_url(request)), []).append(request)
    shape = get_url_shape(url)
    selected = by_shape.pop(shape, [])[:_MAX_SAME_SHAPE]
    groups = [by_shape[other] for other in sorted(by_shape, key=lambda other: measure_url_distance(shape, other))]
    others = [group[index] for index in range(3) for group in groups if index < len(group)]
    return selected + others[: _MAX_OTHER_SHAPES + (_MAX_SAME_SHAPE - len(selected)) // 2]


def select_similar_pages(page: Page, other_pages: Sequence[Page]) -> list[Page]:
    """Return those of `other_pages` that seem to come from the template of `page`."""
    shape, features = get_url_shape(page.url), _list_page_features(page)
    candidates = [(other, get_url_shape(other.url) == shape, _list_page_features(other)) for other in other_pages]
    candidates = [item for item in candidates if measure_overlap(features, item[2]) >= _MIN_OVERLAP]
    siblings = [other_features for _, has_same_shape, other_features in candidates if has_same_shape]
    # Every page of a site shares its header and footer, so one with another URL shape needs nearly the whole template.
    template = {name for name in features if sum(name in sibling for sibling in siblings) >= 0.8 * len(siblings)}
    min_share = 0.95 if len(siblings) > 2 else 0.85
    return [
        other
        for other, has_same_shape, other_features in candidates
        if has_same_shape or len(template & other_features) >= min_share * len(template)
    ]


def measure_overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / (len(first | second) or 1)


def _list_page_features(page: Page) -> set[str]:
    if is_json_page(page):
        data = page.json[0] if isinstance(page.json, list) and page.json else page.json
        return {f"json {key}" for key in data} if isinstance(data, dict) else {"json"}
    if page.kind not in ("html", "xml"):
        return set()
    names = {name for value in set(select_strings(page.tree, "//@class | //@id")) for name in value.split()}
    return {f".{name}" for name in names if is_stable_name(name)} | {item.tag for item in page.tree.iter_elements()}
