"""Redacts session cookies from responses that echo them."""

from crawl_assets.config.secrets.detection import is_credential_cookie
from crawl_assets.config.secrets.redactor import Credential, Redactor
from crawl_assets.config.secrets.site_secrets import SESSION_NAME
from crawl_assets.http.transport import TransportFactory

# In-flight responses may still echo a cookie that has been replaced.
_MAX_TRACKED_COOKIES = 32


class SessionCookieRedactor:
    def __init__(self, transport_factory: TransportFactory) -> None:
        self._transport_factory = transport_factory
        self._redactors_by_value: dict[str, Redactor] = {}

    def track_cookies(self) -> None:
        for cookie in self._transport_factory.cookie_jar:
            value = cookie.value.strip('"')
            if is_credential_cookie(cookie.name, value, is_private=cookie.is_http_only):
                credential = Credential(SESSION_NAME, value, frozenset([cookie.name]))
                self._redactors_by_value[value] = self._redactors_by_value.pop(value, Redactor([credential]))
        while len(self._redactors_by_value) > _MAX_TRACKED_COOKIES:
            del self._redactors_by_value[next(iter(self._redactors_by_value))]

    def redact_bytes(self, data: bytes) -> bytes:
        for redactor in self._redactors_by_value.values():
            data = redactor.redact(data)
        return data

    def redact_text(self, text: str) -> str:
        return self.redact_bytes(text.encode(errors="replace")).decode(errors="replace")
