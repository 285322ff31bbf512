"""Collects the variables and literal credentials in a site's files."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from crawl_assets.config.destinations import get_destination_kind, validate_apprise_url, validate_destination
from crawl_assets.config.diagnostics import DiagnosticCollector, SourceLocation
from crawl_assets.config.rules import FollowRule
from crawl_assets.config.secrets.detection import (
    classify_name,
    is_credential,
    is_credential_cookie,
    is_generated_value,
    is_identifier_name,
    is_ordinary_value,
    is_token_like,
)
from crawl_assets.config.secrets.literal_credentials import FLAG_VALUES, LiteralCredentials
from crawl_assets.config.secrets.redactor import Credential
from crawl_assets.config.secrets.site_secrets import LINK_HEADERS, PLACEHOLDER, NameAllocator, SiteSecrets
from crawl_assets.config.seeds import SeedCollector
from crawl_assets.config.standard_formats import validate_header_value
from crawl_assets.config.value_types import is_disabled
from crawl_assets.config.yaml_file import YamlMapping, format_key, get_located_items
from crawl_assets.core.urls import InvalidUrl, get_host, normalize_url

# In a login form these abbreviations denote a password, also within a longer name such as `userpass`.
_PASSWORD_FIELD = re.compile(r"(?:pass|pw|pwd|pswd|passwort)\d*\]?$", re.IGNORECASE)
_UNBRACED_VARIABLE = re.compile(r"(?:^|[\s=:])\$[A-Z]+_[A-Z0-9_]+(?:$|[\s;@])|(?:^|\s)\$[A-Z]{3,}$")
_ORIGIN = re.compile(r"https?://[^/?#]*", re.IGNORECASE)
_SOCKS_SCHEME = re.compile(r"^socks5://", re.IGNORECASE)


def collect_secrets(
    mapping: YamlMapping,
    seeds: SeedCollector,
    environ: Mapping[str, str],
    diagnostics: DiagnosticCollector,
    literals: LiteralCredentials | None = None,
) -> SiteSecrets:
    """Takes the unvalidated `mapping`, so that an unset variable is reported together with validation errors."""
    literal_values = literals.values if literals else {}
    collector = _SecretCollector(environ, diagnostics, literal_values)
    names_by_host: dict[str, set[str]] = defaultdict(set)
    for (host, name), location in seeds.variables.items():
        if name not in literal_values:
            collector.read_variable(name, location)
        names_by_host[host].add(name)
    for parameter, name in seeds.placeholder_parameters:
        collector.add_variable_use(name, parameter)
    logins = {}
    for host, (login, location) in seeds.logins.items():
        if substituted := collector.substitute_variables(unquote(login), location):
            logins[host] = substituted if ":" in substituted else f"{substituted}:"
            collector.add_login("", logins[host])
    collector.add_headers(mapping, "HEADER")
    for proxy, location in _get_enabled_items(mapping, "proxy"):
        collector.add_url(proxy, location, "proxy")
    if isinstance(form := mapping.get("login"), YamlMapping) and isinstance(fields := form.get("fields"), YamlMapping):
        collector.add_form_fields(fields)
    for url, location in _get_enabled_items(mapping, "notify"):
        collector.add_url(url, location, "notify")
    for destination, location in _get_enabled_items(mapping, "deliver"):
        if not isinstance(destination, YamlMapping):
            collector.add_url(destination, location, "deliver")
            continue
        locations = destination.locations
        collector.add_url(destination.get("url"), locations.get("url", location), "deliver", destination)
        collector.add_headers(destination, "DELIVER_HEADER")
        if isinstance(secret := destination.get("secret"), str):
            collector.add_credential("DELIVER_SECRET", collector.substitute_variables(secret, locations["secret"]))
    frozen_names_by_host = {host: frozenset(names) for host, names in names_by_host.items()}
    url_encodings = literals.url_encodings if literals else {}
    return SiteSecrets(collector.variables, frozen_names_by_host, logins, collector.build_credentials(), url_encodings)


def _get_enabled_items(mapping: YamlMapping, key: str) -> list[tuple[object, SourceLocation]]:
    return [] if is_disabled(mapping.get(key)) else get_located_items(mapping, key)


def bind_rule_placeholders(
    rule: FollowRule,
    location: SourceLocation,
    seeds: SeedCollector,
    sitemaps: list[str],
    diagnostics: DiagnosticCollector,
    literal_names: Container[str],
) -> None:
    """Bind the placeholders in `rule` to a listed host. `literal_names` are those that replaced literal credentials."""
    seeds.record_variables(json.dumps(rule.headers), LINK_HEADERS, location)
    text = json.dumps([rule.template, rule.send and rule.send.format_and_body])
    names = PLACEHOLDER.findall(text)
    if not names:
        return
    seeds.record_placeholder_parameters(text)
    hosts = set(map(get_host, [*seeds.requests, *sitemaps]))
    if origin := _ORIGIN.match(rule.template or ""):
        try:
            hosts &= {get_host(normalize_url(origin[0]))}
        except InvalidUrl:
            hosts = set()
    for name in names:
        if name in literal_names and not hosts:
            hint = "add a seed on the template's host"
            diagnostics.add(location, f"follow: the credential {name.lower()} is sent only to listed hosts; {hint}")
        elif name in literal_names or len(hosts) == 1:
            for host in hosts:
                seeds.variables.setdefault((host, name), location)
        elif not any((host, name) in seeds.variables for host in hosts):
            diagnostics.add(
                location, f"follow: ${{{name}}} can go to one listed host; start the template with a seed's host"
            )


class _SecretCollector:
    def __init__(
        self, environ: Mapping[str, str], diagnostics: DiagnosticCollector, literal_values: dict[str, str]
    ) -> None:
        self._environ = environ
        self._diagnostics = diagnostics
        self.variables = dict(literal_values)
        self._credential_names = {value: name for name, value in literal_values.items()}
        """By value: the name for its placeholder, unless a variable has that value."""
        self._labels: dict[str, set[str]] = defaultdict(set)
        """By value."""

    def build_credentials(self) -> tuple[Credential, ...]:
        variable_names: dict[str, str] = {}
        for name, value in self.variables.items():
            if value not in variable_names and is_credential(name, value):
                variable_names[value] = name
        for name, value in self.variables.items():
            if value in self._credential_names:
                variable_names.setdefault(value, name)
        allocator = NameAllocator(self.variables)
        names = {
            value: allocator.allocate_name(name)
            for value, name in self._credential_names.items()
            if value not in variable_names
        }
        return tuple(
            Credential(name, value, frozenset(self._labels.get(value, ())))
            for value, name in (variable_names | names).items()
        )

    def read_variable(self, name: str, location: SourceLocation) -> bool:
        # A value read from a file often has a trailing newline.
        value = self._environ.get(name, "").strip("\r\n")
        if not value:
            state = "empty" if name in self._environ else "not set"
            self._diagnostics.add(
                location,
                f"the environment variable {name} is {state}; run `export {name}=...` first, or add it to .env",
            )
        elif re.search("[\ud800-\udfff]", value):
            self._diagnostics.add(location, f"the environment variable {name} is not valid UTF-8")
        else:
            self.variables[name] = value
        return name in self.variables

    def add_credential(self, name: str, value: str | None, label: str | None = None) -> None:
        if value:
            self._credential_names.setdefault(value, re.sub(r"\W", "_", name.upper()))
            if label:
                self._labels[value].add(label)

    def add_variable_use(self, name: str, label: str) -> None:
        """Classify the variable `name` by `label`, the parameter or header that it is sent in."""
        if (value := self.variables.get(name)) is None:
            return
        strength = classify_name(label)
        is_distinctive = is_token_like(value) if is_identifier_name(name) else is_generated_value(value)
        if strength == "strong" or (strength == "weak" and is_distinctive) or is_credential(name, value):
            self.add_credential(name, value, label)

    def add_login(self, prefix: str, login: str) -> None:
        user, _, password = login.partition(":")
        self.add_credential(f"{prefix}PASSWORD", password)
        self.add_credential(f"{prefix}LOGIN", base64.b64encode(login.encode()).decode())
        # Some APIs take their key as the user name, with an empty or constant password.
        if is_token_like(user) and is_ordinary_value(password):
            self.add_credential(f"{prefix}LOGIN_TOKEN", user)

    def substitute_variables(self, text: str, location: SourceLocation) -> str | None:
        """Return `text` with its placeholders substituted, or add a diagnostic and return None."""
        if "${" in PLACEHOLDER.sub("", text) or _UNBRACED_VARIABLE.search(text):
            self._diagnostics.add(location, "write a placeholder as ${NAME}, with braces around letters, digits and _")
            return None
        are_set = [self.read_variable(name, location) for name in PLACEHOLDER.findall(text)]
        return SiteSecrets(self.variables).substitute_setting(text) if all(are_set) else None

    def add_headers(self, mapping: YamlMapping, prefix: str) -> None:
        headers = mapping.get("headers")
        if not isinstance(headers, YamlMapping):
            return
        for name, raw_value in headers.items():
            location = headers.locations[name]
            if (
                not isinstance(raw_value, str)
                or (value := self.substitute_variables(raw_value.strip(), location)) is None
            ):
                continue
            if value != raw_value.strip():
                try:
                    validate_header_value(value)
                except ValueError as error:
                    self._diagnostics.add(location, f"header {format_key(name)}, after variable substitution: {error}")
            if name.lower() == "cookie":
                self._add_cookies(f"{prefix}_{name}", value)
            elif is_credential(name, value):
                self._add_credential_header(f"{prefix}_{name}", name, raw_value.strip(), value)
            elif whole_variable := PLACEHOLDER.fullmatch(raw_value.strip()):
                self.add_variable_use(whole_variable[1], name)

    def _add_cookies(self, placeholder_name: str, header: str) -> None:
        for cookie in header.split(";"):
            name, _, value = cookie.strip().partition("=")
            if is_credential_cookie(name, value := value.strip('"'), is_private=True):
                self.add_credential(placeholder_name, value, name)

    def _add_credential_header(self, placeholder_name: str, header: str, template: str, value: str) -> None:
        for name in PLACEHOLDER.findall(template):
            if not is_identifier_name(name):
                self.add_variable_use(name, header)
        without_scheme = re.fullmatch(r"[A-Za-z][\w-]* +(\S.*)", value)
        if without_scheme:
            self.add_credential(placeholder_name, without_scheme[1], header)
        # An echo of `Bearer ${TOKEN}` keeps its scheme and the variable's name.
        if value == template or not without_scheme:
            self.add_credential(placeholder_name, value, header)

    def add_form_fields(self, fields: YamlMapping) -> None:
        for name, raw_value in fields.items():
            value = (
                self.substitute_variables(raw_value, fields.locations[name])
                if isinstance(raw_value, str)
                else str(raw_value)
            )
            if not value or value.lower() in FLAG_VALUES:
                continue
            if is_credential(name, value) or _PASSWORD_FIELD.search(name):
                self.add_credential("PASSWORD", value, name)
            elif whole_variable := PLACEHOLDER.fullmatch(str(raw_value)):
                self.add_variable_use(whole_variable[1], name)

    def add_url(
        self, raw_url: object, location: SourceLocation, setting: str, options: YamlMapping | None = None
    ) -> None:
        """Validate a URL of `proxy`, `deliver` or `notify`. Pages cannot influence it, so it may be one placeholder."""
        if not isinstance(raw_url, str) or self.substitute_variables(raw_url, location) is None:
            return
        secrets = SiteSecrets(self.variables)
        url = secrets.substitute_setting(raw_url) if setting == "proxy" else secrets.substitute_url(raw_url)
        if setting == "proxy" or get_destination_kind(url) == "webhook":
            self._add_http_url(url, location, setting)
            return
        try:
            if setting == "deliver":
                validate_destination(url, options or {})
            else:
                validate_apprise_url(url)
                self.add_credential("NOTIFY_URL", url)
        except ValueError as error:
            self._diagnostics.add(location, f"{setting}: {error}")
            return
        # Some Apprise URLs are not valid for `urlsplit`.
        if login := re.match(r"[^/]*//([^/]*:[^/]*)@", url):
            self.add_login(f"{setting}_", unquote(login[1]))
        self._add_query_credentials(url.partition("?")[2], setting)

    def _add_http_url(self, url: str, location: SourceLocation, setting: str) -> None:
        is_proxy = setting == "proxy"
        try:
            normalize_url(_SOCKS_SCHEME.sub("http://", url) if is_proxy else url)
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0 or re.search(r"\s", url):
                raise ValueError(url)
        except ValueError:
            schemes = "http, https or socks5" if is_proxy else "http or https"
            example = "http://proxy.example:3128" if is_proxy else "https://backend.example/hook"
            hint = "; percent-encode any / ? # in its password" if "@" in url else ""
            self._diagnostics.add(location, f"{setting}: not an {schemes} URL such as {example}{hint}")
            return
        if parts.username or parts.password:
            self.add_login(f"{setting}_", unquote(f"{parts.username}:{parts.password or ''}"))
        # A webhook's URL authorizes posting to it. A bare origin does not, and pages may link to it.
        if not is_proxy and (parts.path.strip("/") or parts.query):
            self.add_credential(f"{setting}_URL", url)
            self._add_query_credentials(parts.query, setting)

    def _add_query_credentials(self, query: str, setting: str) -> None:
        for name, value in parse_qsl(query):
            if classify_name(name) == "strong" or (classify_name(name) and is_token_like(value)):
                self.add_credential(f"{setting}_{name}", value, name)
