"""The demo shop's site file, and startup of its server for the commands that crawl it."""

from contextlib import ExitStack, suppress
from importlib.resources import files
from typing import TYPE_CHECKING

from crawl_assets.config.site_files import SEEDS_DIRECTORY
from crawl_assets.tools.demo.shop import DEMO_PORT, DemoShop, serve_shop

if TYPE_CHECKING:
    from crawl_assets.config.project import Project

DEMO_FILE = SEEDS_DIRECTORY / "demo.yaml"
_ADDRESS = f"127.0.0.1:{DEMO_PORT}"
_REDESIGNED_SELECTORS = {".brand": ".maker", ".price": ".amount", ".tag": ".badge"}


def render_demo_site_file(base_url: str = f"http://{_ADDRESS}") -> str:
    text = files("crawl_assets.tools.demo").joinpath("demo.yaml").read_text(encoding="utf-8")
    return text.replace(f"http://{_ADDRESS}", base_url.rstrip("/"))


def render_repaired_site_file() -> str:
    """Return the site file as `crawl demo` leaves it."""
    text = render_demo_site_file()
    for old_selector, new_selector in _REDESIGNED_SELECTORS.items():
        text = text.replace(old_selector, new_selector)
    return text


def write_demo_file(text: str) -> None:
    DEMO_FILE.parent.mkdir(exist_ok=True)
    DEMO_FILE.write_text(text, encoding="utf-8")


def serve_demo_if_selected(project: Project, site_names: list[str], exit_stack: ExitStack) -> None:
    path = project.seeds_directory / DEMO_FILE.name
    if "demo" in site_names and path.is_file() and _ADDRESS.encode() in (content := path.read_bytes()):
        shop = DemoShop(edition=None)
        # `crawl demo` ends with rules for the redesigned shop.
        shop.is_redesigned = any(selector.encode() in content for selector in _REDESIGNED_SELECTORS.values())
        with suppress(OSError):  # Another process is already serving the shop.
            exit_stack.enter_context(serve_shop(shop, DEMO_PORT))
