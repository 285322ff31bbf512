"""A bulk download under `ulimit -n 256`, and one large file, each compared byte for byte after `crawl export`.

python benchmarks/downloads.py [--urls 100000] [--megabytes 1000]
"""

import argparse
import csv
import filecmp
import random
import tempfile
from pathlib import Path

from measure import CRAWL_COMMAND, measure_command
from servers import run_nginx

DISTINCT_FILES = 1000


def download_and_verify(name, directory, sources):
    """`sources` maps each URL to the served file. Return whether every exported file is identical to it."""
    (directory / "seeds" / f"{name}.txt").write_text("\n".join(sources))
    for step in (["run", name], ["export", name, "files", "-o", name]):
        cost = measure_command(["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *CRAWL_COMMAND, *step], directory)
        print(
            f"{name}: {step[0]} took {cost.seconds:.0f} s, {cost.cpu:.0f} CPU s and {cost.megabytes:.0f} MB", flush=True
        )
    with (directory / name / "index.csv").open(newline="") as index:
        matches = [
            filecmp.cmp(sources[row["url"]], directory / name / row["path"], False) for row in csv.DictReader(index)
        ]
    print(f"{name}: {sum(matches):,} of {len(sources):,} files are the same byte for byte", flush=True)
    return sum(matches) == len(sources)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--urls", type=int, default=100_000)
    parser.add_argument("--megabytes", type=int, default=1000)
    options, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (document_root := directory / "served").mkdir()
        (directory / "seeds").mkdir()
        (directory / "seeds/_defaults.yaml").write_text("max_depth: 0\ndelay: 0\n")
        small_files = [document_root / f"{number}.jpg" for number in range(DISTINCT_FILES)]
        for path in small_files:
            path.write_bytes(rng.randbytes(rng.randrange(1000, 9000)))
        with (large_file := document_root / "large.iso").open("wb") as file:
            file.writelines(rng.randbytes(1_000_000) for _ in range(options.megabytes))
        # More hosts than the file descriptor limit allows concurrently.
        with run_nginx([document_root] * 200, directory) as start_urls:
            hosts = [start.removesuffix("index.html") for start in start_urls]
            paths = ((number, small_files[number % DISTINCT_FILES]) for number in range(options.urls))
            sources = {f"{hosts[number % len(hosts)]}{path.name}?n={number}": path for number, path in paths}
            results = [
                download_and_verify("large", directory, {hosts[0] + large_file.name: large_file}),
                download_and_verify("many", directory, sources),
            ]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
