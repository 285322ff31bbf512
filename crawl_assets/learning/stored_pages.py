"""Bounded samples of a site's stored bodies, read without the lease and without loading the crawl database."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import orjson
import pyarrow.compute as pc

from crawl_assets.core.request import Request
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH
from crawl_assets.parse.page import Page
from crawl_assets.processing.derived_rows import read_stored_bodies
from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.log_reader import group_ids_by_part, read_fetches

_COLUMNS = ["request", "role", "gone", "target", "skip", "body_id", "stored_id", "carried", "depth"]


@dataclass(frozen=True)
class StoredPage:
    body_id: int
    page: Page
    """Parsed on first use."""
    depth: int


class StoredPages:
    """The live pages of a site. A sample reads one row group of the fetch log, of about 4 MB, per page at most."""

    def __init__(self, store: SiteStore, *, include_rejected: bool = False) -> None:
        """With `include_rejected`, a page's current body is its latest one, even if that is not valid."""
        self._store = store
        store.read_manifest()
        is_live = (
            (pc.field("role") == "page")
            & pc.field("body_id").is_valid()
            & ~pc.field("gone")
            & pc.field("target").is_null()
            & pc.field("skip").is_null()
        )
        urls = store.read_table(SNAPSHOT_PATH, SCHEMA, _COLUMNS)
        if include_rejected:
            urls = urls.set_column(urls.schema.get_field_index("body_id"), "body_id", urls["stored_id"])
        self._all_urls = urls
        self._urls = urls.filter(is_live).sort_by([("body_id", "descending")])
        self.requests: list[str] = self._urls["request"].to_pylist()
        """The request identities, with the most recently stored body first."""

    def load_pages(self, requests: Iterable[str]) -> list[StoredPage]:
        """Return the latest valid body of each of `requests` that has one, in the given order."""
        requests = list(dict.fromkeys(requests))
        if not requests:
            return []
        rows = {row["body_id"]: row for row in self._urls.filter(pc.field("request").isin(requests)).to_pylist()}
        pages = {
            rows[body_id]["request"]: StoredPage(body_id, page, rows[body_id]["depth"])
            for body_id, page in self._read_pages({body_id: row["carried"] for body_id, row in rows.items()})
        }
        return [pages[request] for request in requests if request in pages]

    def sample_requests(self, limit: int) -> list[str]:
        """Return a uniform sample of at most `limit` requests, which is the same for the same set of pages."""
        requests = sorted(self.requests)
        random.Random(0).shuffle(requests)
        return requests[:limit]

    def list_seed_requests(self, limit: int) -> list[str]:
        """Return the seeds and their next pages, with the most recently stored body first."""
        requests: list[str] = self._urls.filter(pc.field("depth") == 0)["request"][:limit].to_pylist()
        return requests

    def find_redirected_bodies(self, requests: Collection[str]) -> dict[str, int]:
        """For each of `requests` to which exactly one former page redirects, return that page's last body id."""
        sources = self._all_urls.filter(pc.field("target").is_valid() & pc.field("body_id").is_valid())
        targets = self._all_urls["request"].take(sources["target"]).to_pylist()
        counts = Counter(targets)
        return {
            target: body_id
            for target, body_id in zip(targets, sources["body_id"].to_pylist(), strict=True)
            if target in requests and counts[target] == 1
        }

    def list_earlier_body_ids(self, body_ids: Iterable[int], limit: int) -> dict[int, list[int]]:
        """Return the ids of at most `limit` valid bodies that preceded each of `body_ids`, newest first."""
        histories: dict[int, list[int]] = {body_id: [] for body_id in body_ids}
        origins = {body_id: body_id for body_id in histories}
        for _ in range(limit + 1):
            tables = read_fetches(self._store, origins, ["id", "outcome", "previous_body_id"])
            rows = [row for table in tables for row in table.to_pylist()]
            for row in rows:
                if row["outcome"] == "new" and row["id"] != origins[row["id"]]:
                    histories[origins[row["id"]]].append(row["id"])
            origins = {row["previous_body_id"]: origins[row["id"]] for row in rows if row["previous_body_id"]}
        return histories

    def load_earlier_pages(self, current_pages: dict[int, StoredPage]) -> dict[int, StoredPage]:
        """Load the earlier body ids that are the keys of `current_pages`. `crawl clean` may have deleted some."""
        carried = {body_id: orjson.dumps(current.page.carried).decode() for body_id, current in current_pages.items()}
        return {
            body_id: StoredPage(body_id, page, current_pages[body_id].depth)
            for body_id, page in self._read_pages(dict(carried))
        }

    def _read_pages(self, carried_by_id: dict[int, str | None]) -> Iterator[tuple[int, Page]]:
        for part, ids in group_ids_by_part(self._store, carried_by_id):
            for bodies in read_stored_bodies(self._store, part, ids, carried_by_id):
                for body in bodies:
                    if not body.file_hash:
                        request = Request.from_identity(body.request)
                        fetched_at = datetime.fromtimestamp(body.fetched_at, UTC)
                        carried = orjson.loads(body.carried or "{}")
                        yield body.id, Page(request, body.content, body.headers, fetched_at, carried)
