"""`crawl demo`: crawls of the bundled shop: its records, its changes, and a repair after its redesign."""

import json
import os
import sys
import tempfile
import threading
from contextlib import ExitStack, chdir
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from crawl_assets.cli.materialize import crawl_sites, open_run_context
from crawl_assets.cli.terminal import format_table, print_message, print_output
from crawl_assets.config.site_files import get_site_paths
from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.demo.shop import DEMO_PORT, DemoShop, serve_shop
from crawl_assets.tools.demo.site_file import (
    DEMO_FILE,
    render_demo_site_file,
    render_repaired_site_file,
    write_demo_file,
)

if TYPE_CHECKING:
    from crawl_assets.pipeline.run_context import RunContext

_MAX_ROWS = 5


def run_demo() -> int:
    shop = DemoShop()
    with ExitStack() as exit_stack:
        existing_files = get_site_paths(DEMO_FILE.parent, "demo")
        own_contents = render_demo_site_file().encode(), render_repaired_site_file().encode()
        use_working_directory = not existing_files or (
            existing_files == [DEMO_FILE] and DEMO_FILE.read_bytes() in own_contents
        )
        try:
            base_url = exit_stack.enter_context(serve_shop(shop, DEMO_PORT if use_working_directory else 0))
        except OSError:
            base_url, use_working_directory = exit_stack.enter_context(serve_shop(shop)), False
        if not use_working_directory:
            print_message(
                "The demo's port or its site's name is in use here, so this demo runs in a temporary directory."
            )
            exit_stack.enter_context(chdir(exit_stack.enter_context(tempfile.TemporaryDirectory())))
            for name in ("CRAWLBASE", "DAGSTER_HOME"):
                os.environ.pop(name, None)
        write_demo_file(render_demo_site_file(base_url))
        print_message(f"Crawling the demo shop at {base_url}, as {DEMO_FILE} describes it.")
        with open_run_context() as run_context:
            exit_code = _show_changes(shop, run_context) or _show_repair(shop, run_context)
    if use_working_directory and not exit_code:
        print_message("Next: `crawl export demo products`, `crawl ui`, or `crawl add URL` for a site of your own.")
    return exit_code


def run_demo_server(port: int | None) -> None:
    """Serve the shop for `crawl demo --serve`. Each line on stdin advances its edition."""
    shop, port = DemoShop(), DEMO_PORT if port is None else port
    try:
        with serve_shop(shop, port) as base_url:
            print_message(f"The demo shop is at {base_url}/catalogue. Enter changes it, and Ctrl-C ends it.")
            for edition, _ in enumerate(sys.stdin, 1):
                shop.edition = edition
                print_message(f"Edition {edition}: a few prices changed, one product is new and one is gone.")
            threading.Event().wait()  # Keep serving after stdin closes.
    except KeyboardInterrupt:
        return
    except OSError as error:
        raise CrawlError(f"cannot serve on port {port} ({error.strerror}); choose another with --port") from None


def _show_changes(shop: DemoShop, run_context: RunContext) -> int:
    from crawl_assets.query.tables import stream_table

    store = run_context.project.crawlbase.get_site_store("demo")
    if exit_code := crawl_sites(run_context, ["demo"], refetch=True, accept=True):
        return exit_code
    names = ["sku", "name", "brand", "price"]
    products = stream_table(store, "products").read_all().select(names)
    print_output(f"\n{format_table(names, [list(row.values()) for row in products.slice(0, _MAX_ROWS).to_pylist()])}")
    print_output(f"… and {len(products) - _MAX_ROWS} more\n")

    print_message("The shop changes a few prices, adds a product and drops one. Crawling again.")
    shop.edition, since = 1, datetime.now(UTC)
    run_context.reports.clear()
    if exit_code := crawl_sites(run_context, ["demo"], refetch=True):
        return exit_code
    changes = stream_table(store, "changes", since=since).read_all().to_pylist()
    rows = [[change["table"], change["key"], change["change"], _describe_change(change)] for change in changes]
    print_output(f"\n{format_table(['table', 'key', 'change', 'what'], rows)}\n")
    return 0


def _show_repair(shop: DemoShop, run_context: RunContext) -> int:
    from crawl_assets.cli.repair import repair_site

    print_message("The shop redesigns its product pages. Crawling again.")
    shop.edition, shop.is_redesigned = 2, True
    run_context.reports.clear()
    exit_code = crawl_sites(run_context, ["demo"], refetch=True)
    if not run_context.get_report("demo").is_held:
        return exit_code
    print_message("\nThe hold kept the empty fields out of the tables. Running `crawl repair demo --apply`.\n")
    repair_site(run_context.project, "demo", apply=True)
    run_context.sites.clear()
    run_context.reports.clear()
    return crawl_sites(run_context, ["demo"])


def _describe_change(change: dict[str, Any]) -> str:
    before, after = (json.loads(change[side] or "{}") for side in ("before", "after"))
    differences = [f"{name} {before[name]} -> {after[name]}" for name in change["fields"] or ()]
    return ", ".join(differences) or str((before | after).get("name") or (before | after)["sku"])
