"""Checks for optional dependencies."""

from importlib.util import find_spec

_LIBRARIES = {"render": "playwright", "pdf": "pypdfium2", "postgresql": "psycopg", "mysql": "pymysql"}


def check_extra(extra: str) -> str | None:
    """Return installation instructions if `extra` is not installed, else None. Does not import it."""
    library = _LIBRARIES[extra]
    if find_spec(library):
        return None
    package = "'psycopg[binary]'" if library == "psycopg" else library
    return f"needs {library}: run `pip install {package}`, or `pip install '.[{extra}]'` in a clone of crawl-assets"
