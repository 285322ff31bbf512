"""Short, stable digests for change detection."""

import json

import xxhash


def compute_fingerprint(*values: object) -> str:
    """Hash JSON-like `values`. The order of dict keys is significant, since it determines the column order."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, default=str).encode())
