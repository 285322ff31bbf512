"""crawl-assets keeps tables of web data fresh.

`read` returns one as a DataFrame. `build_definitions` and `CrawlComponent` add the crawler to a Dagster project.
The other names are for hooks.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crawl_assets.core.request import Request
    from crawl_assets.defs.builder import build_definitions
    from crawl_assets.defs.component import CrawlComponent
    from crawl_assets.parse.page import BadBody, Page
    from crawl_assets.query.data_frames import read

__all__ = ["BadBody", "CrawlComponent", "Page", "Request", "build_definitions", "read"]

_EXPORT_MODULES = {
    "BadBody": "parse.page",
    "CrawlComponent": "defs.component",
    "Page": "parse.page",
    "Request": "core.request",
    "build_definitions": "defs.builder",
    "read": "query.data_frames",
}


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `crawl --help` does not load pyarrow.
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    # `dg` finds `CrawlComponent` through dir().
    return sorted({*globals(), *__all__})
