"""Runs crawl-assets and its peers on the same start URLs, extracting the same records."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
from measure import CRAWL_COMMAND, measure_command

from crawl_assets.core.invisible_text import remove_invisible_characters

WORK_DIRECTORY = Path(__file__).parent / ".work"
CA_PATH = WORK_DIRECTORY / "ca.pem"
PEERS_DIRECTORY = Path(__file__).parent / "peers"
_PEER_PYTHON = PEERS_DIRECTORY / ".venv/bin/python"
_SCRAPY_COMMAND = [_PEER_PYTHON, PEERS_DIRECTORY / "run_scrapy.py"]
TITLE_RULES = "records: {docs: {fields: {title: title, heading: 'h1, h2'}}}"
UNTHROTTLED = "delay: 0\nconcurrency: 8"


def create_project(sites, settings=TITLE_RULES, pace=UNTHROTTLED):
    """`sites` maps each site name to its start URLs. The per-host limits match the peers'."""
    directory = WORK_DIRECTORY / "project"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "seeds").mkdir(parents=True)
    (directory / "seeds/_defaults.yaml").write_text(f"{pace}\nmax_pages: 2000000\n{settings}\n")
    write_seed_files(directory, sites)
    return directory


def write_seed_files(directory, sites):
    for name, urls in sites.items():
        (directory / f"seeds/{name}.txt").write_text("\n".join(urls))


def read_records(directory):
    return [
        row for path in directory.glob("crawlbase/*/current/docs.parquet") for row in pq.read_table(path).to_pylist()
    ]


def run_crawl_assets(sites, settings=TITLE_RULES):
    directory = create_project(sites, settings)
    return measure_command([*CRAWL_COMMAND, "run"], directory), read_records(directory)


def run_cheerio(urls):
    return _run_peer(["node", PEERS_DIRECTORY / "run_cheerio.js"], urls)


def run_crawlberg(urls):
    return _run_peer([_PEER_PYTHON, PEERS_DIRECTORY / "run_crawlberg.py"], urls)


def run_scrapy(urls, spider_name="pages"):
    return _run_peer([*_SCRAPY_COMMAND, spider_name], urls)


def run_scrapy_per_site(urls, process_count=8):
    """As Scrapyd runs it: a process for each of `urls`, `process_count` at once."""
    outputs = [WORK_DIRECTORY / f"peer-{index}.jsonl" for index in range(len(urls))]
    arguments = WORK_DIRECTORY / "arguments.txt"
    arguments.write_text("".join(f"{output.name} {url}\n" for output, url in zip(outputs, urls, strict=True)))
    return _measure_peer(["xargs", "-a", arguments, "-L1", f"-P{process_count}", *_SCRAPY_COMMAND, "pages"], outputs)


def _run_peer(command, urls):
    output = WORK_DIRECTORY / "peer.jsonl"
    environ = {"SSL_CERT_FILE": str(CA_PATH)} if urls[0].startswith("https:") else None
    return _measure_peer([*command, output.name, *urls], [output], environ)


def _measure_peer(command, outputs, environ=None):
    if not _PEER_PYTHON.exists():
        sys.exit("the peers are not installed: run `make bench-setup`")
    for output in outputs:
        output.unlink(missing_ok=True)
    cost = measure_command(command, WORK_DIRECTORY, environ)
    return cost, [json.loads(line) for output in outputs for line in output.read_bytes().splitlines()]


def check_same_pages(our_rows, peer, peer_rows):
    """Exit unless `our_rows` has each page of `peer_rows`, with its title. Frames and meta refreshes may add pages."""

    def get_titles(rows):
        # Scrapy reads a link to a lone backslash as //, where browsers read /.
        return {
            row["url"].rstrip("/"): " ".join(remove_invisible_characters(row["title"] or "").split()) for row in rows
        }

    actual, expected = get_titles(our_rows), get_titles(peer_rows)
    mismatched = [url for url, title in expected.items() if actual.get(url) != title]
    if not expected or mismatched or len(actual) > 1.01 * len(expected):
        sys.exit(f"got {len(actual):,} pages, {peer} got {len(expected):,}; missing or different: {mismatched[:5]}")
