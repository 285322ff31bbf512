"""Distinguishes a value that left a page from one that the page still displays, and the rules no longer find."""

import re
from typing import Any

_DIGITS = re.compile(r"\d+")
# A page that displays no more than this fraction of a record's values may be a notice that the item is discontinued.
_DISPLAYED_MIN_FRACTION = 0.75

type RawValues = dict[str, Any]


def has_unextracted_value(
    old_text: str, new_text: str, old_values: RawValues, new_values: RawValues, field_name: str | None
) -> bool:
    """Return whether `new_text` still displays the record, including a value that is missing from `new_values`.

    That value must be of `field_name`, if given.
    """
    is_displayed = find_displayed_values(old_text, new_text, old_values)
    has_lost_value = any(
        displayed and not new_values.get(name) and field_name in (None, name)
        for name, displayed in is_displayed.items()
    )
    return has_lost_value and sum(is_displayed.values()) > _DISPLAYED_MIN_FRACTION * len(is_displayed)


def find_displayed_values(old_text: str, new_text: str, old_values: RawValues) -> dict[str, bool]:
    """Return, for each field whose value is in `old_text`, whether `new_text` has such a value after the same word."""
    old_text, new_text = (f" {' '.join(text.split())} " for text in (old_text, new_text))
    masked_text = _DIGITS.sub("0", new_text)
    return {
        name: all(context in masked_text for context in contexts)
        for name, value in old_values.items()
        if isinstance(value, str) and (contexts := _find_contexts(old_text, " ".join(value.split())))
    }


def _find_contexts(text: str, value: str) -> list[str]:
    """Return each occurrence of `value` with the preceding word. Digits are masked, since a price may change too."""
    contexts = []
    for match in re.finditer(rf"(?<!\d){re.escape(value)}(?!\d)", text) if value else ():
        word_start = text.rfind(" ", 0, match.start())
        start = max(text.rfind(" ", 0, word_start), 0)
        contexts.append(_DIGITS.sub("0", text[start : text.find(" ", match.end()) + 1]))
    return contexts
