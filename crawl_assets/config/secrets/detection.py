"""Classifies names and values, to distinguish credentials from ordinary parameters."""

import re
from functools import lru_cache
from typing import Literal

type NameStrength = Literal["strong", "weak"]

_NAME_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These patterns match whole tokens of a name that is lowercased and joined with "_".
_STRONG_NAME = re.compile(
    r"(?:^|_)(?:[a-z]*(?:passwords?|passwd|passphrase|apikey|secret)|pwd|pw|passcode|authorization|credentials?|jwt"
    r"|(?:api|access|auth|app|application|bearer|client|consumer|developer|licen[cs]e|oauth|private|refresh|secret"
    r"|security|session|subscription)_?(?:key|token))(?:_|$)"
)
_WEAK_NAME = re.compile(
    r"(?:^|_)(?:keys?|[a-z]*token|o?auth|authentication|bearer|pass|pin|sig|signature|hmac|cookies?|webhook|app_?id"
    r"|sid|[a-z]*sess(?:ion)?(?:_?id)?|[cx]srf|remember)(?:_|$)"
)
_CREDENTIAL_ID = re.compile(r"(?:sess(?:ion)?|(?:^|_)app)_?id$")
_NON_CREDENTIAL_KEY = re.compile(
    r"(?:^|_)(?:cache|category|continuation|cursor|foreign|group|idempotency|issue|item|next|page|pagination|partition"
    r"|primary|product|project|public|row|sort|sync)_?(?:key|token)$"
)
_NON_CREDENTIAL_SUFFIX = re.compile(
    r"(?:^|_)(?:ids?|uuid|guid|sku|slug|name|user|username|userid|login|email|account|url|uri|host|path|file|type|mode"
    r"|method|version|date|time|start|expires|expiry|count|length|region|consent|enabled|required)$"
)

_MIN_DISTINCTIVE_LENGTH = 6
_MIN_TOKEN_LENGTH = 16
_MAX_PHRASE_LENGTH = 11
_MAX_WORD_LENGTH = 24
_NUMBER = re.compile(r"[+-]?\d+(?:[.,:/ -]\d+)*")
_TOKEN_CHARACTERS = re.compile(r"[A-Za-z0-9_.~+/=:%|!*$-]+")
_HEXADECIMAL = re.compile(r"(?=.*[a-f])(?=.*\d)[0-9a-f]{8}[0-9a-f-]{8,}", re.IGNORECASE)
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_CHARACTER_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


@lru_cache(4096)
def tokenize_name(name: str) -> str:
    """Return the lowercase words of `name` joined with "_": `X-ApiKey2` gives `x_api_key`."""
    return "_".join(_NAME_TOKEN.findall(name)).lower()


@lru_cache(4096)
def classify_name(name: str) -> NameStrength | None:
    """A strong name (`api_key`) always denotes a credential. A weak one (`key`, `session`) has other meanings too."""
    tokens = tokenize_name(name)
    if is_identifier_name(name) and not _CREDENTIAL_ID.search(tokens):
        return None
    if _STRONG_NAME.search(tokens):
        return "strong"
    return "weak" if _WEAK_NAME.search(tokens) else None


def is_identifier_name(name: str) -> bool:
    """Whether the end of `name` says that its value is no credential, as in `STORE_ID` or `page_token`."""
    tokens = tokenize_name(name)
    return bool(_NON_CREDENTIAL_SUFFIX.search(tokens) or _NON_CREDENTIAL_KEY.search(tokens))


def is_credential(name: str, value: str) -> bool:
    """Classify a variable, header or form field by its name, or else by the shape of its value."""
    if is_identifier_name(name):
        return bool(classify_name(name)) and not is_ordinary_value(value)
    return bool(classify_name(name)) or is_token_like(value)


def is_credential_cookie(name: str, value: str, *, is_private: bool) -> bool:
    """`is_private` is true for an HttpOnly cookie or a configured one. Such a cookie may still be a preference."""
    strength = classify_name(name)
    if strength == "weak":
        return is_generated_value(value)
    return bool(value) if strength else is_private and is_token_like(value)


def is_ordinary_value(value: str) -> bool:
    """Whether `value` can occur in a page by coincidence: a word, a short phrase, a number or a very short string."""
    if len(value) < _MIN_DISTINCTIVE_LENGTH:
        return True
    if _NUMBER.fullmatch(value):
        return len(value) < _MIN_TOKEN_LENGTH
    return all(map(_is_word, re.split("[ '-]", value) if len(value) <= _MAX_PHRASE_LENGTH else [value]))


def is_generated_value(value: str) -> bool:
    """Whether `value` is more than a sequence of words and numbers. Unlike a token-like value, it can be short."""
    if is_ordinary_value(value) or not _TOKEN_CHARACTERS.fullmatch(value):
        return False
    segments = _SEGMENT.findall(value)
    is_text = all(len(segment) < _MIN_TOKEN_LENGTH if segment.isdigit() else _is_word(segment) for segment in segments)
    return not is_text or is_token_like(value)


def is_token_like(value: str) -> bool:
    """Whether `value` looks randomly generated, unlike a slug, a timestamp, a URL or an email address."""
    if len(value) < _MIN_TOKEN_LENGTH or "://" in value or not _TOKEN_CHARACTERS.fullmatch(value):
        return False
    if _HEXADECIMAL.fullmatch(value):
        return True
    runs = _CHARACTER_RUN.findall(value)
    if any(len(run) >= _MIN_TOKEN_LENGTH and run.isalpha() and not _is_word(run) for run in runs):
        return True
    # Random text changes between digits, lowercase and uppercase every few characters, with no separator.
    transition_count = len(runs) - len(_SEGMENT.findall(value))
    short_run_count = sum(len(run) <= 2 for run in runs)
    return transition_count >= max(4, len(value) / 8) and short_run_count >= 3


def _is_word(text: str) -> bool:
    if not text.isalpha() or len(text) > _MAX_WORD_LENGTH or text not in (text.lower(), text.upper(), text.title()):
        return False
    if len(text) <= _MAX_PHRASE_LENGTH or not text.isascii():
        return True
    consonant_runs = re.split("[aeiouy]", text.lower())
    return max(map(len, consonant_runs)) <= 5 and len(consonant_runs) > len(text) / 4
