"""Publishes the current tables and the next journal part in one transaction, unless a health check holds them."""

from collections import Counter
from datetime import date
from itertools import chain

from crawl_assets.config.site import PARSER_VERSION, Site
from crawl_assets.crawldb.action_log import log_action
from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.hold_recheck import HOLD_URLS_PATH, write_hold_urls
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish import page_ledger
from crawl_assets.publish.completeness import CompletenessCheck
from crawl_assets.publish.health_issue import HealthIssue
from crawl_assets.publish.journal import assign_ids
from crawl_assets.publish.page_changes import iter_page_changes
from crawl_assets.publish.page_health import check_error_rate, check_page_count, detect_block_pages
from crawl_assets.publish.parser_upgrade import get_published_site_version, is_parser_upgrade
from crawl_assets.publish.record_tables import RecordTables
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import get_current_table_path
from crawl_assets.storage.ids import get_id_day, get_next_id
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import SiteSummary
from crawl_assets.storage.partitions import PartitionPart
from crawl_assets.storage.schemas import CHANGES
from crawl_assets.storage.temporary_parts import TemporaryParts

_MAX_STORED_WARNINGS = 20


class Publication:
    def __init__(
        self, site: Site, lease: Lease, temporary_parts: TemporaryParts, derived_rows: DerivedRows, now: float
    ) -> None:
        self._site = site
        self._lease = lease
        self._temporary_parts = temporary_parts
        self._derived_rows = derived_rows
        self._now = now
        self.issues: list[HealthIssue] = []
        self.changes: Counter[str] = Counter()
        self.held = False

    def prepare(self, crawl_db: CrawlDb, day: date, *, accept: bool, site_version: str | None = None) -> PartitionPart:
        """Return the `changes` part, whose commit publishes or records a hold. `accept` overrides a hold."""
        site = self._site
        store = self._lease.store
        manifest = self._lease.manifest
        temporary_parts = self._temporary_parts
        page_diff = page_ledger.diff_pages(site, crawl_db, store, manifest)
        first_id, since = get_next_id(manifest.last_change_id, day), manifest.summary.get("published_at", 0)
        baseline_error_rate, self.issues = check_error_rate(
            page_diff.live_pages, since, manifest.summary.get("error_rate", 0.0)
        )
        if manifest.published_fingerprints:
            self.issues += detect_block_pages(page_diff, self._derived_rows, since)
        record_tables = None
        if site.has_records or manifest.tables:
            is_upgrade = is_parser_upgrade(manifest, site_version)
            record_tables = RecordTables(
                site, crawl_db, page_diff, store, manifest, self._derived_rows, is_upgrade=is_upgrade
            )
            record_tables.prepare(temporary_parts, self._now)
            self.issues += record_tables.issues
        else:
            self.issues += check_page_count(page_diff, since)
            self.issues += filter(None, [CompletenessCheck(site, crawl_db, manifest.summary, {}).check_pagination()])

        blocking_issues = [issue for issue in self.issues if issue.is_blocking]
        self.held = bool(blocking_issues) and not accept
        if self.held:
            return PartitionPart(store, day, first_id, [], (self._lease, self._build_hold_transaction(blocking_issues)))

        transaction = Transaction(record_tables.write_files(temporary_parts) if record_tables else {})
        # The journal did not track pages while the site had rules, so it restarts from an empty baseline.
        page_changes = (
            ()
            if site.has_records
            else iter_page_changes(page_diff, self._derived_rows, reset_baseline=bool(manifest.tables))
        )
        changes = chain(record_tables.iter_changes() if record_tables else (), page_changes)
        journal = temporary_parts.write_part(CHANGES, assign_ids(changes, first_id, self._now, self.changes))
        if blocking_issues:
            log_action(self._lease, transaction, temporary_parts, "accept", "\n".join(map(str, blocking_issues)))
            self.issues = [issue for issue in self.issues if not issue.is_blocking]
        if page_diff.causes or not manifest.published_fingerprints:
            transaction.files[page_ledger.LEDGER_PATH] = temporary_parts.write_part(
                page_ledger.LEDGER_SCHEMA, [page_diff.columns.select(page_ledger.LEDGER_SCHEMA.names)]
            )
        tables = record_tables.manifest_entries if record_tables else {}
        transaction.deletes = [get_current_table_path(table) for table in manifest.tables if table not in tables]
        transaction.deletes += [HOLD_URLS_PATH] * bool(manifest.hold_issues)
        transaction.manifest_update.update(
            {
                "hold_issues": [],
                "tables": tables,
                "published_fingerprints": page_ledger.get_publication_fingerprints(site),
            }
        )
        if journal.row_count:
            transaction.manifest_update["last_change_id"] = first_id + journal.row_count - 1
        transaction.summary |= SiteSummary(
            published_at=self._now,
            published_version=site_version,
            published_parser=PARSER_VERSION,
            published_fetch=manifest.last_fetch_id,
            error_rate=baseline_error_rate,
            deferred_removals=record_tables.deferred_removals if record_tables else {},
            warnings=[str(issue) for issue in self.issues if not issue.is_error][:_MAX_STORED_WARNINGS],
            incomplete={issue.incomplete_table: str(issue) for issue in self.issues if issue.incomplete_table},
        )
        return PartitionPart(store, get_id_day(first_id), first_id, journal, (self._lease, transaction))

    def _build_hold_transaction(self, issues: list[HealthIssue]) -> Transaction:
        manifest = self._lease.manifest
        hold_urls = write_hold_urls(self._temporary_parts, {request for issue in issues for request in issue.urls})
        return Transaction(
            {HOLD_URLS_PATH: hold_urls},
            manifest_update={"hold_issues": [issue.to_dict() for issue in issues]},
            summary={}
            if manifest.hold_issues
            else {"held_at": self._now, "published_version": get_published_site_version(manifest)},
        )
