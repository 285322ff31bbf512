"""A site whose values parser version 1 misread, and the script that writes its crawlbase.

Usage: python -m crawl_assets_tests.formats.parser_fixture CRAWL_EXECUTABLE

The executable is that of a release with `PARSER_VERSION = 1`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from crawl_assets_tests.web_server import MockSite

ARCHIVE_PATH = Path(__file__).with_name("parser_1.tar.xz")
SITE_FILE = """\
delay: 0
proxy: ${PROXY_URL}
urls: ['http://shop.test/a', 'http://shop.test/b']
records:
  houses:
    each: li
    key: id
    fields: {id: b, fee: {css: i, type: number}, price: {css: u, type: number}}
  lots:
    each: dd
    key: area
    fields: {area: {css: b, type: integer}}
  sales:
    each: li
    key: id
    keep: forever
    fields: {id: b, price: {css: u, type: number}}
"""


def build_list(letter, numbers=range(1, 13)):
    """Version 1 kept the soft hyphen in each key, and read 1999 for the fee and 1.2 for the price.

    It also read the area `5 тыс.` as 5. That key is null now, so its record is dropped.
    """
    houses = (f"<li><b>{letter}&shy;{n}</b> <i>${n}9<sup>99</sup></i> <u>£{n}.2m</u></li>" for n in numbers)
    lots = (f"<dd><b>{ord(letter) * 100 + n}{' тыс.' * (n > 2)}</b></dd>" for n in numbers)
    return f"<ul>{''.join(houses)}</ul><dl>{''.join(lots)}</dl>"


def build_pages():
    return {f"http://shop.test/{letter}": build_list(letter) for letter in "ab"}


def write_fixture(executable):
    with tempfile.TemporaryDirectory() as name, closing(MockSite(build_pages())) as proxy:
        directory = Path(name)
        (directory / "seeds").mkdir()
        (directory / "seeds" / "site.yaml").write_text(SITE_FILE)
        (directory / "seeds" / "_defaults.yaml").write_text("delay: 0")
        environment = os.environ | {"PROXY_URL": proxy.url}
        subprocess.run([executable, "run"], cwd=directory, env=environment, check=True, timeout=120)
        for temporary in (".dagster", "crawlbase/.work"):
            shutil.rmtree(directory / temporary)
        shutil.make_archive(str(ARCHIVE_PATH).removesuffix(".tar.xz"), "xztar", directory)


if __name__ == "__main__":
    write_fixture(sys.argv[1])
