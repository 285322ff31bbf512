"""Avoids many small files: a run appends its rows to the day's last part while that part is small.

The part keeps its name and is replaced atomically, so readers see each row exactly once.
"""

import pyarrow as pa

from crawl_assets.storage.crawlbase import SiteStore
from crawl_assets.storage.file_store import SMALL_FILE_BYTES

_MAX_DECODED_BYTES = 4 << 20


def read_mergeable_part(store: SiteStore, path: str, schema: pa.Schema) -> pa.Table | None:
    """Read the part if it is small and has `schema`, including the rules fingerprint in its metadata."""
    if store.list_files(path.rpartition("/")[0]).get(path, SMALL_FILE_BYTES) >= SMALL_FILE_BYTES:
        return None
    with store.open_parquet(path) as parquet:
        stored_schema, metadata = parquet.schema_arrow, parquet.metadata
        decoded_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        if (
            decoded_bytes > _MAX_DECODED_BYTES
            or stored_schema != schema
            or (stored_schema.metadata or {}) != (schema.metadata or {})
        ):
            return None
        return parquet.read(use_threads=False).cast(schema)
