import csv
import subprocess
import sys

from crawl_assets.cli.export import export_table

# Runs the `crawl` entry point with a command that receives SIGTERM while it writes.
SIGTERM_SCRIPT = """
import signal, sys
from pathlib import Path
from crawl_assets.cli import app, export

@app.app.command("write")
def write_output(output: Path):
    with export.open_output(output) as file:
        file.write(b"partial")
        signal.raise_signal(signal.SIGTERM)

app.main()
"""


def test_sigterm_keeps_previous_output_and_leaves_no_temporary_file(tmp_path):
    (output := tmp_path / "table.csv").write_text("previous")
    result = subprocess.run([sys.executable, "-c", SIGTERM_SCRIPT, "write", output], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (130, b"")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"table.csv": "previous"}


def test_csv_export_reports_cells_over_excel_limit(workspace, serve_site, monkeypatch, capsys):
    # The emoji has two UTF-16 code units.
    item = {"id": 1, "within_limit": "é" * 32_767, "over_limit": "😀" * 16_384}
    fields = ", ".join(f"{name}: {{json: {name}}}" for name in item)
    server = serve_site({"/": {"items": [item]}})
    workspace.write_site(server.url, f"records: {{items: {{each: {{json: items}}, key: id, fields: {{{fields}}}}}}}")
    workspace.run_site()
    monkeypatch.chdir(workspace.path)
    export_table("site", "items", None, output := workspace.path / "items.csv", history=False, since=None)
    [warning] = capsys.readouterr().err.splitlines()
    assert "column over_limit has 1 cell over Excel's limit" in warning
    [row] = csv.DictReader(output.read_text("utf-8-sig").splitlines())
    assert row["over_limit"] == item["over_limit"]
