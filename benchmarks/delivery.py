"""Rows a second on a first load into a database, and a delivery without changes: python -m benchmarks.delivery

With --dlt, which needs `pip install 'dlt[postgres]'`, the same rows are also merged into PostgreSQL by dlt.
CPU time is that of this process, without the database server's.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from crawl_assets.delivery.dispatch import Dispatcher
from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets.query.tables import stream_table
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.temporary_parts import TemporaryParts
from crawl_assets_tests.database_servers import execute_sql, run_database_server, substitute_password
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

ROWS_PER_PAGE = 1000
RULES = """
records:
  products:
    each: {json: items}
    key: sku
    fields:
      sku: {json: sku}
      name: {json: name}
      price: {json: price, type: number}
      stock: {json: stock, type: integer}
      description: {json: description}
"""


def build_page(page):
    numbers = range(page * ROWS_PER_PAGE, (page + 1) * ROWS_PER_PAGE)
    items = [{"sku": f"S{n}", "name": f"Product {n}", "price": n % 997, "stock": n % 7} for n in numbers]
    return {"items": [item | {"description": f"{item['name']} is in stock. " * 4} for item in items]}


@contextmanager
def print_cost(label, row_count):
    started, cpu_started = time.perf_counter(), time.process_time()
    yield
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    print(f"{label}: {seconds:.2f} s, {cpu_seconds:.2f} CPU s, {row_count / seconds:,.0f} rows/s", flush=True)


def deliver_rows(workspace, site, label, row_count):
    with Lease(workspace.get_store(), "the benchmark") as lease, closing(TemporaryParts(workspace.path)) as parts:
        with print_cost(label, row_count):
            notes = Dispatcher(workspace.project, site, lease, parts).deliver_changes()
        assert not notes, notes


def load_with_dlt(workspace, url, row_count):
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(workspace.path / "dlt")}
    rows = stream_table(workspace.get_store(), "products").read_all().drop_columns("last_checked")
    with print_cost("dlt, first load", row_count):
        import dlt

        pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.postgres(url))
        pipeline.run(
            rows, table_name="products", write_disposition="merge", primary_key="sku", loader_file_format="csv"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", nargs="?", default="postgresql", choices=["postgresql", "mysql", "sqlite", "duckdb"])
    parser.add_argument("--pages", type=int, default=200, help=f"each has {ROWS_PER_PAGE} rows")
    parser.add_argument("--dlt", action="store_true")
    options = parser.parse_args()
    row_count = options.pages * ROWS_PER_PAGE
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(directory, exit_stack.enter_context(closing(WorkerPool())))
        shop = exit_stack.enter_context(closing(MockSite({f"/{n}": build_page(n) for n in range(options.pages)})))
        url = f"{options.kind}:///{directory}/warehouse.db"
        if options.kind in ("postgresql", "mysql"):
            server = exit_stack.enter_context(run_database_server(options.kind, is_durable=True))
            url = substitute_password(server.create_database())
        seed = f"{shop.url}/{{0..{options.pages - 1}}}"
        workspace.write_site(seed, f"{RULES}deliver: '{url}'")
        delivering_site = workspace.project.load_site("site")
        workspace.write_site(seed, RULES)
        workspace.run_site()
        deliver_rows(workspace, delivering_site, "first load", row_count)
        assert execute_sql(url, "SELECT count(*) AS row_count FROM products") == [{"row_count": row_count}]
        deliver_rows(workspace, delivering_site, "no change", row_count)
        if options.dlt:
            load_with_dlt(workspace, url, row_count)


if __name__ == "__main__":
    main()
