"""Formatting of counts, times and untrusted text for messages."""

import re
import time
from datetime import UTC, datetime

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sanitize_text(text: object) -> str:
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text))


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_timestamp(timestamp: float) -> str:
    offset_seconds = timestamp - time.time()
    relative = (
        f"in {format_duration(offset_seconds)}" if offset_seconds > 0 else f"{format_duration(-offset_seconds)} ago"
    )
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC ({relative})"
