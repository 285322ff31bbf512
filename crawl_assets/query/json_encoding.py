"""Encodes Arrow rows as JSON Lines or as one JSON array. Columns that contain JSON text are embedded as values."""

from collections.abc import Iterator
from decimal import Decimal

import orjson
import pyarrow as pa

from crawl_assets.query.tables import is_json_field


def encode_json_lines(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    for batch in reader:
        chunk = bytearray()  # join() would keep every line, and each has a buffer of 4 kB.
        for row in _iter_rows(batch):
            chunk += encode_json_value(row)
            chunk += b"\n"
        yield bytes(chunk)


def encode_json_array(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    yield b"["
    separator = b"\n"
    for batch in reader:
        chunk = bytearray()
        for row in _iter_rows(batch):
            chunk += separator
            chunk += encode_json_value(row)
            separator = b",\n"
        yield bytes(chunk)
    yield b"\n]\n"


def encode_json_value(value: object) -> bytes:
    return orjson.dumps(value, default=_encode_decimal, option=orjson.OPT_UTC_Z)


def list_json_values(field: pa.Field, column: pa.Array) -> list[object]:
    """Return the values of `column` in the form that `encode_json_value` takes."""
    values = column.to_pylist()
    return list(map(_wrap_json_fragment, values) if is_json_field(field) else values)


def _iter_rows(batch: pa.RecordBatch) -> Iterator[dict[str, object]]:
    names = batch.schema.names
    for values in zip(*map(list_json_values, batch.schema, batch.columns, strict=True), strict=True):
        yield dict(zip(names, values, strict=True))


def _wrap_json_fragment(text: str | list[str] | None) -> object:
    if isinstance(text, list):
        return list(map(_wrap_json_fragment, text))
    # A line break in JSON text is white space between tokens, and would split a line of JSON Lines.
    return text and orjson.Fragment(text.replace("\n", " ").replace("\r", " "))


def _encode_decimal(value: object) -> orjson.Fragment:
    if not isinstance(value, Decimal):
        raise TypeError
    return orjson.Fragment(f"{value:f}")
