"""Parses the examples in docs/, so that tests run them verbatim."""

import json
import re
from pathlib import Path
from typing import NamedTuple

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$|^<!-- (.*?) -->$", re.MULTILINE | re.DOTALL)
_EXAMPLE_HOST = re.compile(r"https://\w+\.example")


class CodeBlock(NamedTuple):
    language: str
    """`comment` for an HTML comment, which marks a manual step."""
    text: str

    @property
    def file_name(self):
        """The site file name in the block's first line, or None."""
        match = re.match(r"# seeds/(\S+)\n", self.text)
        return match and match[1]


def read_page(page):
    return (DOCS_DIRECTORY / page).read_text(encoding="utf-8")


def parse_blocks(page):
    return [
        CodeBlock("comment", comment) if comment else CodeBlock(language, text)
        for language, text, comment in _FENCE.findall(read_page(page))
    ]


def install_site_files(workspace, page, server, *stems):
    """Write the site files named `stems` from `page`, replacing example hosts with `server.url`."""
    for block in parse_blocks(page):
        if block.file_name and Path(block.file_name).stem in stems:
            workspace.write_file(block.file_name, _EXAMPLE_HOST.sub(server.url, block.text))


def parse_expected_rows(page, site, server):
    """Return the rows of the Markdown table after the site file of `site`."""
    remainder = _EXAMPLE_HOST.sub(server.url, read_page(page).partition(f"# seeds/{site}.yaml")[2])
    header, _, *rows = (line[2:-2].split(" | ") for line in re.search(r"(^\|.*\n)+", remainder, re.M)[0].splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def format_cell(value):
    return json.dumps(value) if isinstance(value, list) or "\n" in str(value) else str(value)


def edit_site_file(workspace, name, old, new):
    text = (workspace.project.seeds_directory / name).read_text(encoding="utf-8")
    assert old in text
    workspace.write_file(name, text.replace(old, new))
