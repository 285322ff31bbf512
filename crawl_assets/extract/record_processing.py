"""Builds `processed_output` from `extractions`: type conversion, validation, the `process` hook and keys."""

from collections import Counter
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json

from crawl_assets.config.hooks import HookError, load_hooks
from crawl_assets.config.site import Site
from crawl_assets.core.session_tokens import get_stable_identity
from crawl_assets.extract.columns import merge_types
from crawl_assets.extract.conversion import ConversionContext
from crawl_assets.extract.dates import EPOCH
from crawl_assets.extract.record_types import RecordConverter, TypedRecord
from crawl_assets.extract.records import HOOK_DROP_REASON, build_key, is_empty
from crawl_assets.parse.page import BadBody
from crawl_assets.storage.schemas import PROCESSED_OUTPUT, RECORD_COLUMNS

_ROW_SCHEMA = pa.schema([("position", pa.int64()), *((name, pa.string()) for name in RECORD_COLUMNS)])
_Row = dict[str, Any]
"""A row of _ROW_SCHEMA. `position` is the index of its source row in `extractions`."""


class RecordProcessor:
    def __init__(self, site: Site) -> None:
        self._settings = site.settings
        self._hooks = site.hooks and load_hooks(site.hooks)
        self._process_hook = self._hooks and self._hooks.get_hook("process")
        self._converters: dict[str, RecordConverter] = {}

    def process_extractions(self, extractions: pa.Table) -> pa.Table:
        """Return processed rows in input order. `extractions` must contain all rows of each of its pages."""
        tables, values, problems = (extractions[name].to_pylist() for name in ("table", "values", "problem"))
        positions_by_body: dict[int, list[int]] = {}
        for position, body_id in enumerate(extractions["body_id"].to_pylist()):
            positions_by_body.setdefault(body_id, []).append(position)
        # pyarrow imports pandas to make a datetime, or an array from a list, so avoid both.
        fetch_times = extractions["fetched_at"].cast(pa.int64())
        rows: list[_Row] = []
        for positions in positions_by_body.values():
            page = {name: extractions[name][positions[0]].as_py() for name in ("url", "request", "base_url")}
            page["fetched_at"] = EPOCH + timedelta(microseconds=fetch_times[positions[0]].as_py() or 0)
            rows += [_build_error_row(position, problems[position]) for position in positions if problems[position]]
            raw_records = [
                (tables[position], position, values[position]) for position in positions if not problems[position]
            ]
            try:
                rows += self._process_page(page, raw_records)
            except (HookError, BadBody) as error:
                rows.append(_build_error_row(positions[0], str(error)))
        if not rows:
            return pa.Table.from_batches([], PROCESSED_OUTPUT)
        processed = _build_table(sorted(rows, key=itemgetter("position")))
        page_columns = extractions.select(["body_id", "url", "fetched_at"]).take(processed["position"])
        columns = [(processed if name in RECORD_COLUMNS else page_columns)[name] for name in PROCESSED_OUTPUT.names]
        return pa.Table.from_arrays(columns, schema=PROCESSED_OUTPUT)

    def _process_page(self, page: dict[str, Any], raw_records: list[tuple[str, int, str]]) -> list[_Row]:
        context = ConversionContext(page["base_url"] or page["url"], page["fetched_at"])
        url, request = page["url"], get_stable_identity(page["request"] or page["url"])
        rows: list[_Row] = []
        unkeyed_counts: Counter[str] = Counter()
        for table, group in groupby(sorted(raw_records, key=itemgetter(0)), itemgetter(0)):
            converter = self._get_converter(table)
            records = [(position, converter.convert_record(orjson.loads(raw), context)) for _, position, raw in group]
            if self._process_hook:
                records = self._run_process_hook(table, url, context, records)
            for position, record in records:
                if record.drop_reason:
                    key = None
                elif not converter.key_fields:
                    # A hook may yield several records per page, so number them to keep keys unique.
                    unkeyed_counts[table] += 1
                    key = request if unkeyed_counts[table] == 1 else f"{request}#{unkeyed_counts[table]}"
                elif (key := build_key(converter.key_fields, record.values, url)) is None:
                    name = next(
                        name for name in converter.key_fields if name != "url" and is_empty(record.values.get(name))
                    )
                    record.drop_reason = f"key field {name} {converter.describe_empty_field(name, record)}"
                row = {"position": position, "table": table, "key": key, "record": _dump_json(record.values)}
                if record.types or record.failures or record.drop_reason:
                    row["types"] = record.types and _dump_json(record.types)
                    row["failures"] = record.failures and _dump_json(record.failures)
                    row["dropped"] = record.drop_reason
                rows.append(row)
        return rows

    def _get_converter(self, table: str) -> RecordConverter:
        if table not in self._converters:
            rule = self._settings.records.get(table)
            self._converters[table] = RecordConverter(rule, self._settings, has_hooks=self._hooks is not None)
        return self._converters[table]

    def _run_process_hook(
        self, table: str, url: str, context: ConversionContext, records: list[tuple[int, TypedRecord]]
    ) -> list[tuple[int, TypedRecord]]:
        """Call the hook once per page, so that results do not depend on batching."""
        from crawl_assets.extract.data_frames import apply_process_hook

        inputs = [(position, record) for position, record in records if not record.drop_reason]
        if not (inputs and self._hooks and self._process_hook):
            return records
        converter = self._get_converter(table)
        types = merge_types(converter.declared_types, (record.types or {} for _, record in inputs))
        results = [(position, record) for position, record in records if record.drop_reason]
        with self._hooks.convert_errors("process", url):
            returned = apply_process_hook(
                self._process_hook, table, url, [record.values for _, record in inputs], types
            )
        sources = dict(enumerate(inputs))
        for label, raw in returned:
            position, source = sources.get(label, (inputs[-1][0], None))
            results.append((position, converter.convert_hook_row(raw, source.failures if source else None, context)))
        # Missing index labels identify the dropped rows, unless the hook replaced the index.
        labels = {label for label, _ in returned}
        if labels <= sources.keys():
            for label in sorted(sources.keys() - labels):
                sources[label][1].drop_reason = HOOK_DROP_REASON
                results.append(sources[label])
        return results


def _dump_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _build_error_row(position: int, message: str) -> _Row:
    return {"position": position, "problem": message}


def _build_table(rows: list[_Row]) -> pa.Table:
    # Copied, because each bytes object from orjson keeps a buffer of 4 kB.
    lines = list(map(bytearray, map(orjson.dumps, rows)))
    return pyarrow.json.read_json(
        pa.BufferReader(b"\n".join(lines)),
        pyarrow.json.ReadOptions(use_threads=False, block_size=max(map(len, lines)) + 2**20),
        pyarrow.json.ParseOptions(explicit_schema=_ROW_SCHEMA),
    )
