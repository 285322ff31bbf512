"""Recovery of the last publication from the journal: the current tables and the next publication's input state."""

from contextlib import closing
from typing import Any

import duckdb
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.crawldb.snapshot import SNAPSHOT_PATH
from crawl_assets.extract.columns import build_typed_table, get_declared_columns, merge_types
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.publish import page_ledger
from crawl_assets.publish.current_table import build_current_table
from crawl_assets.publish.page_record_index import RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA
from crawl_assets.publish.publication import Publication
from crawl_assets.publish.reconciliation import PUBLISHED_PATH, PUBLISHED_SCHEMA
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import get_current_table_path
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.manifest import MergePosition
from crawl_assets.storage.parquet import build_timestamp_array
from crawl_assets.storage.schemas import CHANGES

_COLUMNS = ["id", "table", "key", "url", "change", "cause", "after", "at"]
_LATEST_CHANGE_QUERY = """
    SELECT "table", key, arg_max(url, id) AS url, arg_max(change, id) AS change, arg_max(cause, id) AS cause,
        arg_max(after, id) AS record, max("at") AS last_changed,
        coalesce(max("at") FILTER (change = 'added'), min("at")) AS first_seen
    FROM journal GROUP BY "table", key ORDER BY "table", length(key), key
"""
# A sentinel that matches no page's carried values, so the next publication reprocesses every page.
_UNKNOWN_CARRIED = "unknown"


class PublicationRecovery:
    def __init__(self, context: SiteContext, lease: Lease, now: float) -> None:
        self._context, self._lease, self._now = context, lease, now
        schema = pa.schema(CHANGES.field(name) for name in _COLUMNS)
        options: dict[str, Any] = {
            "memory_limit": "1GB",
            "temp_directory": str(context.temporary_parts.directory / "spill"),
            "autoinstall_known_extensions": False,
            "TimeZone": "UTC",
        }
        with closing(duckdb.connect(config=options)) as connection:
            batches = (batch.cast(schema) for batch in read_rows_after(context.store, "changes", 0, _COLUMNS))
            connection.register("journal", pa.RecordBatchReader.from_batches(schema, batches))
            self._latest_changes = connection.sql(_LATEST_CHANGE_QUERY).to_arrow_table()
        self._live_records = self._latest_changes.filter(pc.field("change") != "removed")
        last_changed_at = pc.max(self._latest_changes["last_changed"]).as_py()
        self._published_at: float | None = lease.manifest.summary.get("published_at") or (
            last_changed_at and last_changed_at.timestamp()
        )

    def drop_out_of_scope_pages(self) -> None:
        """Reapply scope removals, which the fetch log cannot distinguish from orphaned pages that stay live."""
        removed = self._latest_changes.filter((pc.field("change") == "removed") & (pc.field("cause") == "scope"))
        removed_at = dict(zip(*removed.select(["url", "last_changed"]).to_pydict().values(), strict=True))
        state = self._context.crawl_state
        if out_of_scope := [
            url_record
            for url_record in state.crawl_db
            if not url_record.is_linked
            and url_record.url in removed_at
            and (url_record.last_fetched or 0) < removed_at[url_record.url].timestamp()
        ]:
            for url_record in out_of_scope:
                url_record.is_linked = True
            state.link_graph.compute_depths(scope_edited=True)

    def rebuild_publication(self) -> None:
        context, lease = self._context, self._lease
        transaction = Transaction(manifest_update={"tables": {}, "published_fingerprints": {}})
        if self._published_at is not None:
            transaction.manifest_update["published_fingerprints"] = (
                lease.manifest.published_fingerprints or page_ledger.get_publication_fingerprints(context.site)
            )
            pages, last_fetch_id = self._rebuild_page_ledger(self._published_at)
            transaction.summary.update({"published_at": self._published_at, "published_fetch": last_fetch_id})
            if not context.is_sharded_site:
                self._add_table(transaction, page_ledger.LEDGER_PATH, page_ledger.LEDGER_SCHEMA, pages)
            self._add_records(transaction, last_fetch_id)
        kept_paths = {*transaction.files, SNAPSHOT_PATH, get_current_table_path("urls")}
        transaction.deletes = [
            path for directory in ("state", "current") for path in context.store.list_files(directory)
        ]
        transaction.deletes = [path for path in transaction.deletes if path not in kept_paths]
        if context.is_sharded_site:
            transaction.manifest_update["merged_positions"] = self._recover_merged_positions()
        lease.commit(transaction)
        if self._published_at is not None and not context.is_sharded_site:
            self._recover_record_sources()

    def _recover_merged_positions(self) -> dict[str, MergePosition]:
        """Return positions that make the next run merge again, after the changes that are already journaled."""
        positions, merged_until = {}, build_timestamp_array([self._published_at or 0])[0]
        for number, store in enumerate(self._context.store.list_crawl_stores(), 1):
            if stored_position := self._lease.manifest.merged_positions.get(str(number)):
                change_id = stored_position["change_id"]
            else:
                batches = read_rows_after(store, "changes", 0, ["id", "at"])
                last_ids = (pc.max(rows.filter(pc.field("at") <= merged_until)["id"]).as_py() or 0 for rows in batches)
                change_id = max(last_ids, default=0)
            positions[str(number)] = MergePosition(change_id=change_id, published_at=0, run_at=0)
        return positions

    def _recover_record_sources(self) -> None:
        """Recover each record's current source page, which the journal lacks, by committing a no-op publication."""
        context, lease = self._context, self._lease
        publication = Publication(context.site, lease, context.temporary_parts, context.derived_rows, self._now)
        part = publication.prepare(context.crawl_state.crawl_db, context.today, accept=False)
        if part.commit and (publication.held or not publication.changes.total()):
            lease.commit(part.commit[1])
        else:
            # Unpublished bodies are left to a run. Clearing the version makes the sensor start one.
            lease.commit(Transaction(manifest_update={"hold_issues": []}, summary={"version": None}))

    def _add_records(self, transaction: Transaction, last_fetch_id: int) -> None:
        records = self._live_records.filter(pc.field("table") != "pages")
        pages = [self._context.crawl_state.crawl_db.url_records.get(url) for url in records["url"].to_pylist()]
        last_checked = build_timestamp_array([page.last_checked if page else None for page in pages])
        last_linked = build_timestamp_array([page.last_linked if page else None for page in pages])
        for name, times in (("last_checked", last_checked), ("last_linked", last_linked)):
            records = records.append_column(name, pc.coalesce(times, records["last_changed"].cast(times.type)))
        records = records.append_column("request", records["url"])
        records = records.append_column("body_id", self._find_retained_body_ids(records, last_fetch_id))
        self._add_table(transaction, PUBLISHED_PATH, PUBLISHED_SCHEMA, records)
        if not self._context.is_sharded_site:
            self._add_table(transaction, RECORD_INDEX_PATH, RECORD_INDEX_SCHEMA, records)
        for name, columns in self._infer_columns(records).items():
            rows = records.filter(pc.field("table") == name)
            rule, fields = (self._context.site.settings.records.get(name), build_typed_table(columns, rows["record"]))
            table, transaction.manifest_update["tables"][name] = build_current_table(
                columns, fields, rows, with_last_linked=bool(rule and rule.remove_when)
            )
            transaction.files[get_current_table_path(name)] = self._context.temporary_parts.write_part(
                table.schema, [table]
            )

    def _find_retained_body_ids(self, records: pa.Table, last_fetch_id: int) -> pa.Array:
        """Return the last body id of each record retained by `keep`, so that new rules can be applied to that body."""
        store, last_body_ids = self._context.store, {}
        retaining_tables = [name for name, rule in self._context.site.settings.records.items() if rule.keep]
        for batch in (
            store.iter_asset_batches("processed_output", ["table", "key", "body_id"]) if retaining_tables else ()
        ):
            rows = batch.filter(pc.field("table").isin(retaining_tables) & (pc.field("body_id") <= last_fetch_id))
            last_body_ids.update({(row["table"], row["key"]): row["body_id"] for row in rows.to_pylist()})
        keys = zip(records["table"].to_pylist(), records["key"].to_pylist(), strict=True)
        return pa.array(map(last_body_ids.get, keys), pa.int64())

    def _infer_columns(self, records: pa.Table) -> dict[str, dict[str, str]]:
        """Return each table's column types from the manifest, or else from the current rules and hooks."""
        if published_tables := self._lease.manifest.tables:
            return {name: table["columns"] for name, table in published_tables.items()}
        store, declared = self._context.store, get_declared_columns(self._context.site)
        table_types: set[tuple[str, str]] = set()
        for batch in store.iter_asset_batches("processed_output", ["table", "types"]):
            table_types.update(zip(*batch.drop_null().to_pydict().values(), strict=True))
        columns = {}
        for name in {**declared, **dict.fromkeys(records["table"].unique().to_pylist())}:
            types = [orjson.loads(types) for table, types in table_types if table == name]
            # A table that no rule declares any more takes its columns from its first record.
            sample = records.filter(pc.field("table") == name)["record"][:1].to_pylist()
            fallback = {field: "json" for record in sample for field in orjson.loads(record)}
            columns[name] = merge_types(declared.get(name, {}), types) or fallback
        return columns

    def _rebuild_page_ledger(self, published_at: float) -> tuple[pa.Table, int]:
        """Return the page ledger and the id of the last published body.

        Each page gets the last body stored before `published_at`, or the first after it if `crawl clean` deleted those.
        """
        is_page = pc.field("table") == "pages"
        requests = [
            *self._live_records.filter(is_page)["key"].to_pylist(),
            *self._live_records.filter(~is_page)["url"].to_pylist(),
        ]
        body_ids, last_fetch_id = dict.fromkeys(requests, 0), 0
        columns = ["id", "request", "outcome", "fetched_at", "body"]
        for batch in read_rows_after(self._context.store, "fetched_pages", 0, columns):
            stored = batch.filter((pc.field("outcome") == "new") & pc.field("body").is_valid())
            for row_id, request, _, fetched_at in zip(*stored.drop_columns("body").to_pydict().values(), strict=True):
                last_fetch_id = row_id if fetched_at.timestamp() <= published_at else last_fetch_id
                if request in body_ids and (not body_ids[request] or row_id == last_fetch_id):
                    body_ids[request] = row_id
        rows = [
            {"request": request, "body_id": body_id, "carried": _UNKNOWN_CARRIED, "indexed": True}
            for request, body_id in body_ids.items()
            if body_id
        ]
        return pa.Table.from_pylist(rows, page_ledger.LEDGER_SCHEMA), last_fetch_id

    def _add_table(self, transaction: Transaction, path: str, schema: pa.Schema, rows: pa.Table) -> None:
        """Add `rows` to `transaction` as the file `path`. Columns of `schema` that `rows` lacks are null."""
        columns = [rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in schema.names]
        transaction.files[path] = self._context.temporary_parts.write_part(
            schema, [pa.table(columns, schema.names).cast(schema)]
        )
