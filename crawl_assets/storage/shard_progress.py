"""What a site's shards have left to do, and how many pages each may have. All of it follows from their manifests.

Every function takes the result of `SiteStore.read_site_manifest`.
"""

from collections import Counter
from itertools import accumulate, pairwise
from statistics import fmean

from crawl_assets.storage.lease import get_lease_holder
from crawl_assets.storage.manifest import MergePosition, SiteManifest, SiteSummary, UrlProblem


def has_unread_links(site: SiteManifest, number: int) -> bool:
    received_digests = site.shards[number - 1].shard_state.get("received", {})
    return any(
        source.shard_state.get("sent", {}).get(str(number)) != received_digests.get(str(source_number))
        for source_number, source in enumerate(site.shards, 1)
    )


def has_links_in_transit(site: SiteManifest) -> bool:
    return any(has_unread_links(site, number) for number in range(1, len(site.shards) + 1))


def list_waiting_shards(site: SiteManifest) -> list[int]:
    """Return the numbers of the shards that need another run to finish the crawl."""
    shards = dict(enumerate(site.shards, 1))
    if has_links_in_transit(site):
        numbers = {number for number in shards if has_unread_links(site, number)}
    else:
        numbers = {number for number, shard in shards.items() if shard.shard_state.get("withheld_at")}
    for number, shard in shards.items():
        max_pages = shard.shard_state.get("exhausted_max_pages")
        if max_pages and compute_page_limit(site, number, max_pages, max_pages) > site.page_claims.get(str(number), 0):
            numbers.add(number)
        if shard.lease and not get_lease_holder(shard):  # It was killed, and may not have published.
            numbers.add(number)
    return sorted(numbers)


def is_settled(site: SiteManifest) -> bool:
    """Whether every shard has published the effects of all links. Until then, a record may be between two shards."""
    return not list_waiting_shards(site) and not any(
        shard.lease or shard.unparsed_days or "last_run" not in shard.summary for shard in site.shards
    )


def compute_page_limit(site: SiteManifest, number: int, max_pages: int, requested_count: int) -> int:
    """Return how many live pages a shard may have, so that all shards together stay within `max_pages`.

    It gets an equal share if that is unclaimed. Up to `requested_count`, it also gets the shares of idle shards.
    """
    share = -(-max_pages // len(site.shards))
    unclaimed_count = unreserved_count = max_pages
    for other_number, other in enumerate(site.shards, 1):
        if other_number != number:
            claim = site.page_claims.get(str(other_number), 0)
            is_active = (
                get_lease_holder(other) or "last_run" not in other.summary or has_unread_links(site, other_number)
            )
            unclaimed_count -= claim
            unreserved_count -= max(claim, share) if is_active else claim
    return max(min(share, unclaimed_count), min(requested_count, unreserved_count), 0)


def get_merge_position(shard: SiteManifest) -> MergePosition:
    """Return the position that the site has once it has merged all of `shard`."""
    return MergePosition(
        change_id=shard.last_change_id,
        published_at=shard.summary.get("published_at", 0),
        run_at=shard.summary["last_run"]["at"] if "last_run" in shard.summary else 0,
    )


def has_unmerged_runs(site: SiteManifest) -> bool:
    """While the site is held, only `run_at` advances."""
    is_held = any(shard.hold_issues for shard in site.shards)
    return is_held != bool(site.hold_issues) or any(
        merged["run_at"] != position["run_at"] or (merged != position and not is_held)
        for number, position in enumerate(map(get_merge_position, site.shards), 1)
        for merged in [site.get_merged_position(number)]
    )


def sum_url_counts(site: SiteManifest) -> SiteSummary:
    """Return the part of a summary that describes URLs, for all shards together."""
    summaries = [shard.summary for shard in site.shards]
    states: Counter[str] = Counter()
    problems: dict[tuple[str, str], UrlProblem] = {}
    due_increments: list[tuple[float, int]] = []
    for summary in summaries:
        states.update(summary.get("states", {}))
        for problem in summary.get("problems", ()):
            key = problem["kind"], problem["reason"]
            problems.setdefault(key, problem | {"count": 0})["count"] += problem["count"]
        due_counts = pairwise([(0.0, 0), *summary.get("due_by", ())])
        due_increments += ((time, count - previous_count) for (_, previous_count), (time, count) in due_counts)
    due_increments.sort()
    due_totals = accumulate(count for _, count in due_increments)
    fresh_counts = [
        (freshness, summary["live"])
        for summary in summaries
        if (freshness := summary.get("freshness")) and summary["live"]
    ]
    return SiteSummary(
        states=dict(states),
        live=sum(summary.get("live", 0) for summary in summaries),
        backlog=sum(summary.get("backlog", 0) for summary in summaries),
        due_by=[(time, total) for (time, _), total in zip(due_increments, due_totals, strict=True)],
        freshness=fmean(*zip(*fresh_counts, strict=True)) if fresh_counts else None,
        problems=sorted(problems.values(), key=lambda problem: -problem["count"]),
    )
