"""A request's identity: its method, normalized URL, body and own headers."""

import json
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs

FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
CAPTURE_HEADER = "x-captured"
"""Marks the identity of a response that `render.capture` stored, and numbers the responses to one request."""

_DECODER = json.JSONDecoder()


class Request(NamedTuple):
    """An HTTP request. `json` or `form` is the body of a POST, PUT or PATCH."""

    url: str
    method: str = "GET"
    json: Any = None
    form: dict[str, Any] | None = None
    headers: dict[str, str] | None = None
    """Sent in addition to the site's `headers`."""
    carry: dict[str, Any] | None = None
    """Values that the requested page reads as `carried`. They are not part of the identity."""

    @property
    def identity(self) -> str:
        """`URL [METHOD [json|form BODY] [headers HEADERS]]`. A normalized URL contains no space."""
        if self.method == "GET" and not self.headers:
            return self.url
        parts = [self.url, self.method]
        if self.method != "GET":
            parts += ["json" if self.form is None else "form", self.serialize_body()]
        if self.headers:
            parts += ["headers", _serialize_json({name.lower(): value for name, value in self.headers.items()})]
        return " ".join(parts)

    def serialize_body(self) -> str:
        """Return the JSON or form body as compact JSON with sorted keys."""
        return _serialize_json(self.json if self.form is None else self.form)

    @classmethod
    def from_identity(cls, identity: str) -> Self:
        if " " not in identity:
            return cls(identity)
        url, method, remainder = identity.split(" ", 2)
        fields = {}
        while remainder:
            name, _, text = remainder.partition(" ")
            fields[name], end = _DECODER.raw_decode(text)
            remainder = text[end + 1 :]
        return cls(url, method, **fields)


def _serialize_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)


def parse_form(body: str) -> dict[str, Any]:
    """Parse a URL-encoded `body` into a `Request.form`. Only a repeated name has a list as its value."""
    fields = parse_qs(body, keep_blank_values=True)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def is_captured(identity: str) -> bool:
    return CAPTURE_HEADER in identity and CAPTURE_HEADER in (Request.from_identity(identity).headers or ())


def get_identity_url(identity: str) -> str:
    return identity.partition(" ")[0]
