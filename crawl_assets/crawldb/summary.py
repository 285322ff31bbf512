"""The site statistics stored in the manifest, so that sensors and `crawl status` need to read no other file."""

from collections import Counter

import numpy as np

from crawl_assets.crawldb.crawl_state import CrawlState
from crawl_assets.crawldb.url_record import FOREIGN_SKIP_REASON, UrlRecord
from crawl_assets.crawldb.url_status import UrlStatusResolver
from crawl_assets.storage.manifest import SiteSummary, UrlProblem

_DUE_POINTS = 40
_MAX_PROBLEMS = 20


def build_site_summary(
    state: CrawlState,
    status_resolver: UrlStatusResolver,
    now: float,
    revisits_today: int,
    drained_crawl_started_at: float | None,
) -> SiteSummary:
    counts: Counter[str] = Counter()
    problems: dict[tuple[str, str], UrlProblem] = {}
    waiting = []
    for url_record in state.crawl_db.list_own_urls():
        name, reason, detail = status_resolver.get_status(url_record)
        counts[name] += 1
        if name in ("ready", "delayed") or (
            url_record.next_fetch is not None and (name == "buried" or url_record.is_live)
        ):
            waiting.append(url_record)
        if name in ("skipped", "gone") or url_record.wait_reason or url_record.failure_count or url_record.error:
            kind = name if name in ("skipped", "gone") else "waiting" if url_record.wait_reason else "failed"
            description = (
                reason
                if name in ("skipped", "gone")
                else (detail or reason).partition("\n")[0].replace(url_record.url, "…")
            )
            problem = problems.setdefault(
                (kind, description),
                {"kind": kind, "reason": description, "count": 0, "url": url_record.url, "detail": detail},
            )
            problem["count"] += 1
    times = np.sort(
        [url_record.next_fetch for url_record in waiting if url_record.next_fetch and not url_record.is_buried]
    )
    points = np.unique(np.linspace(0, len(times) - 1, min(_DUE_POINTS, len(times))).astype(int))
    return {
        "states": dict(counts),
        "live": sum(url_record.is_live and url_record.role == "page" for url_record in state.crawl_db),
        "backlog": sum(url_record.outcome is None for url_record in waiting),
        "due_by": [(round(times[point], 1), int(point) + 1) for point in points],
        "run_at": state.schedule.get_next_run_time(waiting, now, revisits_today, drained_crawl_started_at),
        "freshness": state.freshness,
        "problems": sorted(problems.values(), key=lambda problem: -problem["count"])[:_MAX_PROBLEMS],
    }


def list_seed_records(state: CrawlState) -> list[UrlRecord]:
    return [page for page in state.crawl_db if page.is_root and page.referrer is None and page.role != "robots"]


def get_seed_error(state: CrawlState, status_resolver: UrlStatusResolver) -> str | None:
    """Return an error message if no seed could be read in this run."""
    roots = list_seed_records(state)
    targets = [url_record.final_target for url_record in roots if url_record.is_visited or url_record.wait_reason]
    if not targets or any(
        target.skip_reason == FOREIGN_SKIP_REASON
        or (target.last_fetch_succeeded and not target.wait_reason and not target.skip_reason)
        for target in targets
    ):
        return None
    _, reason, detail = status_resolver.get_status(targets[0])
    others = f" (and {len(targets) - 1:,} more)" if len(targets) > 1 else ""
    return f"no seed could be read: {targets[0].url}: {detail or reason}{others}"


def get_scope_hint(state: CrawlState, status_resolver: UrlStatusResolver) -> str | None:
    """If the scope rejects every link on the seeds, return a message that names the setting."""
    links = [
        link
        for url_record in state.crawl_db
        if url_record.is_root and url_record.is_live
        for link in url_record.links
        if not link.is_root
    ]
    rejected = [link for link in links if link.skip_reason and link.skip_reason != "depth"]
    if (
        not rejected
        or len(rejected) < len(links)
        or any(url_record.depth and url_record.is_live for url_record in state.crawl_db)
    ):
        return None
    most_common_reason = Counter(link.skip_reason for link in rejected).most_common(1)[0][0]
    sample = next(link for link in rejected if link.skip_reason == most_common_reason)
    return f"every link was skipped, such as {sample.url}: {status_resolver.get_status(sample)[2]}"
