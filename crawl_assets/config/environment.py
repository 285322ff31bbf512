"""Reads the project's `.env` file. A variable of the real environment takes precedence."""

import io
import json
import os
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from crawl_assets.core.errors import CrawlError

_OVERRIDES_VARIABLE = "CRAWL_ENV_OVERRIDES"


def read_env_file(directory: Path = Path()) -> dict[str, str]:
    """Return the variables in the `.env` of `directory`, if it has one. Raises CrawlError if it is malformed."""
    path = directory / ".env"
    if not path.is_file():  # A virtual environment may have this name.
        return {}
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CrawlError(f"{path}: not UTF-8; save it in that encoding") from None
    # `dotenv_values` would skip the line, and a command might then use another crawlbase.
    for binding in parse_stream(io.StringIO(text)):
        statement = binding.original.string
        if binding.error or "\0" in statement or "=" in (binding.key or ""):
            line = binding.original.line + statement[: -len(statement.lstrip())].count("\n")
            raise CrawlError(f"{path}:{line}: write NAME=value, and close any quote")
    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}


def load_env_file() -> None:
    """Add the variables of `./.env` to `os.environ`, where libraries and child processes read them."""
    for name, value in read_env_file().items():
        os.environ.setdefault(name, value)


def encode_overrides(environ: Mapping[str, str]) -> dict[str, str]:
    """Return a variable for a Dagster process, in which `./.env` replaces the values of `environ`."""
    overrides = {name: environ[name] for name, value in read_env_file().items() if environ.get(name, value) != value}
    return {_OVERRIDES_VARIABLE: json.dumps(overrides)}


def get_project_environ(directory: Path) -> Mapping[str, str]:
    """Return the environment with `.env` as its fallback. One process can hold several projects."""
    os.environ.update(json.loads(os.environ.get(_OVERRIDES_VARIABLE, "{}")))
    return ChainMap(os.environ, read_env_file(directory))
