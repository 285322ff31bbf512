"""Chooses a table's `key`, and the field that links an item to its detail page."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from turbohtml import Element

from crawl_assets.config.settings import Settings
from crawl_assets.learning.candidates import list_element_candidates
from crawl_assets.learning.evaluation import Rule, compile_reader, normalize_text
from crawl_assets.learning.induction.field_types import compile_value_converter, get_literal_type
from crawl_assets.learning.induction.rule_selection import SampleRecord
from crawl_assets.learning.json_candidates import iter_json_leaves

type Row = dict[str, Any]

_IDENTIFIER_NAME = re.compile(r"(?<![a-z])(?:id|uu?id|guid|sku|isbn|gtin|ean|upc|asin|mpn|vin|doi)(?![a-z])|[a-z]Id\b")
_LINK_NAME = re.compile(r"(?i)(?:url|link|href|path)\"?$")
_MEDIA_NAME = re.compile(r"(?i)im(?:a?g)|photo|thumb|logo|icon|avatar|picture|\.(?:jpe?g|png|gif|webp|svg)\b")
_MIN_DETAIL_RECORDS = 3
_MIN_LINKED_SHARE = 0.8


def choose_detail_key(fields: dict[str, Rule], rows: Sequence[Row]) -> list[str]:
    """Return an identifier field, or nothing for the URL. A key that is not unique would lose records."""
    if len(rows) < _MIN_DETAIL_RECORDS:
        return []
    return [
        name for name in fields if _is_identifier(name) and not fields[name].get("many") and _is_unique([name], [rows])
    ][:1]


def choose_list_key(fields: dict[str, Rule], rows_by_page: Sequence[Sequence[Row]]) -> list[str]:
    """Return the fewest and most stable fields that tell apart the rows of each page."""

    def rank_field(name: str) -> int:
        field_type = fields[name].get("type", "text")
        if _is_identifier(name):
            return 0
        if field_type == "url" and not _MEDIA_NAME.search(name):
            return 1
        # A price or a count changes, also when it is text.
        is_quantity = all(re.fullmatch(r"\W*[\d.,]+(?: \S+)?", str(row[name] or 0)) for row in rows_by_page[0])
        return 2 if field_type == "text" and not is_quantity else 3

    names = sorted((name for name in fields if not fields[name].get("many")), key=rank_field)[:8]
    stable_names = [name for name in names if rank_field(name) < 3]
    keys = [list(key) for pool in (stable_names, names) for size in (1, 2, 3) for key in combinations(pool, size)]
    counts = [_count_distinct(key, rows_by_page) for key in keys]
    # One row of a long list may be a header, or a pinned copy of another row.
    min_count = max(counts, default=0) - (len(rows_by_page) if len(rows_by_page[0]) > 10 else 0)
    stable_keys = [
        key for key, count in zip(keys, counts, strict=True) if count >= min_count and rank_field(key[-1]) < 3
    ]
    return max(stable_keys or keys, key=lambda key: _count_distinct(key, rows_by_page), default=list(fields)[:1])


def _is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name) or _IDENTIFIER_NAME.search(name.lower()))


def _count_distinct(key: list[str], rows_by_page: Sequence[Sequence[Row]]) -> int:
    """Count the records that `key` keeps. The same item may be on several pages."""
    keys_by_page = ({tuple(row[name] for name in key) for row in rows} for rows in rows_by_page)
    return sum(None not in values for keys in keys_by_page for values in keys)


def _is_unique(key: list[str], rows_by_page: Sequence[Sequence[Row]]) -> bool:
    return _count_distinct(key, rows_by_page) == sum(map(len, rows_by_page))


def learn_identifier_field(records: Sequence[SampleRecord]) -> tuple[str, Rule] | None:
    """Return the name and the rule of the top-level ID of JSON items."""
    leaves = iter_json_leaves(records[0].scope) if isinstance(records[0].scope, dict) else ()
    paths = [path for path, value, _ in leaves if re.fullmatch(r"(node\.)?\w+", path) and isinstance(value, str | int)]
    for path in sorted(paths, key=len):
        if _is_identifier(name := path.removeprefix("node.")):
            read = compile_reader({"json": path})
            rows = [{name: read(record.page, record.scope)} for record in records if record.page is records[0].page]
            if _is_unique([name], [rows]):
                return name, {"json": path}
    return None


def learn_link_field(records: Sequence[SampleRecord], settings: Settings) -> Rule | None:
    """Return the rule for the link that is different for each item, preferring the one in its heading."""
    page, item = records[0].page, records[0].scope
    rules: list[Rule] = []
    if isinstance(item, Element):
        links = [item] if item.attr("href") else item.select("a[href]" if page.kind == "html" else "link")[:8]
        for link in sorted(links, key=lambda link: not (link.closest("h1, h2, h3, h4") or link.select("h2, h3, h4"))):
            rules += [candidate.rule for candidate in list_element_candidates(page, link, item)[:6]]
    elif isinstance(item, dict):
        rules = [
            {"json": path}
            for path, value, _ in sorted(iter_json_leaves(item), key=lambda leaf: leaf[2])
            if get_literal_type(text := normalize_text(value)) == "url"
            and _LINK_NAME.search(path)
            and not _MEDIA_NAME.search(f"{path} {text}")
        ]
    page_records = [record for record in records if record.page is page]
    convert = compile_value_converter({"type": "url"}, settings)

    def count_links(rule: Rule) -> int:
        read = compile_reader(rule | {"type": "url"})
        urls = {(convert(read(page, record.scope), page) or "").partition("#")[0] for record in page_records}
        return sum(url.startswith("http") and url != page.url for url in urls)

    best_rule = max(rules, key=count_links, default=None)
    if best_rule is None or count_links(best_rule) < _MIN_LINKED_SHARE * len(page_records):
        return None
    return best_rule | {"type": "url"}
