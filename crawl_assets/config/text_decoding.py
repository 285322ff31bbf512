"""Reads site files, detecting their encoding."""

from pathlib import Path

from turbohtml.detect import detect

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_path
from crawl_assets.config.site_files import MAX_OTHER_FILE_SIZE

MAX_SEED_FILE_SIZE = 500_000_000


def read_text(path: Path, diagnostics: DiagnosticCollector, max_size: int = MAX_OTHER_FILE_SIZE) -> str | None:
    """Return the text with LF line endings, or add a diagnostic and return None."""
    location = SourceLocation(format_path(path))
    try:
        if path.stat().st_size > max_size:
            diagnostics.add(location, f"larger than {max_size // 10**6} MB, the limit for this kind of file")
            return None
        if not path.is_file():
            diagnostics.add(location, "not a regular file")
            return None
        data = path.read_bytes()
    except OSError as error:
        diagnostics.add(location, f"cannot be read: {error.strerror}")
        return None
    text = decode_text(data)
    if "\0" in text or text.startswith("{\\rtf"):
        diagnostics.add(location, "not plain text in a known encoding; save it as plain text or CSV, in UTF-8")
        return None
    return text


def decode_text(data: bytes) -> str:
    text = data.decode(detect(data).codec or "utf-8", "replace")
    # Concatenated files have a byte-order mark in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
