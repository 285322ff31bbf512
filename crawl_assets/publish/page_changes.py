"""For a site without rules: the pages that were added, changed and removed, with a diff of their text."""

import difflib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import orjson
import pyarrow as pa

from crawl_assets.core.request import get_identity_url
from crawl_assets.processing.content_digest import normalize_text
from crawl_assets.processing.derived_rows import DerivedRows
from crawl_assets.publish.journal import PENDING_CHANGES_SCHEMA
from crawl_assets.publish.page_ledger import PageDiff
from crawl_assets.storage.parquet import build_table

MAX_DIFF_CHARACTERS = 20_000
# Aligning lines takes quadratic time. Above this limit, a diff lists only the lines unique to each side.
MAX_DIFF_LINES = 2_000
_PAGES_PER_BATCH = 5_000


class _PageText(NamedTuple):
    title: str | None
    text: str | None


def iter_page_changes(page_diff: PageDiff, derived_rows: DerivedRows, *, reset_baseline: bool) -> Iterator[pa.Table]:
    previous_entries = {} if reset_baseline else page_diff.previous_entries | page_diff.removed_entries
    old_body_ids = {request: entry.body_id for request, entry in previous_entries.items() if entry.indexed}
    new_body_ids = {
        url_record.request: url_record.body_id
        for url_record in page_diff.stale_pages
        if url_record.is_indexed and url_record.body_id
    }
    unchanged = {
        url_record.request
        for url_record in page_diff.stale_pages
        if url_record.is_indexed
        and url_record.changed_body_id <= old_body_ids.get(url_record.request, -1) <= (url_record.body_id or 0)
    }
    requests = sorted(
        (old_body_ids.keys() | new_body_ids.keys()) - unchanged,
        key=lambda key: new_body_ids.get(key) or old_body_ids[key],
    )
    for start in range(0, len(requests), _PAGES_PER_BATCH):
        batch = [
            (request, old_body_ids.get(request), new_body_ids.get(request))
            for request in requests[start : start + _PAGES_PER_BATCH]
        ]
        texts = _load_texts(derived_rows, batch)
        rows = []
        for request, old_id, new_id in batch:
            old, new = (
                None if body_id is None else texts.get(body_id, _PageText(None, None)) for body_id in (old_id, new_id)
            )
            change, fields, diff = "added" if old is None else "removed", None, None
            if old and new:
                (old_title, old_text), (new_title, new_text) = (map(normalize_text, side) for side in (old, new))
                if not (fields := ["title"] * (old_title != new_title) + ["text"] * (old_text != new_text)):
                    continue
                change, diff = "changed", diff_text(old_text, new_text)
            titles = (side and orjson.dumps({"title": side.title}).decode() for side in (old, new))
            rows.append(
                ("pages", request, get_identity_url(request), change, page_diff.causes[request], *titles, fields, diff)
            )
        yield build_table(PENDING_CHANGES_SCHEMA, rows)


def _load_texts(derived_rows: DerivedRows, pages: list[tuple[str, int | None, int | None]]) -> dict[int, _PageText]:
    """Return the title of each body in `pages`, and also the text where a page has both an old and a new body."""
    compared_ids = {body_id for _, old, new in pages if old and new for body_id in (old, new)}
    title_only_ids = {body_id for _, *body_ids in pages for body_id in body_ids if body_id} - compared_ids
    texts = {}
    for ids, columns in ((compared_ids, ["body_id", "title", "text"]), (title_only_ids, ["body_id", "title"])):
        for table in derived_rows.find_rows("parsed_docs", ids, columns=columns):
            texts.update({row["body_id"]: _PageText(row["title"], row.get("text")) for row in table.to_pylist()})
    return texts


def diff_text(before: str, after: str) -> str:
    old, new = ([line.strip() for line in text.splitlines() if line.strip()] for text in (before, after))
    # Skip the common prefix and suffix, except for one line of context.
    start = max(_count_common_prefix(old, new) - 1, 0)
    end = max(_count_common_prefix(old[start + 1 :][::-1], new[start + 1 :][::-1]) - 1, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > MAX_DIFF_LINES:
        old_counts, new_counts = Counter(old), Counter(new)
        lines = [f"-{line}" for line in (old_counts - new_counts).elements()] + [
            f"+{line}" for line in (new_counts - old_counts).elements()
        ]
    else:
        hunks = list(difflib.unified_diff(old, new, lineterm="", n=1))[3:]
        lines = ["…" if line.startswith("@@") else line for line in hunks]
    diff = "\n".join(lines)
    return diff if len(diff) <= MAX_DIFF_CHARACTERS else diff[:MAX_DIFF_CHARACTERS] + "\n… (cut)"


def _count_common_prefix(old: list[str], new: list[str]) -> int:
    return next(
        (index for index, (old_line, new_line) in enumerate(zip(old, new, strict=False)) if old_line != new_line),
        min(len(old), len(new)),
    )
