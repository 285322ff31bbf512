"""Each URL's PageRank and inlink count, computed on arrays so that no record needs a field for them."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crawl_assets.crawldb.stored_links import serialize_links
from crawl_assets.crawldb.url_record import UrlRecord

_DAMPING = 0.85
_ITERATION_COUNT = 15
_PAGES_PER_BATCH = 5_000


class LinkScores(NamedTuple):
    """One element per record, in the order of the crawl database."""

    scores: NDArray[np.float32]
    inlink_counts: NDArray[np.int32]
    seed_score: float = 0
    """The score that each seed starts with, which is the common unit of all shards. It is not stored."""


class ReceivedScores(NamedTuple):
    """What the links from another shard add to some records. A score is in units of `seed_score`."""

    rows: NDArray[np.int32]
    scores: NDArray[np.float32]
    inlink_counts: NDArray[np.int32]


class _LinkBatch(NamedTuple):
    source_rows: NDArray[np.int32]
    link_counts: NDArray[np.int32]
    target_rows: NDArray[np.int32]
    foreign_counts: NDArray[np.int32]
    """The links to other shards, which take their share of each page's score."""


def compute_link_scores(
    url_records: list[UrlRecord], received_scores: list[ReceivedScores], *, rows_have_moved: bool
) -> LinkScores:
    """Requires `row_index` to be set on every record. The mean score is 1."""
    batches = list(_iter_link_batches(url_records, rows_have_moved=rows_have_moved))
    is_page = np.fromiter((url_record.role == "page" for url_record in url_records), bool, len(url_records))
    inlink_counts = np.zeros(len(url_records), np.int32)
    for source_rows, link_counts, target_rows, _ in batches:
        np.add.at(inlink_counts, target_rows, np.repeat(is_page[source_rows].astype(np.int32), link_counts))
    initial_scores = _build_initial_scores(url_records)
    for received in received_scores:
        np.add.at(initial_scores, received.rows, received.scores)
        np.add.at(inlink_counts, received.rows, received.inlink_counts)
    scores = _propagate_scores(initial_scores, batches)
    url_count = sum(url_record.role != "robots" for url_record in url_records)
    seed_score = url_count / (scores.sum() or 1)
    return LinkScores((scores * seed_score).astype(np.float32), inlink_counts, seed_score)


def get_foreign_link_score(page: UrlRecord, page_score: float) -> float:
    """Return what `page` passes to each of its `foreign_links`."""
    return _DAMPING * page_score / (len(page.links) + _count_foreign_links(page))


def _count_foreign_links(page: UrlRecord) -> int:
    return page.foreign_links.count("\n") + 1 if page.foreign_links else 0


def _build_initial_scores(url_records: list[UrlRecord]) -> NDArray[np.float64]:
    """Only seeds and sitemaps are sources of score, so a link farm cannot create any by adding pages or hosts."""
    return np.fromiter(
        (
            url_record.is_root
            and (url_record.role == "sitemap" if url_record.referrer else url_record.role != "robots")
            for url_record in url_records
        ),
        float,
        len(url_records),
    )


def _propagate_scores(initial_scores: NDArray[np.float64], batches: list[_LinkBatch]) -> NDArray[np.float64]:
    scores, increments = initial_scores.copy(), initial_scores.copy()
    for _ in range(_ITERATION_COUNT):
        previous_increments, increments = increments, np.zeros_like(scores)
        for source_rows, link_counts, target_rows, foreign_counts in batches:
            shares = _DAMPING * previous_increments[source_rows] / np.maximum(link_counts + foreign_counts, 1)
            np.add.at(increments, target_rows, np.repeat(shares, link_counts))
        scores += increments
    return scores


def _iter_link_batches(url_records: list[UrlRecord], *, rows_have_moved: bool) -> Iterator[_LinkBatch]:
    """A redirect counts as a page with one link. A page's link to itself does not count."""
    sources = (page for page in url_records if page.outcome and not (page.skip_reason or page.is_gone))
    for pages in batched(sources, _PAGES_PER_BATCH, strict=False):
        links = serialize_links(
            [(page.redirect_target,) if page.redirect_target else page.links for page in pages],
            rows_have_moved=rows_have_moved,
        )
        source_rows = np.array([page.row_index for page in pages], np.int32)
        page_indexes, target_rows = links.value_parent_indices().to_numpy(), links.values.to_numpy()
        is_counted = source_rows[page_indexes] != target_rows
        link_counts = np.bincount(page_indexes[is_counted], minlength=len(pages)).astype(np.int32)
        foreign_counts = [
            _count_foreign_links(page) if page.foreign_links and not page.redirect_target else 0 for page in pages
        ]
        yield _LinkBatch(source_rows, link_counts, target_rows[is_counted], np.array(foreign_counts, np.int32))
