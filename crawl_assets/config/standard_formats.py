"""Setting types in standard formats. Each is validated by the library that later parses it."""

import re
import zoneinfo
from datetime import UTC, datetime
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, WithJsonSchema

from crawl_assets.config.diagnostics import format_suggestion

_CRON_ALIASES = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}
# RFC 9110, section 5.6.2.
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection")


def _validate_cron(text: str) -> str:
    text = _CRON_ALIASES.get(text.lower().removeprefix("@"), " ".join(text.split()))
    hint = 'write minute, hour, day, month and weekday, such as "0 3 * * *", or none'
    if len(text.split()) != 5:
        raise ValueError(f"not a cron expression; {hint}")
    try:
        next(CronSim(text, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f"not a cron expression ({str(error).lower() or 'it matches no date'}); {hint}") from None
    return text


def _validate_timezone(name: str) -> str:
    try:
        return zoneinfo.ZoneInfo(name).key
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        zones = sorted(zoneinfo.available_timezones())
    normalized_name = name.lower().replace(" ", "_")
    if exact_matches := [zone for zone in zones if zone.lower() == normalized_name]:
        return exact_matches[0]
    city_matches = [zone for zone in zones if zone.lower().endswith(f"/{normalized_name}")]
    # The closest match for UTC+2 is Etc/GMT+2, which has the opposite offset.
    suggestion = "" if re.search(r"\d", name) else format_suggestion(city_matches[0] if city_matches else name, zones)
    raise ValueError(f"unknown time zone {name!r}{suggestion or '; write a name such as Europe/Berlin or UTC'}")


def _validate_locale(name: str) -> str:
    import babel

    try:
        return str(babel.Locale.parse(name.replace("-", "_")))
    except babel.UnknownLocaleError, ValueError:
        raise ValueError(f"unknown locale {name!r}; write a language and country, such as de_DE or en_US") from None


def _validate_selector(selector: str) -> str:
    import turbohtml

    turbohtml.parse("").select(selector)
    return selector


def validate_header_name(name: str) -> str:
    if not _TOKEN.fullmatch(name):
        raise ValueError("not a header name; write Name: value, with a space after the colon")
    if name.lower() in _FRAMING_HEADERS:
        raise ValueError("the crawler sets this header itself; remove it")
    return name


def validate_header_value(value: str) -> str:
    value = value.strip()
    if not re.fullmatch(r"[\t -~]*", value):
        raise ValueError("a header takes one line of ASCII text; percent-encode other characters")
    return value


def _validate_unique_headers(headers: dict[str, str]) -> dict[str, str]:
    names = [name.lower() for name in headers]
    if duplicates := [name for name in headers if names.count(name.lower()) > 1]:
        raise ValueError(f"{duplicates[0]} is set twice; header names ignore case")
    return headers


Cron = Annotated[str, AfterValidator(_validate_cron)]
Timezone = Annotated[str, AfterValidator(_validate_timezone)]
Locale = Annotated[str, AfterValidator(_validate_locale)]
Selector = Annotated[str, AfterValidator(_validate_selector)]
HeaderValue = Annotated[str, AfterValidator(validate_header_value)]
Headers = Annotated[
    dict[Annotated[str, AfterValidator(validate_header_name)], HeaderValue],
    AfterValidator(_validate_unique_headers),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}),
]
