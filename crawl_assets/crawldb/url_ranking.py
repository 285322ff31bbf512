"""The order in which new URLs get a budget that cannot cover them all."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from crawl_assets.core.urls import get_host, get_hostname, get_registered_domain
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.url_record import UrlRecord

type IntArray = NDArray[np.int64]

# The fraction of all pages that a domain or host may have, unless an equal share is larger.
_MAX_SHARE = 0.1
# Of this many new URLs of a host, one is the oldest instead of the best.
_OLDEST_INTERVAL = 4


def rank_for_page_limit(
    crawl_db: CrawlDb, candidates: list[UrlRecord], active_hosts: list[str], *, page_budget: int, batch_size: int
) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return each candidate's rank, and whether it is past its domain's or host's share of the whole budget.

    The rank is by score, but the shares also apply to the next `batch_size` pages, so that hosts progress together.
    """
    rows, scores = crawl_db.find_scores(candidates)
    order, is_excess = np.lexsort((rows, -scores)), np.zeros(len(candidates), bool)
    pages = [page for page in list(crawl_db) if page.is_live and page.role == "page"]
    hosts, host_ids = _encode_hosts(pages + candidates, active_hosts)
    hostnames = (get_hostname(f"http://{host}/") for host in hosts)
    domain_by_host = np.unique([get_registered_domain(name) or name for name in hostnames], return_inverse=True)[1]
    for group_by_host in (np.arange(len(hosts)), domain_by_host):
        group_ids, group_count = group_by_host[host_ids], group_by_host.max() + 1
        share = max(_MAX_SHARE, 1 / group_count)
        candidate_groups = group_ids[len(pages) :][order]
        live_counts = np.bincount(group_ids[: len(pages)], minlength=group_count)
        page_indexes = live_counts[candidate_groups] + _count_predecessors(candidate_groups)
        is_excess[order] |= page_indexes >= share * (len(pages) + page_budget)
        batch_share = int(share * (len(pages) + min(batch_size, page_budget)))
        order = order[np.argsort(np.maximum(page_indexes, batch_share), kind="stable")]
    return np.argsort(order), is_excess


def rank_for_time_limit(crawl_db: CrawlDb, candidates: list[UrlRecord]) -> IntArray:
    """Return each candidate's rank within its host: by score, interleaved with the oldest so that none starves."""
    rows, scores = crawl_db.find_scores(candidates)
    host_ids = _encode_hosts(candidates)[1]
    score_ranks, age_ranks = (
        _count_predecessors(host_ids[order])[np.argsort(order)]
        for order in (np.lexsort((rows, -scores)), np.argsort(rows))
    )
    return np.minimum(score_ranks * _OLDEST_INTERVAL + 1, age_ranks * _OLDEST_INTERVAL * (_OLDEST_INTERVAL - 1))


def _encode_hosts(url_records: list[UrlRecord], other_hosts: Iterable[str] = ()) -> tuple[list[str], IntArray]:
    """Return the distinct hosts, and for each record the index of its host."""
    index_by_host = {host: index for index, host in enumerate(other_hosts)}
    indexes = [index_by_host.setdefault(get_host(record.request), len(index_by_host)) for record in url_records]
    return list(index_by_host), np.array(indexes, np.int64)


def _count_predecessors(group_ids: IntArray) -> IntArray:
    """Return for each element the number of earlier elements with the same value."""
    order = np.argsort(group_ids, kind="stable")
    sorted_ids, counts = group_ids[order], np.empty_like(group_ids)
    counts[order] = np.arange(len(order)) - np.searchsorted(sorted_ids, sorted_ids)
    return counts
