"""The health baseline of the first publication after a release that parses the same bodies differently.

A corrected value or key is no sign of a broken scraper. So the checks compare with what the new parser reads in the
published bodies, and still detect a redesign that arrives in the same run.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.config.site import PARSER_VERSION
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.columnar import LARGE_STRING, filter_rows, find_indices, to_mask
from crawl_assets.publish.page_ledger import LedgerEntry, PageDiff
from crawl_assets.publish.reconciliation import PUBLISHED_SCHEMA, RECORDS_SCHEMA
from crawl_assets.storage.manifest import SiteManifest


def get_published_site_version(manifest: SiteManifest) -> str | None:
    """Return the digest of the site's files at the last publication, or None if it is unknown."""
    # Earlier releases stored only that of the last run, which is the same unless that run was held.
    summary = manifest.summary
    return summary.get("published_version", None if manifest.hold_issues else summary.get("version"))


def is_parser_upgrade(manifest: SiteManifest, site_version: str | None) -> bool:
    """Return whether only the parser changed. After an edit, a correction cannot be told from a broken rule."""
    is_unedited = site_version is not None and get_published_site_version(manifest) == site_version
    return is_unedited and manifest.summary.get("published_parser", 1) != PARSER_VERSION


class UpgradeBaseline:
    def __init__(self, page_diff: PageDiff, derived_rows: DerivedRows) -> None:
        entries = page_diff.previous_entries | page_diff.removed_entries
        self._body_ids = pa.array([entry.body_id for entry in entries.values()], pa.int64())
        # With `remove_when`, an unlinked page loses its records although it is unchanged.
        linked = (page.request for page in page_diff.live_pages if page.is_linked)
        unchanged = {request for request in linked if page_diff.causes.get(request) == "rules"}
        self._unchanged_requests = pa.array(unchanged, LARGE_STRING)
        self._reread_rows = reread_bodies(
            {request: entry for request, entry in entries.items() if request not in unchanged}, derived_rows
        )

    def build_table(self, name: str, published: pa.Table, unique_records: pa.Table, kept: pa.Table | None) -> pa.Table:
        """Return `published` as the new parser would have published it. `kept` has the rows of `keep: forever`."""
        reread = self._reread_rows.filter(pc.field("problem").is_null())
        is_replaced = to_mask(pc.is_in(published["body_id"], self._body_ids)) & (
            to_mask(pc.is_in(published["request"], self._unchanged_requests))
            | to_mask(pc.is_in(published["request"], reread["request"]))
        )
        is_replaced &= to_mask(pc.is_null(published["missing_since"]))
        sources = [
            unique_records.filter(pc.field("request").isin(self._unchanged_requests)),
            reread.filter((pc.field("table") == name) & pc.field("key").is_valid()).sort_by("request"),
        ]
        # Each row takes its times from a published row of its page.
        replaced, tables = filter_rows(published, is_replaced), []
        for rows in sources:
            indices = find_indices(rows["request"], replaced["request"])
            rows, page_rows = filter_rows(rows, indices >= 0), replaced.take(indices[indices >= 0])
            tables.append(pa.table([*rows.columns[:5], *page_rows.columns[5:]], schema=PUBLISHED_SCHEMA))
        if kept is None:
            tables.append(filter_rows(published, ~is_replaced))
        else:
            times = [kept["last_checked"]] * (len(PUBLISHED_SCHEMA) - len(RECORDS_SCHEMA))
            tables.append(pa.table([*kept.columns, *times], schema=PUBLISHED_SCHEMA))
        baseline = pa.concat_tables(tables)
        return filter_rows(baseline, find_indices(baseline["key"], baseline["key"]) == np.arange(len(baseline)))


def reread_bodies(entries: dict[str, LedgerEntry], derived_rows: DerivedRows) -> pa.Table:
    """Return the processed rows of the published bodies: the first five columns of `RECORDS_SCHEMA`, and `problem`."""
    schema = pa.schema((name, LARGE_STRING) for name in (*RECORDS_SCHEMA.names[:5], "problem"))
    carried = {entry.body_id: entry.carried for entry in entries.values()}
    body_ids, requests = pa.array(carried, pa.int64()), pa.array(entries, LARGE_STRING)
    columns = ["body_id", *(name for name in schema.names if name != "request")]
    tables = (
        rows.append_column("request", requests.take(find_indices(rows["body_id"], body_ids)))
        for rows in derived_rows.find_rows("processed_output", carried, carried, columns=columns)
    )
    return pa.concat_tables([schema.empty_table(), *(rows.select(schema.names).cast(schema) for rows in tables)])
