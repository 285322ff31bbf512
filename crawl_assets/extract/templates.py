"""Renders templates such as `/items/{id}`."""

from collections.abc import Callable
from typing import Any

from crawl_assets.config.expressions import TEMPLATE_SLOT, is_template
from crawl_assets.extract.form_encoding import percent_encode
from crawl_assets.extract.records import is_empty, to_text


def render_template(
    template: str, get_value: Callable[[str], Any], *, is_url: bool, query_charset: str | None = None
) -> str | None:
    """Return None if a value is missing. With `is_url`, escape values so they add no host, segment or parameter."""
    text, *parts = TEMPLATE_SLOT.split(template)
    for keeps_slashes, name, literal in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        value = get_value(name or "value")
        if is_empty(value):
            return None
        value_text = to_text(value)
        if is_url and (text or name != "url"):
            value_text = percent_encode(
                value_text, query_charset if "?" in text else None, "/" if keeps_slashes else ""
            )
            # URL parsers resolve dot segments even if they are percent-encoded.
            if "?" not in text and not {".", ".."}.isdisjoint(value_text.split("/")):
                return None
            if keeps_slashes and text in ("", "/") and (text + value_text).startswith("//"):
                value_text = value_text.lstrip("/") if text else "/" + value_text.lstrip("/")
        text += value_text + literal
    return text


def render_body(body: Any, get_value: Callable[[str], Any], *, preserve_types: bool) -> Any:
    """Raise LookupError if a value is missing. With `preserve_types`, a lone placeholder keeps its value's type."""
    if isinstance(body, dict):
        return {name: render_body(value, get_value, preserve_types=preserve_types) for name, value in body.items()}
    if isinstance(body, list):
        return [render_body(value, get_value, preserve_types=preserve_types) for value in body]
    if not (isinstance(body, str) and TEMPLATE_SLOT.search(body) and is_template(body)):
        return body
    placeholder = TEMPLATE_SLOT.fullmatch(body)
    value = (
        get_value(placeholder[2] or "value")
        if placeholder and preserve_types
        else render_template(body, get_value, is_url=False)
    )
    if is_empty(value):
        raise LookupError(body)
    return value
