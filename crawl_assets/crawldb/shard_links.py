"""The links from one shard to another, as stored rows: the best link to each URL, with its depth and carried values."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crawl_assets.core.shards import get_shard_number
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.link_metadata import merge_carried_values
from crawl_assets.crawldb.link_scores import LinkScores, get_foreign_link_score
from crawl_assets.crawldb.url_record import FOREIGN_SKIP_REASON, UNKNOWN_DEPTH, UrlRecord
from crawl_assets.storage.parquet import build_table
from crawl_assets.storage.schemas import SHARD_LINKS

_ROWS_PER_BATCH = 10_000
_SUMMED_COLUMNS = ("link_count", "score")


class ShardLink(NamedTuple):
    """`SHARD_LINKS` describes the fields."""

    request: str
    has_own_values: bool
    is_linked: bool
    depth: int
    source: str | None
    carried: str | None
    role: str = "page"
    skip_reason: str | None = None
    link_count: int = 1
    score: float = 0


def iter_links(tables: Iterable[pa.Table]) -> Iterator[ShardLink]:
    for table in tables:
        for batch in table.to_batches(_ROWS_PER_BATCH):
            yield from map(ShardLink, *batch.to_pydict().values(), strict=True)


def build_parent_link(url_record: UrlRecord) -> ShardLink:
    """Return the link that gives another shard's record of the same URL the position of `url_record`."""
    skip_reason = url_record.skip_reason
    return ShardLink(
        url_record.request,
        bool(url_record.carried) and url_record.carried != (url_record.parent and url_record.parent.carried),
        url_record.is_linked,
        url_record.depth,
        url_record.referrer,
        url_record.carried,
        url_record.role,
        "" if skip_reason in (None, FOREIGN_SKIP_REASON) else skip_reason,
    )


def collect_links(crawl_db: CrawlDb, shard_count: int) -> dict[int, list[pa.Table]]:
    """Return all of a shard's links to other shards, by the number of their target."""
    # In this order, so that every record has a score even while the crawl adds some.
    url_records, link_scores = list(crawl_db), crawl_db.get_link_scores()
    links_by_target: dict[int, list[pa.Table]] = {}
    for batch in batched(enumerate(url_records), _ROWS_PER_BATCH, strict=False):
        links = pa.concat_tables(_build_link_tables(crawl_db, batch, link_scores))
        numbers = find_shard_numbers(links["request"], shard_count)
        for number in np.unique(numbers).tolist():
            links_by_target.setdefault(number, []).append(links.filter(numbers == number))
    return links_by_target


def select_best_links(tables: list[pa.Table]) -> pa.Table:
    """Return up to two rows a URL, sorted: the shortest link with values of its own, and the shortest without."""
    links = pa.concat_tables([SHARD_LINKS.empty_table(), *tables]).combine_chunks()
    if not len(links):
        return links
    keys = [(name, "descending" if name == "is_linked" else "ascending") for name in SHARD_LINKS.names[:5]]
    order = pc.sort_indices(links, keys)
    group_keys = build_link_keys(links).take(order)
    starts = np.flatnonzero(np.append(True, pc.not_equal(group_keys[1:], group_keys[:-1])))
    best_links = links.drop_columns(list(_SUMMED_COLUMNS)).take(order.take(starts))
    sums = (np.add.reduceat(links[name].take(order).to_numpy(), starts) for name in _SUMMED_COLUMNS)
    return pa.table([*best_links.columns, *sums], SHARD_LINKS.names).cast(SHARD_LINKS)


def find_shard_numbers(requests: pa.ChunkedArray, shard_count: int) -> NDArray[np.int64]:
    batches = (requests[start : start + _ROWS_PER_BATCH] for start in range(0, len(requests), _ROWS_PER_BATCH))
    return np.fromiter(
        (get_shard_number(request, shard_count) for batch in batches for request in batch.to_pylist()), np.int64
    )


def build_link_keys(links: pa.Table) -> pa.ChunkedArray:
    """Return the identity of each row of `select_best_links`."""
    return pc.binary_join_element_wise(links["request"], pc.if_else(links["has_own_values"], "\n", ""), "")


def _build_link_tables(
    crawl_db: CrawlDb, indexed_records: Iterable[tuple[int, UrlRecord]], link_scores: LinkScores
) -> tuple[pa.Table, pa.Table]:
    scores, inlink_counts, seed_score = link_scores
    rows: list[ShardLink] = []
    plain_pages: list[ShardLink] = []
    for row, page in indexed_records:
        if page.foreign_links and page.has_active_links:
            link = ShardLink(
                page.foreign_links,
                False,
                page.is_linked,
                page.depth + 1,
                page.request,
                page.carried,
                link_count=int(page.role == "page"),
                score=get_foreign_link_score(page, float(scores[row]) / seed_score),
            )
            if page.carried_by_link:
                rows += _add_own_values(page, link)
            else:
                plain_pages.append(link)
        elif page.depth != UNKNOWN_DEPTH and crawl_db.is_foreign(page):
            score = float(scores[row]) / seed_score
            rows.append(build_parent_link(page)._replace(link_count=int(inlink_counts[row]), score=score))
    return build_table(SHARD_LINKS, rows), _split_requests(plain_pages)


def _add_own_values(page: UrlRecord, link: ShardLink) -> Iterator[ShardLink]:
    """Yield a copy of `link` for each of the page's `foreign_links`."""
    for request in page.list_foreign_links():
        has_own_values, carried = request in (page.carried_by_link or ()), merge_carried_values(page, request)
        yield link._replace(request=request, has_own_values=has_own_values, carried=carried)


def _split_requests(pages: list[ShardLink]) -> pa.Table:
    """Return one row for each line of each `request`, without creating an object per link."""
    rows = build_table(SHARD_LINKS, pages)
    requests = pc.split_pattern(rows["request"].combine_chunks(), "\n")
    links = rows.drop_columns("request").take(pc.list_parent_indices(requests))
    return links.add_column(0, SHARD_LINKS.field("request"), requests.flatten())
