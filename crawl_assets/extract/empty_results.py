"""Recognizes the response of a search API that omits its list when there is no result."""

import re
from typing import Any

MISSING_LIST_ERROR = "the JSON has no list at"
_COUNT_KEY = re.compile(
    r"(total|count|(total|num|nb)_?(count|results|hits|items|found)|results?_?count)", re.IGNORECASE
)
_ERROR_KEY = re.compile(r"err|message|msg|exception|fault|reason|detail", re.IGNORECASE)
_STATUS_KEY = re.compile(r"status|success|code|^ok$", re.IGNORECASE)
_SUCCESS_VALUES = ("ok", "success", "true", "200", "zero_results")


def is_empty_result(document: Any) -> bool:
    """Return whether `document` states a result count of 0, and has neither an error nor data under another key."""
    members = _flatten_members(document) if isinstance(document, dict) else []
    counts = [value for key, value in members if _COUNT_KEY.fullmatch(key)]
    return (
        bool(counts)
        and all(str(count) == "0" for count in counts)
        and not any(
            (value and (isinstance(value, list) or _ERROR_KEY.search(key)))
            or (_STATUS_KEY.search(key) and str(value).lower() not in _SUCCESS_VALUES)
            for key, value in members
        )
    )


def _flatten_members(document: dict[str, Any]) -> list[tuple[str, Any]]:
    members = list(document.items())
    for _, value in members:  # The loop also visits the members that it appends.
        if isinstance(value, dict):
            members.extend(value.items())
    return members
