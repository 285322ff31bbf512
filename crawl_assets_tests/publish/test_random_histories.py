"""Property test: after any sequence of site changes, rule edits and crashes, the tables and journal match a model.

Set HISTORIES=200 to run more random seeds.
"""

import json
import os
from contextlib import suppress
from dataclasses import fields
from random import Random

import pytest

from crawl_assets.storage.log_reader import read_rows_after
from crawl_assets.storage.schemas import ASSET_SCHEMAS
from crawl_assets_tests.publish.random_shop import RandomShop, ReferenceModel, SiteFile

STEPS = 14
_TIME_COLUMNS = ("first_seen", "last_changed", "last_checked", "last_linked")


class SimulatedCrash(Exception):
    pass


class RandomHistory:
    def __init__(self, seed, workspace, serve_site):
        self.random, self.workspace, self.rules = Random(seed), workspace, SiteFile(delist=seed % 2 == 1)
        self.shop = RandomShop(self.random)
        self.site = serve_site({"*": self.shop})
        self.rules.write(workspace, self.site.url)
        self.live, self.seen_keys, self.edited, self.journal = set(), set(), set(), []

    def run_random_step(self):
        random, shop = self.random, self.shop
        shop.faults = {path: fault for path, fault in shop.faults.items() if random.random() < 0.4}
        for _ in range(random.randrange(5)):
            shop.mutate()
        if random.random() < 0.3:
            setting = random.choice(fields(SiteFile)).name
            setattr(self.rules, setting, not getattr(self.rules, setting))
            self.rules.write(self.workspace, self.site.url)
            self.edited.add(setting)
        self.workspace.clock_offset += random.choice([0, 0, 7200, 86400, 3 * 86400])
        draw, refetch = random.random(), random.random() < 0.2
        if draw < 0.15:
            self.workspace.run_site(assets=list(ASSET_SCHEMAS)[: random.randint(2, 6)], refetch=refetch)
        elif draw < 0.3:
            self.crash_during_fetch(random.randint(2, 9))
        else:
            self.run_and_verify(refetch=refetch)

    def crash_during_fetch(self, request_count):
        project, limit = self.workspace.project, len(self.site.log) + request_count
        clock = project.clock

        def read_clock_or_crash():
            if len(self.site.log) >= limit:
                raise SimulatedCrash
            return clock()

        project.clock = read_clock_or_crash
        with suppress(SimulatedCrash):
            self.workspace.run_site(assets=["seeds", "fetched_pages"], refetch=True)
        project.clock = clock

    def run_and_verify(self, *, refetch):
        before = self.read_tables()
        if self.random.random() < 0.15:  # Simulate a crash between publishing records and publishing URLs.
            self.workspace.run_site(assets=list(ASSET_SCHEMAS)[:-1], accept=True)
            self.check_journal()
            before = self.read_tables()
        if self.workspace.run_site(refetch=refetch).is_held:
            assert self.read_tables() == before
            assert self.workspace.read_table("changes") == self.journal
            assert not self.workspace.run_site(assets=["changes"], accept=True).is_held
        self.check_journal()
        self.check_tables()
        self.edited.clear()

    def read_tables(self):
        return {name: self.workspace.read_table(name) for name in self.workspace.get_store().read_manifest().tables}

    def get_path(self, url):
        return url.removeprefix(self.site.url)

    def build_model(self):
        log = read_rows_after(self.workspace.get_store(), "fetched_pages", 0, ["id", "url", "headers"])
        rows = [(row["url"], json.loads(row["headers"] or "{}")) for batch in log for row in batch.to_pylist()]
        snapshots = [
            (self.get_path(url), self.shop.snapshots[int(headers["x-answer"])])
            for url, headers in rows
            if "x-answer" in headers
        ]
        model = ReferenceModel(snapshots, self.rules)
        if any("/list/" in path and model.last_kind.get(path) != "list" for path in model.categories_by_path):
            # An unlinked cursor URL is deleted. If it reappears behind a failing page, it cannot be fetched yet.
            deleted_cursors = {
                path for path, row in self.workspace.read_urls().items() if "?" in path and not row["last_fetched"]
            }
            return ReferenceModel(
                [snapshot for snapshot in snapshots if snapshot[0] not in deleted_cursors], self.rules
            )
        return model

    def check_tables(self):
        model, tables = self.build_model(), self.read_tables()
        live = {path for path, row in self.workspace.read_urls().items() if row["live"]}
        only_blocked = {
            path for path in live - model.last_valid.keys() if model.last_kind[path] in ("block", "error", "detour")
        }
        assert model.possibly_live & model.categories_by_path.keys() <= live - only_blocked <= model.possibly_live
        if not self.edited & {"exclude_category_c", "hooks"}:
            assert {path for path in self.live & model.possibly_live if "?" not in path} <= live
        has_failing_list = any(
            "/list/" in path and model.last_kind.get(path) != "list" for path in model.categories_by_path
        )
        if not has_failing_list:
            assert {path for path in live if "/list/" in path} <= model.categories_by_path.keys()
        self.live = live

        expected = model.build_expected_tables(live)
        assert tables.keys() == {*expected, "ever"}
        for name, records in expected.items():
            rows = {row.get("number", self.get_path(row["url"])): row for row in tables[name]}
            assert len(rows) == len(tables[name])
            # While a list page fails, records missing from other pages may have moved to it.
            assert rows.keys() >= records.keys() if has_failing_list else rows.keys() == records.keys(), name
            for key, (record, path) in records.items():
                row = {field: value for field, value in rows[key].items() if field not in _TIME_COLUMNS}
                if name == "items":
                    assert row.pop("shelf") in model.categories_by_path.get(path, "abc"), path
                assert row == record | {"url": self.site.url + path}
        self.seen_keys |= expected["cards"].keys()
        assert {row["number"] for row in tables["ever"]} >= self.seen_keys

    def check_journal(self):
        journal = self.workspace.read_table("changes")
        assert journal[: len(self.journal)] == self.journal
        assert [change["id"] for change in journal] == sorted({change["id"] for change in journal})
        for change in journal[len(self.journal) :]:
            assert self.edited or change["cause"] == "site"
            must_be_stable = change["table"] == "cards" or (change["table"] == "items" and self.rules.expect)
            if change["change"] == "removed" and must_be_stable and not self.edited - {"color", "hooks"}:
                assert int(change["key"]) in self.shop.ever_absent | self.shop.moved | {7}, change
        self.journal = journal

        replayed = {}
        for change in journal:
            record_key, before, after = (
                (change["table"], change["key"]),
                _parse_non_null_fields(change["before"]),
                _parse_non_null_fields(change["after"]),
            )
            assert replayed.pop(record_key, None) == before != after
            assert change["change"] == ("added" if before is None else "removed" if after is None else "changed")
            if before and after:
                assert set(change["fields"]) == {name for name, _ in before.items() ^ after.items()}
            if after is not None:
                replayed[record_key] = after
        assert replayed == {
            (name, str(row.get("number", row["url"]))): {
                field: value
                for field, value in row.items()
                if value is not None and field not in ("url", *_TIME_COLUMNS)
            }
            for name, rows in self.read_tables().items()
            for row in rows
        }


def _parse_non_null_fields(record):
    return record and {name: value for name, value in json.loads(record).items() if value is not None}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "3"))))
def test_tables_match_model_and_replayed_journal(seed, workspace, serve_site):
    history = RandomHistory(seed, workspace, serve_site)
    for _ in range(STEPS):
        history.run_random_step()
    history.shop.faults = {}
    history.run_and_verify(refetch=True)

    shop = history.shop
    categories = [
        category for name, category in shop.categories.items() if not history.rules.is_excluded(f"/list/{name}")
    ]
    prices = {n: shop.items[n]["price"] * (1 + history.rules.hooks) for category in categories for n in category}
    assert {row["number"]: row["price"] for row in workspace.read_table("cards")} == prices
