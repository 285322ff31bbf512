"""The files in seeds/_tests/SITE/: for each page, its body and a JSON file with its request and expected output."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.secrets.site_secrets import SiteSecrets
from crawl_assets.core.errors import SiteFileError
from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.core.request import Request, get_identity_url
from crawl_assets.learning.stored_pages import StoredPage
from crawl_assets.parse.page import Page

EXPECTED_SUFFIX = ".expected.json"
_BODY_SUFFIXES = {"html": ".html", "xml": ".xml", "json": ".json", "text": ".txt", "other": ".bin"}
_MAX_PATH_CHARACTERS = 50
_GIT_ATTRIBUTES = "# Line endings are part of a saved page.\n* -text\n"


class SavedPage(BaseModel):
    """The fields other than `name` and `body` are the format of NAME.expected.json."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    body: bytes
    request: str
    fetched_at: AwareDatetime
    depth: int
    headers: dict[str, str]
    carried: dict[str, Any]
    expected: dict[str, Any] = {}

    @property
    def body_file_name(self) -> str:
        return self.name + _BODY_SUFFIXES[Page(Request(""), self.body, self.headers).kind]


def build_saved_page(stored: StoredPage, secrets: SiteSecrets) -> SavedPage:
    """Redact `stored` again, since the site may have gained a credential after the fetch."""
    page = stored.page
    request = secrets.redact_text(page.request.identity)
    path = re.sub(r"[^a-z0-9]+", "-", urlsplit(get_identity_url(request)).path.lower())
    return SavedPage(
        name=f"{path[-_MAX_PATH_CHARACTERS:].strip('-') or 'index'}-{compute_fingerprint(request)[:8]}",
        body=secrets.redact(page.body),
        request=request,
        fetched_at=page.fetched_at,
        depth=stored.depth,
        headers=redact_json(dict(sorted(page.headers.items())), secrets),
        carried=redact_json(page.carried, secrets),
    )


def redact_json(value: Any, secrets: SiteSecrets) -> Any:
    return orjson.loads(secrets.redact(orjson.dumps(value)))


def read_saved_pages(directory: Path) -> list[SavedPage]:
    """Raises SiteFileError for a damaged or incomplete pair of files."""
    return [_read_saved_page(path) for path in sorted(directory.glob(f"[!.]*{EXPECTED_SUFFIX}"))]


def _read_saved_page(path: Path) -> SavedPage:
    name = path.name.removesuffix(EXPECTED_SUFFIX)
    hint = "restore it, or delete this file and run `crawl test --update`"
    body_paths = [body_path for body_path in _list_body_paths(path.parent, name) if body_path.is_file()]
    if len(body_paths) != 1:
        raise SiteFileError(f"{format_path(path)}: expected one body file such as {name}.html; {hint}")
    try:
        values = orjson.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
        if not isinstance(values, dict):
            raise SiteFileError(f"{format_path(path)}: not a JSON object; {hint}")
        return SavedPage.model_validate(values | {"name": name, "body": body_paths[0].read_bytes()})
    except orjson.JSONDecodeError as error:
        raise SiteFileError(f"{format_path(path)}:{error.lineno}: not valid JSON ({error.msg}); {hint}") from None
    except ValidationError as error:
        [first_error, *_] = error.errors()
        raise SiteFileError(f"{format_path(path)}: {first_error['loc'][0]}: {first_error['msg']}; {hint}") from None


def write_saved_pages(directory: Path, pages: list[SavedPage], previous_pages: list[SavedPage]) -> None:
    """Write `pages`, and delete the other files of `previous_pages`."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (attributes_path := directory.with_name(".gitattributes")).exists():
        attributes_path.write_text(_GIT_ATTRIBUTES)
    contents: dict[Path, bytes] = {}
    for page in pages:
        values = page.model_dump(mode="json", exclude={"name", "body"})
        contents[directory / page.body_file_name] = page.body
        contents[directory / (page.name + EXPECTED_SUFFIX)] = orjson.dumps(values, option=orjson.OPT_INDENT_2) + b"\n"
    for path, content in contents.items():
        if not path.exists() or path.read_bytes() != content:
            (temporary_path := directory / ".new").write_bytes(content)
            temporary_path.replace(path)
    for page in previous_pages:
        for path in (directory / (page.name + EXPECTED_SUFFIX), *_list_body_paths(directory, page.name)):
            if path not in contents:
                path.unlink(missing_ok=True)


def _list_body_paths(directory: Path, name: str) -> list[Path]:
    return [directory / (name + suffix) for suffix in _BODY_SUFFIXES.values()]
