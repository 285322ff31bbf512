"""Runs the tutorial through the CLI. In expected output, … matches any text."""

import re
import runpy
import shlex
import subprocess
from contextlib import chdir

from crawl_assets.tools.demo.shop import DEMO_PORT
from crawl_assets_tests.docs import examples


def check_commands(workspace, text):
    for command, *expected in (step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
        process = workspace.run_command(*shlex.split(command)[1:], code=int(any("HELD" in line for line in expected)))
        output = process.stdout + process.stderr
        lines = iter(output.splitlines())
        for line in expected:
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, actual) for actual in lines), f"{command}: no {line!r} in\n{output}"


def run_step(workspace, block, shop_process):
    if block.file_name:
        workspace.write_file(block.file_name, block.text)
    elif block.language == "yaml":
        site_yaml = (workspace.project.seeds_directory / "shop.yaml").read_text()
        examples.edit_site_file(
            workspace, "shop.yaml", re.search(rf"{block.text.partition(':')[0]}:.*\n", site_yaml)[0], block.text
        )
    elif block.language == "python":
        (script := workspace.path / "example.py").write_text(block.text)
        with chdir(workspace.path):
            assert len(runpy.run_path(str(script))["products"]) == 24
    elif block.language == "comment":
        print(file=shop_process.stdin, flush=True)
        assert "Edition 1" in shop_process.stderr.readline()
    else:
        check_commands(workspace, block.text)


def test_tutorial(workspace):
    (workspace.project.seeds_directory / "_defaults.yaml").unlink()
    serve_block, *steps = examples.parse_blocks("tutorial.md")
    with workspace.start_command(*serve_block.text.split()[1:], "--port", "0", stdin=subprocess.PIPE) as shop_process:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", shop_process.stderr.readline())[0]
            for block in steps:
                run_step(
                    workspace, block._replace(text=block.text.replace(f"127.0.0.1:{DEMO_PORT}", address)), shop_process
                )
        finally:
            shop_process.kill()
