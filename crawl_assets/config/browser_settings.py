"""Models for the `render`, `browser` and `login` settings."""

from collections.abc import Sequence
from operator import not_
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from crawl_assets.config.patterns import search_pattern
from crawl_assets.config.request_options import ScalarText
from crawl_assets.config.seed_urls import complete_url, split_login
from crawl_assets.config.standard_formats import Selector
from crawl_assets.config.value_types import (
    DISABLED_SCHEMA,
    Count,
    OneOrMore,
    Pattern,
    ShorthandSchema,
    StrictModel,
    is_disabled,
)
from crawl_assets.core.urls import get_hash_route

_ACTION_NAMES = ("click", "fill", "select", "press", "wait_for")


class RenderAction(StrictModel):
    click: Selector | None = None
    """A CSS selector for the element to click."""
    fill: Selector | None = None
    """A CSS selector for the input to type `value` into."""
    select: Selector | None = None
    """A CSS selector for the <select> in which to choose `value`."""
    press: str | None = None
    """A key to press in the focused element, such as Enter."""
    wait_for: Selector | None = None
    """A CSS selector for an element to wait for."""
    value: ScalarText | None = None
    """The text for `fill`, or the value or label of an option for `select`."""
    repeat: Annotated[Count, Field(ge=1, le=1000)] | None = None
    """The maximum number of clicks. Clicking stops when the element is absent or disabled, or has no effect."""

    def describe(self) -> str:
        return next(f"`{name}: {getattr(self, name)}`" for name in _ACTION_NAMES if getattr(self, name))

    @model_validator(mode="after")
    def _check_action(self) -> Self:
        if sum(bool(getattr(self, name)) for name in _ACTION_NAMES) != 1:
            raise ValueError(f"an action has exactly one of {', '.join(_ACTION_NAMES)}")
        if bool(self.fill or self.select) != (self.value is not None):
            raise ValueError("value goes with fill or select, such as {fill: '#q', value: tea}")
        if self.repeat and not self.click:
            raise ValueError("repeat goes with click, such as {click: .more, repeat: 50}")
        if "${" in (self.value or ""):
            raise ValueError("the page's scripts could read a variable in `value`; for a password, use `login`")
        return self


class RenderRule(StrictModel):
    match: Pattern = ""
    """A regular expression, searched in the URL. Default: all URLs."""
    wait_for: Selector | None = None
    """A CSS selector. The fetch fails if it does not match before the timeout."""
    scroll: Count = Field(20, ge=0, le=1000)
    """The maximum number of scrolls to the end of the page. Scrolling stops when the page no longer grows."""
    block: OneOrMore[Pattern] = []
    """Regular expressions for requests that the page may not make."""
    actions: OneOrMore[RenderAction] = Field([], exclude_if=not_)
    """Steps to perform in order, after the page has loaded."""
    capture: OneOrMore[Pattern] = Field([], exclude_if=not_)
    """Regular expressions for XHR and fetch requests whose responses are stored as pages."""

    def captures_url(self, url: str) -> bool:
        return any(search_pattern(pattern, url) for pattern in self.capture)


def find_render_rule(rules: Sequence[RenderRule], url: str) -> RenderRule | None:
    return next((rule for rule in rules if search_pattern(rule.match, url)), None) if rules else None


def append_hash_route(url: str, reference: str, rules: Sequence[RenderRule]) -> str:
    """Append the hash route of `reference` to its normalized `url`, if `rules` render the result."""
    route = get_hash_route(reference) if rules else ""
    return url + route if route and find_render_rule(rules, url + route) else url


class BrowserSettings(StrictModel):
    path: str | None = None
    """The path of the Chromium or Chrome executable. Default: the first on PATH."""
    sandbox: bool = True
    """Whether to use Chromium's sandbox, which is unavailable to root and in many containers."""


def _validate_login_url(text: str) -> str:
    if "${" in text:
        raise ValueError("a placeholder belongs in `fields`")
    url, login = split_login(complete_url(text))
    if login:
        raise ValueError("the user and password belong in `fields`")
    return url


def _stringify_scalar(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


class LoginForm(StrictModel):
    url: Annotated[str, AfterValidator(_validate_login_url)]
    """The URL of the page with the form."""
    fields: dict[
        str, Annotated[str, BeforeValidator(_stringify_scalar), ShorthandSchema({"type": ["number", "boolean"]})]
    ] = Field(min_length=1)
    """The value of each input, by name. ${NAME} reads an environment variable."""
    logged_in: Selector | None = None
    """A CSS selector that every HTML page matches while the session lasts."""


def _expand_render(value: Any) -> Any:
    if value is True or (isinstance(value, str) and value.lower() in ("true", "yes", "on")):
        return [{}]
    if isinstance(value, str) and not is_disabled(value):
        raise ValueError("write true, or a block such as {match: '/app/', wait_for: .card}")
    return [] if is_disabled(value) else value


RenderRules = Annotated[
    OneOrMore[RenderRule],
    BeforeValidator(_expand_render),
    ShorthandSchema({"anyOf": [{"const": True}, DISABLED_SCHEMA]}),
]
BrowserOrPath = Annotated[
    BrowserSettings,
    BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value),
    ShorthandSchema({"type": "string"}),
]
