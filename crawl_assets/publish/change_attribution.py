"""Separates the effects of an edit from those of the site, for pages that changed in the same publication as the rules.

The edit's effect is what the new rules read in the previously published body. Only the rest has the cause `site`, so
that an edit raises no alert.
"""

from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.columnar import LARGE_STRING, filter_by_table
from crawl_assets.publish.journal import PENDING_CHANGES_SCHEMA
from crawl_assets.publish.page_ledger import LedgerEntry
from crawl_assets.publish.parser_upgrade import reread_bodies
from crawl_assets.publish.reconciliation import CandidateTable

type _Change = dict[str, Any]


def iter_attributed_changes(
    candidates: dict[str, CandidateTable], entries: dict[str, LedgerEntry], derived_rows: DerivedRows
) -> Iterator[pa.Table]:
    """Yield the changes of all `candidates`. `entries` has the pages that both the site and an edit changed."""
    if not entries:
        yield from (changes for candidate in candidates.values() for changes in candidate.iter_changes())
        return
    reread = reread_bodies(entries, derived_rows).filter(pc.field("problem").is_null() & pc.field("key").is_valid())
    for name, candidate in candidates.items():
        rows = filter_by_table(reread, name).sort_by("request")
        # Reversed, so that the first record of a key has precedence.
        records = dict(zip(rows["key"].to_pylist()[::-1], rows["record"].to_pylist()[::-1], strict=True))
        # Rules that were repaired after a redesign read only the new body, so the old one is no evidence of a removal.
        redesigned = set(pc.unique(candidate.new["request"]).to_pylist()) - set(rows["request"].to_pylist())
        old_rows = candidate.old.filter(pc.field("request").isin(pa.array(entries.keys() - redesigned, LARGE_STRING)))
        dropped_keys = set(old_rows["key"].to_pylist()) - records.keys()
        for changes in candidate.iter_changes():
            if not pc.any(pc.equal(changes["cause"], "site")).as_py():
                yield changes
                continue
            parts = [part for change in changes.to_pylist() for part in _split_change(change, records, dropped_keys)]
            yield pa.Table.from_pylist(parts, PENDING_CHANGES_SCHEMA)


def _split_change(change: _Change, reread_records: dict[str, str], dropped_keys: set[str]) -> list[_Change]:
    """Return `change` as the edit's part, the site's part, or both in that order."""
    if change["cause"] != "site":
        return [change]
    edit = change | {"cause": "rules"}
    if change["change"] == "removed":
        return [edit if change["key"] in dropped_keys else change]
    if change["key"] not in reread_records:
        return [change]
    reread, after = orjson.loads(reread_records[change["key"]]), orjson.loads(change["after"])
    before = orjson.loads(change["before"]) if change["before"] else reread
    site_fields = [name for name in after | before if after.get(name) not in (before.get(name), reread.get(name))]
    if not site_fields:
        return [edit]
    # A repaired rule finds nothing in the old body. The published value then stands for it.
    intermediate = after | {
        name: before.get(name) if reread.get(name) is None else reread[name] for name in site_fields
    }
    if change["change"] == "changed":
        edit["fields"] = [name for name in change["fields"] if before.get(name) != intermediate.get(name)]
        if not edit["fields"]:
            return [change]
    record = orjson.dumps(intermediate).decode()
    return [edit | {"after": record}, change | {"change": "changed", "before": record, "fields": site_fields}]
