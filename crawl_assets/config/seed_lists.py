"""Parses seed lists: one URL per line, or a table with a `url` column."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation, format_path
from crawl_assets.config.seeds import SeedCollector
from crawl_assets.config.site_files import get_site_file_type
from crawl_assets.config.text_decoding import MAX_SEED_FILE_SIZE, read_text

MAX_LINES_BEFORE_HEADER = 50

_SEPARATORS = ",;\t|"
# In order of preference.
_URL_COLUMNS = (
    re.compile("url", re.IGNORECASE),
    re.compile(r"((page|start|seed|site|web)[ _-]?)?(url|link)s?|uri|href|website", re.IGNORECASE),
)
_COMMENT = re.compile(r"\s#(\s.*|[^=]*)$")
_PAIR_SEPARATOR = re.compile(r"\s+(?=[\w.-]+=)")
_STARTS_WITH_URL = re.compile(r"""\s*["']?(https?://|www\.)""", re.IGNORECASE)


def read_seed_list(path: Path, seeds: SeedCollector, diagnostics: DiagnosticCollector) -> None:
    text = read_text(path, diagnostics, MAX_SEED_FILE_SIZE)
    if text is None:
        return
    file_name = format_path(path)
    header = _find_header(text)
    # A spreadsheet's "Save as text" writes a table to a .txt file.
    if header and (get_site_file_type(path) == "table" or header[1]):
        _read_table(text, *header, file_name, seeds, diagnostics)
    elif get_site_file_type(path) == "table" and not _is_single_column(text):
        diagnostics.add(SourceLocation(file_name, 1), "no column is named url; add a header row such as `url,category`")
    elif get_site_file_type(path) == "table":
        _read_table(text, 0, None, file_name, seeds, diagnostics)
    else:
        _read_lines(text, header[0] if header else 0, file_name, seeds, diagnostics)


def is_plain_list(path: Path) -> bool:
    """Whether a text file has one URL per line, as opposed to a table."""
    header = _find_header(read_text(path, DiagnosticCollector(), MAX_SEED_FILE_SIZE) or "")
    return header is None or header[1] is None


def _iter_lines(text: str) -> Iterator[str]:
    # Not splitlines(), which also breaks at characters that editors do not count as line ends.
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _read_lines(
    text: str, header_line: int, file_name: str, seeds: SeedCollector, diagnostics: DiagnosticCollector
) -> None:
    for line_number, line in enumerate(_iter_lines(text), 1):
        parts = line.split(None, 1)
        if not parts or parts[0].startswith("#") or line_number == header_line:
            continue
        location = SourceLocation(file_name, line_number)
        metadata = _parse_metadata(parts[1], seeds) if len(parts) > 1 else {}
        if metadata is not None:
            seeds.add_url(parts[0], metadata, location)
        elif "/" in parts[0] or "." in parts[0].strip("."):
            diagnostics.add(
                location, "only key=value may follow a URL; give each URL its own line, and write a space as %20"
            )
        else:
            diagnostics.add(location, "not a URL; a line starts with a URL, or with # for a comment")


def _parse_metadata(text: str, seeds: SeedCollector) -> dict[str, str] | None:
    text = _COMMENT.sub("", " " + text.rstrip()).strip()
    metadata = {}
    # Nutch separates pairs with tabs, so that values can contain spaces. Users often type spaces.
    for pair in text.split("\t") if "\t" in text else _PAIR_SEPARATOR.split(text):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if equals and key and "/" not in key:
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            metadata[seeds.resolve_metadata_name(key)] = value[1:-1] if is_quoted else value
        elif pair.strip():
            return None
    return metadata


def _find_header(text: str) -> tuple[int, str | None] | None:
    """Return the header's line number, and its separator if it has several columns. A title may precede it."""
    first_lines = itertools.islice(_iter_lines(text), MAX_LINES_BEFORE_HEADER + 1)
    lines = list(itertools.takewhile(lambda line: not _STARTS_WITH_URL.match(line), first_lines))
    for column in _URL_COLUMNS:
        for line_number, line in enumerate(lines, 1):
            # `#,url` is a header; any other # starts a comment.
            if re.match(r"\s*#(?![,;\t|])", line):
                continue
            for separator in _SEPARATORS:
                cells = [cell.strip().strip("\"'").strip() for cell in line.split(separator)]
                if any(column.fullmatch(cell) for cell in cells):
                    return line_number, separator if len(cells) > 1 else None
    return None


def _is_single_column(text: str) -> bool:
    first_lines = [line.strip() for line in itertools.islice(_iter_lines(text), MAX_LINES_BEFORE_HEADER)]
    cells = (re.sub('^"[^"]*"', "", line).rstrip(_SEPARATORS) for line in first_lines if not line.startswith("#"))
    return not any(separator in cell for cell in cells for separator in _SEPARATORS)


def _iter_rows(
    text: str, skip_count: int, separator: str, file_name: str, diagnostics: DiagnosticCollector
) -> Iterator[tuple[SourceLocation, list[str]]]:
    """Yield the non-empty rows after the first `skip_count` lines."""
    lines = itertools.islice(_iter_lines(text), skip_count, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = skip_count + 1
    try:
        for row in reader:
            cells = [cell.strip().replace("\xa0", " ") for cell in row]
            if any(cells):
                yield SourceLocation(file_name, line_number), cells
            line_number = skip_count + reader.line_num + 1
    except csv.Error as error:
        diagnostics.add(
            SourceLocation(file_name, line_number),
            f'not valid CSV ({error}); close each quote, and write a " inside one as ""',
        )


def _read_table(
    text: str,
    header_line: int,
    separator: str | None,
    file_name: str,
    seeds: SeedCollector,
    diagnostics: DiagnosticCollector,
) -> None:
    if separator is None:
        # With one column, a comma is part of the URL.
        for line_number, line in enumerate(itertools.islice(_iter_lines(text), header_line, None), header_line + 1):
            cell = line.strip().rstrip(_SEPARATORS)
            if cell.strip('" ') and not cell.startswith("#") and not _URL_COLUMNS[0].fullmatch(cell):
                seeds.add_url(cell, {}, SourceLocation(file_name, line_number))
        return
    rows = _iter_rows(text, header_line - 1, separator, file_name, diagnostics)
    location, header_cells = next(rows, (SourceLocation(file_name, header_line), []))
    url_indexes = [
        index
        for column in _URL_COLUMNS
        for index, name in enumerate(header_cells)
        if column.fullmatch(name.strip("' "))
    ]
    if not url_indexes:
        diagnostics.add(location, "no column is named url; check the header's quotes")
        return
    url_index = url_indexes[0]
    names = [seeds.resolve_metadata_name(" ".join(name.split())) for name in header_cells]
    if duplicates := [name for name in names if name and names.count(name) > 1]:
        diagnostics.add(location, f"two columns are named {duplicates[0]!r}; rename one")
    metadata_columns = [(index, name) for index, name in enumerate(names) if name and index != url_index]
    for location, cells in rows:
        url = cells[url_index] if url_index < len(cells) else ""
        if cells == header_cells or (cells[0].startswith("#") and (url_index == 0 or not url)):
            continue
        if any(cells[len(names) :]):
            diagnostics.add(
                location, f'more cells than the header has; put a value containing {separator!r} in "quotes"'
            )
        elif not url:
            diagnostics.add(location, "this row has no url; fill it in, or remove the row")
        else:
            seeds.add_url(
                url,
                {name: cells[index] for index, name in metadata_columns if index < len(cells) and cells[index]},
                location,
            )
