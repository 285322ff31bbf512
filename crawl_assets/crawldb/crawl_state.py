"""A site's crawl database, opened for a run: loads the snapshot, replays the log and applies the current settings."""

from crawl_assets.config.site import Site
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.shards import Shard
from crawl_assets.crawldb.action_log import read_kicks
from crawl_assets.crawldb.database import URL_LIMIT_PER_PAGE, CrawlDb
from crawl_assets.crawldb.hold_recheck import get_due_hold_urls
from crawl_assets.crawldb.link_exchange import LinkExchange
from crawl_assets.crawldb.link_graph import LinkGraph
from crawl_assets.crawldb.log_replay import mark_orphans, reparse_pages, replay_log
from crawl_assets.crawldb.missing_keys import MissingKeyTracker
from crawl_assets.crawldb.recrawl_schedule import RecrawlSchedule
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH, load_snapshot, serialize_snapshot
from crawl_assets.crawldb.url_record import FetchReason, UrlRecord
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.manifest import SiteManifest
from crawl_assets.storage.shard_progress import get_merge_position, has_links_in_transit
from crawl_assets.storage.temporary_parts import TemporaryParts


def compute_seed_metadata_digest(site: Site) -> str:
    return compute_fingerprint([seed for seed in site.seeds if seed.metadata])


class CrawlState:
    def __init__(
        self, site: Site, store: SiteStore, manifest: SiteManifest, derived_rows: DerivedRows, now: float
    ) -> None:
        self.crawl_db = crawl_db = (
            load_snapshot(store) if manifest.checkpoint_fetch_id or manifest.checkpoint_fingerprints else CrawlDb()
        )
        crawl_db.shard = store.shard
        crawl_db.url_limit = max(crawl_db.url_limit, URL_LIMIT_PER_PAGE * site.settings.max_pages)
        self._fingerprints = site.fingerprints.to_dict() | {
            "recrawl": compute_fingerprint(site.settings.recrawl.model_dump())
        }
        follow_settings = site.settings.model_dump(mode="json", include={"follow", "robots"})
        self._fingerprints["following"] = compute_fingerprint(
            follow_settings, site.hooks and site.hooks.fingerprint_input
        )
        self._fingerprints["render"] = compute_fingerprint(site.settings.model_dump(include={"render"}))
        edited = {
            name for name, value in self._fingerprints.items() if manifest.checkpoint_fingerprints.get(name) != value
        }
        replay_tracker = (
            MissingKeyTracker(site, crawl_db) if manifest.last_fetch_id > manifest.checkpoint_fetch_id else None
        )
        roots = [url_record for url_record in crawl_db if url_record.is_root] if replay_tracker else []
        if (
            manifest.last_fetch_id > manifest.checkpoint_fetch_id
            or manifest.kick_count > manifest.checkpoint_kick_count
        ):
            replay_log(crawl_db, store, manifest.checkpoint_fetch_id, read_kicks(store, manifest.checkpoint_kick_count))
        self._kick_count = manifest.kick_count
        self.unfinished_run_count = manifest.summary.get("unfinished_runs", 0) + bool(replay_tracker)

        content_assets = frozenset(["extractions" if site.has_records else "parsed_docs"])
        unparsed = [
            url_record
            for url_record in crawl_db
            if url_record.stored_body_id and ("links" in edited or url_record.body_id != url_record.parsed_body_id)
        ]
        reparse_pages(crawl_db, store, derived_rows, unparsed, content_assets | {"outlinks"})
        if edited & {"records", "documents"} and "links" not in edited:
            others = set(crawl_db).difference(unparsed)
            # A rejected body may be valid now, which changes the page's links.
            reparse_pages(
                crawl_db,
                store,
                derived_rows,
                [other for other in others if other.stored_body_id != other.body_id],
                content_assets | {"outlinks"},
            )
            reparse_pages(
                crawl_db,
                store,
                derived_rows,
                [other for other in others if other.stored_body_id == other.body_id],
                content_assets,
            )
        # The `pages` table reads the text of live bodies from the days on which they were stored.
        self._stale_days = (
            {str(get_id_day(url_record.body_id)) for url_record in crawl_db if url_record.body_id}
            if "documents" in edited
            else set()
        )

        if roots and "scope" in edited and "following" not in edited:
            mark_orphans(crawl_db, roots)
        self.link_graph = LinkGraph(site, crawl_db)
        self.link_exchange = store.shard and self._join_shards(site, store, store.shard, manifest, now)
        metadata = compute_seed_metadata_digest(site)
        self._fingerprints["metadata"] = metadata
        self._has_dated_seeds = bool(site.dated_seeds)
        crawl_db.links_changed |= self._has_dated_seeds
        if crawl_db.links_changed or edited or metadata != manifest.checkpoint_fingerprints.get("metadata"):
            self.link_graph.compute_depths(scope_edited="scope" in edited or crawl_db.is_scope_edit_pending)
        for url_record in crawl_db if "scope" in edited else ():
            if url_record.outcome == "skipped":
                url_record.due_reason = FetchReason.SETTINGS_CHANGED
        for url_record in crawl_db if "render" in edited and manifest.checkpoint_fingerprints else ():
            if (
                url_record.outcome
                and url_record.role == "page"
                and self.link_graph.scope.get_render_rule(url_record.url)
            ):
                url_record.due_reason = FetchReason.SETTINGS_CHANGED
        if replay_tracker:  # The crashed run may not have fetched the other list pages.
            replay_tracker.mark_pages_to_recheck()
        self.schedule = RecrawlSchedule(site, crawl_db)
        self.freshness: float | None = manifest.summary.get("freshness")
        if (
            crawl_db.clamp_fetch_times(now)
            or edited
            or (self.link_exchange and self.link_exchange.has_unapplied_links)
            or manifest.last_fetch_id > manifest.checkpoint_fetch_id
            or manifest.kick_count > manifest.checkpoint_kick_count
        ):
            self.freshness = self.schedule.plan_fetches(now)
        self._missing_key_tracker = MissingKeyTracker(site, crawl_db, manifest.summary.get("deferred_removals", {}))
        # An edit may release the hold without any request.
        held_at = manifest.summary.get("held_at") if manifest.hold_issues and not edited else None
        self._hold_rechecks = get_due_hold_urls(crawl_db, store, held_at, now) if held_at else []

    def _join_shards(
        self, site: Site, store: SiteStore, shard: Shard, manifest: SiteManifest, now: float
    ) -> LinkExchange:
        crawl_db, scope = self.crawl_db, site.fingerprints.scope
        exchange = LinkExchange(store, shard, manifest, crawl_db)
        exchange.release_links_if_settled(site.settings.max_time)
        exchange.receive_links()
        crawl_db.links_changed |= exchange.has_unapplied_links
        crawl_db.foreign_page_count = exchange.state.get("foreign_pages", 0)
        site_manifest = exchange.site_manifest
        if site_manifest.get_merged_position(shard.number)["run_at"] == get_merge_position(manifest)["run_at"]:
            exchange.state["merge_deadline"] = now + site.settings.max_time
        exchange.state["is_scope_edit_pending"] = crawl_db.is_scope_edit_pending = any(
            other.checkpoint_fingerprints.get("scope", scope) != scope for other in site_manifest.shards
        ) or (exchange.state.get("is_scope_edit_pending", False) and has_links_in_transit(site_manifest))
        return exchange

    def start_pass(self, now: float, *, is_continuation: bool) -> None:
        """A shard's continuation fetches no URL that the runs of the same pass have fetched, seeds included."""
        if not (exchange := self.link_exchange):
            return
        started_at = min(exchange.state.get("pass_started_at", now), now) if is_continuation else now
        exchange.state["pass_started_at"] = started_at
        for url_record in self.crawl_db if is_continuation else ():
            url_record.is_visited = (url_record.last_fetched or 0) >= started_at and not url_record.due_reason

    def get_due_urls(
        self, now: float, revisits_today: int, *, refetch: bool = False
    ) -> list[tuple[UrlRecord, FetchReason]]:
        reasons = {
            url_record: reason
            for url_record in self.crawl_db
            if (reason := self.schedule.get_due_reason(url_record, now))
        }
        reasons |= {
            url_record: FetchReason.HELD
            for url_record in self._hold_rechecks
            if reasons.get(url_record, FetchReason.REVISIT) == FetchReason.REVISIT
        }
        if refetch:
            refetchable = (
                url_record
                for url_record in self.crawl_db
                if not url_record.skip_reason
                and url_record.role != "robots"
                and (url_record.is_linked or url_record.is_live)
            )
            return list((dict.fromkeys(refetchable, FetchReason.REFETCH) | reasons).items())
        revisits = [url_record for url_record, reason in reasons.items() if reason == FetchReason.REVISIT]
        over_budget = set(revisits).difference(self.schedule.select_within_budget(revisits, now, revisits_today))
        within_budget = [
            (url_record, reason) for url_record, reason in reasons.items() if url_record not in over_budget
        ]
        # Hosts get connections in the order of their first URL, so the least recently fetched come first.
        return sorted(within_budget, key=lambda item: item[0].last_fetched or 0)

    def update_link_graph(self) -> list[tuple[UrlRecord, FetchReason]]:
        """Recompute depths after a crawl. Return the list pages that now need a recheck."""
        if self.crawl_db.links_changed or self._has_dated_seeds:
            self.link_graph.compute_depths(scope_edited=False)
        return [(url_record, FetchReason.RECHECK) for url_record in self._missing_key_tracker.mark_pages_to_recheck()]

    def write_checkpoint(
        self, transaction: Transaction, manifest: SiteManifest, temporary_parts: TemporaryParts, now: float
    ) -> None:
        """Plan the next fetches and add the snapshot to `transaction`, which must commit the rest of the log."""
        self.freshness = self.schedule.plan_fetches(now)
        for url_record in self.crawl_db:
            if url_record.is_linked and (seen_at := (url_record.parent or url_record).last_checked):
                url_record.last_linked = max(url_record.last_linked or 0, seen_at)
        transaction.files[SNAPSHOT_PATH] = temporary_parts.write_part(SCHEMA, serialize_snapshot(self.crawl_db))
        if self.link_exchange:
            self.link_exchange.write_checkpoint(transaction, temporary_parts)
        manifest_updates = transaction.manifest_update
        manifest_updates["checkpoint_fetch_id"] = manifest_updates.get("last_fetch_id", manifest.last_fetch_id)
        manifest_updates["unparsed_days"] = sorted(
            {*manifest_updates.get("unparsed_days", manifest.unparsed_days), *self._stale_days}
        )
        manifest_updates.update(
            {"checkpoint_fingerprints": self._fingerprints, "checkpoint_kick_count": self._kick_count}
        )
