"""Terminal output. Control characters are replaced, so that page content cannot inject escape sequences."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

from crawl_assets.core.formatters import sanitize_text


def print_message(text: object) -> None:
    """Print `text` to stderr, which receives all output except data."""
    print(sanitize_text(text), file=sys.stderr, flush=True)


def print_event(event: str, site: str, level: str = "info", **values: Any) -> None:
    line = {"time": datetime.now(UTC).isoformat(), "level": level, "event": event, "site": site, **values}
    sys.stderr.write(json.dumps(line) + "\n")


def print_output(text: object) -> None:
    print(sanitize_text(text), flush=True)


def format_table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, *([" ".join(sanitize_text("" if cell is None else cell).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
