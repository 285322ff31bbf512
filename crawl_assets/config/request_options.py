"""The request method and body of a seed or a `follow` rule."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from crawl_assets.config.value_types import ShorthandSchema, StrictModel

ScalarText = Annotated[
    str,
    BeforeValidator(lambda value: "" if value is None else value),
    ShorthandSchema({"type": ["number", "boolean", "null"]}),
]
_Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH"],
    BeforeValidator(lambda value: str(value).upper()),
    ShorthandSchema({"enum": ["get", "post", "put", "patch"]}),
]


def _parse_json_body(body: Any) -> Any:
    # A body copied from a browser's network panel is a single string.
    try:
        return json.loads(body) if isinstance(body, str) else body
    except ValueError, RecursionError:
        raise ValueError("write the body as YAML keys and values, or as valid JSON") from None


class RequestOptions(StrictModel):
    """The method and body of a request."""

    method: _Method | None = None
    """Default: POST with a body, else GET."""
    body: Annotated[Any, BeforeValidator(_parse_json_body)] = Field(None, alias="json")
    """A JSON body."""
    form: dict[str, ScalarText | list[ScalarText]] | None = None
    """A form-encoded body."""

    @property
    def is_get(self) -> bool:
        return self.method in (None, "GET") and self.body is None and self.form is None

    @property
    def format_and_body(self) -> tuple[str, Any]:
        """The body format (`json` or `form`) and the body."""
        return ("form", self.form or {}) if self.body is None else ("json", self.body)

    @model_validator(mode="after")
    def _check_body(self) -> Self:
        if self.body is not None and self.form is not None:
            raise ValueError("give json or form, not both")
        if self.method == "GET" and not self.is_get:
            raise ValueError("a GET has no body; write method: POST, or put the values in the URL")
        return self
