"""Replaces literal credential parameters and headers in seeds, sitemaps and `follow` rules with placeholders."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import batched
from typing import Any
from urllib.parse import unquote, unquote_plus

from crawl_assets.config.expressions import TEMPLATE_SLOT
from crawl_assets.config.rules import FollowRule
from crawl_assets.config.secrets.detection import (
    classify_name,
    is_credential,
    is_credential_cookie,
    is_token_like,
    tokenize_name,
)
from crawl_assets.config.secrets.site_secrets import PLACEHOLDER, NameAllocator
from crawl_assets.core.request import Request

# With more distinct values, a parameter such as `key` identifies pages and not the client.
_MAX_WEAK_VALUE_COUNT = 5
_BATCH_SIZE = 10_000
FLAG_VALUES = frozenset(("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"))
_QUERY_NAME = re.compile(r"[?&]([^?&=\s]++)=")
_MEMBER_NAME = re.compile(r'"([^"\n]++)":')
_COOKIE = re.compile(r"([^;=\s]++)=([^;]*)")
_SCHEME_AND_TOKEN = re.compile(r"([A-Za-z][\w-]* +)?(.*)", re.DOTALL)

type _Visitor = Callable[[str, str, str | None], str | None]
"""Takes a parameter's name, its value and, in a query, its encoded value. Returns a replacement or None."""


class LiteralCredentials:
    def __init__(self, identities: Iterable[str], rules: list[FollowRule], reserved_names: Iterable[str]) -> None:
        """Find the credential parameters in these request identities and rules."""
        self.values: dict[str, str] = {}
        """By placeholder name."""
        self.url_encodings: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        """By value."""
        self._allocator = NameAllocator(reserved_names)
        self._weak_values: dict[str, set[str]] = defaultdict(set)
        self._credential_names: set[str] = set()
        self._has_headers = any(rule.headers for rule in rules)
        for batch in batched(identities, _BATCH_SIZE, strict=False):
            self._scan_identities(batch)
        for rule in rules:
            _visit_rule(rule, self._record_parameter)
        self._credential_names -= {name for name in self._weak_values if self._has_many_values(name)}

    def __bool__(self) -> bool:
        return bool(self._credential_names) or self._has_headers

    def replace_in_identity(self, identity: str) -> str:
        identity = _visit_identity(identity, self._get_placeholder)
        if " headers {" not in identity:
            return identity
        request = Request.from_identity(identity)
        return request._replace(headers=self._replace_in_headers(request.headers or {})).identity

    def replace_in_rule(self, rule: FollowRule) -> FollowRule:
        return _visit_rule(rule, self._get_placeholder).model_copy(
            update={"headers": self._replace_in_headers(rule.headers)}
        )

    def replace_in_header(self, name: str, value: str) -> str:
        def replace_cookie(cookie: re.Match[str]) -> str:
            is_secret = _is_constant(cookie[2]) and is_credential_cookie(cookie[1], cookie[2], is_private=True)
            return f"{cookie[1]}=${{{self._register_value(cookie[1], cookie[2])}}}" if is_secret else cookie[0]

        if name.lower() == "cookie":
            return _COOKIE.sub(replace_cookie, value)
        scheme, token = _SCHEME_AND_TOKEN.findall(value)[0]
        is_secret = _is_constant(value) and is_credential(name, token)
        return f"{scheme}${{{self._register_value(name, token)}}}" if is_secret else value

    def _replace_in_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: self.replace_in_header(name, value) for name, value in headers.items()}

    def _register_value(self, name: str, value: str) -> str:
        """Return the placeholder name of the credential `value`."""
        if value not in self._placeholders:
            self._placeholders[value] = self._allocator.allocate_name(tokenize_name(name).upper() or "CREDENTIAL")
            self.values[self._placeholders[value]] = value
        return self._placeholders[value]

    def _scan_identities(self, identities: tuple[str, ...]) -> None:
        # One search of the joined batch avoids parsing each of millions of seeds.
        text = "\n".join(identities)
        self._has_headers |= " headers {" in text
        names = map(unquote_plus, {*_QUERY_NAME.findall(text), *_MEMBER_NAME.findall(text)})
        if any(self._is_undecided(name) for name in names):
            for identity in identities:
                _visit_identity(identity, self._record_parameter)

    def _is_undecided(self, name: str) -> bool:
        strength = classify_name(name)
        if strength == "weak":
            return not self._has_many_values(name)
        return strength == "strong" and name not in self._credential_names

    def _has_many_values(self, name: str) -> bool:
        # A client has one session, so a `sid` with two values identifies pages.
        return len(self._weak_values.get(name, ())) > (1 if name.lower() == "sid" else _MAX_WEAK_VALUE_COUNT)

    def _record_parameter(self, name: str, value: str, encoded_value: str | None) -> None:
        if not self._is_undecided(name):
            return
        if classify_name(name) == "weak":
            self._weak_values[name].add(value)
        if _is_literal_credential(name, value, encoded_value):
            self._credential_names.add(name)

    def _get_placeholder(self, name: str, value: str, encoded_value: str | None) -> str | None:
        if name not in self._credential_names:
            return None
        if value not in self._placeholders and not _is_literal_credential(name, value, encoded_value):
            return None
        placeholder_name = self._register_value(name, value)
        if encoded_value:
            self.url_encodings.setdefault(placeholder_name, encoded_value)
        return f"${{{placeholder_name}}}"


def _is_constant(value: str) -> bool:
    return not (value.lower() in FLAG_VALUES or PLACEHOLDER.search(value) or TEMPLATE_SLOT.search(value))


def _is_literal_credential(name: str, value: str, encoded_value: str | None) -> bool:
    if value.lower() in FLAG_VALUES or PLACEHOLDER.search(value):
        return False
    # The "+" of an unencoded Base64 token decodes to a space.
    return classify_name(name) == "strong" or is_token_like(unquote(encoded_value) if encoded_value else value)


def _visit_identity(identity: str, visit: _Visitor) -> str:
    if " " not in identity:
        return _visit_query(identity, visit)
    request = Request.from_identity(identity)
    return request._replace(
        url=_visit_query(request.url, visit),
        json=_visit_body(request.json, visit),
        form=_visit_body(request.form, visit),
    ).identity


def _visit_rule(rule: FollowRule, visit: _Visitor) -> FollowRule:
    def visit_constant(name: str, value: str, encoded_value: str | None) -> str | None:
        return None if TEMPLATE_SLOT.search(value) else visit(name, value, encoded_value)

    template = rule.template and _visit_query(rule.template, visit_constant)
    send = rule.send and rule.send.model_copy(
        update={
            "body": _visit_body(rule.send.body, visit_constant),
            "form": _visit_body(rule.send.form, visit_constant),
        }
    )
    return rule.model_copy(update={"template": template, "send": send})


def _visit_query(url: str, visit: _Visitor) -> str:
    address, separator, remainder = url.partition("?")
    query, fragment_separator, fragment = remainder.partition("#")
    parameters = query.split("&")
    for index, parameter in enumerate(parameters):
        name, _, value = parameter.partition("=")
        if value and (replacement := visit(unquote_plus(name), unquote_plus(value), value)):
            parameters[index] = f"{name}={replacement}"
    return address + separator + "&".join(parameters) + fragment_separator + fragment


def _visit_body(body: Any, visit: _Visitor, name: str = "") -> Any:
    if isinstance(body, dict):
        return {key: _visit_body(value, visit, str(key)) for key, value in body.items()}
    if isinstance(body, list):
        return [_visit_body(value, visit, name) for value in body]
    # A placeholder is substituted as a string, so it cannot represent a JSON number.
    return (visit(name, body, None) or body) if isinstance(body, str) else body
