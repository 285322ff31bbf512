import os
import pty
from importlib.metadata import version

import pytest


def test_help_imports_no_heavy_modules(workspace):
    workspace.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    with workspace.start_command("--help") as process:
        imported = {line.rpartition("|")[2].strip() for line in process.communicate(timeout=60)[1].splitlines()}
    assert "typer" in imported
    assert not imported & {"dagster", "pyarrow", "numpy", "pydantic", "httpx", "yaml"}


@pytest.mark.parametrize("export_arguments", [("pages", "--format", "parquet"), ("warc",)], ids=["parquet", "warc"])
@pytest.mark.parametrize("output", [(), ("-o", "-")], ids=["default", "dash"])
def test_binary_export_to_terminal_is_rejected(workspace, serve_site, export_arguments, output):
    workspace.write_site(serve_site({"/": "page"}).url)
    workspace.run_site()
    master_fd, slave_fd = pty.openpty()
    with workspace.start_command("export", "site", *export_arguments, *output, stdout=slave_fd) as process:
        message = process.communicate(timeout=60)[1]
    os.close(master_fd), os.close(slave_fd)
    assert "to a terminal" in message


def test_version_option_prints_version(workspace):
    assert workspace.run_command("--version").stdout == f"crawl-assets {version('crawl-assets')}\n"


def test_out_of_range_port_is_usage_error(workspace):
    assert "65535" in workspace.run_command("ui", "--port", "99999", code=2).stderr
