"""Finds and fills in the login form as a browser would, and detects responses to a logged-out client."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from turbohtml import Element

from crawl_assets.config.browser_settings import LoginForm
from crawl_assets.core.request import get_identity_url
from crawl_assets.crawldb.fetch_attempt import FetchAttempt
from crawl_assets.parse.links import extract_links
from crawl_assets.parse.page import Page

_CONTROL_TAGS = ("input", "select", "textarea", "button")
# Most pages match neither, and need not be parsed.
_FORM_PATTERN = re.compile(rb"<form", re.IGNORECASE)
_META_REFRESH_PATTERN = re.compile(rb"""http-equiv\s*=\s*["']?refresh""", re.IGNORECASE)


class FormSubmission(NamedTuple):
    action: str
    """Unresolved."""
    method: str
    values: list[tuple[str, str]]


class LoginPage:
    def __init__(self, settings: LoginForm) -> None:
        self._settings = settings
        self.urls = {settings.url}
        """Includes the redirect targets at which the form was found."""

    def matches_url(self, url: str) -> bool:
        """Ignores extra query parameters, such as a return URL."""
        url_parts = urlsplit(url)
        return any(
            (login_parts.netloc, login_parts.path.rstrip("/")) == (url_parts.netloc, url_parts.path.rstrip("/"))
            and set(parse_qsl(login_parts.query)) <= set(parse_qsl(url_parts.query))
            for login_parts in map(urlsplit, self.urls)
        )

    def detect_logout(self, attempt: FetchAttempt, page: Page | None) -> str | None:
        """Return the evidence that the response is for a logged-out client, or None."""
        if attempt.status == 401:
            return "HTTP 401"
        if attempt.location and self.matches_url(get_identity_url(attempt.location)):
            return "it redirects to the login page"
        if page is None or page.kind != "html":
            return None
        if self._settings.logged_in:
            return None if self.is_logged_in(page) else f"nothing matches `logged_in`: {self._settings.logged_in}"
        if self.find_form(page) is not None:
            return "it shows the login form"
        links = extract_links(page) if "refresh" in page.headers or _META_REFRESH_PATTERN.search(page.body) else []
        refresh_urls = (
            url for url, _, rel, skip_reason in links if rel == "refresh" and not skip_reason and url != page.url
        )
        return "it has a refresh redirect to the login page" if any(map(self.matches_url, refresh_urls)) else None

    def is_logged_in(self, page: Page) -> bool:
        return bool(self._settings.logged_in and page.tree.select(self._settings.logged_in))

    def find_form(self, page: Page) -> Element | None:
        """Return the first form with all of `fields`. Two password inputs mean a sign-up or password change form."""
        for form in page.tree.iter_elements("form") if _FORM_PATTERN.search(page.body) else ():
            controls = list(_find_controls(page, form))
            names = {control.attr("name") for control in controls}
            if (
                names >= self._settings.fields.keys()
                and sum(_get_control_type(element) == "password" for element in controls) < 2
            ):
                return form
        return None


def build_submission(page: Page, form: Element, field_values: Mapping[str, str]) -> FormSubmission:
    """Return what pressing Enter submits: `field_values`, the form's defaults and its first submit button."""
    controls = [element for element in _find_controls(page, form) if element.attr("disabled") is None]
    button = next((element for element in controls if _get_control_type(element) == "submit"), None)
    values = [
        (name, value)
        for control in controls
        if (name := control.attr("name")) and name not in field_values
        for value in ([control.attr("value") or ""] if control is button else _get_default_values(control))
    ]
    action = (button is not None and button.attr("formaction")) or form.attr("action") or ""
    return FormSubmission(action, (form.attr("method") or "GET").strip().upper(), [*values, *field_values.items()])


def list_field_names(page: Page) -> list[str]:
    """Return the names of the inputs that a user can fill in."""
    inputs = (
        element
        for element in page.tree.iter_elements("input")
        if _get_control_type(element) not in ("hidden", "submit")
    )
    return list(dict.fromkeys(name for element in inputs if (name := element.attr("name"))))


def _find_controls(page: Page, form: Element) -> Iterator[Element]:
    yield from (element for element in form.select(", ".join(_CONTROL_TAGS)) if element.attr("form") is None)
    if form_id := form.attr("id"):
        yield from (element for element in page.tree.iter_elements(_CONTROL_TAGS) if element.attr("form") == form_id)


def _get_control_type(control: Element) -> str:
    return (control.attr("type") or {"button": "submit", "input": "text"}.get(control.tag, control.tag)).lower()


def _get_default_values(control: Element) -> list[str]:
    match _get_control_type(control):
        case "submit" | "button" | "reset" | "image" | "file":
            return []
        case "checkbox" | "radio":
            return [] if control.attr("checked") is None else [control.attr("value") or "on"]
        case "textarea":
            return [control.text]
        case "select":
            options = control.select("option[selected]") or control.select("option")[:1]
            return [option.text.strip() if (value := option.attr("value")) is None else value for option in options]
    return [control.attr("value") or ""]
