"""Recomputes the values that were carried to stored bodies, from the current rules and the linking pages of the time.

The result for a log part depends only on the log up to its end, so the order of a backfill does not matter.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from crawl_assets.core.request import Request
from crawl_assets.processing.derived_rows import CarriedValues, DerivedRows
from crawl_assets.storage import schemas
from crawl_assets.storage.log_reader import parse_first_id

type _Values = dict[str, Any]


class _LogRow(NamedTuple):
    id: int
    request: str
    referrer: str | None
    depth: int | None
    carried: str | None
    outcome: str
    body_id: int | None


class CarriedHistory:
    """Replays the fetch log. Request the parts in ascending order, or the replay restarts."""

    _replayed_part_id: int

    def __init__(self, derived_rows: DerivedRows) -> None:
        self._derived_rows, site = derived_rows, derived_rows.site
        self._carry_rules = [rule for rule in site.settings.follow or () if rule.carry]
        self._seed_metadata = {seed.request: seed.metadata for seed in site.seeds}
        self._has_carry_hook = bool(site.hooks and any("carry" in source for source in site.hooks.sources))
        self.is_needed = site.reads_carried and bool(
            self._carry_rules or self._has_carry_hook or any(self._seed_metadata.values())
        )
        self._reset_replay()

    def compute_overrides(self, log_part: str) -> CarriedValues:
        """Return the values that differ from the logged ones. A logged value stays if it cannot be recomputed."""
        if not self.is_needed:
            return {}
        if parse_first_id(log_part) <= self._replayed_part_id:
            self._reset_replay()
        for earlier_part in self._list_parts_before(log_part):
            for row in self._read_rows(earlier_part):
                self._apply_row(row)
        rows = self._read_rows(log_part)
        self._replayed_part_id = parse_first_id(log_part)
        links_by_body = self._parse_linking_bodies(rows)
        for request, body_id in self._body_ids.items():
            self._set_links(request, links_by_body.get(body_id, {}))
        values_by_row: dict[_LogRow, _Values] = {}
        for row in rows:
            self._apply_row(row)
            if row.id == row.body_id:
                values_by_row[row] = orjson.loads(row.carried or "{}") | self._resolve_values(row.request)
            self._set_links(row.request, links_by_body.get(self._body_ids.get(row.request), {}))
        overrides = {}
        for row, values in values_by_row.items():
            # A page may be fetched shortly before the first page that carries values to it.
            if (all_values := self._resolve_values(row.request) | values) != orjson.loads(row.carried or "{}"):
                overrides[row.id] = orjson.dumps(all_values).decode()
        return overrides

    def _reset_replay(self) -> None:
        self._replayed_part_id = 0
        self._body_ids: dict[str, int | None] = {}
        self._referrers: dict[str, str | None] = {}
        self._depths: dict[str, int] = {}
        self._links_by_body: dict[int | None, dict[str, str]] = {}
        self._links_by_source: dict[str, dict[str, str]] = {}
        self._sources_by_target: dict[str, set[str]] = {}
        self._resolved_values: dict[str, _Values] = {}

    def _list_parts_before(self, log_part: str) -> Iterator[str]:
        store, first_id = self._derived_rows.get_log_store(), parse_first_id(log_part)
        if not self._replayed_part_id:
            self._log_parts = [
                part for day in store.list_days("fetched_pages") for part in store.list_parts("fetched_pages", day)
            ]
        return (part for part in self._log_parts if self._replayed_part_id < parse_first_id(part) < first_id)

    def _read_rows(self, log_part: str) -> list[_LogRow]:
        table = self._derived_rows.get_log_store().read_table(log_part, schemas.FETCHED_PAGES, list(_LogRow._fields))
        return list(map(_LogRow, *(table[name].to_pylist() for name in _LogRow._fields), strict=True))

    def _apply_row(self, row: _LogRow) -> None:
        request, depth = row.request, row.depth or 0
        has_moved = (self._referrers.get(request), self._depths.get(request)) != (row.referrer, depth)
        if has_moved and request in self._resolved_values:
            self._resolved_values.clear()
        self._referrers[request], self._depths[request] = row.referrer, depth
        if row.outcome in ("new", "unchanged", "gone", "redirect"):
            self._body_ids[request] = row.body_id if row.outcome in ("new", "unchanged") else None

    def _parse_linking_bodies(self, rows: list[_LogRow]) -> dict[int | None, dict[str, str]]:
        """Return the carried values by link, for the current bodies and those in `rows` that a `carry` rule reads."""
        known_links = self._links_by_body
        bodies = {*self._body_ids.items(), *((row.request, row.body_id) for row in rows)}
        self._links_by_body = {body_id: known_links.get(body_id, {}) for _, body_id in bodies}
        unparsed_ids = {
            body_id
            for request, body_id in bodies
            if body_id
            and body_id not in known_links
            and (
                self._has_carry_hook
                or any(rule.matches_request(Request.from_identity(request)) for rule in self._carry_rules)
            )
        }
        for body, parse_result in self._derived_rows.parse_links(unparsed_ids):
            self._links_by_body[body.id] = parse_result.carried_by_link or {}
        return self._links_by_body

    def _set_links(self, source: str, links: dict[str, str]) -> None:
        previous_links = self._links_by_source.get(source, {})
        if links == previous_links:
            return
        self._links_by_source[source] = links
        for target in previous_links:
            self._sources_by_target[target].discard(source)
        for target in links:
            self._sources_by_target.setdefault(target, set()).add(source)
        if any(target in self._resolved_values for target in (*previous_links, *links)):
            self._resolved_values.clear()

    def _resolve_values(self, request: str) -> _Values:
        """Merge the values along the links from a seed. As in the crawl, a link that carries values has precedence."""
        chain: dict[str, _Values] = {}
        page: str | None = request
        while page and page not in self._resolved_values and page not in chain:
            if page in self._seed_metadata:
                chain[page], page = self._seed_metadata[page], None
            elif sources := self._sources_by_target.get(page, set()).difference(chain, [page]):
                source = min(sources, key=lambda source: (self._depths[source], source))
                chain[page], page = orjson.loads(self._links_by_source[source][page]), source
            else:
                chain[page], page = {}, self._referrers.get(page)
        values = self._resolved_values.get(page or "", {})
        for page, link_values in reversed(chain.items()):
            self._resolved_values[page] = values = values | link_values if link_values else values
        return values
