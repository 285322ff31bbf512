"""Generates crawl_assets/extract/schema_types.json, the direct subtypes of each schema.org type.

The input is Google's schema-dts package, which is generated from each schema.org release:

    npm pack schema-dts && python scripts/generate_schema_types.py schema-dts-*.tgz
"""

import json
import re
import sys
import tarfile
from pathlib import Path

OUTPUT_PATH = Path(__file__).parents[1] / "crawl_assets/extract/schema_types.json"


def generate_subtypes(archive_path: str) -> None:
    with tarfile.open(archive_path) as archive:
        version = json.load(archive.extractfile("package/package.json"))["version"]
        declarations = archive.extractfile("package/dist/schema.d.ts").read().decode()
    # A type is declared as the union of its own leaf and its direct subtypes.
    unions = dict(re.findall(r"^export type ([A-Z_][A-Za-z0-9]*) = (.*);$", declarations, re.MULTILINE))
    # TypeScript names cannot start with a digit, so 3DModel is declared as _3DModel.
    lines = [
        f'"{name}": "{" ".join(subtypes)}"'
        for name, union in sorted(unions.items())
        if (subtypes := [member.lstrip("_") for member in union.split(" | ") if member in unions])
    ]
    credit = f"The schema.org vocabulary (CC BY-SA 3.0), through schema-dts {version} (Apache-2.0, Google)"
    OUTPUT_PATH.write_text(f'{{"credit": "{credit}", "subtypes": {{\n{",\n".join(lines)}\n}}}}\n')


if __name__ == "__main__":
    generate_subtypes(sys.argv[1])
