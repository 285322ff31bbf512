"""Removes characters that have no glyph, so that texts that look the same are equal."""

import re
from typing import Any

import orjson

# The soft hyphen, zero-width spaces, the byte order mark, bidirectional controls and invisible operators.
_FORMAT_CHARACTERS = "\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_CANDIDATE = re.compile(f"[{_FORMAT_CHARACTERS}\u200c\u200d]")
_FORMAT_RUN = re.compile(f"[{_FORMAT_CHARACTERS}]+")
# Joiners select glyphs in emoji and in Arabic and Indic scripts. After Latin, Greek or Cyrillic text they do nothing.
_IDLE_JOINERS = re.compile("(?<![\u0590-\U0010ffff])[\u200c\u200d]+(?![\u0590-\u1fff])")


def remove_invisible_characters(text: str) -> str:
    if text.isascii() or not _CANDIDATE.search(text):
        return text
    words = [(word, _IDLE_JOINERS.sub("", _FORMAT_RUN.sub("", word))) for word in text.split(" ")]
    # A word of only invisible characters would leave two spaces.
    return " ".join(visible for word, visible in words if visible or not word)


def remove_invisible_from_json(value: Any) -> Any:
    """Apply `remove_invisible_characters` to every string in the JSON value `value`."""
    if type(value) is str:
        return remove_invisible_characters(value)
    if type(value) not in (list, dict) or not _CANDIDATE.search(orjson.dumps(value).decode()):
        return value
    if type(value) is list:
        return list(map(remove_invisible_from_json, value))
    return {name: remove_invisible_from_json(item) for name, item in value.items()}
