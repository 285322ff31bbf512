"""Finds the header of a grid of cells, from an HTML table or a CSV file, and reads the rows below it by column name."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from turbohtml import Element

MAX_HEADER_INDEX = 50
"""The header is searched in this many non-empty rows."""
MAX_COLUMN_COUNT = 16_384
_MAX_HEADER_DEPTH = 4
# Footnote marks, sort arrows and separators. Symbols such as % and $ distinguish columns.
_INSIGNIFICANT_TEXT = re.compile(r"\[\w{1,2}\]|[\s_.,:;*†‡/()\[\]>\-–—\u00ad\u200b\ufeff\u2190-\u21ff\u25b2-\u25bf]")


class TableRow(NamedTuple):
    """A match of `each: {table: …}` or `each: {csv: true}`."""

    cells: dict[str, Element | str]
    """By the column names in the rule."""
    element: Element | None = None


class Header(NamedTuple):
    row_index: int
    """The index of the last header row."""
    paths: list[tuple[str, ...]]
    """Per column, its texts in the header rows from top to bottom."""
    column_indexes: dict[str, list[int]]
    """The columns of each name that was found. A name has several if its header cell spans them."""

    def is_repeated_by(self, texts: Sequence[str]) -> bool:
        """Return whether the row `texts` repeats a header row, as long tables do."""
        return any(texts) and all(not text or text in path for text, path in zip(texts, self.paths, strict=False))


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str], marked_row_count: int = 0) -> Header:
    """Return the header that has the most of `names`. The first `marked_row_count` rows are known to be header rows."""
    best = Header(0, [], {})
    best_score = (-1, 0)
    for row_index in range(max(0, marked_row_count - 1), min(len(rows), MAX_HEADER_INDEX)):
        paths = _build_paths(rows[max(0, row_index + 1 - _MAX_HEADER_DEPTH) : row_index + 1])
        column_indexes = _match_columns(paths, names, is_marked=row_index < marked_row_count)
        # A line above the header, such as `Date: Monday`, can have a column's name too, but is narrower.
        score = (len(column_indexes), sum(map(bool, rows[row_index])))
        if score > best_score and (score[0] > best_score[0] or best_score[1] <= 2):
            best, best_score = Header(row_index, paths, column_indexes), score
        if len(column_indexes) == len(names) and (len(names) > 1 or score[1] > 2 or row_index < marked_row_count):
            break
    return best


def list_column_names(header: Header) -> list[str]:
    """Return a name for each column: its last header text, or the last two if that is not unique."""
    paths = list(dict.fromkeys(filter(None, header.paths)))
    last_texts = [path[-1] for path in paths]
    return [" ".join(path[-1 - (last_texts.count(path[-1]) > 1) :]) for path in paths]


def _build_paths(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    width = max(map(len, rows))
    paths: list[tuple[str, ...]] = [(text,) if text else () for text in rows[-1]]
    paths += [()] * (width - len(paths))
    for row in reversed(rows[:-1]):
        text = ""
        for index, path in enumerate(paths):
            # A spreadsheet saves a merged cell as its text followed by empty cells.
            text = (row[index] if index < len(row) else "") or (text if path else "")
            if text and path[:1] != (text,):
                paths[index] = (text, *path)
    return paths


def _match_columns(paths: list[tuple[str, ...]], names: Sequence[str], *, is_marked: bool) -> dict[str, list[int]]:
    indexes_by_key: dict[tuple[int, str], list[int]] = {}
    for index, path in enumerate(paths):
        for key in _build_keys(path, is_marked):
            indexes_by_key.setdefault(key, []).append(index)
    column_indexes = {}
    for name in names:
        # `Price 2` is the second column named Price, unless a column has that name.
        base_name, _, ordinal = name.rpartition(" ")
        if indexes := _look_up_name(name, indexes_by_key, paths):
            column_indexes[name] = [index for offset, index in enumerate(indexes) if index == indexes[0] + offset]
        elif re.fullmatch("[2-9]", ordinal):
            column_indexes[name] = _look_up_name(base_name, indexes_by_key, paths)[int(ordinal) - 1 : int(ordinal)]
    return {name: indexes for name, indexes in column_indexes.items() if indexes}


@lru_cache(256)  # Spanning cells repeat a path in many columns.
def _build_keys(path: tuple[str, ...], is_marked: bool) -> set[tuple[int, str]]:
    """Return (rank, text) for each name of a column. Above a marked row of units, an upper text is a name too."""
    return {
        (2 * (end < len(path)) + is_loose, text)
        for end in range(1 if is_marked else len(path), len(path) + 1)
        for start in range(end)
        for is_loose, text in enumerate(_normalize_name(" ".join(path[start:end])))
    }


def _look_up_name(
    name: str, indexes_by_key: dict[tuple[int, str], list[int]], paths: list[tuple[str, ...]]
) -> list[int]:
    """Return the columns named `name`, or [] if they have different headers and the name is therefore ambiguous."""
    for rank, text in enumerate(_normalize_name(name) * 2):
        if text and (indexes := indexes_by_key.get((rank, text))):
            return indexes if len({paths[index] for index in indexes}) == 1 else []
    return []


def _normalize_name(name: str) -> tuple[str, str]:
    """Return `name` without differences of case and spacing, and also without punctuation."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return text, _INSIGNIFICANT_TEXT.sub("", text)
