"""The rows that a run has parsed and not yet stored, so that it parses each body at most once."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson
import pyarrow as pa

from crawl_assets.config.site import Site
from crawl_assets.extract.columns import get_declared_columns
from crawl_assets.processing.parse_results import PARSED_SCHEMAS
from crawl_assets.storage import schemas
from crawl_assets.storage.temporary_parts import TemporaryPart, TemporaryParts

DERIVED_SCHEMAS = {**PARSED_SCHEMAS, "processed_output": schemas.PROCESSED_OUTPUT}


class CachedRows(NamedTuple):
    temporary_part: TemporaryPart
    body_ids: frozenset[int] | None
    """The bodies that it covers; None for all of its log part."""


class ParseCache:
    """Temporary Parquet files by asset and log part, for one version of a site's rules."""

    def __init__(self, site: Site, temporary_parts: TemporaryParts) -> None:
        self._site, self._temporary_parts = site, temporary_parts
        documents, links, records, _ = site.fingerprints
        self.fingerprints = {
            "parsed_docs": documents,
            "outlinks": links,
            "extractions": records,
            "processed_output": records,
        }
        self.entries: dict[tuple[str, str], CachedRows] = {}

    def get_schema(self, asset: str) -> pa.Schema:
        metadata = {"rules": self.fingerprints[asset]}
        if asset == "processed_output":  # A backfill may apply rules that have not been published yet.
            metadata["columns"] = orjson.dumps(get_declared_columns(self._site)).decode()
        return DERIVED_SCHEMAS[asset].with_metadata(metadata)

    def add_rows(
        self, log_part: str, rows: Mapping[str, Iterable[pa.Table]], body_ids: frozenset[int] | None = None
    ) -> None:
        for asset, tables in rows.items():
            self.entries[asset, log_part] = CachedRows(
                self._temporary_parts.write_part(self.get_schema(asset), tables), body_ids
            )
